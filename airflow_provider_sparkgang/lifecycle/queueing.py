"""Takes a try that has no job through preflight and the quota gate, and submits its job if there is room."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from airflow_provider_sparkgang.common import labels
from airflow_provider_sparkgang.common.findings import raise_errors, skipped
from airflow_provider_sparkgang.common.progress_log import ProgressLog
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.common.wait_log import Waiting
from airflow_provider_sparkgang.job.plan import Plan
from airflow_provider_sparkgang.job.spec import JobSpec
from airflow_provider_sparkgang.job.state import (
    WaitForJob,
    WaitState,
    WaitUntil,
)
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import ApiError
from airflow_provider_sparkgang.lifecycle import (
    checking,
    cleanup,
    making_room,
    more_memory,
    submit,
)
from airflow_provider_sparkgang.lifecycle.task import Task
from airflow_provider_sparkgang.preflight import PreflightResult
from airflow_provider_sparkgang.quota import gate, line_text
from airflow_provider_sparkgang.quota.ledger import Entry
from airflow_provider_sparkgang.watch import line_for_nodes

#: The pause of a gang that keeps giving way doubles so often.
_DOUBLINGS = 3


async def advance(
    api: Api, task: Task, spec: JobSpec, state: WaitState, *, is_first: bool, was_withdrawn: bool
) -> WaitState:
    """Returns the wait that follows: for the job, for its turn at the quota gate, or for a time."""
    may_give_way = spec.early_executors and not spec.scheduler.reserves_room
    if may_give_way and was_withdrawn:
        return _stand_back(api, task, state)
    checked = await _preflight(api, task, spec, state, is_first=is_first)
    if may_give_way and (other := await _gang_ahead(api, checked.plan)):
        return paused(state, f"waiting for {other}, which is ahead, to get its nodes", task.log)
    entry = _entry(api, checked, state, withdrawn=was_withdrawn)
    while await making_room.before_submitting(api, spec, entry, task.log):
        task.last_seen.forget()  # it has the quotas as they were, and so has that preflight
        checked = await _preflight(api, task, spec, state, is_first=False)
        entry = _entry(api, checked, state, withdrawn=was_withdrawn)
    grant = None
    if spec.context.gate and (checked.peaks or state.gated):
        answer = await _enter_gate(api, task, state, entry, checked.quotas)
        if isinstance(answer, WaitState):
            return answer
        grant = answer
        state = task.state = replace(state, gated=grant is not None)
    if checked.busy:
        return paused(state, submit.no_room(spec.redactor(checked.busy)), task.log)
    return await _submit(api, task, state, checked, grant)


async def _gang_ahead(api: Api, plan: Plan) -> str | None:
    """Returns whose gang must get its nodes before this one is created."""
    if not plan.early_gang:
        return None
    ahead = await line_for_nodes.ahead_of(api, plan.executor, plan.priority)
    nodes = line_for_nodes.nodes_of(plan.pod_sets.pods["executor"]["spec"])
    return ahead.collecting(nodes)


def _stand_back(api: Api, task: Task, state: WaitState) -> WaitState:
    """Gangs that have blocked each other must not return together, so the pause is random, and grows."""
    longest = api.limits.standing_back * 2 ** min(state.attempt - 1, _DOUBLINGS)
    reason = "waiting for other gangs to take the room that this one has given up"
    return paused(state, reason, task.log, seconds=longest * random.uniform(0.25, 1))


async def _preflight(
    api: Api, task: Task, spec: JobSpec, state: WaitState, *, is_first: bool
) -> PreflightResult:
    check = partial(checking.check, api, attempt=state.attempt, queue_deadline=state.queue_deadline)
    if state.too_little and spec.retries.oom_factor > 1:
        log = task.log if is_first else None
        checked = await more_memory.check(api, spec, state.too_little, check, log)
    else:
        has_passed_before = state.gated and not state.attempt
        checked = await check(spec, again=has_passed_before, known_quotas=task.last_seen.quotas)
    if is_first:
        checking.introduce(checked, task.log)
    raise_errors(checked.findings)
    return checked


async def _submit(
    api: Api, task: Task, state: WaitState, checked: PreflightResult, grant: gate.Grant | None
) -> WaitState:
    task.log.say(f"Submitting {checked.plan.spec.why_submitter}.")
    try:
        app = await submit.submit(api, task, checked, grant)
    except submit.NotNow as reason:
        # The next start removes the attempt's objects too, but they must not hold room until then.
        attempt_id = checked.plan.pod_sets.attempt_id
        await cleanup.release(api, state.namespace, attempt_id, None, try_id=state.try_id)
        if task.record.current.driver:
            task.record.gave_up_driver()
            await task.is_record_stored()
        return paused(replace(state, attempt=state.attempt + 1), str(reason), task.log)
    queue = f", queue {app.queue}" if app.queue else ""
    task.log.say(f"Submitted {app.application_id}: driver {app.namespace}/{app.driver}{queue}.")
    return replace(state, wait=WaitForJob(app))


async def _enter_gate(
    api: Api, task: Task, state: WaitState, entry: Entry, quotas: Sequence[Manifest]
) -> gate.Grant | WaitState | None:
    """Returns the grant, or what to wait for, or None if Airflow may not use the gate."""
    assert state.try_id
    was_unchecked = task.comes_from_the_gate
    try:
        answer = await gate.enter(api, state.namespace, state.try_id, entry, quotas, task.last_seen)
    except ApiError as refusal:
        if refusal.is_busy_quota:  # for the ledger itself
            return paused(state, submit.no_room(refusal.message), task.log)
        if state.gated:  # it has worked before
            raise
        message = (
            f"the quota gate is off, so jobs that start together may block each other.\n{refusal.message}"
        )
        task.log.note(
            skipped("GateOff", message, "let Airflow create and patch the ConfigMap sparkgang-ledger.")
        )
        return None
    if was_unchecked and state.task_key in answer.tasks:
        return replace(state, gated=True, wait=WaitUntil(time.time(), "another try of this task has pods"))
    if isinstance(answer, gate.Grant):
        return answer
    position = answer.line.positions.get(state.try_id)
    # If it deferred again, it would be late again, and be passed for as long as others keep coming.
    was_late = task.keeps_worker or answer.was_absent
    task.keeps_worker = was_late and position is not None and position.leads
    waiting = line_text.waiting(answer.line, state.try_id)
    task.log.say(waiting.log_line(api.now(), state.began, state.gives_up_at))
    if task.keeps_worker and task.deferrable:
        task.log.say(
            "The task got its worker too late for its last turn. It is next, so it waits in this worker."
        )
    return replace(state, gated=True)


def _entry(api: Api, checked: PreflightResult, state: WaitState, *, withdrawn: bool) -> Entry:
    plan = checked.plan
    identity, pod_sets = plan.spec.context.identity, plan.pod_sets
    assert state.queue_deadline is not None
    deadline = math.ceil(state.queue_deadline + api.clock_skew)
    return Entry(
        who=labels.whose({"metadata": {"labels": pod_sets.labels}}, identity.task_id),
        task=identity.task_key,
        gang=pod_sets.attempt_id,
        executors=pod_sets.executors,
        peak=checked.peaks,
        since=round(state.began + api.clock_skew, 3),
        until=deadline,
        priority=plan.priority,
        queue=plan.gang.queue,
        resources=plan.gang.total,
        deadline=deadline,
        yielded=round(api.now()) if withdrawn else 0,
    )


def paused(state: WaitState, reason: str, log: ProgressLog, seconds: float | None = None) -> WaitState:
    """Each attempt costs a worker, so a try that has waited long tries less often."""
    now = time.time()
    log.say(Waiting(reason).log_line(now, state.began, state.gives_up_at))
    if seconds is None:
        seconds = min(max((now - state.began) / 4, 2), 60) * random.uniform(0.75, 1)
    return replace(state, wait=WaitUntil(now + seconds, reason))
