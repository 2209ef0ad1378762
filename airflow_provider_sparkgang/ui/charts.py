"""Where the bars of each chart go. Pure. Spans are in percent, so that text keeps its size on any screen."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_provider_sparkgang.common.formatting import duration
from airflow_provider_sparkgang.job.advice import gibibytes
from airflow_provider_sparkgang.job.report import Executor, Memory, Outline, Timeline

#: In pixels. Rows get thinner until all executors fit, and lose their labels.
_ROW, _ALL_ROWS, _LABELLED_ROW = 16, 260, 12
_TICKS = 6
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY = 86400
_UNITS = (("h", 3600), ("min", 60), ("s", 1))
#: The cluster cuts its times to the second, so a driver can seem older than the try that created it.
_CUT_SECONDS = 2


@dataclass(frozen=True)
class Span:
    left: float
    width: float

    @property
    def right(self) -> float:
        return round(self.left + self.width, 2)


@dataclass(frozen=True)
class Phase:
    name: str
    style: str
    span: Span
    seconds: float


@dataclass(frozen=True)
class ExecutorRow:
    executor: Executor
    span: Span
    top: float
    seconds: float


@dataclass(frozen=True)
class TimelineChart:
    start: float
    phases: list[Phase]
    rows: list[ExecutorRow]
    row_height: float
    #: Each has its place and its text.
    ticks: list[tuple[float, str]]

    @property
    def has_labels(self) -> bool:
        return self.row_height >= _LABELLED_ROW

    def seconds_of(self, style: str) -> float:
        return sum(phase.seconds for phase in self.phases if phase.style == style)


@dataclass(frozen=True)
class RunsChart:
    title: str
    #: Each has a style, and what that stands for.
    keys: list[tuple[str, str]]
    #: The top of the scale.
    most: str
    #: For each run, its parts with their styles. Here a span starts from the bottom.
    columns: list[list[tuple[str, Span]]]


def percent(part: float, whole: float) -> float:
    return round(min(100, max(0, 100 * part / whole)), 2) if whole > 0 else 0


def timeline(times: Timeline, executors: Sequence[Executor], *, has_gate: bool) -> TimelineChart:
    # A job that the try adopted, or that a sensor watches, is older than the try.
    start = min(filter(None, (times.began, times.submitted, times.scheduled, times.started)), default=0)
    end = max(times.end, start + 1)

    def span(since: float, until: float) -> Span:
        # The shortest is still wide enough to see.
        width = max(percent(min(until, end) - max(since, start), end - start), 0.3)
        return Span(min(percent(since - start, end - start), 100 - width), width)

    moments = [
        ("At the gate", "gate", start if has_gate and times.began < start + _CUT_SECONDS else None),
        ("Queued", "queued", times.submitted),
        ("Starting", "starting", times.scheduled),
        *_phases_of_running(times, has_executors=bool(executors)),
    ]
    known = [(name, style, since) for name, style, since in moments if since]
    ends = [*(since for _, _, since in known[1:]), times.end]
    phases = [
        Phase(name, style, span(since, until), until - since)
        for (name, style, since), until in zip(known, ends, strict=False)
    ]
    height = min(_ROW, _ALL_ROWS / max(1, len(executors)))
    rows = [
        ExecutorRow(
            each, span(each.started, until := each.ended or end), round(at * height, 2), until - each.started
        )
        for at, each in enumerate(executors)
    ]
    return TimelineChart(start, phases, rows, round(height, 2), _ticks(end - start))


def _phases_of_running(times: Timeline, *, has_executors: bool) -> list[tuple[str, str, float | None]]:
    if times.first_task is None and times.gang_complete is None and has_executors:
        # Spark can do all its work without the rest, and the report counts this time as running.
        return [("Gang incomplete", "running", times.started)]
    if times.first_task is None:
        return [("Running", "running", times.gang_complete)]
    working = ("Working", "running", min(times.first_task, times.end))
    # Spark can begin its work before the last executor has come.
    if times.gang_complete is None or times.gang_complete >= times.first_task:
        return [working]
    return [("Until first task", "starting", times.gang_complete), working]


def _ticks(seconds: float) -> list[tuple[float, str]]:
    days = int(seconds / _TICKS // _DAY + 1) * _DAY
    step = next((each for each in _STEPS if seconds / each <= _TICKS), days)
    # One unit for the axis, which rounds no tick.
    unit, size = next((unit, size) for unit, size in _UNITS if step % size == 0)
    # The last would stick out.
    return [(percent(at, seconds), f"{at // size} {unit}") for at in range(0, int(seconds * 0.96) + 1, step)]


def of_runs(runs: Sequence[Outline]) -> list[RunsChart]:
    longest = max((each.timeline.seconds_queued + each.timeline.seconds_running for each in runs), default=0)
    times = [stacked([each.timeline.seconds_queued, each.timeline.seconds_running], longest) for each in runs]
    columns = [list(zip(("queued", "running"), spans, strict=True)) for spans in times]
    found = [RunsChart("Time", [("queued", "queued"), ("running", "running")], duration(longest), columns)]
    for role in ("driver", "executor"):
        memory = [getattr(each.usage, role) if each.usage else Memory() for each in runs]
        sizes = [{"reserved": each.memory_limit or 0, "running": each.peak_memory or 0} for each in memory]
        if most := max((size for each in sizes for size in each.values()), default=0):
            columns = [
                [(style, Span(0, percent(size, most))) for style, size in each.items()] for each in sizes
            ]
            keys = [("running", "peak"), ("reserved", "reserved")]
            found.append(RunsChart(f"{role.capitalize()} memory", keys, gibibytes(most), columns))
    return found


def stacked(amounts: Sequence[float], whole: float) -> list[Span]:
    spans, before = [], 0.0
    for amount in amounts:
        spans.append(Span(percent(before, whole), percent(amount, whole)))
        before += amount
    return spans
