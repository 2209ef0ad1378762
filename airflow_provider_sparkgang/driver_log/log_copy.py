"""Copies one driver's log for as long as a wait lasts, and saves its position for the next wait."""

import asyncio
import contextvars
import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.background import cancel
from airflow_provider_sparkgang.common.progress_log import ProgressLog
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.driver_log.reading import DriverLog
from airflow_provider_sparkgang.driver_log.secrets import JobRedactor
from airflow_provider_sparkgang.job import codec
from airflow_provider_sparkgang.job.state import WaitState
from airflow_provider_sparkgang.kube import kinds, logs
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import REQUEST_ERRORS

#: A triggerer that is being stopped waits for the last save.
_LAST_SAVE_SECONDS = 2

#: True where the copied lines are stored only if the wait comes to its end, as in a triggerer with remote
#: logs. The position is then saved only at that end, so the next triggerer copies the lost lines again.
lost_if_interrupted = contextvars.ContextVar("lost_if_interrupted", default=False)


class LogCopy:
    def __init__(
        self,
        api: Api,
        state: WaitState,
        log: ProgressLog,
        *,
        annotation: str = labels.LOG_CURSOR,
        since: float | None = None,
        on_streamed: Callable[[list[str]], None] | None = None,
    ) -> None:
        """A task that shares its driver has its own ``annotation``, and its part begins at ``since``."""
        assert state.app
        self._annotation, self._since, self._on_streamed = annotation, since, on_streamed
        self._api, self._app, self._log = api, state.app, log
        self._is_wanted = state.get_logs
        #: A sensor writes nothing on a driver.
        self._saves = state.try_id is not None
        self._saves_meanwhile = self._saves and not lost_if_interrupted.get()
        self._waits_for_result = state.goal == "succeeded"
        self.redactor = JobRedactor(api, state.app)
        self._driver_log: DriverLog | None = None
        self._tasks: list[asyncio.Task[None]] = []
        #: Set while the position in the log is ahead of the one that the driver has.
        self._has_moved = asyncio.Event()
        self._saved = ""

    async def aclose(self) -> None:
        await self._stop(save=self._saves_meanwhile)

    def follow(self, driver: Manifest) -> None:
        """Starts to copy the log of a driver that has started. A second call does nothing."""
        if self._tasks:
            return
        if self._is_wanted:
            self._tasks.append(asyncio.create_task(self._keep_reading(self._resumed(driver))))
            if self._saves_meanwhile:
                self._tasks.append(asyncio.create_task(self._keep_saving(self._resumed(driver))))
        elif self._waits_for_result and not self.redactor.complete:
            self._tasks.append(asyncio.create_task(self._read_secrets()))

    async def _read_secrets(self) -> None:
        """Reads the secrets for the check of the result, since they may go with the driver when it ends."""
        with suppress(Exception):  # they are read again at the end
            await self.redactor()

    async def finish(self, driver: Manifest | None, *, goes_on: bool) -> None:
        """Copies the rest. If the driver ``goes_on``, another wait may take up its log."""
        await self._stop(save=goes_on)
        if self._is_wanted and driver and pods.has_started(driver):
            await self._resumed(driver).drain()

    def _resumed(self, driver: Manifest) -> DriverLog:
        if not self._driver_log:
            container = pods.spark_container(driver)["name"]
            state = pods.spark_state(driver, "running") or pods.spark_state(driver, "terminated") or {}
            started = pods.epoch(state.get("startedAt"))
            self._driver_log = DriverLog(self._api, self._app, container, self.redactor, self._log, started)
            self._driver_log.on_streamed = self._on_streamed
            if self._saves:
                stored = codec.annotation(driver, self._annotation, list[Any])
                self._driver_log.cursor = logs.Cursor.of(stored)
            if self._since is not None:
                self._driver_log.begin_at(self._since)
        return self._driver_log

    async def _stop(self, *, save: bool) -> None:
        tasks, self._tasks = self._tasks, []
        if not tasks:
            return
        await cancel(*tasks)
        if save and self._saves and self._driver_log:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._save(), _LAST_SAVE_SECONDS)

    async def _keep_reading(self, driver_log: DriverLog) -> None:
        first_pause = driver_log.first_pause()
        if first_pause:
            await asyncio.sleep(first_pause)
        # A read that fails just as it is cancelled hides the cancellation.
        while self._tasks:
            pause = await driver_log.follow(self._has_moved.set)
            if self._tasks:
                await asyncio.sleep(pause)

    async def _keep_saving(self, driver_log: DriverLog) -> None:
        while self._tasks:
            await self._has_moved.wait()
            await asyncio.sleep(self._api.limits.log_poll * random.uniform(0.75, 1.25))
            await driver_log.until_turn_to_save()
            await self._save()
            if not self._unsaved():
                self._has_moved.clear()

    def _unsaved(self) -> str:
        """Returns the position in the log, unless the driver has it."""
        assert self._driver_log
        cursor = self._driver_log.cursor
        text = codec.dumps([cursor.second, cursor.lines])
        return text if cursor.second and text != self._saved else ""

    async def _save(self) -> None:
        text = self._unsaved()
        if text:
            assert self._driver_log
            self._driver_log.batching.flush()  # the next triggerer would not copy those lines
            app = self._app
            metadata = {"uid": app.driver_uid, "annotations": {self._annotation: text}}
            with suppress(*REQUEST_ERRORS):
                await self._api.patch(kinds.POD, app.namespace, app.driver, {"metadata": metadata})
                self._saved = text
