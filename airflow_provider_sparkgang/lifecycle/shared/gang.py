"""Finds the shared gang for a task, or starts it as an ordinary job. Tasks that race get one driver."""

import asyncio
import base64
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import count

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.formatting import some
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.driver_log.secrets import read_conf
from airflow_provider_sparkgang.job import work as works
from airflow_provider_sparkgang.job.identity import label_value
from airflow_provider_sparkgang.job.plan import app_of
from airflow_provider_sparkgang.job.shared_gang import SETTINGS_DIGEST, Sharing
from airflow_provider_sparkgang.job.spec import JobSpec
from airflow_provider_sparkgang.job.state import WaitForJob, WaitState
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import REQUEST_ERRORS, ApiError
from airflow_provider_sparkgang.lifecycle import cleanup, finish, queueing, submit
from airflow_provider_sparkgang.lifecycle.cleanup import Reason
from airflow_provider_sparkgang.lifecycle.shared import stopping
from airflow_provider_sparkgang.lifecycle.task import Task
from airflow_provider_sparkgang.quota import gate
from airflow_provider_sparkgang.spark.objects import secret_env

#: A submission takes far less. After this, a task that waits for another's gives up its worker for a while.
_LOCK_WAIT_SECONDS = 15


class CannotShare(Exception):
    """The task must run as an ordinary job. The text says why."""


class _Gangs:
    """Reads the shared gangs of one run. A driver's conf never changes, so each is read once."""

    def __init__(self, api: Api, sharing: Sharing) -> None:
        self._api, self._sharing = api, sharing
        self._confs: dict[str, Mapping[str, str]] = {}
        #: As of the last ``refresh``, the oldest first.
        self.drivers: list[Manifest] = []

    async def refresh(self) -> None:
        selector = f"{labels.SHARED_BY}={self._sharing.identity.run_key}"
        found = await cleanup.drivers(self._api, self._sharing.gang.job.namespace, selector)
        self.drivers = sorted(found, key=pods.created_at)

    async def conf(self, driver: Manifest) -> Mapping[str, str]:
        """It is empty until the driver has all its other objects."""
        uid = pods.uid(driver)
        if not self._confs.get(uid):
            self._confs[uid] = await read_conf(self._api, driver)
        return self._confs[uid]


async def find_or_start(
    api: Api, task: Task, sharing: Sharing, state: WaitState, *, is_first: bool, was_withdrawn: bool
) -> WaitState:
    """Returns the wait for the gang's job, for its turn at the quota gate, or for a time."""
    began, gangs = time.monotonic(), _Gangs(api, sharing)
    while True:
        await gangs.refresh()
        if joined := await _join(api, task, sharing, state, gangs):
            return joined
        try:
            async with _lock(api, sharing) as is_held:
                if is_held:
                    return await _start(
                        api, task, sharing, state, gangs, is_first=is_first, was_withdrawn=was_withdrawn
                    )
        except ApiError as refusal:
            if not refusal.is_busy_quota:
                raise
            return queueing.paused(state, submit.no_room(refusal.message), task.log)
        waited = time.monotonic() - began
        if waited > _LOCK_WAIT_SECONDS:
            return queueing.paused(state, "waiting for another task to submit the shared gang", task.log)
        await asyncio.sleep(0.1 + waited / 5)


def takes_work(driver: Manifest) -> bool:
    has_failed = labels.FAILURE in pods.annotations(driver)
    return pods.is_live(driver) and not (has_failed or pods.has_ended(driver))


async def _join(api: Api, task: Task, sharing: Sharing, state: WaitState, gangs: _Gangs) -> WaitState | None:
    for driver in filter(takes_work, gangs.drivers):
        app = app_of(driver)
        if app and await _has_the_same_settings(api, sharing, gangs, driver):
            task.log.say(
                f"Joining the shared gang {app.application_id}: driver {app.namespace}/{app.driver}."
            )
            owner = sharing.spec.context.identity.sharing(pods.labels(driver)[labels.TASK_KEY])
            state = replace(await finish.with_owner(api, state, owner), wait=WaitForJob(app))
            return state if works.has_served(driver) else await with_its_grant(api, sharing.spec, state)
    return None


async def with_its_grant(api: Api, spec: JobSpec, state: WaitState) -> WaitState:
    """Each task looks after the gang's grant at the quota gate, since the one that took it may be gone."""
    assert state.try_id
    if state.gated or not spec.context.gate:
        return state
    return replace(state, gated=await gate.has_entry(api, state.namespace, state.try_id))


