"""One wait, in a trigger or in a worker. Whatever goes wrong, it ends in an event.

A new kind of wait is a struct in the union ``Wait`` of ``job/state.py``, and a case in ``wait`` below, which
mypy demands. The step that begins it returns it in a ``WaitState``, as those in ``queueing.py`` do. If it has
a job, add it to ``WaitState.app``. ``ui/heading.py`` has the line that the Spark tab shows meanwhile, and
``queries/reasons.py`` takes other DAGs' names out of its reason.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from msgspec import structs

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common.findings import Failure, Finding
from airflow_provider_sparkgang.common.progress_log import ProgressLog
from airflow_provider_sparkgang.common.wait_log import WaitLog
from airflow_provider_sparkgang.diagnosis import lost_executors
from airflow_provider_sparkgang.job.state import (
    CannotWatch,
    Ending,
    Event,
    Failed,
    Requeue,
    Succeeded,
    TimedOut,
    TurnCame,
    WaitForDriver,
    WaitForJob,
    WaitForQuota,
    WaitForWork,
    WaitState,
    WaitUntil,
)
from airflow_provider_sparkgang.kube import outage
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.lifecycle import bugs, cleanup, making_room
from airflow_provider_sparkgang.lifecycle.shared import waiting as shared_waiting
from airflow_provider_sparkgang.quota import line_text, line_watcher
from airflow_provider_sparkgang.quota.gate import LastSeen
from airflow_provider_sparkgang.quota.line import Line
from airflow_provider_sparkgang.quota.line_watcher import Where
from airflow_provider_sparkgang.usage.usage_watch import UsageWatch
from airflow_provider_sparkgang.watch import job_watch
from airflow_provider_sparkgang.watch.starting import queue_timeout


class RecentLines:
    """A log that says each change once, and keeps the last of them."""

    def __init__(self, log: ProgressLog) -> None:
        self._log = log
        self.lines: tuple[str, ...] = ()
        self._noted: tuple[str, ...] = ()

    def say(self, line: str) -> None:
        if line and (not self.lines or line != self.lines[-1]):
            self.lines = (*self.lines[-4:], line)
            self._log.say(line)

    def note(self, finding: Finding) -> None:
        if finding.code not in self._noted or finding.code in (outage.WARNING, lost_executors.WARNING):
            self._noted = tuple({*self._noted, finding.code})
            self._log.note(finding)

    def fold(self, title: str, body: str) -> None:
        self._log.fold(title, body)

    def driver_log(self, lines: Sequence[str]) -> None:
        self._log.driver_log(lines)


async def wait(
    api: Api,
    state: WaitState,
    log: ProgressLog,
    *,
    where: Where = "trigger",
    last_seen: LastSeen | None = None,
) -> Event:
    """``where`` and ``last_seen`` are for a worker that waits at the quota gate."""
    recent = RecentLines(log)
    match state.wait:
        case WaitForJob():
            usage = UsageWatch(api, state, log)
            event = await as_event(state, recent, _for_job(api, state, recent, usage))
            return structs.replace(event, measured=usage.measured) if isinstance(event, Ending) else event
        case WaitForWork():
            return await as_event(state, recent, _for_work(api, state, recent))
        case WaitForQuota() | WaitUntil():
            return await as_event(state, recent, _for_turn(api, state, recent, where, last_seen))
        case WaitForDriver():
            raise AssertionError("queries.job_status finds a sensor's driver first")


async def as_event(state: WaitState, log: RecentLines, work: Awaitable[Event]) -> Event:
    """Turns the state's deadline, and whatever ``work`` raises, into an event too."""
    event: Event
    try:
        event = await _until_deadline(state, work)
    except outage.LostSight as lost:
        event = CannotWatch(state, finding=lost.errors[0], cause=lost.cause)
    except Failure as failure:
        event = Failed(state, finding=failure.errors[0])
    except line_watcher.NotNext:
        raise
    except Exception as bug:
        event = CannotWatch(state, finding=bugs.report(bug, log), cause="bug")
    return structs.replace(event, last_lines=log.lines)


