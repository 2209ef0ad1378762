"""One look at all the Spark drivers of a namespace or a cluster, each with the line of its queue."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.job.observations import Observations
from airflow_provider_sparkgang.job.plan import app_of
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.cache import ObjectCache
from airflow_provider_sparkgang.kube.errors import ApiError
from airflow_provider_sparkgang.queries import find
from airflow_provider_sparkgang.schedulers.backend import Backend
from airflow_provider_sparkgang.schedulers.lines import QueueLine
from airflow_provider_sparkgang.schedulers.snapshot import AppRef, Snapshot
from airflow_provider_sparkgang.watch.status import JobStatus, Limits, evaluate
from airflow_provider_sparkgang.watch.tracker import DriverTracker

#: Only a job's own task enforces its deadlines.
NO_LIMITS = Limits(startup_timeout=10**9)
_UNSEEN = QueueLine([])


@dataclass(frozen=True)
class SurveyedJob:
    backend: Backend
    app: AppRef
    snapshot: Snapshot

    @property
    def line(self) -> QueueLine:
        """The jobs of one queue share this object."""
        return self.snapshot.survey.get("line") or _UNSEEN

    @property
    def key_in_line(self) -> str:
        return self.backend.key_in_line(self.app)

    @cached_property
    def status(self) -> JobStatus:
        return evaluate(self.app, NO_LIMITS, self.snapshot, Observations())


async def read_all(api: Api, cache: ObjectCache, kind: kinds.Kind, namespace: str | None) -> None:
    async for page in api.pages(kind, namespace):
        for item in page:
            cache.put(kind, item)
    cache.set_stale(kind, False)


def apps(cache: ObjectCache, hints: Mapping[str, Any]) -> list[AppRef]:
    """Of the drivers that have not ended, ours or not."""
    drivers = [pod for pod in cache.all(kinds.POD) if pods.role(pod) == "driver"]
    live = [pod for pod in drivers if pods.is_live(pod) and not pods.has_ended(pod)]
    return [app_of(driver) or find.recognise(driver, 1, hints) for driver in live]


async def look(
    api: Api, cache: ObjectCache, namespace: str | None, wanted: list[AppRef]
) -> list[SurveyedJob]:
    """``cache`` has the pods already."""
    for kind in filter(None, {schedulers.find(app.scheduler).group_kind for app in wanted}):
        with suppress(ApiError):
            await read_all(api, cache, kind, namespace)
    # The reason for a wait is in Events.
    for home in _with_unbound_driver(cache, wanted):
        with suppress(ApiError):
            await read_all(api, cache, kinds.EVENT, home)
    surveys: dict[Hashable, dict[str, Any]] = {}
    jobs = []
    for found in wanted:
        backend = schedulers.find(found.scheduler)
        snapshot = DriverTracker(found, backend.group_kind).snapshot(cache, api.now())
        app = backend.with_objects(found, [snapshot.group]) if snapshot.group else found
        key = backend.survey_key(app), app.queue or app.namespace
        if key not in surveys:
            surveys[key] = await backend.survey_queue(api, app, cache.all(kinds.POD))
        visible = not backend.group_kind or backend.group_kind in cache.current
        jobs.append(SurveyedJob(backend, app, replace(snapshot, survey=surveys[key], group_visible=visible)))
    return jobs


def _with_unbound_driver(cache: ObjectCache, wanted: Iterable[AppRef]) -> set[str]:
    drivers = filter(None, (cache.get(kinds.POD, app.driver_uid) for app in wanted))
    return {driver["metadata"]["namespace"] for driver in drivers if not pods.is_bound(driver)}
