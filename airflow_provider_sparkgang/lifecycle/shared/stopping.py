"""Stops one try's work in a shared gang, and ends a gang that no task needs. Safe to repeat."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.driver_log.secrets import read_driver
from airflow_provider_sparkgang.in_driver import work as protocol
from airflow_provider_sparkgang.job import work as works
from airflow_provider_sparkgang.job.plan import app_of
from airflow_provider_sparkgang.job.state import DagRun, WaitForWork, WaitState
from airflow_provider_sparkgang.job.work import Work
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.conflicts import Conflicts
from airflow_provider_sparkgang.kube.errors import ApiError
from airflow_provider_sparkgang.lifecycle import cleanup
from airflow_provider_sparkgang.lifecycle.cleanup import Reason
from airflow_provider_sparkgang.quota import gate
from airflow_provider_sparkgang.schedulers.snapshot import AppRef
from airflow_provider_sparkgang.watch import work_watch

#: ``adopted`` is work that a later try has taken over.
Withdrawal = Literal["withdrawn", "absent", "adopted"]
#: A process gets 5 s to end. A ConfigMap whose work takes longer to stop is left to a sweep.
_STOP_SECONDS = 8


async def works_of(api: Api, namespace: str, task_key: str) -> list[Work]:
    selector = f"{labels.WORK},{labels.TASK_KEY}={task_key}"
    return [Work(each) for each in await api.list(kinds.CONFIG_MAP, namespace, labelSelector=selector)]


async def stop_try(api: Api, state: WaitState, reason: Reason | None, *, is_final: bool = False) -> bool:
    """Stops the try's work, and returns True if it had any.

    With no ``reason``, it only ends a gang that the try has started in vain. Unless the stop ``is_final``,
    the ConfigMap stays, and tells the retry how the work has ended.
    """
    assert isinstance(state.owner, DagRun)
    own, withdrawal = state.owner.task, "absent"
    if reason and isinstance(state.wait, WaitForWork):
        withdrawal = await withdraw(api, state.wait.app, state.wait.name, own.try_id)
    if state.app:
        await end_if_stuck(api, state.app, keep=state.keep_driver != "never")
        await leave_gate_if_gone(api, state)
    if is_final:
        await remove_own(api, state, may_delete_success=True, seconds=_STOP_SECONDS)
    return withdrawal == "withdrawn"


async def stop_named(api: Api, namespace: str, name: str, *, is_final: bool = False) -> bool:
    """Like ``stop_try``, for a try that knows its work only from its record."""
    work = await work_watch.read(api, namespace, name)
    if work is None or work.app is None:
        return False
    await withdraw(api, work.app, name, None)
    await end_if_stuck(api, work.app, keep=True)
    if is_final:
        await remove(api, work, try_id=None, may_delete_success=True, seconds=_STOP_SECONDS)
    return True


async def withdraw(api: Api, app: AppRef, name: str, try_id: str | None) -> Withdrawal:
    """Removes the work's annotation, which stops it. With ``try_id``, it leaves a later try's alone."""
    conflicts = Conflicts(api, "the shared driver's annotations")
    while True:
        driver = await read_driver(api, app)
        if driver is None or not works.is_wanted(driver, name):
            return "absent"
        wanted = works.wanted(driver).get(name)
        if try_id and wanted and wanted.try_id != try_id:
            return "adopted"
        if await change_if_unchanged(
            api, driver, name, dict.fromkeys([protocol.WANTED + name, labels.WORK_LOG_CURSOR + name])
        ):
            return "withdrawn"
        await conflicts.pause()


async def change_if_unchanged(
    api: Api, driver: Manifest, name: str, changes: Mapping[str, str | None]
) -> bool:
    """Changes annotations if this work's is still as it was read. Others write to the pod all the time."""

    def path(key: str) -> str:
        return "/metadata/annotations/" + key.replace("/", "~1")

    annotations, own = pods.annotations(driver), protocol.WANTED + name
    operations: list[Manifest] = [
        {"op": "test", "path": "/metadata/uid", "value": pods.uid(driver)},
        {"op": "test", "path": path(own), "value": annotations[own]},
    ]
    for key, value in changes.items():
        if value is not None:
            operations.append({"op": "add", "path": path(key), "value": value})
        elif key in annotations:
            operations.append({"op": "remove", "path": path(key)})
    return (
        await api.patch(kinds.POD, driver["metadata"]["namespace"], pods.name(driver), operations) is not None
    )


