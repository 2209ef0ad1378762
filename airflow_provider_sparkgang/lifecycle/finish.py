"""How a try ends: what is recorded, deleted and kept after each kind of result."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from msgspec import structs

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.findings import Failure, Finding, error, warning
from airflow_provider_sparkgang.common.progress_log import ProgressLog
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.diagnosis import endings
from airflow_provider_sparkgang.job import reporting, retries
from airflow_provider_sparkgang.job.state import (
    Failed,
    Outcome,
    Owner,
    Succeeded,
    TimedOut,
    WaitForJob,
    WaitState,
)
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import REQUEST_ERRORS, Unreachable, describe
from airflow_provider_sparkgang.kube.outage import LostSight, Outage
from airflow_provider_sparkgang.kube.retries import pause_after
from airflow_provider_sparkgang.lifecycle import (
    bugs,
    cleanup,
    earlier_job,
    large_result,
    record,
    resume,
    submit,
)
from airflow_provider_sparkgang.lifecycle.cleanup import Reason
from airflow_provider_sparkgang.lifecycle.shared import stopping
from airflow_provider_sparkgang.lifecycle.task import Interrupted, Task
from airflow_provider_sparkgang.quota import gate
from airflow_provider_sparkgang.watch import job_result

_Answer = TypeVar("_Answer")


async def finish(api: Api, task: Task, outcome: Outcome) -> WaitState | Outcome:
    """Returns the outcome, unless the job has recovered. A clean-up that fails changes no outcome."""
    state = outcome.state
    if isinstance(outcome, Succeeded) and outcome.is_detached:
        await _detach(api, task, outcome)
    elif isinstance(outcome, Succeeded):
        outcome = await _after_success(api, task, outcome)
    else:
        driver_lives_on = await _after_failure(api, task, outcome)
        if driver_lives_on and isinstance(outcome, Failed) and state.app:
            task.log.say("The driver has started after all, so the task goes on waiting.")
            return replace(state, wait=WaitForJob(state.app))
    await leave_gate(api, state)
    log_ending(outcome, task.log)
    return outcome


async def _detach(api: Api, task: Task, success: Succeeded) -> None:
    app = success.state.app
    assert app
    # Without its label, a sweep would take it for the job of a task that has ended.
    await Outage(api.config, task.log).retry(lambda: submit.hand_over(api, app, "reported", detached=True))
    task.record.succeeded(success)
    await task.is_record_stored()
    command = stop_command(success.state)
    task.log.say(f"The task ends here, and the job keeps running. To stop it, run `{command}`.")


async def _after_success(api: Api, task: Task, success: Succeeded) -> Succeeded:
    if success.job_result.status == "unknown":
        success = await _with_job_result(api, success)
    task.record.succeeded(success)
    # Until the success is stored, the driver is the only proof of it.
    is_stored = await task.is_record_stored()
    app = success.state.app
    # Its ConfigMap would outlast the task beside a driver that is kept. Any other driver takes it along.
    if app and is_stored and success.job_result.status != "unknown" and success.state.keep_driver == "always":
        await large_result.delete(api, app)
    await persist(
        api, success.state, task.log, lambda: _release(api, success, task.log, may_delete_success=is_stored)
    )
    return success


async def _after_failure(api: Api, task: Task, outcome: Failed | TimedOut) -> bool:
    """Records the failure and cleans up. Returns True if the driver runs or has succeeded after all."""
    state, before = outcome.state, task.record.current
    finding = outcome.finding if isinstance(outcome, Failed) else None
    may_have_succeeded = await _may_have_succeeded(api, outcome)
    too_little = retries.too_little(before.too_little, state.too_little, finding)
    task.record.failed(too_little, may_have_succeeded=may_have_succeeded)
    await task.is_record_stored()
    is_last_timeout = isinstance(outcome, TimedOut) and not task.will_retry
    may_delete_success = "ended" in outcome.moments or is_last_timeout
    released = await persist(
        api, state, task.log, lambda: _release(api, outcome, task.log, may_delete_success=may_delete_success)
    )
    if released is None:  # the cluster did not let us, which the log has said
        return False
    if not released:
        task.record.kept_driver(before.job)
        await task.is_record_stored()
        return True
    if not may_have_succeeded:
        task.record.left_no_job()
    return False


async def _with_job_result(api: Api, success: Succeeded) -> Succeeded:
    """Reads what the trigger could not. If that fails too, the driver is kept, unless it holds capacity."""
    state, limit = success.state, time.monotonic() + api.limits.request
    assert state.app
    while True:
        found = await large_result.completed(api, state.app, await job_result.read(api, state.app))
        if found.status != "unknown" or found == job_result.GONE:
            return structs.replace(success, job_result=found)
        if time.monotonic() > limit:
            return structs.replace(success, job_result=found, state=replace(state, keep_driver="always"))
        await asyncio.sleep(api.limits.refused_read_pause)


async def _may_have_succeeded(api: Api, outcome: Failed | TimedOut) -> bool:
    wait = outcome.state.wait
    if not (isinstance(outcome, TimedOut) and outcome.may_have_ended and isinstance(wait, WaitForJob)):
        return resume.is_outcome_unknown(outcome)
    try:
        driver = await api.get(kinds.POD, wait.app.namespace, wait.app.driver)
    except REQUEST_ERRORS:
        return True
    return driver is None or endings.exit_code(driver) == 0


def log_ending(outcome: Outcome, log: ProgressLog) -> None:
    if isinstance(outcome, Succeeded) and outcome.job_result.warning:
        log.note(outcome.job_result.warning)
    if usage := reporting.usage(outcome):
        for line in reporting.summary(usage):
            log.say(line)


async def release_failed(api: Api, failed: Failed) -> bool:
    """Frees the room of a gang that cannot succeed. True if nothing is left of it that may still succeed."""
    with suppress(*REQUEST_ERRORS):
        if failed.state.is_shared:
            return await stopping.stop_try(api, failed.state, Reason.DOOMED)
        kept = await _release_app(api, failed, keep=True)
        return kept is None or (pods.has_ended(kept) and not endings.has_succeeded(kept))
    return False


async def stop_overdue(api: Api, task: Task, state: WaitState) -> None:
    """Stops the job of a try whose ``execution_timeout`` no triggerer has enforced."""
    before = task.record.current
    if record.has_open_work(before):
        namespace, _, name = before.work.partition("/")
        stop_work = partial(stopping.stop_named, api, namespace, name, is_final=not task.will_retry)
        await persist(api, state, task.log, stop_work)
        return
    # A driver that is gone or has succeeded stays in the record, so that no retry runs its job again.
    is_unfinished = await earlier_job.is_unfinished(api, before)
    if is_unfinished:
        task.record.gave_up_driver()
        await task.is_record_stored()
    is_removed = await stop(api, state, Reason.USER, task.log, may_delete_success=not task.will_retry)
    if is_removed and not is_unfinished:
        task.record.gave_up_driver()
    elif is_unfinished and not is_removed:
        task.record.kept_driver(before.job)


async def stop(
    api: Api, state: WaitState, reason: Reason | None, log: ProgressLog, *, may_delete_success: bool = False
) -> bool:
    """Delete what the try has, without knowing how far it got. True if that removed a driver."""
    if state.is_shared:
        release = partial(stopping.stop_try, api, state, reason, is_final=may_delete_success)
    else:
        release = partial(cleanup.release_try, api, state, reason, may_delete_success=may_delete_success)
    removed = await persist(api, state, log, release)
    await leave_gate(api, replace(state, gated=removed is not None))
    return bool(removed)


@asynccontextmanager
async def stopping_on_error(api: Api, task: Task) -> AsyncIterator[None]:
    """A cancellation stops the job. Any other error removes what has not started, and leaves the rest."""
    try:
        yield
    except Interrupted:
        raise
    except LostSight as lost:
        raise left_running(lost, task.state, will_retry=task.will_retry) from None
    except BaseException as problem:
        # Waiting for a silent server again would only delay the news, but it may be a webhook that is down.
        is_silent = isinstance(problem, Failure) and problem.code == "ClusterUnreachable"
        with suppress(TimeoutError):
            async with asyncio.timeout(api.limits.cleanup_after_outage if is_silent else None):
                await _stop_after_error(api, task, problem)
        if not task.record.current.may_have_job:
            task.record.left_no_job()
        raise


async def _stop_after_error(api: Api, task: Task, problem: BaseException) -> None:
    if task.state is None:
        return
    if not (task.record.current.may_have_job or task.state.is_shared):
        await leave_gate(api, replace(task.state, gated=True))
        return
    reason = None
    if not isinstance(problem, Exception):  # a cancellation, Ctrl-C or Airflow's own timeout
        reason = Reason.USER
    elif isinstance(problem, Failure) and problem.code == "GangMismatch":
        reason = Reason.DOOMED
    is_last = reason is Reason.USER and not task.will_retry
    if await stop(api, task.state, reason, task.log, may_delete_success=is_last):
        task.record.gave_up_driver()


def stop_command(state: WaitState) -> str:
    """A shared gang is not named, which would stop its other tasks too."""
    name = f" {state.app.application_id}" if state.app and not state.is_shared else ""
    return f"sparkgang sweep -n {state.namespace} --delete{name}"


def left_running(lost: LostSight, state: WaitState | None, *, will_retry: bool) -> Failure:
    finding = lost.errors[0]
    if will_retry:
        advice = "The job was left as it is, and the retry will adopt it."
    elif state and state.is_shared:
        advice = "Its work in the shared gang runs on, until it ends or another task's sweep stops it."
    elif state and state.app:
        advice = f"The job runs on. To stop it, run `{stop_command(state)}`."
    else:
        advice = "If a job runs on, `sparkgang sweep` lists it, and `sparkgang sweep --delete APP` stops it."
    code = finding.code if lost.cause == "bug" else "ClusterUnreachable"
    return Failure(error(code, finding.message, f"{finding.remedy} {advice}"))


def _reason(outcome: Outcome) -> Reason | None:
    """A fresh read has confirmed a failure. That of a driver that had not started may pass when it does."""
    match outcome:
        case Failed(finding=finding) if "started" in outcome.moments:
            return Reason.DEADLINE if finding.code == "ExecutorsStarved" else Reason.DOOMED
        case TimedOut():
            return Reason.USER
    return None


async def _release_app(
    api: Api, outcome: Outcome, *, keep: bool, may_delete_success: bool = False
) -> Manifest | None:
    state, app = outcome.state, outcome.state.app
    if app is None or app.attempt_id is None:
        return None
    release = partial(cleanup.release, api, state.namespace, app.attempt_id, app=app, try_id=state.try_id)
    return await release(
        _reason(outcome), keep=keep, may_delete_success=may_delete_success, released=outcome.released
    )


async def _release(api: Api, outcome: Outcome, log: ProgressLog, *, may_delete_success: bool) -> bool:
    """Returns False if the driver must stay, since it runs or has succeeded."""
    state, app = outcome.state, outcome.state.app
    if app is None:
        return True
    has_failed = not isinstance(outcome, Succeeded)
    keep = state.keep_driver == "always" or (state.keep_driver == "on_failure" and has_failed)
    kept = await _release_app(api, outcome, keep=keep, may_delete_success=may_delete_success)
    if kept and labels.current(kept, labels.TRY_ID) != state.try_id:
        return True
    if kept and cleanup.must_stay(kept, None, may_delete_success=may_delete_success):
        return False
    done = "Released the gang" if schedulers.find(app.scheduler).reserves_room else "Cleaned up"
    if kept:
        await submit.hand_over(api, app, "reported")
        log.say(f"{done}, and kept the driver: kubectl -n {state.namespace} logs {app.driver}")
    elif isinstance(outcome, Failed) and outcome.finding.code in ("DriverLost", "OutcomeUnknown"):
        log.say(f"{done}.")
    elif keep and "bound" in outcome.moments:
        log.say(f"{done}, and removed the driver, because keeping it would have held capacity.")
    else:
        log.say(f"{done}, and removed the driver.")
    return True


async def persist(
    api: Api, state: WaitState, log: ProgressLog, attempt: Callable[[], Awaitable[_Answer]]
) -> _Answer | None:
    """A permission can be missing for a moment too. None, with a warning, if it cannot be done."""
    limit, failures = time.monotonic() + api.limits.request, 0
    while True:
        try:
            return await attempt()
        except REQUEST_ERRORS as problem:
            # Without a job there is little to leave, and the error is probably that of the submission.
            if not state.app or isinstance(problem, Unreachable) or time.monotonic() > limit:
                log.note(incomplete(state, problem))
                return None
            await asyncio.sleep(pause_after(problem, failures := failures + 1))
        except bugs.MISTAKES as bug:
            log.note(incomplete(state, Failure(bugs.report(bug, log))))
            return None


def incomplete(state: WaitState, problem: BaseException) -> Finding:
    message = f"the job could not be removed. If it was running, it runs on.\n{describe(problem)}"
    remedy = f"run `{stop_command(state)}`. A retry or a later task cleans up too."
    return warning("CleanupIncomplete", message, remedy)


async def with_owner(api: Api, state: WaitState, owner: Owner) -> WaitState:
    """Each owner has its own place at the quota gate, so the try gives up that of the one before."""
    moved = replace(state, owner=owner)
    if moved.try_id == state.try_id:
        return moved
    await leave_gate(api, state)
    return replace(moved, gated=False)


async def leave_gate(api: Api, state: WaitState) -> None:
    """If this fails, the entry expires, and anyone drops the grant of a job that has ended."""
    if not (state.gated and state.try_id):
        return
    with suppress(*REQUEST_ERRORS):
        if not state.is_shared:
            await gate.leave(api, state.namespace, state.try_id)
        elif not state.app:  # a shared gang's grant is not one task's to end
            await gate.leave_shared(api, state.namespace, state.try_id, None)
