"""Watches one job until it reaches its goal or fails.

One loop reads the status, logs it, starts the chores that it calls for, and waits for the next change.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import dataclass, replace

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common import bugs, early_pods, pods
from airflow_provider_sparkgang.common.background import detach
from airflow_provider_sparkgang.common.progress_log import ProgressLog
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.diagnosis import probes
from airflow_provider_sparkgang.diagnosis.lost_executors import LostExecutors
from airflow_provider_sparkgang.driver_log.log_copy import LogCopy
from airflow_provider_sparkgang.job.state import WaitState
from airflow_provider_sparkgang.kube import informers, kinds
from airflow_provider_sparkgang.kube.api import Api, connect
from airflow_provider_sparkgang.kube.errors import REQUEST_ERRORS
from airflow_provider_sparkgang.kube.informers import SharedInformer
from airflow_provider_sparkgang.kube.outage import Outage
from airflow_provider_sparkgang.quota.ledger import Entry
from airflow_provider_sparkgang.schedulers.snapshot import Snapshot
from airflow_provider_sparkgang.usage.usage_watch import UsageWatch
from airflow_provider_sparkgang.watch import confirming, job_result
from airflow_provider_sparkgang.watch.job_chores import JobChores
from airflow_provider_sparkgang.watch.news import SETTLE_SECONDS, News
from airflow_provider_sparkgang.watch.reader import StatusReader
from airflow_provider_sparkgang.watch.status import JobStatus
from airflow_provider_sparkgang.watch.status_log import StatusLog

#: How long an outcome waits for the gang's deletion. A slower one goes on after the trigger has fired.
_RELEASE_SECONDS = 0.2
_COPYING = "copying the driver's log"

#: Deletes what is left of the gang of a driver that has ended, but not the driver. True if all is gone.
Release = Callable[[Api, WaitState, Snapshot], Awaitable[bool]]


@dataclass(frozen=True)
class Verdict:
    """How a watch has ended."""

    status: JobStatus
    #: Set if the gang, which is still in its queue, keeps this waiter at the quota gate from its room.
    in_the_way_of: Entry | None
    has_left_gate: bool
    #: All of the gang but its driver is gone.
    has_released: bool
    #: The driver's log was not copied, since its secrets could not be read.
    is_log_withheld: bool
    #: The job has early executors.
    is_early: bool


async def until_verdict(
    api: Api, state: WaitState, log: ProgressLog, usage: UsageWatch, release: Release
) -> Verdict:
    """Watches the job. Raises ``LostSight`` after a long outage, and any other exception is a bug of ours.

    However it ends, ``usage`` then has what was measured.
    """
    assert state.app
    async with informers.use(api, state.app.namespace) as informer:
        return await JobWatch(api, state, log, informer, usage, release).run()


class JobWatch:
    def __init__(
        self,
        api: Api,
        state: WaitState,
        log: ProgressLog,
        informer: SharedInformer,
        usage: UsageWatch,
        release: Release,
    ) -> None:
        assert state.app
        self._api, self._state, self._app, self._log = api, state, state.app, log
        self._informer, self._cache = informer, informer.cache
        self._backend = schedulers.find(state.app.scheduler)
        self._release = release

        self._lost = LostExecutors(api, state.app, log, informer.cache)
        self._usage = usage.watching(informer.cache, self._lost.losses)
        self._log_copy = LogCopy(api, state, log, on_streamed=self._lost.output.see_lines)
        self._reader = StatusReader(api, state, log, self._lost, self._log_copy.redactor)
        self._tracker = self._reader.tracker
        self._status_log = StatusLog(api, state, log)
        self._outage = Outage(api.config, log)
        self._news = News(self._tracker)
        self._chores = JobChores(api, state, log, informer, self._reader, self._news)
        self._releasing: asyncio.Task[None] | None = None
        self._has_released = False

    async def run(self) -> Verdict:
        self._cache.listen(self._tracker.keys, self._see_executor)
        try:
            status = await self._watch_and_conclude()
            await self._lost.until_all_are_read()
        finally:
            self._cache.stop_listening(self._tracker.keys, self._see_executor)
            with closing(self._lost):
                await self._usage.aclose()
        is_log_withheld = self._log_copy.redactor.cannot_mask
        return Verdict(
            status,
            self._chores.in_the_way_of,
            self._chores.has_left_gate,
            self._has_released,
            is_log_withheld,
            is_early=bool(self._tracker.driver and early_pods.is_early(self._tracker.driver)),
        )

    async def _watch_and_conclude(self) -> JobStatus:
        optional_kinds = [kinds.EVENT]
        if self._backend.group_kind:
            optional_kinds.append(self._backend.group_kind)
        await self._informer.start([kinds.POD], optional_kinds)
        try:
            status = await self._conclude(await self._loop_with_news())
            if self._releasing:
                await asyncio.wait([self._releasing], timeout=_RELEASE_SECONDS)
        except BaseException:
            if self._releasing:
                self._releasing.cancel()
            raise
        finally:
            with bugs.reported(self._log, "saving the position in the driver's log"):
                await self._log_copy.aclose()
        return status

    async def _loop_with_news(self) -> JobStatus:
        self._cache.listen(self._tracker.keys, self._news.see)
        try:
            return await self._loop()
        finally:
            self._cache.stop_listening(self._tracker.keys, self._news.see)
            self._news.clear()
            self._status_log.close()
            await self._chores.aclose()

    async def _loop(self) -> JobStatus:
        while True:
            status = await self._read_through_outages()
            self._usage.see(self._tracker.driver, status.observed)
            self._release_if_ended()
            self._chores.warn(status)
            if not status.is_queued:
                self._chores.in_the_way_of = None
            if self._chores.gave_way and status.state == "waiting":
                return JobStatus.failed(self._chores.gave_way, status.observed, requeue=True)
            if status.is_final or self._chores.in_the_way_of:
                return status
            line_due = self._status_log.say(status, has_driver_ended=self._tracker.is_decided)
            self._news.pace(status, members=self._cache.count_under(kinds.POD, self._app.driver_uid))
            if status.observed.milestones.started is not None and self._tracker.driver:
                with bugs.reported(self._log, _COPYING):
                    self._log_copy.follow(self._tracker.driver)
            await self._chores.start(status)
            if self._reader.has_reached_goal(status):
                return status
            await self._until_change(status, line_due)

    async def _conclude(self, status: JobStatus) -> JobStatus:
        """Copies the rest of the log, records the outcome on the driver, and reads the job's result."""
        driver = self._tracker.driver
        with bugs.reported(self._log, _COPYING):
            await self._log_copy.finish(driver, goes_on=not self._tracker.is_decided)
        await self._chores.save_outcome(status, driver)
        if status.state != "succeeded":
            return status
        self._log.say(status.reason)
        result = await job_result.read(self._api, self._app, driver, self._log_copy.redactor)
        return replace(status, job_result=result)

    def _see_executor(self, obj: Manifest) -> None:
        self._lost.see(obj)  # first, since the usage says why an executor was lost
        self._usage.see_executor(obj)

    async def _until_change(self, status: JobStatus, line_due: float) -> None:
        due = min(status.due, line_due)
        if not self._chores.is_reading_signs:  # or else its end brings news
            due = min(due, status.signs_due)
        seconds = due - self._api.now() + 0.01
        if not self._informer.is_current(kinds.POD):
            # While the shared watch is failing, the job is read now and then instead.
            seconds = min(seconds, self._api.limits.poll * random.uniform(1, 2))
        await self._news.wait(seconds)
        if status.awaits_gang and not self._tracker.is_decided:
            await asyncio.sleep(SETTLE_SECONDS)
        # A shared watch that fails or recovers wakes all of its jobs at once.
        await self._api.take_turn()

    async def _read_through_outages(self) -> JobStatus:
        while True:
            self._news.clear()
            asked_at = time.monotonic()
            self._release_if_ended()
            try:
                status = await confirming.read_status(self._api, self._informer, self._reader, self._news)
            except REQUEST_ERRORS as problem:
                self._reader.observed = self._reader.observed.after_outage()
                await self._news.wait(self._outage.failed(problem, asked_at))
                await asyncio.sleep(SETTLE_SECONDS)
            else:
                self._outage.ended()
                return status

    def _release_if_ended(self) -> None:
        """Frees the gang's room at once, without waiting for the verdict or for the rest of the log."""
        driver = self._tracker.driver
        if driver and pods.spark_state(driver, "terminated") and not self._releasing:
            snapshot = self._tracker.snapshot(self._cache, self._api.now())
            self._releasing = detach(self._release_gang(snapshot))

    async def _release_gang(self, snapshot: Snapshot) -> None:
        # This may outlive the last trigger that has the client open. If it fails, the worker's clean-up
        # does all of it again.
        async with connect(self._api.config) as api, probes.harmless(api, self._log, "releasing the gang"):
            self._has_released = await self._release(api, self._state, snapshot)
