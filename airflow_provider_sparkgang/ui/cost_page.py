"""What the DAGs that a user may read have requested, by DAG and day. Pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

from airflow_provider_sparkgang.cost import table
from airflow_provider_sparkgang.ui import rendering
from airflow_provider_sparkgang.ui.cost_reads import DAYS, FRESH_MINUTES, Costs

#: The smaller DAGs share one row.
_ROWS = 50


@dataclass(frozen=True)
class Unit:
    """Its title, and the keys of its figures in the answer of ``cost``."""

    title: str
    hours: str
    trend: str
    unused: str


UNITS = {
    "cores": Unit("Core-hours", "core_hours", "core_trend", "unused_core_share"),
    "memory": Unit("GiB-hours", "gib_hours", "memory_trend", "unused_memory_share"),
}


@dataclass(frozen=True)
class Row:
    name: str
    by_day: list[float]
    trend: float | None = None
    unused: float | None = None
    is_sum: bool = False

    @property
    def total(self) -> float:
        return sum(self.by_day)


def render(costs: Costs | None, dag_ids: Collection[str], unit_name: str) -> str:
    if costs is None:
        return rendering.page("cost", period=None)
    unit = UNITS.get(unit_name, UNITS["cores"])
    first = datetime.fromtimestamp(costs.period.since, UTC).date()
    days = [first + timedelta(days=number) for number in range(DAYS)]
    answers = {dag_id: answer for dag_id, answer in costs.by_dag.items() if dag_id in dag_ids}
    rows = [_row(dag_id, answer, unit, days) for dag_id, answer in answers.items()]
    rows.sort(key=lambda row: (-row.total, row.name))
    smaller = [_sum(f"{len(rows) - _ROWS:,} more", rows[_ROWS:])] if rows[_ROWS:] else []
    return rendering.page(
        "cost",
        period=costs.period,
        fresh_minutes=FRESH_MINUTES,
        units=UNITS,
        unit=unit,
        days=days,
        rows=[*rows[:_ROWS], *smaller],
        total=_sum("All that you may read", rows),
        notes=table.not_counted(
            tries=sum(each["total"]["tries"] for each in answers.values()),
            without_report=sum(each["total"]["tries_without_report"] for each in answers.values()),
            of_unknown_length=sum(each["tries_of_unknown_length"] for each in answers.values()),
            counts_earlier_tries=costs.counts_earlier_tries,
        ),
    )


def _row(dag_id: str, answer: Mapping[str, Any], unit: Unit, days: list[date]) -> Row:
    hours = {each["day"]: each[unit.hours] for each in answer["days"]}
    by_day = [hours.get(day.isoformat(), 0) for day in days]
    return Row(dag_id, by_day, answer["total"][unit.trend], answer["total"][unit.unused])


def _sum(name: str, rows: list[Row]) -> Row:
    return Row(name, [sum(row.by_day[day] for row in rows) for day in range(DAYS)], is_sum=True)
