"""Gathers the evidence about one job, and has ``status.evaluate`` judge it. It never waits for a change.

A ``JobWatch`` reads whenever the job changes. A sensor that pokes, and the command line, read just once.
"""

from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common import bugs, pods
from airflow_provider_sparkgang.common.progress_log import ProgressLog
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.diagnosis import causes, endings, evidence, executor_output, losses, probes
from airflow_provider_sparkgang.diagnosis.lost_executors import LostExecutors
from airflow_provider_sparkgang.diagnosis.probes import ProbeResult
from airflow_provider_sparkgang.driver_log import secrets
from airflow_provider_sparkgang.driver_log.reading import DriverLog
from airflow_provider_sparkgang.job.observations import Observations
from airflow_provider_sparkgang.job.state import WaitState
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.cache import ObjectCache
from airflow_provider_sparkgang.schedulers.snapshot import Signs, Snapshot
from airflow_provider_sparkgang.spark.redaction import Redactor
from airflow_provider_sparkgang.watch import signs
from airflow_provider_sparkgang.watch.status import JobStatus, Limits, evaluate
from airflow_provider_sparkgang.watch.tracker import DriverTracker

#: Asks a question, or returns the answer that another job got to the same one within so many seconds.
AskShared = Callable[[Hashable, float, Callable[[], Coroutine[Any, Any, Any]]], Awaitable[Any]]

READING_SIGNS = "reading the driver's log for signs of life"
PROBING = "the dry runs"
_SURVEY_SECONDS = 5
#: Failures to which no dry run or survey has anything to add.
_BEYOND_PROBES = ("DriverFailed", "DriverLost", "OutcomeUnknown", "GangMismatch", "GangTimeout")


