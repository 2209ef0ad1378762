"""What the top of a task's tab says about a job that goes on or has ended. Pure."""

from dataclasses import dataclass
from typing import Literal

from airflow_provider_sparkgang.common.formatting import count, duration, ordinal
from airflow_provider_sparkgang.job.report import Report, Timeline, read
from airflow_provider_sparkgang.job.state import WaitForDriver, WaitForWork, WaitState, WaitUntil
from airflow_provider_sparkgang.queries import reasons, work_status
from airflow_provider_sparkgang.queries.capacity import NamespaceUse
from airflow_provider_sparkgang.queries.live_report import LiveReport
from airflow_provider_sparkgang.ui.tasks import StoredTask

_WITHOUT_TRIGGER = {
    "running": "in a worker",
    "up_for_reschedule": "between two looks",
    "deferred": "deferred, with a trigger that cannot be read",
}


@dataclass(frozen=True)
class Heading:
    style: Literal["waiting", "running", "succeeded", "failed", "other"]
    word: str
    sentence: str
    #: Its lines are kept as they are.
    details: str = ""
    remedy: str = ""
    note: str = ""
    #: Sentences that end in a time, which only the browser can put into the user's time zone.
    times: tuple[tuple[str, float], ...] = ()


def finished(report: Report) -> Heading:
    spent = _spent(report.timeline)
    if failure := report.failure:
        first, _, rest = failure.message.partition("\n")
        cause = f" ({failure.cause.replace('_', ' ')})" if failure.cause else ""
        return Heading("failed", "Failed", f"with {failure.code}{cause}: {first}", rest, failure.remedy)
    if report.state == "succeeded":
        return Heading("succeeded", "Succeeded", f"after {spent}.")
    if report.state == "timed_out":
        remedy = "raise the task's timeout, which counts the time in the queue too."
        return Heading("failed", "Timed out", f"after {spent}.", remedy=remedy)
    if report.state == "running":
        return Heading("other", "Succeeded", "without waiting for the job's end.")
    return Heading("other", report.state.capitalize(), f"after {spent}.")


def outcome(report: Report) -> str:
    """Returns the end of a sentence whose subject is the report's try."""
    if report.failure is None and report.state in ("succeeded", "skipped"):
        return "succeeded." if report.state == "succeeded" else "was skipped."
    own = finished(report)
    return f"{own.word.lower()} {own.sentence}"


def _spent(times: Timeline) -> str:
    if not times.job_began:
        return duration(times.end - times.began)
    return f"{duration(times.seconds_queued)} queued and {duration(times.seconds_running)} running"


def of_wait(state: WaitState, job: LiveReport | None, use: NamespaceUse | None, now: float) -> Heading:
    """``job`` and ``use`` are what the cluster said, if it did."""
    if job and job.work and (of_work := _of_work(job)):
        return of_work
    if job and job.state == "running":
        timeline = read(Timeline, job.report["timeline"])
        assert timeline
        progress = f", at {job.progress}" if job.progress else ""
        executors = count(job.executors_running, "executor")
        return Heading(
            "running", "Running", f"for {duration(timeline.seconds_running)} with {executors}{progress}."
        )
    if job and job.state == "starting":
        return Heading("waiting", "Starting:", f"{job.progress.rstrip('.')}.")
    if job and job.state != "waiting":
        what = "The job has ended." if job.report["timeline"]["ended"] else "The job has met a problem."
        return Heading("other", what, "Its task is about to report how.")
    if state.app and not job and not isinstance(state.wait, WaitUntil):
        return Heading(
            "other",
            "Submitted.",
            f"The task has been {known_to_airflow(state)} for {duration(now - state.began)}.",
        )
    times = [("It gives up at", state.gives_up_at)] if state.gives_up_at else []
    if isinstance(state.wait, WaitUntil):
        times.insert(0, ("It tries again at", state.wait.not_before))
    return Heading("waiting", "Waiting", _why_it_waits(state, job, use, now), times=tuple(times))


def _why_it_waits(state: WaitState, job: LiveReport | None, use: NamespaceUse | None, now: float) -> str:
    owner = state.app.driver_uid if state.app else state.task_key
    waited = duration(now - state.began)
    found = use.waiting(owner) if use and owner else None
    if found is None:
        why = job.progress if job else ""
        if isinstance(state.wait, WaitUntil):
            why = reasons.of_pause(state.wait)
        why = why.rstrip(".")
        why = why and f" {why[0].upper()}{why[1:]}."
        return f"{waited} so far, {known_to_airflow(state)}.{why}"
    capacity, claim = found
    place = f"{ordinal(claim.place)} in line" + " (an estimate)" * capacity.is_estimate
    reason = claim.reason.removeprefix("waiting ").rstrip(".") or f"for {capacity.title}"
    return f"{reason}. It is {place}, after {waited}."


def _of_work(job: LiveReport) -> Heading | None:
    """Returns None if the task waits for its gang, and the gang's own heading therefore says why."""
    if job.work == "ended":
        return Heading("other", "Its work in the shared gang has ended.", "The task is about to report how.")
    if job.state in ("failed", "succeeded"):
        return Heading("other", "The shared gang has met a problem.", "The task is about to report it.")
    if job.work == "running":
        executors = count(job.executors_running, "executor")
        return Heading("running", "Running", f"in a shared gang with {executors}.")
    if job.work == "waiting_for_memory":
        return Heading("waiting", "Waiting", f"{work_status.NO_MEMORY.removeprefix('waiting ')}.")
    if job.state == "running":
        return Heading("waiting", "Starting:", f"{work_status.NOT_TAKEN}.")
    return None


def without_trigger(task: StoredTask) -> str:
    return _WITHOUT_TRIGGER.get(task.state or "", "waiting for an Airflow worker")


def known_to_airflow(state: WaitState) -> str:
    """Says what a task is doing, by its stored wait alone."""
    if isinstance(state.wait, WaitUntil):
        return "paused before it submits its job again"
    if isinstance(state.wait, WaitForDriver):
        # A trigger's arguments stay as they are when it finds the driver, so the job may run by now.
        return f"watching for the job {state.name}"
    if not state.app:
        return "at the quota gate, for its shared gang" if state.is_shared else "at the quota gate"
    what = "its work in a shared gang" if isinstance(state.wait, WaitForWork) else "its job"
    return f"watching {what}" + (f" in queue {state.app.queue}" if state.app.queue else "")
