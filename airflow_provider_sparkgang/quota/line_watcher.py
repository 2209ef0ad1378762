"""Watches a namespace's line, once for all who wait there in this process, and wakes those whose turn it is.

A turn is only an invitation: it reserves nothing beyond the waiter's place.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from airflow_provider_sparkgang.common.background import cancel, detach
from airflow_provider_sparkgang.common.progress_log import ProgressLog
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.job.state import WaitState
from airflow_provider_sparkgang.kube import informers, kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import REQUEST_ERRORS
from airflow_provider_sparkgang.kube.outage import Outage
from airflow_provider_sparkgang.kube.sharing import Shared
from airflow_provider_sparkgang.quota import gate, ledger
from airflow_provider_sparkgang.quota.ledger import Entry
from airflow_provider_sparkgang.quota.line import Line
from airflow_provider_sparkgang.quota.liveness import Liveness
from airflow_provider_sparkgang.quota.usage import QuotaUsage

#: Where a task waits. A ``late worker`` could defer, but was passed the last time that it did.
Where = Literal["trigger", "worker", "late worker"]

_WATCHED = (kinds.POD, kinds.QUOTA, kinds.CONFIG_MAP)
#: The sums take about 20 µs for each pod or entry, so this keeps them to a tenth of a core.
_ITEMS_A_SECOND = 5000
#: With more pods than this, the sums would hold up the event loop.
_MANY_PODS = 500
#: A waiter reports every so many seconds as its place says, but within these bounds.
_SHORTEST_REPORT_PAUSE = 15
_LONGEST_REPORT_PAUSE = 240


class NotNext(Exception):
    """A late worker gains nothing by holding its slot any longer."""


@dataclass(eq=False)
class _Waiter:
    key: str
    began: float
    where: Where
    remove: gate.Remover
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    outcome: Literal["turn", "not next"] | None = None


async def wait(
    api: Api,
    state: WaitState,
    log: ProgressLog,
    remove: gate.Remover,
    say: Callable[[Line, str], None],
    where: Where,
    last_seen: gate.LastSeen,
) -> None:
    """Returns when the turn has come, or when only a new preflight can tell what to do."""
    assert state.try_id
    waiter = _Waiter(state.try_id, state.began, where, remove)
    outage = Outage(api.config, log)
    last_seen.forget()
    async with _watcher(api, state.namespace) as watcher:
        watcher.waiters.add(waiter)
        try:
            await watcher.next_read()
            while not waiter.outcome:
                waiter.woken.clear()
                watcher.raise_if_broken()
                seconds: float = _SHORTEST_REPORT_PAUSE
                if watcher.problem:
                    seconds = outage.failed(watcher.problem, watcher.asked_at)
                elif watcher.line:
                    outage.ended()
                    say(watcher.line, waiter.key)
                    seconds = _report_pause(watcher.line, waiter.key)
                await _wait_at_most(seconds, waiter.woken)
        finally:
            watcher.waiters.discard(waiter)
    if waiter.outcome == "not next":
        raise NotNext
    line = watcher.line
    if watcher.stored and line and waiter.key in line.positions and line.positions[waiter.key].has_turn:
        last_seen.ledger = watcher.stored
        last_seen.quotas = list(line.usage.quotas.values())


async def until_in_the_way(api: Api, namespace: str, key: str) -> Entry:
    """Waits until a waiter needs the room of this gang, which sits in its scheduler queue with a grant.

    Returns that waiter's entry.
    """
    async with _watcher(api, namespace) as watcher:
        while True:
            await watcher.next_read()
            watcher.raise_if_broken()
            line = watcher.line
            if line and not watcher.problem and key in line.grants:
                waiter = line.kept_waiting_by(key)
                if waiter:
                    return waiter
            await asyncio.sleep(api.limits.line_poll)


def _report_pause(line: Line, key: str) -> float:
    if key not in line.positions:
        return _LONGEST_REPORT_PAUSE
    place = line.positions[key].place
    return min(max(place, _SHORTEST_REPORT_PAUSE), _LONGEST_REPORT_PAUSE)


async def _wait_at_most(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class _LineWatcher:
    """Reads the line whenever something changes, and acts for all of this process's waiters."""

    def __init__(self, api: Api, namespace: str, informer: informers.SharedInformer) -> None:
        self._api = api
        self._namespace = namespace
        self._informer = informer
        self._limits = api.limits
        self._liveness = Liveness(api.limits)
        self.waiters: set[_Waiter] = set()
        self.line: Line | None = None
        #: The ledger as the last read with waiters left it.
        self.stored: Manifest | None = None
        #: Why the last read failed, and when it began.
        self.problem: Exception | None = None
        self.asked_at = 0.0
        self._news = asyncio.Event()
        self._has_read = asyncio.Event()
        #: The sums are kept until a pod or a quota changes.
        self._usage: QuotaUsage | None = None
        self._has_usage_changed = False
        self._last_busy = api.now()
        self._next_admission = -math.inf
        self._next_removal = -math.inf
        #: The keys of the entries whose removal was tried last, and whether each had a driver.
        self._expired: set[tuple[str, bool]] = set()

    async def next_read(self) -> None:
        """Asks for a fresh read of the line, and waits until it is done or has failed."""
        self._news.set()
        await self._has_read.wait()

    def raise_if_broken(self) -> None:
        """Raises what the last read met, if that was a bug of ours and no outage."""
        if self.problem and not isinstance(self.problem, REQUEST_ERRORS):
            raise self.problem

    async def run(self) -> None:
        await self._informer.start(_WATCHED)
        with self._informer.cache.listening([kind.name for kind in _WATCHED], self._changed):
            while True:
                self._news.clear()
                # Whoever asks from now on needs the read after this one.
                has_read = self._has_read
                self._has_read = asyncio.Event()
                had_failed = self.problem is not None
                seconds = await self._try_to_serve()
                has_read.set()
                has_failed = self.problem is not None
                if has_failed != had_failed:
                    for waiter in self.waiters:
                        waiter.woken.set()
                await self._pause(seconds)

    def _changed(self, obj: Manifest) -> None:
        if obj.get("kind") != kinds.CONFIG_MAP.name:
            self._usage = None
            self._has_usage_changed = True
        self._news.set()

    async def _pause(self, seconds: float) -> None:
        """Waits for that long. While the watches work, news ends the pause as early as the CPU allows."""
        least = seconds
        if self._informer.is_current(*_WATCHED) and not self.problem:
            items = self._informer.cache.count(kinds.POD)
            if self.line:
                items += len(self.line.positions)
            least = min(items / _ITEMS_A_SECOND, seconds)
        await asyncio.sleep(least)
        await _wait_at_most(seconds - least, self._news)

    async def _try_to_serve(self) -> float:
        self.asked_at = time.monotonic()
        try:
            seconds = await self._serve()
        except Exception as problem:  # each waiter tells an outage from a bug
            self.problem = problem
            self._liveness.forget()
            return self._limits.line_poll
        self.problem = None
        return seconds

    async def _serve(self) -> float:
        """Reads the line and acts on it. Returns the seconds until the next read, if nothing changes."""
        waiters = [each for each in self.waiters if not each.outcome]
        stored, usage = await self._read({each.key for each in waiters})
        line = Line(ledger.load(stored), usage, self._api.now(), self._api.config.patience)
        self.line = line
        if not waiters:
            return self._limits.line_poll

        inside = [each for each in waiters if each.key in line.positions]
        outside = [each for each in waiters if each.key not in line.positions]
        invited = [each for each in inside if _may_go(line, each.key)]
        self._liveness.observe(line, {each.key for each in inside})

        changes = self._changes(line, stored, inside, invited)
        if outside and not ledger.vacancies(stored):
            changes |= _without_absent_entries(line, inside)
        if stored and changes:
            self.stored = await ledger.swap(self._api, stored, changes)
            if not self.stored:  # somebody else has changed one of these entries
                return min(1, self._limits.stalled_line_poll)
        else:
            self.stored = stored

        for waiter in invited:
            _wake(waiter, "turn")
        self._admit(line, stored, outside)
        self._release_late_workers(line, inside)
        await self._remove_expired(line, waiters[0].remove)
        if stored and self._liveness.asks_everyone:
            await self._announce_liveness_check(stored, line.now)
        return self._liveness.seconds_to_next_read()

    async def _read(self, expected: set[str]) -> tuple[Manifest | None, QuotaUsage]:
        """Returns the ledger and the quotas' usage: from the watches if they work, or else directly."""
        api, namespace = self._api, self._namespace
        if not self._informer.is_current(*_WATCHED):
            self._usage = None
            stored = await ledger.read(api, namespace)
            pods = await gate.our_pods(api, namespace)
            quotas = await api.list(kinds.QUOTA, namespace)
            return stored, QuotaUsage(quotas, pods)
        stored = next(iter(self._informer.cache.all(kinds.CONFIG_MAP)), None)
        # The watch may not have caught up with a task that has just joined.
        if expected - ledger.texts(stored).keys() and ledger.vacancies(stored):
            stored = await ledger.read(api, namespace)
        return stored, await self._watched_usage()

    async def _watched_usage(self) -> QuotaUsage:
        if self._usage:
            return self._usage
        cache = self._informer.cache
        quotas, pods = cache.all(kinds.QUOTA), cache.each(kinds.POD)
        self._has_usage_changed = False
        if cache.count(kinds.POD) < _MANY_PODS:
            usage = QuotaUsage(quotas, pods)
        else:
            usage = await asyncio.to_thread(QuotaUsage, quotas, pods)
        if not self._has_usage_changed:
            self._usage = usage
        return usage

    def _changes(
        self, line: Line, stored: Manifest | None, inside: list[_Waiter], invited: list[_Waiter]
    ) -> dict[str, Entry | None]:
        """Returns the signs of life of this process's waiters, and the entries of others who are absent."""
        asked_at = line.now if self._liveness.asks_everyone else ledger.last_liveness_check(stored)
        leaving = {each.key for each in invited if each.where == "trigger"}
        changes: dict[str, Entry | None] = {}
        for waiter in inside:
            entry = self._liveness.sign_of_life(line, waiter.key, asked_at, is_leaving=waiter.key in leaving)
            if entry:
                changes[waiter.key] = entry
        changes.update(self._liveness.absentees(line, {each.key for each in inside}))
        return changes

    def _admit(self, line: Line, stored: Manifest | None, outside: list[_Waiter]) -> None:
        """Sends those without a place back to their workers to take one, and no more than can find one."""
        unlisted = []
        for waiter in sorted(outside, key=lambda each: (each.began, each.key)):
            if waiter.key in line.grants or waiter.key in line.expired:
                _wake(waiter, "turn")
            else:
                unlisted.append(waiter)
        if not unlisted or line.now < self._next_admission:
            return
        places = ledger.vacancies(stored)
        if 0 < places < len(unlisted):
            self._next_admission = line.now + self._limits.admission_pause
        for waiter in unlisted[:places]:
            _wake(waiter, "turn")

    def _release_late_workers(self, line: Line, waiters: list[_Waiter]) -> None:
        """Lets a late worker defer again if it is no longer next, or if none of our jobs has run for long.

        A job that has ended, or sits in its queue, may need that very slot before it gives up its room.
        """
        if any(each.state == "running" for each in line.usage.ours.values()):
            self._last_busy = line.now
        is_idle = line.now - self._last_busy > self._limits.late_worker
        for waiter in waiters:
            if waiter.where != "late worker" or waiter.outcome:
                continue
            position = line.positions[waiter.key]
            is_next = position.leads or position.entry.state == "absent"
            if is_idle or not is_next:
                _wake(waiter, "not next")

    async def _announce_liveness_check(self, stored: Manifest, now: float) -> None:
        """Tells those who have not watched the line for long enough to see the silence themselves."""
        if now - ledger.last_liveness_check(stored) > self._limits.sign_of_life:
            with suppress(*REQUEST_ERRORS):
                await ledger.announce_liveness_check(self._api, self._namespace, now)

    async def _remove_expired(self, line: Line, remove: gate.Remover) -> None:
        # A half-launched driver is removed first, and its grant once it is gone.
        expired = {(key, bool(line.usage.driver(entry.gang))) for key, entry in line.expired.items()}
        has_new = bool(expired - self._expired)
        is_due_again = bool(expired) and line.now >= self._next_removal
        if has_new or is_due_again:
            self._expired = expired
            self._next_removal = line.now + self._limits.removal_pause
            with suppress(*REQUEST_ERRORS):
                await gate.remove_expired(self._api, self._namespace, remove)


