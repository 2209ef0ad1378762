"""A task's Spark tab, from what Airflow and the cluster have said. Pure."""

import dataclasses
import json
from typing import TypeVar

from msgspec.structs import asdict, replace

from airflow_provider_sparkgang.job import report, results
from airflow_provider_sparkgang.job.report import Application, Outline, Report, Timeline
from airflow_provider_sparkgang.ui import charts, other_jobs, rendering, try_heading
from airflow_provider_sparkgang.ui.live import Live
from airflow_provider_sparkgang.ui.tasks import StoredTask, TaskDetails, Try

Stored = TypeVar("Stored", bound=Outline)

_RESULT_CHARACTERS = 20_000


def render(details: TaskDetails, live: Live, now: float) -> str:
    task, last = details.task, details.last_try or Try(0)
    # A subclass of the operator is known only by what it has stored.
    if not (task.is_ours or last.report or last.wait or details.runs):
        return rendering.message("This task runs no Spark job through sparkgang.")
    if last.report:
        last = dataclasses.replace(last, report=_as_shown(other_jobs.unnamed(last.report), task))
        details = dataclasses.replace(details, last_try=last)
    shown = _fullest_report(details, last, live, now)
    application = last.application or (shown and shown.application)
    runs = [dataclasses.replace(run, outline=_as_shown(run.outline, task)) for run in details.runs]
    return rendering.page(
        "task",
        task=task,
        last_try=last,
        is_under_way=details.is_under_way,
        heading=try_heading.choose(details, live, now),
        problems=live.problems,
        age=live.age,
        report=shown,
        lacks_figures=details.is_under_way and live.is_job_over and not (last.ending or last.report),
        application=application,
        is_shared=last.wait.state.is_shared if last.wait else bool(application and application.work),
        timeline=shown and _timeline(shown, task),
        result=shown and _result(shown),
        runs=runs,
        run_charts=charts.of_runs([run.outline for run in runs]),
    )


def _fullest_report(details: TaskDetails, last: Try, live: Live, now: float) -> Report | None:
    """The cluster is read only if the try's own report, if any, does not tell how the job ended."""
    so_far = live.report.report if live.report else None
    if last.ending and (live.is_job_over or not so_far):
        so_far = results.full_report(last.ending, "running", None)
    if readable := report.read(Report, so_far):
        return _as_shown(other_jobs.unnamed(readable), details.task)
    if last.report:
        return last.report
    if details.is_under_way and last.wait and not last.wait.state.app:
        state = last.wait.state
        return Report("running", Timeline(state.began, now), None, Application(None, state.namespace, None))
    return None


def _as_shown(stored: Stored, task: StoredTask) -> Stored:
    times = stored.timeline.of_job_alone() if task.is_sensor else stored.timeline
    return replace(stored, timeline=_in_whole_seconds(times))


def _in_whole_seconds(times: Timeline) -> Timeline:
    """Makes the phases add up to the heading's times, which they would not if each were rounded alone."""
    origin = times.scheduled
    if origin is None:
        return times
    moments = {name: origin + round(at - origin) for name, at in asdict(times).items() if at}
    # The work keeps its own length, which the advice may give too.
    if times.first_task and times.ended:
        moments["ended"] = moments["first_task"] + round(times.ended - times.first_task)
    return replace(times, **moments)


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