async def remove_own(api: Api, state: WaitState, *, may_delete_success: bool, seconds: float) -> bool:
    """Removes the work that the try has sent or adopted. Returns False if a ConfigMap must stay."""
    own = state.task_try
    assert own
    are_removed = [
        await remove(api, each, try_id=own.try_id, may_delete_success=may_delete_success, seconds=seconds)
        for each in await works_of(api, state.namespace, own.task_key)
        if each.try_id == own.try_id or each.job_name == state.job_name
    ]
    return all(are_removed)


async def remove(
    api: Api, work: Work, *, try_id: str | None, may_delete_success: bool, seconds: float
) -> bool:
    """Stops the work, and deletes its ConfigMap once nothing of it runs. False if the ConfigMap must stay."""
    if work.app and await withdraw(api, work.app, work.name, None if work.outcome else try_id) == "adopted":
        return False
    began = time.monotonic()
    while settled := await until_settled(api, work, seconds - (time.monotonic() - began)):
        if settled.has_succeeded and not may_delete_success:
            return False
        # The driver may be marking it at this moment.
        if await api.delete(settled.stored, if_unchanged=True):
            return True
        latest = await work_watch.read(api, work.namespace, work.name)
        if latest is None:
            return True
        work = latest
    return False


async def until_settled(api: Api, work: Work, seconds: float) -> Work | None:
    """Returns the work once its process is gone or has never begun, or None if that takes too long."""
    began = time.monotonic()
    while work.is_marked and not work.outcome:
        driver = await read_driver(api, work.app) if work.app else None
        # After the driver, whose last act may have been to write the outcome.
        latest = await work_watch.read(api, work.namespace, work.name)
        if latest is None or latest.outcome or driver is None or pods.has_ended(driver):
            return latest or work
        waited = time.monotonic() - began
        if waited > seconds:
            return None
        await asyncio.sleep(min(0.1 + waited / 5, 2))
    return work


async def end_if_stuck(api: Api, app: AppRef, *, keep: bool) -> Manifest | None:
    """Ends a gang without work that would not end by itself. Returns a driver that is kept for its log."""
    driver = await read_driver(api, app)
    if driver is None or app.attempt_id is None:
        return None
    is_healthy = works.has_served(driver) and labels.FAILURE not in pods.annotations(driver)
    if is_healthy and not pods.has_ended(driver):
        return None
    kept = await end(api, driver, keep=keep)
    return kept if kept and pods.has_ended(kept) else None


async def release_if_ended(api: Api, driver: Manifest, *, keep: bool) -> None:
    """A gang may have ended while no task watched it, and still hold room."""
    if pods.has_ended(driver) and not pods.is_deleting(driver) and labels.phase(driver) != "reported":
        await end(api, driver, keep=keep)


async def end_idle_gangs(api: Api, namespace: str, run_key: str, ended: set[str]) -> None:
    """Ends those gangs of a DAG run that have no work, and adds the names of their drivers to ``ended``.

    After an error, pass the same set again: it may have come after a driver's deletion.
    """
    for driver in await cleanup.drivers(api, namespace, f"{labels.SHARED_BY}={run_key}"):
        if pods.is_deleting(driver) or labels.phase(driver) == "reported":
            continue
        if not pods.has_ended(driver):
            ended.add(pods.name(driver))
        if await end(api, driver, keep=True):
            ended.discard(pods.name(driver))


async def leave_gate_if_gone(api: Api, state: WaitState) -> None:
    """The gang may have come and gone while no task watched it, and its grant would hold room."""
    if state.gated and state.app and not await read_driver(api, state.app):
        await leave_gate(api, state)


async def leave_gate(api: Api, state: WaitState) -> None:
    """Ends the grant of the gang that the try has waited for."""
    assert state.app
    assert state.try_id
    with suppress(ApiError):  # no permission, so no entry
        await gate.leave_shared(api, state.namespace, state.try_id, state.app.attempt_id)


async def end(api: Api, driver: Manifest, *, keep: bool) -> Manifest | None:
    """Ends a gang unless it has work, and frees its room. Returns the driver if that stays."""
    namespace, attempt_id = driver["metadata"]["namespace"], labels.attempt_id(driver)
    kept = await cleanup.release(
        api, namespace, attempt_id, Reason.NO_WORK, app=app_of(driver), keep=keep, may_delete_success=True
    )
    if kept is None or pods.has_ended(kept):
        with suppress(ApiError):  # no permission, so no entry
            await gate.leave_shared(api, namespace, pods.labels(driver)[labels.TRY_ID], attempt_id)
    return kept
