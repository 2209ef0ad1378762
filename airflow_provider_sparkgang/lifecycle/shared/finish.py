"""How a try in a shared gang ends: it records its outcome, removes its work, and may end the gang."""

from contextlib import suppress
from functools import partial

from msgspec import structs

from airflow_provider_sparkgang.common.findings import Failure
from airflow_provider_sparkgang.driver_log import secrets
from airflow_provider_sparkgang.in_driver import delivery
from airflow_provider_sparkgang.job import result_file, retries
from airflow_provider_sparkgang.job.result_file import JobResult
from airflow_provider_sparkgang.job.state import (
    DagRun,
    Failed,
    Outcome,
    Succeeded,
    TimedOut,
    WaitForWork,
    WaitState,
)
from airflow_provider_sparkgang.job.work import Work
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import REQUEST_ERRORS
from airflow_provider_sparkgang.kube.outage import Outage
from airflow_provider_sparkgang.lifecycle import resume, submit
from airflow_provider_sparkgang.lifecycle.finish import leave_gate, log_ending, persist
from airflow_provider_sparkgang.lifecycle.shared import last_task, stopping
from airflow_provider_sparkgang.lifecycle.task import Task
from airflow_provider_sparkgang.watch import work_watch


async def finish(api: Api, task: Task, outcome: Outcome) -> WaitState | Outcome:
    """Returns the outcome, unless the work has succeeded after all. A failed clean-up changes nothing."""
    state = outcome.state
    if isinstance(outcome, Succeeded):
        outcome = await _after_success(api, task, outcome)
    elif await _after_failure(api, task, outcome):
        return state
    await leave_gate(api, state)
    log_ending(outcome, task.log)
    if task.will_retry and not isinstance(outcome, Succeeded):
        return outcome
    return structs.replace(outcome, ended_gangs=await _end_gangs_if_last(api, task, state))


async def _after_success(api: Api, task: Task, success: Succeeded) -> Succeeded:
    state = success.state
    assert isinstance(state.wait, WaitForWork)
    name = state.wait.name
    if success.job_result.status == "unknown":  # else an earlier try has read it, and removed the work
        work = await Outage(api.config, task.log).retry(lambda: work_watch.read(api, state.namespace, name))
        success = structs.replace(success, job_result=await _result(api, task, work))
    task.record.succeeded(success)
    # Until the success is stored, the ConfigMap is the only proof of it.
    is_stored = await task.is_record_stored()
    await _remove(api, task, state, may_delete_success=is_stored)
    if state.gated:  # short work can end before the gang's watch has left the gate
        with suppress(*REQUEST_ERRORS):
            await stopping.leave_gate(api, state)
    return success


async def _result(api: Api, task: Task, work: Work | None) -> JobResult:
    if work is None or work.outcome is None or work.app is None:
        return JobResult(problem="went with its ConfigMap, which was removed before it could be read")
    if work.outcome.result_bytes > delivery.MAX_BYTES:
        problem = f"has {work.outcome.result_bytes:,} bytes, and a result holds only {delivery.MAX_BYTES:,}"
        return JobResult("too_long", problem=problem)
    found = result_file.parse_whole(work.result.decode(errors="replace"))
    if found.text == "null" and not found.packed:
        return found
    # The settings may render another secret now than they did, and the gang may be gone with its own.
    redactors = []
    with suppress(Failure):
        redactors.append((await task.spec()).redactor)
    if not task.has_submitted:
        with suppress(secrets.CannotMask, *REQUEST_ERRORS):
            redactors.append(await secrets.JobRedactor(api, work.app)())
    if not redactors and found.may_hold_a_secret:
        return JobResult(problem="could not be checked for secrets, since the gang and its settings are gone")
    for redactor in redactors:
        found = found.checked(redactor)
    return found


async def _after_failure(api: Api, task: Task, outcome: Failed | TimedOut) -> bool:
    """Records the failure and cleans up. Returns True if the work has succeeded in the meantime."""
    state = outcome.state
    finding = outcome.finding if isinstance(outcome, Failed) else None
    too_little = retries.too_little(task.record.current.too_little, state.too_little, finding)
    # The work's ConfigMap, which a retry finds by its labels, stays for as long as it may hide a success.
    task.record.failed(too_little, may_have_succeeded=resume.is_outcome_unknown(outcome))
    await task.is_record_stored()
    may_delete_success = isinstance(outcome, TimedOut) and not task.will_retry
    is_removed = await _remove(api, task, state, may_delete_success=may_delete_success)
    if state.app:
        await persist(api, state, task.log, lambda: _end_if_stuck(api, task, state))
    if is_removed is False and finding and isinstance(state.wait, WaitForWork):
        with suppress(*REQUEST_ERRORS):
            work = await work_watch.read(api, state.namespace, state.wait.name)
            return work is not None and work.has_succeeded
    return False


async def _remove(api: Api, task: Task, state: WaitState, *, may_delete_success: bool) -> bool | None:
    """Returns False if the work's ConfigMap stays, and None if the cluster cannot be reached."""
    remove = partial(
        stopping.remove_own, api, state, may_delete_success=may_delete_success, seconds=api.limits.request
    )
    return await persist(api, state, task.log, remove)


async def _end_if_stuck(api: Api, task: Task, state: WaitState) -> None:
    app = state.app
    assert app
    await stopping.leave_gate_if_gone(api, state)
    if await stopping.end_if_stuck(api, app, keep=state.keep_driver != "never"):
        await submit.hand_over(api, app, "reported")
        task.log.say(f"Kept the shared driver: kubectl -n {state.namespace} logs {app.driver}")


async def _end_gangs_if_last(api: Api, task: Task, state: WaitState) -> tuple[str, ...]:
    """Returns the names of the drivers that it has ended."""
    assert isinstance(state.owner, DagRun)
    run_key = state.owner.run_key
    ended: set[str] = set()

    async def attempt() -> list[str]:
        if await last_task.is_last(api, task, state.namespace, run_key):
            await stopping.end_idle_gangs(api, state.namespace, run_key, ended)
        return sorted(ended)

    drivers = await persist(api, state, task.log, attempt) or []
    for driver in drivers:
        task.log.say(f"Ended the shared gang of driver {driver}, since no other task of the run needs it.")
    return tuple(drivers)
