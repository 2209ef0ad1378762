"""Wakes a job's watch when its status may have changed. Changes of the gang's pods wait for each other."""

import asyncio
import math
from contextlib import suppress

from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.watch.status import JobStatus
from airflow_provider_sparkgang.watch.tracker import DriverTracker

#: The changes of a gang that starts come in bursts, which are read together.
SETTLE_SECONDS = 0.1
#: The pods of a large gang change many times a second, and each status reads them all. So the pause between
#: two statuses grows with the gang, which keeps the share of the CPU the same for any size.
_SECONDS_A_MEMBER = 0.005
#: The executors of a job that runs are Spark's business. Their changes are read no more often than this.
_EXECUTOR_SECONDS = 10


class News:
    def __init__(self, tracker: DriverTracker) -> None:
        self._tracker = tracker
        self._event = asyncio.Event()
        #: For how long a change of an executor or a placeholder waits for others, and the timer for that.
        self.member_seconds = 0.0
        self._member_timer: asyncio.TimerHandle | None = None

    def is_set(self) -> bool:
        return self._event.is_set()

    def set(self) -> None:
        self._event.set()

    def clear(self) -> None:
        self._event.clear()
        if self._member_timer:
            self._member_timer.cancel()
            self._member_timer = None

    def see(self, obj: Manifest) -> None:
        """Takes each change of the job's objects from the shared watch."""
        self._tracker.see(obj)
        if self.member_seconds <= SETTLE_SECONDS or not self._tracker.is_about_a_member(obj):
            self.set()
        elif not self._member_timer:
            self._member_timer = asyncio.get_running_loop().call_later(self.member_seconds, self.set)

    def pace(self, status: JobStatus, members: int) -> None:
        if status.awaits_gang:
            self.member_seconds = members * _SECONDS_A_MEMBER
        else:
            self.member_seconds = _EXECUTOR_SECONDS

    async def wait(self, seconds: float = math.inf) -> None:
        """Returns when there is news, or after so many seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                await self._event.wait()
