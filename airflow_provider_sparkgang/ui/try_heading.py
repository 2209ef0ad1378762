"""Chooses the heading of a task's tab, from its state in Airflow, its last try and that try's job. Pure."""

from dataclasses import replace

from airflow_provider_sparkgang.common.formatting import count
from airflow_provider_sparkgang.job.report import Application
from airflow_provider_sparkgang.job.state import WaitForQuota, WaitState
from airflow_provider_sparkgang.ui import heading
from airflow_provider_sparkgang.ui.heading import Heading
from airflow_provider_sparkgang.ui.live import Live, may_have_a_job
from airflow_provider_sparkgang.ui.tasks import TaskDetails, Try

#: By the state of a report, the states in which it leaves its task.
_STATES_AFTER = {
    "succeeded": ("success",),
    "running": ("success",),
    "skipped": ("skipped",),
    "failed": ("failed", "skipped"),
    "timed_out": ("failed", "skipped"),
}
_NO_WORKER = "The task waits for an Airflow worker."
_DRIVER_IS_GONE = Heading(
    "other",
    "The job's driver is gone.",
    "Its task is about to report how the job ended.",
    note="If it does not, check that the API server's connection leads to the workers' cluster.",
)


def choose(details: TaskDetails, live: Live, now: float) -> Heading:
    last = details.last_try
    if last and details.is_under_way and not last.report:
        return _under_way(details, last, live, now)
    if last is None:
        return _before_a_try(details, ".")
    if last.number < details.task.try_number:
        top = _before_a_try(details, f"; try {last.number} {_outcome(last)}")
        top = _with_failure(top, last)
    else:
        top = _after_the_try(details, last)
    if not may_have_a_job(last):
        return top
    return replace(top, note=_fate_of_job(last, live), remedy=_how_to_stop(details, last, live) or top.remedy)


def _before_a_try(details: TaskDetails, rest: str) -> Heading:
    """``rest`` ends the sentence, with what an earlier try did."""
    this_try = f"Try {details.task.try_number}"
    match details.task.state:
        case None if details.last_try:
            return Heading("waiting", this_try, f"waits to be scheduled{rest}")
        case None:
            return Heading("other", "Not started.", "The job shows here once its task runs.")
        case "up_for_retry":
            return Heading("waiting", this_try, f"waits for its retry delay{rest}")
        case "scheduled" | "queued":
            return Heading("waiting", this_try, f"waits for a worker{rest}")
        case "up_for_reschedule":
            return Heading("waiting", this_try, f"waits to be scheduled again{rest}")
        case "upstream_failed":
            return Heading("other", "Not run,", f"since an upstream task failed{rest}")
        case _:
            return replace(_by_airflow(details), sentence=f"before a worker began it{rest}")


def _by_airflow(details: TaskDetails) -> Heading:
    """Returns a heading without a sentence, for a state that the task has not given itself."""
    match details.task.state:
        case "success":
            return Heading("succeeded", "Marked successful" if details.was_marked else "Succeeded", "")
        case "failed":
            return Heading("failed", "Marked failed" if details.was_marked else "Failed", "")
        case "restarting":
            return Heading("waiting", "Cleared", "")
        case "removed":
            return Heading("other", "Removed from its DAG", "")
        case state:
            return Heading("other", str(state).replace("_", " ").capitalize(), "")


def _after_the_try(details: TaskDetails, last: Try) -> Heading:
    state, report = details.task.state, last.report
    if report and (details.is_under_way or state in _STATES_AFTER.get(report.state, ())):
        return heading.finished(report)
    if last.has_unreadable_report:
        why = "Its XCom report is kept by a custom XCom backend, or another value has taken its place."
        return Heading("other", "No report.", why)
    top = _by_airflow(details)
    if report:
        return _with_failure(replace(top, sentence=f"after try {last.number} {_outcome(last)}"), last)
    if state == "restarting":
        return replace(top, sentence=f"while try {last.number} ran. The next begins once that has stopped.")
    if state == "success" and not details.was_marked:
        return replace(
            top, sentence="without a report, as when its XComs were deleted. Its log has the rest."
        )
    if state == "failed" and not details.was_marked:
        return replace(top, sentence="without a report, as when a worker is killed. Its log has the rest.")
    return replace(top, sentence=f"while try {last.number} ran.")


