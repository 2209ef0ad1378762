"""The rows of the Spark queues page, and the order that the user asks for. Pure."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_provider_sparkgang.common.resources import Resources
from airflow_provider_sparkgang.ui.job_owners import Member
from airflow_provider_sparkgang.ui.task_keys import TaskKey


@dataclass(frozen=True)
class Row:
    id: str
    name: str
    size: Resources
    task: TaskKey | None = None
    run_id: str = ""
    #: Where its name leads, from Airflow's base URL.
    path: str = ""
    namespace: str = ""
    #: When it began to hold or to wait.
    start: float | None = None
    #: Its place in line. A sum has a range of places.
    place: int = 0
    last_place: int = 0
    priority: int | None = None
    #: What stands for it in the bars.
    number: int | None = None
    #: The titles of the queues and quotas that it holds.
    holds: Sequence[str] = ()
    reason: str = ""
    note: str = ""
    deadline: float | None = None
    members: Sequence[Member] = ()
    #: It stands for jobs that the user may not see.
    is_sum: bool = False


def by_size(size: Resources) -> tuple[int, int]:
    return size.get("cpu", 0), size.get("memory", 0)


def _by_words(text: str) -> str:
    """Puts ``load[2]`` before ``load[10]``."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(10), text.casefold())


_COLUMNS: dict[str, Callable[[Row], Any]] = {
    "place": lambda row: row.place,
    "job": lambda row: _by_words(row.name),
    "run": lambda row: _by_words(row.run_id),
    "namespace": lambda row: _by_words(row.namespace),
    "size": lambda row: by_size(row.size),
    "start": lambda row: row.start or 0,
    "priority": lambda row: row.priority or 0,
    "holds": lambda row: list(row.holds),
}
_LARGEST_FIRST = ("size", "priority")


@dataclass(frozen=True)
class Order:
    """Without a column, each table keeps its own order."""

    column: str = ""
    is_descending: bool = False

    @classmethod
    def parse(cls, written: str) -> "Order":
        """Reads ``start`` or ``-start``. Anything else is no order."""
        written = written.strip().lower()
        column = written.removeprefix("-")
        return cls(column, written != column) if column in _COLUMNS else cls()

    def after_click(self, column: str) -> str:
        """Returns what the heading of a column asks for. A second click turns the order round."""
        is_descending = not self.is_descending if column == self.column else column in _LARGEST_FIRST
        return f"-{column}" if is_descending else column

    def sorted(self, rows: Iterable[Row]) -> list[Row]:
        if not self.column:
            return list(rows)
        ordered = sorted(rows, key=_COLUMNS[self.column], reverse=self.is_descending)
        # A sum has no name or time, and its size is not that of a job.
        return sorted(ordered, key=lambda row: row.is_sum and self.column != "place")
