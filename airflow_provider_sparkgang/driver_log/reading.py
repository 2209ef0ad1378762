"""Copies a driver's log into the task's. No error in here ends a job or holds up its outcome."""

import asyncio
import math
import random
import time
import weakref
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from airflow_provider_sparkgang.common import bugs
from airflow_provider_sparkgang.common.findings import warning
from airflow_provider_sparkgang.common.progress_log import ProgressLog
from airflow_provider_sparkgang.driver_log.batching import Batching
from airflow_provider_sparkgang.driver_log.secrets import CannotMask
from airflow_provider_sparkgang.kube import logs
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import NETWORK_ERRORS, ApiError, Unreachable, describe
from airflow_provider_sparkgang.kube.retries import pause_after
from airflow_provider_sparkgang.schedulers.snapshot import AppRef
from airflow_provider_sparkgang.spark.log_records import READ_CHARACTERS
from airflow_provider_sparkgang.spark.redaction import Redactor

#: Each stream is a TLS connection with its buffers. The drivers beyond this many are polled.
_STREAMS = 50
_PARALLEL_READS = 16
#: Saving the position in a log is a write to etcd, which every watch on pods is told of.
_SAVES_PER_SECOND = 20
#: For all jobs of one process together; a triggerer sends every line through one pipe.
_BYTES_PER_SECOND = 2**20
_LINE_COST = 100
#: A driver that has little to say does not wait for those that flood.
_SMALL_BATCH = 2**14
#: A batch that takes longer than this to mask counts as a flood, so that other tasks get most of the loop.
_SLOW_SECONDS = 0.02
_TAIL_LINES = 300
#: Each attempt asks for fewer, since it may be their length that made the one before too slow.
_LAST_LINES = (1000, 300, 100)
#: A JVM has printed something by then. A log whose first line is later has probably lost its start.
_FIRST_LINE_SECONDS = 30
_READ_ERRORS = (ApiError, Unreachable, *NETWORK_ERRORS)


@dataclass
class _Budget:
    streams: int = 0
    free_at: float = 0
    #: Polls and drains have separate limits, so that no outcome waits behind the polls of other jobs.
    polls: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_PARALLEL_READS))
    drains: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_PARALLEL_READS))
    saves: asyncio.Lock = field(default_factory=asyncio.Lock)

    def spend(self, lines: list[str], busy_seconds: float) -> float:
        """Returns how long to pause. The server holds the rest back meanwhile, so memory stays bounded."""
        now = time.monotonic()
        cost = sum(map(len, lines)) + _LINE_COST * len(lines)
        is_slow = busy_seconds > _SLOW_SECONDS
        self.free_at = max(self.free_at, now) + cost / _BYTES_PER_SECOND
        if is_slow:
            self.free_at += 4 * busy_seconds
        if is_slow or cost > _SMALL_BATCH:
            return self.free_at - now
        return 0


_budgets: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Budget] = weakref.WeakKeyDictionary()


