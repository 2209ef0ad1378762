"""A task's Spark tab, from what Airflow and the cluster have said. Pure."""

import dataclasses
import json
from typing import TypeVar

from msgspec.structs import replace

from airflow_provider_sparkgang.common.findings import Finding, error
from airflow_provider_sparkgang.job import report
from airflow_provider_sparkgang.job.report import Application, Outline, Report, Timeline
from airflow_provider_sparkgang.job.state import WaitState
from airflow_provider_sparkgang.queries.capacity import NamespaceUse
from airflow_provider_sparkgang.queries.live_report import LiveReport
from airflow_provider_sparkgang.ui import charts, heading, rendering
from airflow_provider_sparkgang.ui.cluster_reads import Answer
from airflow_provider_sparkgang.ui.tasks import StoredTask, TaskDetails

Stored = TypeVar("Stored", bound=Outline)

_RESULT_CHARACTERS = 20_000
#: By the state of a report, those in which it leaves its task.
_AIRFLOW_STATES = {
    "succeeded": ("success",),
    "running": ("success",),
    "skipped": ("skipped",),
    "failed": ("failed", "skipped"),
    "timed_out": ("failed", "skipped"),
}
_GONE = error(
    "OutcomeUnknown",
    "the job's driver is not in the cluster.",
    "if the task does not end soon, check that the API server's connection leads to the workers' cluster.",
)


@dataclasses.dataclass(frozen=True)
class Live:
    """None for what was not asked."""

    job: Answer[LiveReport | None] | None = None
    use: Answer[NamespaceUse] | None = None

    @property
    def problems(self) -> list[Finding]:
        if self.job and not self.job.value:
            return [self.job.problem or _GONE]
        if self.use:
            return self.use.value.problems if self.use.value else list(filter(None, [self.use.problem]))
        return []

    @property
    def age(self) -> float:
        return max((each.age for each in (self.job, self.use) if each and each.value), default=0)


def render(details: TaskDetails, live: Live, now: float) -> str:
    task, note = details.task, ""
    # A subclass of the operator is known only by what it has stored.
    if not (task.is_ours or details.report or details.runs):
        return rendering.message("This task runs no Spark job through sparkgang.")
    shown = _so_far(task.deferral.state, live, now) if task.deferral else details.report
    shown = _as_shown(shown, task) if shown else None
    if task.deferral:
        job, use = live.job.value if live.job else None, live.use.value if live.use else None
        top = heading.deferred(task.deferral.state, job, use, now)
    elif shown:
        top = heading.finished(shown)
        if task.state not in (*_AIRFLOW_STATES.get(shown.state, ()), "running"):
            note = f"In Airflow the task is now {(task.state or 'cleared').replace('_', ' ')}."
    else:
        top = heading.without_report(task, is_unreadable=details.has_unreadable_report)
    runs = [dataclasses.replace(run, outline=_as_shown(run.outline, task)) for run in details.runs]
    return rendering.page(
        "task",
        task=task,
        heading=top,
        note=note,
        problems=live.problems,
        age=live.age,
        report=shown,
        application=task.application or (shown and shown.application),
        is_shared=task.is_shared or bool(shown and _is_of_work(shown)),
        timeline=shown and _timeline(shown, task),
        result=shown and _result(shown),
        links=details.links,
        runs=runs,
        run_charts=charts.of_runs([run.outline for run in runs]),
    )


def _so_far(state: WaitState, live: Live, now: float) -> Report | None:
    if live.job and live.job.value:
        return report.read(Report, live.job.value.report)
    no_driver = Application(None, state.namespace, None)
    return None if state.app else Report("running", Timeline(state.began, now), None, no_driver)


def _as_shown(stored: Stored, task: StoredTask) -> Stored:
    return replace(stored, timeline=stored.timeline.of_job_alone()) if task.is_sensor else stored


def _timeline(shown: Report, task: StoredTask) -> charts.TimelineChart | None:
    times = shown.timeline
    if _is_of_work(shown):  # all of its wait counts as queued, and it has no start of its own
        times = replace(times, submitted=times.began, scheduled=None)
        return charts.timeline(times, [], has_gate=False) if times.gang_complete else None
    only_at_gate = not (task.is_sensor or shown.application.driver_pod) and times.seconds_queued >= 1
    if times.job_began or only_at_gate:
        return charts.timeline(times, shown.executors, has_gate=not task.is_sensor)
    return None


def _is_of_work(shown: Report) -> bool:
    return bool(shown.application.work)


def _result(shown: Report) -> str:
    if shown.result_status != "ok":
        return ""
    text = json.dumps(shown.result, indent=2, ensure_ascii=False)
    return text[:_RESULT_CHARACTERS] + "\n…" * (len(text) > _RESULT_CHARACTERS)