class StatusReader:
    def __init__(
        self,
        api: Api,
        state: WaitState,
        log: ProgressLog,
        lost: LostExecutors | None = None,
        redactor: secrets.JobRedactor | None = None,
    ) -> None:
        """``lost`` and ``redactor`` are those of the job's watch, if it has one."""
        assert state.app
        self._api, self._state, self._app, self._log = api, state, state.app, log
        self._backend = schedulers.find(state.app.scheduler)
        self._lost = lost
        self._redactor = redactor or secrets.JobRedactor(api, state.app)
        #: It is not used for the log, since it may have been read before the driver's conf existed.
        self._early_redactor: Redactor | None = None
        self._job_survey: dict[str, Any] = {}
        self._probes_placeholders = False
        self._signs: Signs | None = None
        self.tracker = DriverTracker(state.app, self._backend.group_kind)
        self.observed = Observations()
        #: None until the first probe, whose silence must not be taken for good news.
        self.probed: ProbeResult | None = None

    @cached_property
    def driver_log(self) -> DriverLog:
        assert self.tracker.driver
        container = pods.spark_container(self.tracker.driver)["name"]
        return DriverLog(self._api, self._app, container, self._redactor, self._log)

    def has_reached_goal(self, status: JobStatus) -> bool:
        if status.failure or self.tracker.is_decided:
            return status.state == "succeeded"
        if self._state.goal == "admitted":
            return status.admitted
        return self._state.goal == "running" and not status.awaits_gang

    async def from_cache(self, cache: ObjectCache) -> JobStatus:
        """Returns the status by the shared watch, which may be behind the cluster."""
        return await self._confirm_success(self._evaluate(cache), cache)

    async def from_cluster(self, *, neighbours: bool = False) -> JobStatus:
        """Returns the status by what the cluster says now. No answer of an earlier probe can fail the job.

        With ``neighbours`` it lists all pods of the namespace, which a survey of the queue needs.
        """
        cache = await probes.read_job(self._api, self._app, neighbours=neighbours)
        status = self._evaluate(cache)
        driver = self.tracker.driver
        is_running = driver and status.observed.milestones.started is not None and not self.tracker.is_decided
        if is_running and (status.failure or status.signs_due <= self._api.now()):
            await self.read_signs(cache)
            status = self._evaluate(cache)
            driver = self.tracker.driver
        if status.state in ("succeeded", "running") or driver is None:
            return await self._confirm_success(status, cache)

        code = status.failure.code if status.failure else None
        if code and not self._redactor.complete:
            async with probes.optional(self._api):
                self._early_redactor = await secrets.redactor_for(self._api, self._app)
        if pods.spark_state(driver, "terminated"):
            return await self.explain_exit(cache)
        if code == "DriverStartFailed":
            return await self._explain_failed_start(cache, driver)
        if code in _BEYOND_PROBES:
            return self._evaluate(cache)
        if not neighbours and self.probed is None and not pods.is_bound(driver):
            return await self.from_cluster(neighbours=True)

        if code == "GangLost":
            self._probes_placeholders = True
        earlier = self.probed
        async with probes.harmless(self._api, self._log, PROBING):
            # Without the neighbours, a survey would take every other group for one without pods.
            await self.probe(cache, _ask_alone if neighbours else None)
        if self.probed is earlier:  # the probe has failed
            self.probed = ProbeResult(survey=earlier.survey if earlier else {})
        return self._evaluate(cache)

    async def explain_exit(self, cache: ObjectCache) -> JobStatus:
        """Returns the status of a driver that has exited, with all that can be learnt about the cause."""
        lines = await self.driver_log.last_lines()
        if self._lost:
            if causes.may_be_killed_worker(lines):
                await self._lost.until_executors_have_ended()
            lost = list(self._lost.losses.values())
        else:
            lost = list(filter(None, map(losses.loss_of, self._snapshot(cache).executors)))
        status = self._evaluate(cache, log_tail=lines, lost=lost)
        if status.failure and status.failure.too_little:
            with bugs.reported(self._log, "reading the job's memory settings"):
                memory = await evidence.memory(self._api, self._app)
                status = self._evaluate(cache, log_tail=lines, lost=lost, memory=memory)
        with bugs.reported(self._log, "reading the executor's output"):
            return await self._with_executors_output(status, cache, lines)
        return status

    async def _with_executors_output(
        self, status: JobStatus, cache: ObjectCache, lines: Sequence[str]
    ) -> JobStatus:
        snapshot = replace(self._snapshot(cache), log_tail=lines)
        task = causes.of_driver(snapshot, 1).task
        if not (task and status.failure and executor_output.is_due(status.failure, task)):
            return status
        found = await self._lost.output.log_for(task) if self._lost else None
        found = found or await executor_output.read(self._api, task, snapshot.executors)
        return replace(
            status, failure=await executor_output.added(status.failure, task, found, self._redactor)
        )

    async def read_signs(self, cache: ObjectCache) -> None:
        """Reads what the running driver says of itself, for the next status."""
        snapshot = self._snapshot(cache)
        found = Signs(self._api.now())
        async with probes.harmless(self._api, self._log, READING_SIGNS):
            found = await signs.read(self._api, self._state, snapshot, self.driver_log, self.observed)
        self._signs = found

    async def probe(self, cache: ObjectCache, ask: AskShared | None) -> None:
        """Makes the dry runs for the next status. With ``ask``, it also surveys the queue."""
        api, app, backend = self._api, self._app, self._backend
        snapshot = self._snapshot(cache)
        if snapshot.driver is None:
            return
        survey = self.probed.survey if self.probed else {}
        if ask:
            if not self._job_survey:
                self._job_survey = await backend.survey_job(api, app)
            if snapshot.group:
                app = backend.with_objects(app, [snapshot.group])
            queue_survey = {}
            if not all(map(pods.is_bound, [snapshot.driver, *snapshot.members])):
                queue_survey = await ask(
                    backend.survey_key(app),
                    _SURVEY_SECONDS,
                    lambda: backend.survey_queue(api, app, cache.all(kinds.POD)),
                )
            survey = queue_survey | self._job_survey
        found = await probes.dry_runs(
            api, app, snapshot, self.driver_log.tail, placeholders=self._probes_placeholders
        )
        pulling = await evidence.pulling(api, evidence.slow_to_start(snapshot))
        self.probed = replace(found, survey=survey, pulling=pulling)

    def _evaluate(self, cache: ObjectCache, **known: Any) -> JobStatus:
        """``known`` has fields of the ``Snapshot``."""
        snapshot = self._snapshot(cache)
        if self.probed:
            snapshot = self.probed.into(snapshot)
        status = evaluate(self._app, self._limits(), replace(snapshot, **known), self.observed)
        self.observed = status.observed
        if not status.failure:
            # A failure keeps the last answer, since the probe that confirms it must ask the same.
            self._probes_placeholders = status.probe_placeholders
            return status
        # A container's termination message, or a webhook's refusal, may quote a secret.
        redact = self._redactor.complete or self._early_redactor or Redactor({})
        failure = replace(status.failure, message=redact(status.failure.message))
        return replace(status, failure=failure, reason=redact(status.reason))

    def _limits(self) -> Limits:
        """Returns the task's limits on the API server's clock."""
        state, skew = self._state, self._api.clock_skew
        queue_deadline = state.queue_deadline + skew if state.queue_deadline else state.queue_deadline
        # A sensor's wait began at another time than the job's.
        began = state.began + skew if state.try_id else None
        return Limits(state.startup_timeout, queue_deadline, began)

    def _snapshot(self, cache: ObjectCache) -> Snapshot:
        group_kind = self._backend.group_kind
        is_group_visible = not group_kind or cache.current.get(group_kind, False)
        snapshot = self.tracker.snapshot(cache, self._api.now())
        snapshot = replace(snapshot, group_visible=is_group_visible, signs=self._signs)
        if self._lost:
            return replace(snapshot, lost=list(self._lost.losses.values()), last_crash=self._lost.last_crash)
        return snapshot

    async def _explain_failed_start(self, cache: ObjectCache, driver: Manifest) -> JobStatus:
        lines: tuple[str, ...] = ()
        init = losses.blocking_init_container(driver)
        if init:
            lines = await self.driver_log.last_lines(init.name)
        pulling = {}
        with bugs.reported(self._log, "reading the driver's Events"):
            pulling = await evidence.pulling(self._api, [driver])
        return self._evaluate(cache, log_tail=lines, pulling=pulling)

    async def _confirm_success(self, status: JobStatus, cache: ObjectCache) -> JobStatus:
        """Reads the Events of a driver with a disk limit, since only they tell whether it was evicted."""
        driver = self.tracker.driver
        if status.state != "succeeded" or status.observed.milestones.succeeded is not None:
            return status
        if not driver or not endings.can_be_evicted_silently(driver):
            return status
        await probes.read_events(self._api, self._app.namespace, [self._app.driver_uid], cache)
        status = self._evaluate(cache)
        if status.failure:
            return status
        doubt = endings.expired_events(self._app, self._snapshot(cache), status.observed.milestones)
        if doubt:
            return JobStatus.failed(doubt, status.observed)
        self.observed = status.observed.copy()
        self.observed.milestones.succeeded = self._api.now()
        return replace(status, observed=self.observed)


async def _ask_alone(_key: Hashable, _seconds: float, ask: Callable[[], Awaitable[Any]]) -> Any:
    return await ask()
