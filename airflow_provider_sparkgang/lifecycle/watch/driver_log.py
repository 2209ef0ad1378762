"""Copies a driver's log into the task's, without ever holding up a verdict."""

from __future__ import annotations

import asyncio
import random
import time
import weakref
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

from airflow_provider_sparkgang.kube import logs
from airflow_provider_sparkgang.kube.api import NETWORK_ERRORS, Api, describe, pause_after
from airflow_provider_sparkgang.kube.errors import Refused, Unreachable
from airflow_provider_sparkgang.lifecycle.report import Report
from airflow_provider_sparkgang.schedulers.evidence import Subject
from airflow_provider_sparkgang.spark.redaction import Redactor
from airflow_provider_sparkgang.values.findings import warning

#: Each stream is a TLS connection with its buffers. The drivers beyond this many are polled.
_STREAMS = 100
_POLL_SECONDS = 30
#: For all jobs of one process together; a triggerer sends every line through one pipe.
_BYTES_PER_SECOND = 2**20
_LINE_COST = 100
_DRAIN_SECONDS = 20
_TAIL_LINES = 300
_MISHAPS = (Refused, Unreachable, *NETWORK_ERRORS)


@dataclass
class _Budget:
    streams: int = 0
    free_at: float = 0

    def spend(self, lines: list[str]) -> float:
        """How long to pause. The server holds the rest back meanwhile, so memory stays bounded."""
        now = time.monotonic()
        self.free_at = (
            max(self.free_at, now) + sum(len(line) + _LINE_COST for line in lines) / _BYTES_PER_SECOND
        )
        return self.free_at - now


_budgets: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Budget] = weakref.WeakKeyDictionary()


class DriverLog:
    def __init__(
        self,
        api: Api,
        subject: Subject,
        container: str,
        redactor: Callable[[], Awaitable[Redactor]],
        report: Report,
    ) -> None:
        self._api, self._redactor, self._report = api, redactor, report
        self._where = (subject.namespace, subject.driver, container)
        self._budget = _budgets.setdefault(asyncio.get_running_loop(), _Budget())
        self.cursor = logs.Cursor()

    async def follow(self) -> None:
        failures = 0
        while True:
            streaming = self._budget.streams < _STREAMS
            self._budget.streams += streaming
            try:
                await self._copy(follow=streaming)
                failures, pause = 0, 1 if streaming else _POLL_SECONDS * random.uniform(0.75, 1.25)
            except _MISHAPS as problem:
                if isinstance(problem, Refused) and problem.is_rbac:
                    self._unreadable(problem)
                    return
                # A quiet driver looks like a stalled stream, and is no failure.
                failures += not isinstance(problem, TimeoutError)
                pause = pause_after(problem, max(failures, 1))
            finally:
                self._budget.streams -= streaming
            await asyncio.sleep(pause)

    async def drain(self) -> None:
        """The rest, once ``follow`` has been stopped."""
        try:
            async with asyncio.timeout(_DRAIN_SECONDS):
                for failures in range(1, 9):
                    try:
                        return await self._copy(follow=False)
                    except _MISHAPS as problem:
                        if failures == 8 or (isinstance(problem, Refused) and not problem.is_transient):
                            return self._unreadable(problem)
                        await asyncio.sleep(min(pause_after(problem, failures), 1))
        except TimeoutError:
            message = (
                f"the driver logs faster than Airflow takes it, so lines after {self.cursor.second}Z are "
                "left out, up to its last."
            )
            self._report.note(
                warning("LogCut", message, 'log less, or read it from the pod with keep_driver="always".')
            )
            self._report.driver_log(await self.tail())

    async def tail(self, *, seconds: int = 0) -> list[str]:
        for failures in range(1, 4):
            with suppress(*_MISHAPS):
                lines = await logs.tail(self._api, *self._where, lines=_TAIL_LINES, seconds=seconds)
                return (await self._redactor())("\n".join(lines)).split("\n") if lines else []
            await asyncio.sleep(pause_after(None, failures))
        return []

    async def _copy(self, *, follow: bool) -> None:
        redact = await self._redactor()
        async with aclosing(logs.read(self._api, *self._where, self.cursor, follow=follow)) as batches:
            async for lines, self.cursor in batches:
                self._report.driver_log(redact("\n".join(lines)).split("\n"))
                pause = self._budget.spend(lines)
                await asyncio.sleep(pause if len(lines) > 20 or sum(map(len, lines)) > 4096 else 0)

    def _unreadable(self, problem: BaseException) -> None:
        if getattr(problem, "status", None) != 404:
            message = f"the driver's log cannot be read. {describe(problem)}"
            self._report.note(
                warning("LogUnavailable", message, "grant get on pods/log, or set get_logs=False.")
            )