async def _has_the_same_settings(api: Api, sharing: Sharing, gangs: _Gangs, driver: Manifest) -> bool:
    job = sharing.gang.job
    if pods.annotations(driver).get(labels.DIGEST) != sharing.gang.digest:
        return False
    if (await gangs.conf(driver)).get(SETTINGS_DIGEST) != job.conf[SETTINGS_DIGEST]:
        return False
    name = secret_env.secret_of(driver)
    if name is None:
        return not job.secret_env
    try:
        secret = await api.get(kinds.SECRET, job.namespace, name) or {}
    except ApiError as refusal:
        if not refusal.is_rbac:
            raise
        raise CannotShare(
            "Airflow may not get secrets, and so cannot compare its secret_env with the gang's"
        ) from None
    stored = {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}
    return stored == {key: value.encode() for key, value in job.secret_env.items()}


async def _start(
    api: Api,
    task: Task,
    sharing: Sharing,
    state: WaitState,
    gangs: _Gangs,
    *,
    is_first: bool,
    was_withdrawn: bool,
) -> WaitState:
    """Runs under the lock, so no other task is half-way through submitting a gang of this size."""
    await gangs.refresh()  # the lock's last holder may have just submitted one
    if joined := await _join(api, task, sharing, state, gangs):
        return joined
    others = [each for each in gangs.drivers if await _stays(api, sharing, each)]
    if others and is_first:
        task.log.say(await _why_another_gang(sharing, gangs, others[-1]))
    taken = {pods.labels(each).get(labels.TASK_KEY) for each in others}
    sharing = next(each for each in map(sharing.numbered, count()) if each.identity.task_key not in taken)
    state = task.state = await finish.with_owner(api, state, sharing.owner)

    # The gang is no task's job, so it goes into no task's record.
    starter = Task(sharing.gang, task.log, deferrable=task.deferrable)
    starter.keeps_worker = task.keeps_worker
    try:
        state = await queueing.advance(
            api, starter, sharing.gang, state, is_first=is_first, was_withdrawn=was_withdrawn
        )
    except BaseException:
        if starter.has_submitted:
            task.state = replace(state, attempt=state.attempt + 1)
            with suppress(*REQUEST_ERRORS):
                attempt_id = sharing.identity.attempt_id(state.attempt)
                if not await cleanup.release(api, state.namespace, attempt_id, Reason.NO_WORK):
                    await gate.leave_shared(api, state.namespace, sharing.identity.try_id, attempt_id)
        raise
    task.keeps_worker = starter.keeps_worker
    return state


async def _stays(api: Api, sharing: Sharing, driver: Manifest) -> bool:
    """Tells whether the gang lives on, and clears it away if it holds room in vain.

    It may have ended while no task watched it, its starter may have died half-way, or it may have been given
    up before it started.
    """
    if pods.is_deleting(driver) or pods.has_ended(driver):
        await stopping.release_if_ended(api, driver, keep=sharing.spec.keep_driver != "never")
        return False
    # The lock is only for gangs of this size, so another may be in the middle of its submission.
    if pods.annotations(driver).get(labels.DIGEST) != sharing.gang.digest:
        return True
    if takes_work(driver) and await cleanup.is_complete(api, driver):
        return True
    namespace, attempt_id = sharing.gang.job.namespace, labels.attempt_id(driver)
    if await cleanup.release(api, namespace, attempt_id, None):
        return True
    await cleanup.wait_until_gone(api, namespace, attempt_id)
    return False


async def _why_another_gang(sharing: Sharing, gangs: _Gangs, other: Manifest) -> str:
    if not takes_work(other):
        return f"The shared gang of driver {pods.name(other)} has failed, so this task starts another."
    theirs = await gangs.conf(other)
    if SETTINGS_DIGEST in theirs:
        what = some(sharing.differences(theirs) or ["the values of secret_env"])
    else:  # it is being submitted, so it has another lock than ours
        what = "its size or queue"
    return f"This task starts another shared gang. It differs from driver {pods.name(other)} in {what}."


@asynccontextmanager
async def _lock(api: Api, sharing: Sharing) -> AsyncIterator[bool]:
    """Yields whether this try holds the ConfigMap that lets it submit a gang of this size for the run.

    Nothing unsafe follows if it is taken from a holder that was only slow: at worst the run has two gangs.
    """
    task, namespace = sharing.spec.context.identity, sharing.gang.job.namespace
    name = f"sparkgang-start-{sharing.identity.task_key}"
    own = {labels.INSTALLATION: label_value(task.installation), labels.STARTING: task.task_key}
    # Read first, since a ResourceQuota is charged for minutes even for a duplicate that gets a 409.
    stored = await api.get(kinds.CONFIG_MAP, namespace, name)
    if stored is None:
        metadata = {"name": name, "namespace": namespace, "labels": own}
        try:
            stored = await api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
        except ApiError as refusal:
            if refusal.reason != "AlreadyExists":
                raise
    elif pods.labels(stored) == own or api.now() - pods.created_at(stored) > api.limits.grant:
        await api.delete(stored)  # an earlier try of this task left it, or a worker that has died
        stored = None
    if stored is None or pods.labels(stored).get(labels.STARTING) != task.task_key:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(*REQUEST_ERRORS):
            await api.delete(stored)