def _outcome(last: Try) -> str:
    """Returns the end of a sentence that begins with the try."""
    if last.report:
        return heading.outcome(last.report)
    return "left a report that cannot be read." if last.has_unreadable_report else "ended without a report."


def _with_failure(top: Heading, last: Try) -> Heading:
    if last.report is None:
        return top
    own = heading.finished(last.report)
    return replace(top, details=own.details, remedy=own.remedy)


def _under_way(details: TaskDetails, last: Try, live: Live, now: float) -> Heading:
    state = details.task.state
    waits_for_worker = state in ("scheduled", "queued")
    if waits_for_worker and last.ending and not (live.report or live.is_driver_gone):
        return Heading("other", "The wait is over.", "The task is about to report how.", note=_NO_WORKER)
    if last.wait is None:
        return _without_a_wait(details, last)
    wait = last.wait.state
    if live.is_driver_gone:
        top = _DRIVER_IS_GONE
    elif waits_for_worker and not wait.is_submitted:
        return Heading("waiting", "Starting:", "the task waits for a worker, to submit its job.")
    elif state == "running" and _has_left_the_line(wait, live):
        return Heading("waiting", "Starting:", "the task is submitting its job.")
    else:
        top = heading.of_wait(wait, live.report, live.namespace, now)
    return replace(top, note=_NO_WORKER) if waits_for_worker else top


def _without_a_wait(details: TaskDetails, last: Try) -> Heading:
    if details.task.state == "deferred":
        return Heading("other", "Deferred,", "with a trigger that cannot be read. Its log shows the job.")
    if last.has_unreadable_wait:
        return Heading("other", "Under way.", "Its XComs cannot be read here, so only its log shows the job.")
    if last.application:  # the wait is stored a moment later, or never by an older release
        return Heading("other", "Under way.", "Its log shows the job.")
    if details.task.is_sensor:
        return Heading("waiting", "Waiting", "for the job to get a driver.")
    if details.task.state == "running":
        return Heading("waiting", "Starting:", "the task is checking and submitting its job.")
    return Heading("waiting", f"Try {last.number}", "waits for a worker.")


def _has_left_the_line(wait: WaitState, live: Live) -> bool:
    if not (isinstance(wait.wait, WaitForQuota) and wait.task_key and live.namespace):
        return False
    # A line that could not be read lacks everyone.
    return not live.namespace.problems and live.namespace.waiting(wait.task_key) is None


def _fate_of_job(last: Try, live: Live) -> str:
    """Says whether the job of a try that is over still runs."""
    if last.wait is None:
        return _how_to_ask(last.application)
    if not last.wait.state.is_submitted:
        return "It was still waiting to submit its job."
    what, job = "Its work in the shared gang" if last.wait.state.is_shared else "Its job", live.report
    if live.is_driver_gone or (job and job.work == "ended"):
        return f"{what} no longer runs."
    if job is None:
        return f"{what} may still run: the cluster was not read."
    if job.driver == "ended":
        return f"{what} has {job.state if job.state in ('succeeded', 'failed') else 'ended'}."
    if job.driver == "stopping":
        return f"{what} is being stopped."
    if job.state == "running" and job.work in (None, "running"):
        return f"{what} still runs, with {count(job.executors_running, 'executor')}."
    return f"{what} is still in the cluster, and does not run yet."


def _how_to_ask(application: Application | None) -> str:
    """An older release has stored the job's name, but not the way to its cluster."""
    if application is None or application.driver_pod is None:
        return ""
    command = f"sparkgang why -n {application.namespace} {application.work or application.driver_pod}"
    return f"To see whether its job still runs, use `{command}`."


def _how_to_stop(details: TaskDetails, last: Try, live: Live) -> str:
    """A job without a report is not meant to outlive its task. A later try sees to it, if one comes."""
    app, job = last.wait.state.app if last.wait else None, live.report
    if not (app and job and details.task.has_ended) or last.report or details.task.is_sensor:
        return ""
    if job.driver != "live" or job.work:
        return ""
    command = f"sparkgang sweep -n {app.namespace} --delete {app.driver}"
    if details.task.state == "failed" and not details.was_marked:  # its worker is gone, and it has no trigger
        return f"stop it with `{command}`, or it runs until a later task in its namespace sweeps it away."
    return f"the triggerer or the worker stops it within seconds. If neither runs, use `{command}`."