class DriverLog:
    def __init__(
        self,
        api: Api,
        app: AppRef,
        container: str,
        redactor: Callable[[], Awaitable[Redactor]],
        log: ProgressLog,
        started: float | None = None,
    ) -> None:
        """``started`` is when the container started, on the cluster's clock."""
        self._started = started
        #: It is called with the masked lines of a stream, as soon as they come.
        self.on_streamed: Callable[[list[str]], None] | None = None
        self._api, self._redactor, self._log = api, redactor, log
        self._where = (app.namespace, app.driver, container)
        self._kubectl = f"`kubectl logs -n {app.namespace} {app.driver} -c {container}`"
        loop = asyncio.get_running_loop()
        if loop not in _budgets:
            _budgets[loop] = _Budget()
        self._budget = _budgets[loop]
        self._has_begun = False
        self._failures = 0
        self._warned: set[str] = set()
        self.cursor = logs.Cursor()
        #: It may hold lines from before the cursor.
        self.batching = Batching(log, api.limits.log_poll)

    def begin_at(self, since: float) -> None:
        """Leaves out the earlier lines, which are other tasks'. A stored position stays as it is."""
        if not self.cursor.second:
            self.cursor = logs.Cursor(_second_of(since))
        self._has_begun = True

    def first_pause(self) -> float:
        """Returns the seconds until the first ``follow``, which spreads the polls of a new triggerer."""
        if self._budget.streams < _STREAMS:
            return 0
        return self._api.limits.log_poll * random.random()

    async def until_turn_to_save(self) -> None:
        async with self._budget.saves:
            await asyncio.sleep(1 / _SAVES_PER_SECOND)

    async def follow(self, moved: Callable[[], None] | None = None) -> float:
        """Copies one stream, or polls once if no stream is free. Returns the seconds until the next call.

        ``moved`` is called whenever the cursor has moved.
        """
        limits = self._api.limits
        is_streaming = self._budget.streams < _STREAMS
        try:
            if is_streaming:
                await self._stream(moved)
            else:
                await self._poll(moved)
        except CannotMask as problem:
            if problem.is_refusal:
                self._warn_unreadable(problem)
            self._failures += 1
            pause: float = limits.secret_first_pause * 2 ** min(self._failures, 20)
            return min(pause, limits.secret_longest_pause)
        except Exception as problem:
            # A quiet driver looks like a stalled stream, and is no failure.
            if not isinstance(problem, TimeoutError):
                self._failures += 1
            if _is_denied(problem) or not isinstance(problem, _READ_ERRORS):
                self._warn_unreadable(problem)
                return limits.log_poll
            return pause_after(problem, max(self._failures, 1))
        self._failures = 0
        if is_streaming:
            return 1
        return limits.log_poll * random.uniform(0.75, 1.25)

    async def _stream(self, moved: Callable[[], None] | None) -> None:
        self._budget.streams += 1
        try:
            await self._copy(follow=True, allowance=math.inf, moved=moved)
        finally:
            self._budget.streams -= 1

    async def _poll(self, moved: Callable[[], None] | None) -> None:
        async with self._budget.polls:
            # A poll of a flood would never end, and never give its turn to another.
            await self._copy(follow=False, allowance=self._api.limits.log_poll, moved=moved)

    async def drain(self) -> None:
        """Copies the rest of the log, once ``follow`` has been stopped."""
        try:
            async with asyncio.timeout(self._api.limits.log_drain):
                if await self._copy_the_rest():
                    return
            # More than a tail's worth is known to be left, so no line comes twice.
            self._warn(
                "LogCut",
                f"the driver logs faster than Airflow can copy. Its lines after {self.cursor.second}Z are "
                f"left out, except the last {_TAIL_LINES}.",
                f'log less, or set keep_driver="always" and run {self._kubectl}.',
            )
            self._log.driver_log(await self.tail())
        except Exception as problem:
            self._warn_unreadable(problem)

    async def _copy_the_rest(self) -> bool:
        """Returns False if the log was too long to copy in time."""
        limit = self._api.limits.log_drain_stall
        failures, since = 0, time.monotonic()
        while True:
            before = self.cursor
            try:
                async with self._budget.drains:
                    return await self._copy(follow=False, last=True, allowance=limit)
            except _READ_ERRORS as problem:
                if self.cursor != before:
                    failures, since = 0, time.monotonic()
                failures += 1
                permanent = isinstance(problem, ApiError) and not problem.is_transient
                if permanent or (failures > 2 and time.monotonic() - since > limit):
                    raise
                await asyncio.sleep(min(pause_after(problem, failures), limit / 4))

    async def tail(self, *, seconds: int = 0) -> list[str]:
        """Returns the last lines, masked, or none if the log cannot be read."""
        for failures in range(1, 4):
            with suppress(Exception):
                async with asyncio.timeout(self._api.limits.log_tail):
                    lines = await logs.tail(self._api, *self._where, lines=_TAIL_LINES, seconds=seconds)
                    with suppress(CannotMask):
                        return (await self._redactor()).excerpt(lines)
                    return []
            await asyncio.sleep(pause_after(None, failures))
        return []

    async def last_lines(self, container: str = "") -> tuple[str, ...]:
        """Returns the very end of the log for the cause of a failure, or no lines if it cannot be read."""
        namespace, driver, spark_container = self._where
        where = (namespace, driver, container or spark_container)
        for failures, count in enumerate(_LAST_LINES, 1):
            try:
                async with asyncio.timeout(self._api.limits.log_tail):
                    lines: list[str] = []
                    async for batch in logs.last(self._api, *where, lines=count):
                        # Masking comes first, since a secret that is cut in two is no longer found.
                        redactor = await self._redactor()
                        lines += [line[:READ_CHARACTERS] for line in redactor.excerpt(batch)]
                    return tuple(lines)
            except CannotMask:
                break
            except Exception:
                await asyncio.sleep(pause_after(None, failures))
        return ()

    async def _copy(
        self, *, follow: bool, allowance: float, last: bool = False, moved: Callable[[], None] | None = None
    ) -> bool:
        """Returns False if it was broken off, once its pauses had used up the ``allowance`` of seconds."""
        self._warn_if_resumed()
        redactor = await self._redactor()
        held: list[str] = []
        reading = logs.read(
            self._api, *self._where, self.cursor, follow=follow, last=last, begins_by=self._begins_by()
        )
        async with aclosing(reading) as batches, self.batching:
            async for lines, cursor, rotated in batches:
                if rotated:
                    self.batching.flush()
                    self._warn_rotated()
                if allowance < 0:
                    held += lines
                    if not last or len(held) > _TAIL_LINES:
                        return False
                elif lines:
                    began = time.monotonic()
                    # A rotated file may begin within a line, and a driver that was killed may end within one.
                    if rotated or last:
                        shown = redactor.excerpt(lines)
                    else:
                        shown = redactor("\n".join(lines)).split("\n")
                    self.cursor = cursor
                    pause = self._budget.spend(lines, time.monotonic() - began)
                    self.batching.add(shown)
                    if follow and self.on_streamed:
                        self.on_streamed(shown)
                    if moved:
                        moved()
                    allowance -= pause
                    await asyncio.sleep(pause)
        if held:
            self._log.driver_log(redactor.excerpt(held))
        return True

    def _begins_by(self) -> str:
        """Returns the second by which the log has a line, if the node has had time to rotate that away."""
        if self._started is None or self._api.now() < self._started + _FIRST_LINE_SECONDS:
            return ""
        return _second_of(self._started + _FIRST_LINE_SECONDS)

    def _warn_if_resumed(self) -> None:
        if self.cursor.second and not self._has_begun:
            self._warn(
                "LogResumed",
                f"the driver's log goes on from {self.cursor.second}Z, where an earlier triggerer or "
                "worker stopped copying it. The lines from before then are in that one's log file, which "
                "Airflow may not show here.",
                f'read them with {self._kubectl}. With keep_driver="always" that also works after the job.',
            )
        self._has_begun = True

    def _warn_rotated(self) -> None:
        message = (
            f"the node rotated the driver's log file, so lines after {self.cursor.second}Z may be missing."
        )
        if not self.cursor.second:
            message = (
                f"the node has no line from the driver's first {_FIRST_LINE_SECONDS} s. If it has rotated "
                "the log file, the start of the log is missing."
            )
        self._warn(
            "LogCut",
            message,
            "look for them in the cluster's log store. To avoid this, log less or raise the kubelet's "
            "containerLogMaxSize.",
        )

    def _warn_unreadable(self, problem: Exception) -> None:
        if getattr(problem, "status", None) == 404:
            return
        if isinstance(problem, CannotMask):
            message = (
                f"the driver's log is not copied here until its secrets can be masked: {problem.why}. The "
                "worker of the job's own task tries again when the job has ended."
            )
            self._warn("LogWithheld", message, problem.remedy)
            return
        if not isinstance(problem, _READ_ERRORS):
            cause = (
                f"Copying it raised {type(problem).__name__}, which is a bug of the provider.\n"
                + bugs.traceback_of(problem)
            )
            remedy = f"read it with {self._kubectl}"
        elif _is_denied(problem):
            cause, remedy = describe(problem), "grant get on pods/log"
        else:
            cause, remedy = describe(problem), "check that the API server reaches the driver's node"
        message = f"the driver's log cannot be read. The job is not affected. {cause}"
        self._warn("LogUnavailable", message, f"{remedy}, or set get_logs=False.")

    def _warn(self, code: str, message: str, remedy: str) -> None:
        first_line = message.partition("\n")[0]
        if first_line not in self._warned:
            self._warned.add(first_line)
            with suppress(Exception):  # the task's log may be the very thing that fails
                self._log.note(warning(code, message, remedy))


def _second_of(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def _is_denied(problem: Exception) -> bool:
    return isinstance(problem, ApiError) and problem.is_rbac