def _may_go(line: Line, key: str) -> bool:
    """Tells whether the turn has come, or the quota has shrunk so that the preflight must refuse the job."""
    position = line.positions[key]
    return position.has_turn or position.outgrown


def _without_absent_entries(line: Line, inside: list[_Waiter]) -> dict[str, None]:
    """Makes room in a full ledger. An absent task that is alive joins again at its old place."""
    alive = {each.key for each in inside}
    absent = [key for key, each in line.positions.items() if each.entry.state == "absent"]
    return {key: None for key in absent if key not in alive}


def _wake(waiter: _Waiter, outcome: Literal["turn", "not next"]) -> None:
    waiter.outcome = outcome
    waiter.woken.set()


_shared: Shared[_LineWatcher] = Shared()


@asynccontextmanager
async def _watcher(api: Api, namespace: str) -> AsyncIterator[_LineWatcher]:
    @asynccontextmanager
    async def running() -> AsyncIterator[_LineWatcher]:
        async with informers.use(api, namespace) as informer:
            watcher = _LineWatcher(api, namespace, informer)
            task = detach(watcher.run())
            try:
                yield watcher
            finally:
                informer.stop(kinds.QUOTA, kinds.CONFIG_MAP)  # before a pause lets the next watcher start
                await cancel(task)

    async with _shared.use((api, namespace), running) as watcher:
        yield watcher
