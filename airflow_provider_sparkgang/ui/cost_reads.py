"""The sums of ``sparkgang cost`` for each DAG, shared by all viewers."""

import asyncio
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from airflow_provider_sparkgang.cost import database, totals

DAYS = 7
FRESH_MINUTES = 5
_DAY_SECONDS = 86400
#: For how long a page waits for the first sums.
_WAIT_SECONDS = 3


@dataclass(frozen=True)
class Costs:
    period: totals.Period
    #: For each DAG, what ``sparkgang cost --json`` would say if there were no other.
    by_dag: Mapping[str, Mapping[str, Any]]
    counts_earlier_tries: bool


def read(now: float) -> Costs:
    """Sums up today and the whole days before it."""
    period = totals.Period((now // _DAY_SECONDS - DAYS + 1) * _DAY_SECONDS, now)
    reports = database.reports(period.earlier_since, period.until)
    by_dag = totals.by_dag(period, reports, database.try_counts(period.since, period.until))
    return Costs(period, by_dag, database.KEEPS_EARLIER_TRIES)


class CostReads:
    """For one event loop to call. One read runs at a time, on a thread that Airflow does not need."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "sparkgang-cost")
        self._running: Future[Costs] | None = None
        self._latest: Costs | None = None

    async def get(self) -> Costs | None:
        """Returns None while the first read goes on. A read that fails raises once, and is then repeated."""
        is_due = not self._latest or time.time() - self._latest.period.until > FRESH_MINUTES * 60
        if is_due and not self._running:
            self._running = self._thread.submit(read, time.time())
        running = self._running
        if running:
            await asyncio.wait([asyncio.wrap_future(running)], timeout=_WAIT_SECONDS)
        if running and running.done() and running is self._running:
            self._running = None
            self._latest = running.result()
        return self._latest
