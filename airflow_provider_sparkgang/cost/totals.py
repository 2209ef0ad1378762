"""Sums up charges by DAG, task and day. The answer's keys are public. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any

from airflow_provider_sparkgang.cost.charges import Charge, CostReport, Ledger, Try

_HOUR, _DAY = 3600, 86400

Reports = Iterable[tuple[Try, CostReport]]
#: A DAG, a task, whether its operator is surely ours, and how many of its tries have ended.
TryCount = tuple[str, str, bool, int]


@dataclass(frozen=True)
class Period:
    since: float
    until: float

    @property
    def earlier_since(self) -> float:
        """The trend compares the period with an equally long one, which begins here."""
        return max(0, 2 * self.since - self.until)


@dataclass(slots=True)
class _Sums:
    tries: int = 0
    tries_without_report: int = 0
    core_seconds: float = 0
    memory_seconds: float = 0
    earlier_core_seconds: float = 0
    earlier_memory_seconds: float = 0
    #: What was requested by the jobs whose use is known, and how much of that they did not use.
    known_core_seconds: float = 0
    unused_core_seconds: float = 0
    known_memory_seconds: float = 0
    unused_memory_seconds: float = 0

    def add(self, charge: Charge) -> None:
        self.core_seconds += charge.core_seconds
        self.memory_seconds += charge.memory_seconds
        if charge.unused_core_share is not None:
            self.known_core_seconds += charge.core_seconds
            self.unused_core_seconds += charge.unused_core_share * charge.core_seconds
        if charge.unused_memory_share is not None:
            self.known_memory_seconds += charge.memory_seconds
            self.unused_memory_seconds += charge.unused_memory_share * charge.memory_seconds

    def add_earlier(self, charge: Charge) -> None:
        self.earlier_core_seconds += charge.core_seconds
        self.earlier_memory_seconds += charge.memory_seconds

    def add_sums(self, other: "_Sums") -> None:
        for field in fields(self):
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))

    def of_a_day(self) -> dict[str, Any]:
        return {
            "core_hours": round(self.core_seconds / _HOUR, 4),
            "gib_hours": round(self.memory_seconds / _HOUR, 4),
            "unused_core_share": _share(self.unused_core_seconds, self.known_core_seconds),
            "unused_memory_share": _share(self.unused_memory_seconds, self.known_memory_seconds),
        }

    def of_the_period(self) -> dict[str, Any]:
        return self.of_a_day() | {
            "core_trend": _share(self.core_seconds - self.earlier_core_seconds, self.earlier_core_seconds),
            "memory_trend": _share(
                self.memory_seconds - self.earlier_memory_seconds, self.earlier_memory_seconds
            ),
            "tries": self.tries,
            "tries_without_report": self.tries_without_report,
        }


def answer(period: Period, reports: Reports, try_counts: Iterable[TryCount]) -> dict[str, Any]:
    """``reports`` begin with the earlier period, and ``try_counts`` are of this one alone."""
    seen = _Seen()
    for by, report in reports:
        seen.add(period, by, report)
    return _answer(period, seen, try_counts)


def by_dag(period: Period, reports: Reports, try_counts: Iterable[TryCount]) -> dict[str, dict[str, Any]]:
    """Returns an ``answer`` for each DAG that has Spark tasks. No job and no shared gang is of two DAGs."""
    seen: defaultdict[str, _Seen] = defaultdict(_Seen)
    for by, report in reports:
        seen[by.dag_id].add(period, by, report)
    counts: defaultdict[str, list[TryCount]] = defaultdict(list)
    for each in try_counts:
        counts[each[0]].append(each)
    answers = {dag_id: _answer(period, seen[dag_id], counts[dag_id]) for dag_id in seen.keys() | counts}
    return {dag_id: own for dag_id, own in answers.items() if own["tasks"]}


class _Seen:
    def __init__(self) -> None:
        self.ledger = Ledger()
        #: For each task that has any report, how many it has in the period.
        self.reported: Counter[tuple[str, str]] = Counter()

    def add(self, period: Period, by: Try, report: CostReport) -> None:
        try:
            self.ledger.add(by, report)
        except ValueError:
            return
        self.reported[by.dag_id, by.task_id] += by.ended >= period.since


def _answer(period: Period, seen: _Seen, try_counts: Iterable[TryCount]) -> dict[str, Any]:
    ledger, reported = seen.ledger, seen.reported
    tasks: defaultdict[tuple[str, str], _Sums] = defaultdict(_Sums)
    days: defaultdict[int, _Sums] = defaultdict(_Sums)
    for charge in ledger.charges(period.until):
        task = tasks[charge.by.dag_id, charge.by.task_id]
        if charge.by.ended < period.since:
            task.add_earlier(charge)
        else:
            task.add(charge)
            days[int(charge.by.ended // _DAY)].add(charge)
    for dag_id, task_id, is_ours, tries in try_counts:
        if is_ours or (dag_id, task_id) in reported:  # which tells a subclass of the operator
            tasks[dag_id, task_id].tries += tries

    total = _Sums()
    dags: defaultdict[str, _Sums] = defaultdict(_Sums)
    for (dag_id, task_id), task in sorted(tasks.items()):
        task.tries_without_report = max(0, task.tries - reported[dag_id, task_id])
        dags[dag_id].add_sums(task)
        total.add_sums(task)
    day_numbers = range(min(days), int(period.until // _DAY) + 1) if days else ()
    return {
        "since": _moment(period.since).isoformat(timespec="seconds"),
        "until": _moment(period.until).isoformat(timespec="seconds"),
        "total": total.of_the_period(),
        "tries_of_unknown_length": sum(by.ended >= period.since for by in ledger.untold()),
        "dags": _largest_first({"dag_id": dag_id, **sums.of_the_period()} for dag_id, sums in dags.items()),
        "tasks": _largest_first(
            {"dag_id": dag_id, "task_id": task_id, **sums.of_the_period()}
            for (dag_id, task_id), sums in sorted(tasks.items())
        ),
        "days": [
            {"day": _moment(day * _DAY).date().isoformat(), **days[day].of_a_day()} for day in day_numbers
        ],
    }


def _largest_first(rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: row["core_hours"], reverse=True)


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 3) if whole else None


def _moment(epoch: float) -> datetime:
    return datetime.fromtimestamp(epoch, UTC)
