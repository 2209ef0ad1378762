"""Decides when the shared watch may be believed, and when the cluster itself must be read."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from airflow_provider_sparkgang.diagnosis import endings
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.cache import ObjectCache
from airflow_provider_sparkgang.kube.informers import SharedInformer
from airflow_provider_sparkgang.watch.news import News
from airflow_provider_sparkgang.watch.reader import StatusReader
from airflow_provider_sparkgang.watch.status import JobStatus

#: If the shared watch shows a failure that the cluster does not, it has this long to catch up.
_CATCH_UP_SECONDS = 2


async def read_status(api: Api, informer: SharedInformer, reader: StatusReader, news: News) -> JobStatus:
    """Takes good news from the shared watch. Most failures must be confirmed by the cluster itself."""
    if informer.is_current(kinds.POD) or reader.tracker.is_final:
        status = await reader.from_cache(informer.cache)
        if not status.failure:
            return status
        # An exit code is final, and a new list costs the server a pass over the whole namespace. Only
        # a signal may have a cause that Events have yet to tell.
        driver = reader.tracker.driver
        exit_code = endings.exit_code(driver) if driver else None
        if status.failure.code == "DriverFailed" and exit_code in range(1, 128):
            return await reader.explain_exit(informer.cache)
        if status.failure.code == "DriverLost" and exit_code == 0:
            return status

    # The shared watch may be behind, or not have caught up with a job that is new.
    status = await reader.from_cluster()
    if status.failure and status.failure.code == "OutcomeUnknown":
        return await _await_last_state(api, informer.cache, reader, news, gone=status)
    if informer.is_current(kinds.POD):
        return replace(status, due=min(status.due, api.now() + _CATCH_UP_SECONDS))
    return status


async def _await_last_state(
    api: Api, cache: ObjectCache, reader: StatusReader, news: News, *, gone: JobStatus
) -> JobStatus:
    """The cluster shows only that the driver is gone. A shared watch that still has it may tell how."""
    tracker = reader.tracker
    with suppress(TimeoutError):
        async with asyncio.timeout(api.limits.watch_catch_up):
            while cache.get(kinds.POD, tracker.app.driver_uid) and not tracker.is_decided:
                news.clear()
                await news.wait()
    if tracker.is_decided:
        return await reader.from_cluster()
    return gone