async def _until_deadline(state: WaitState, work: Awaitable[Event]) -> Event:
    try:
        async with asyncio.timeout(_until(state.deadline)) as limit:
            return await work
    except TimeoutError:
        if not limit.expired():  # only the user's deadline may stop a job
            raise
    return TimedOut(state, may_have_ended=True)


async def _for_job(api: Api, state: WaitState, log: RecentLines, usage: UsageWatch) -> Event:
    verdict = await job_watch.until_verdict(api, state, log, usage, cleanup.release_ended)
    if verdict.has_left_gate:
        state = replace(state, gated=False)
    event = await _event_of(api, state, log, verdict)
    if not isinstance(event, Ending):
        return event
    return structs.replace(event, log_withheld=verdict.is_log_withheld, released=verdict.has_released)


async def _for_work(api: Api, state: WaitState, log: RecentLines) -> Event:
    async def for_gang(gang: WaitState) -> Event:
        # With lines of its own, so that those about the work do not make it repeat the gang's status.
        return await _for_job(api, gang, RecentLines(log), UsageWatch(api, gang, log))

    return await shared_waiting.wait(api, state, log, for_gang, lambda pause: _for_turn(api, pause, log))


async def _event_of(api: Api, state: WaitState, log: RecentLines, verdict: job_watch.Verdict) -> Event:
    status, other = verdict.status, verdict.in_the_way_of
    app, moments = state.app, status.observed.moments(api.clock_skew)
    assert app
    if status.failure is None and other:
        reason = (
            f"its queue has no room for the gang, and {other.who} needs its share of the quota for "
            f"queue {other.queue_name}"
        )
        log.say(f"Will withdraw the gang and queue again: {reason}.")
        pause = WaitUntil(time.time(), reason, withdrawn=app)
        return Requeue(replace(state, attempt=state.attempt + 1, wait=pause))
    if status.failure is None:
        return Succeeded(state, moments=moments, job_result=status.job_result)
    may_requeue = verdict.is_early or schedulers.find(app.scheduler).may_requeue(app)
    if not (status.requeue and state.try_id and may_requeue):
        return Failed(state, finding=status.failure, moments=moments)
    log.say(f"Removed the job's pods, and will queue again: {status.failure.message}")
    # Two gangs that blocked each other must not return together. One that still holds room cannot wait.
    seconds = random.uniform(1, min(5 * 2**state.attempt, 60)) if "ended" in moments else 0
    pause = WaitUntil(time.time() + seconds, status.observed.waited or status.failure.message, withdrawn=app)
    event = await _for_turn(api, replace(state, attempt=state.attempt + 1, wait=pause), RecentLines(log))
    return Requeue(event.state) if isinstance(event, TurnCame) else event


async def _for_turn(
    api: Api, state: WaitState, log: ProgressLog, where: Where = "trigger", last_seen: LastSeen | None = None
) -> Event:
    assert state.try_id
    with closing(WaitLog(log, state.began, state.gives_up_at, api.now)) as wait_log, suppress(TimeoutError):

        def say(line: Line, key: str) -> None:
            wait_log.update(line_text.waiting(line, key))
            make_room(line, key)

        async with (
            making_room.while_waiting(api, state, log) as make_room,
            asyncio.timeout(_until(state.queue_deadline)),
        ):
            if isinstance(state.wait, WaitUntil):
                await asyncio.sleep(state.wait.not_before - time.time())
            else:
                remove = partial(cleanup.remove_half_launched, api, state.namespace)
                await line_watcher.wait(api, state, log, remove, say, where, last_seen or LastSeen())
    if state.queue_deadline is None or time.time() < state.queue_deadline - 0.05:
        return TurnCame(state)
    waiting = wait_log.latest.describe(api.now()) if wait_log.latest else getattr(state.wait, "reason", "")
    remedy = "raise the quota or queue_timeout, or make the gang smaller."
    return Failed(state, finding=queue_timeout(time.time() - state.began, waiting, remedy))


def _until(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - time.time()
