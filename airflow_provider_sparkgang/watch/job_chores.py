"""Starts the chores that a job's status calls for, and keeps what they find."""

import asyncio
import math
import random
import time
from contextlib import suppress
from functools import partial

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common import early_pods, pods
from airflow_provider_sparkgang.common.findings import Finding
from airflow_provider_sparkgang.common.progress_log import ProgressLog
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.diagnosis import probes
from airflow_provider_sparkgang.job.state import WaitState
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import REQUEST_ERRORS
from airflow_provider_sparkgang.kube.informers import SharedInformer
from airflow_provider_sparkgang.quota import gate, line_watcher
from airflow_provider_sparkgang.quota.ledger import Entry
from airflow_provider_sparkgang.schedulers.snapshot import Snapshot
from airflow_provider_sparkgang.watch import giving_way
from airflow_provider_sparkgang.watch.chores import Chores
from airflow_provider_sparkgang.watch.driver_notes import DriverNotes
from airflow_provider_sparkgang.watch.news import News
from airflow_provider_sparkgang.watch.reader import PROBING, READING_SIGNS, StatusReader
from airflow_provider_sparkgang.watch.status import JobStatus

_FIRST_PROBE_SECONDS, _PROBE_SECONDS = 3, 7
#: A job that has waited so long in its queue gains little from probes, and gets only every fourth.
_LONG_WAIT_SECONDS = 60
_SAVING = "saving the gang's state on the driver"
_TIDYING = "tidying the gang"
_GIVING_WAY = "checking whether the gang must give way"
_WATCHING_GATE = "watching the quota gate's line"


class JobChores:
    def __init__(
        self,
        api: Api,
        state: WaitState,
        log: ProgressLog,
        informer: SharedInformer,
        reader: StatusReader,
        news: News,
    ) -> None:
        assert state.app
        self._api, self._state, self._app, self._log = api, state, state.app, log
        self._informer, self._reader, self._news = informer, reader, news
        self._backend = schedulers.find(state.app.scheduler)
        self._chores = Chores(log, api.limits.longest_pause, on_end=news.set)
        self._notes = DriverNotes(api, state)
        self._next_tidying = -math.inf
        #: Set if the gang, which is still in its queue, keeps this waiter at the quota gate from its room.
        self.in_the_way_of: Entry | None = None
        #: Why the gang has given up its nodes, if it has.
        self.gave_way: Finding | None = None
        self.has_left_gate = False

    async def aclose(self) -> None:
        await self._chores.aclose()

    @property
    def is_reading_signs(self) -> bool:
        return self._chores.is_running(READING_SIGNS)

    def warn(self, status: JobStatus) -> None:
        for finding in status.warnings:
            if finding.code == "GangLost" and self._backend.group_kind:
                self._chores.start_once("checking the gang", partial(self._warn_if_driver_lives, finding))
            else:
                self._log.note(finding)

    async def start(self, status: JobStatus) -> None:
        if status.awaits_gang:
            self._chores.start_once(PROBING, self._keep_probing)
        else:
            self._reader.probed = None  # its survey of a long queue is large, and no longer true
        # A read that has just ended may have brought signs that this status does not have yet.
        if status.signs_due <= self._api.now() and not self._news.is_set():
            self._chores.start(READING_SIGNS, partial(self._reader.read_signs, self._informer.cache))
        await self._save_times(status)
        await self._tidy(status)

        driver = self._reader.tracker.driver
        if status.state == "waiting" and self._state.try_id and driver and early_pods.is_early(driver):
            self._chores.start(_GIVING_WAY, self._until_giving_way)
        if status.is_queued and self._state.gated and self._backend.reserves_room:
            self._chores.start_once(_WATCHING_GATE, self._until_in_the_way)
        else:
            await self._chores.forget(_WATCHING_GATE)  # it starts anew if the gang is queued again
        if self._state.gated and not status.awaits_gang:
            self._chores.start_once("leaving the quota gate", self._leave_gate)

    async def save_outcome(self, status: JobStatus, driver: Manifest | None) -> None:
        with suppress(*REQUEST_ERRORS):
            await self._notes.save_failure(status, driver)
        if status.observed.milestones.succeeded is not None:  # the Events that show it will expire
            self._notes.see(status.observed)
            async with probes.harmless(self._api, self._log, _SAVING):
                await self._notes.save_times()

    async def _warn_if_driver_lives(self, finding: Finding) -> None:
        """A group goes with its driver, and the watch on groups may be the first to tell."""
        driver = await self._api.get(kinds.POD, self._app.namespace, self._app.driver)
        if driver and not pods.is_deleting(driver):
            self._log.note(finding)

    async def _save_times(self, status: JobStatus) -> None:
        self._notes.see(status.observed)
        if not self._notes.has_unsaved_times(self._reader.tracker.driver):
            return
        if self._reader.has_reached_goal(status):  # a chore would be stopped at once
            async with probes.harmless(self._api, self._log, _SAVING):
                await self._notes.save_times()
        else:
            self._chores.start(_SAVING, self._notes.save_times)

    async def _tidy(self, status: JobStatus) -> None:
        if not status.needs_tidying or not self._state.try_id:
            return
        tidy = partial(self._backend.tidy, self._api, self._app)
        # The pause lets the shared watch catch up with the last round's writes.
        if time.monotonic() >= self._next_tidying:
            self._next_tidying = time.monotonic() + self._api.limits.tidying_pause
            self._chores.start(_TIDYING, tidy)
        if self._reader.has_reached_goal(status):  # no watch follows this one
            async with probes.harmless(self._api, self._log, _TIDYING):
                await tidy()

    async def _keep_probing(self) -> None:
        reader, began = self._reader, time.monotonic()
        if reader.observed.timers.refused is None:
            await asyncio.sleep(min(_FIRST_PROBE_SECONDS, self._state.startup_timeout / 2))
        while not reader.observed.milestones.is_gang_settled:
            earlier = reader.probed
            if self._informer.is_current(kinds.POD):
                with suppress(*REQUEST_ERRORS):
                    await reader.probe(self._informer.cache, self._informer.remember)
            if reader.probed != earlier:
                self._news.set()
            pauses = 4 if time.monotonic() - began > _LONG_WAIT_SECONDS else 1
            for _ in range(pauses):
                await asyncio.sleep(max(_PROBE_SECONDS, self._news.member_seconds) * random.uniform(0.8, 1))
                if reader.observed.milestones.bound is not None:
                    break

    async def _until_in_the_way(self) -> None:
        state = self._state
        assert state.try_id
        # Each attempt stays twice as long, so that one of them gets to the front of a busy queue.
        await asyncio.sleep(self._api.limits.first_stay_in_queue * 2 ** min(state.attempt, 20))
        self.in_the_way_of = await line_watcher.until_in_the_way(self._api, state.namespace, state.try_id)

    async def _until_giving_way(self) -> None:
        def read() -> Snapshot:
            return self._reader.tracker.snapshot(self._informer.cache, self._api.now())

        self.gave_way = await giving_way.when_stalled(self._api, self._state, read)

    async def _leave_gate(self) -> None:
        assert self._state.try_id
        where = self._state.namespace, self._state.try_id
        if self._state.is_shared:
            await gate.leave_shared(self._api, *where, self._app.attempt_id)
        else:
            await gate.leave(self._api, *where)
        self.has_left_gate = True
