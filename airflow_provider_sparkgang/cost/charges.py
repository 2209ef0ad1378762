"""Turns the reports of tries into charges, in which each job and each shared gang counts once. Pure."""

from collections import defaultdict
from functools import lru_cache

from msgspec import Struct

from airflow_provider_sparkgang.common.resources import GIB, parse
from airflow_provider_sparkgang.job.report import Application, Gang, SharedGang, Timeline, Usage


class _Failure(Struct, frozen=True):
    code: str


class CostReport(Struct, frozen=True):
    """The part of the XCom ``report`` that tells a cost. Its executors and its result are not decoded."""

    state: str
    application: Application
    timeline: Timeline
    usage: Usage | None
    gang: Gang | None = None
    shared_gang: SharedGang | None = None
    failure: _Failure | None = None


class Try(Struct, frozen=True, gc=False):
    dag_id: str
    task_id: str
    #: In seconds since the epoch.
    ended: float


class Charge(Struct, frozen=True, gc=False):
    """What one try has requested. A share that was not measured is None."""

    by: Try
    core_seconds: float
    #: GiB-seconds.
    memory_seconds: float
    unused_core_share: float | None = None
    unused_memory_share: float | None = None


class _Member(Struct, frozen=True, gc=False):
    """One try in a shared gang."""

    by: Try
    ended: float
    #: For how long its process ran.
    seconds: float
    #: Of its Spark tasks.
    task_seconds: float
    #: For how long the gang stayed after it, if no other task came.
    idle_timeout: float


class _SharedLife:
    """What the tasks of one shared gang have seen of it."""

    def __init__(self, driver: tuple[str | None, str | None], gang: Gang) -> None:
        self.driver, self.gang = driver, gang
        self.starts: list[float] = []
        #: By task and by the start of its process. A retry that adopts work reports that work again.
        self.members: dict[tuple[str, float | None], _Member] = {}


class Ledger:
    def __init__(self) -> None:
        self._jobs: dict[str, Charge] = {}
        self._shared: dict[str, _SharedLife] = {}
        #: By namespace and driver, when a task ended that shared gang.
        self._ended_gangs: dict[tuple[str | None, str | None], float] = {}
        #: By application, the tries that do not tell for how long their job ran.
        self._untold: defaultdict[str, list[Try]] = defaultdict(list)

    def add(self, by: Try, report: CostReport) -> None:
        """Raises ``ValueError`` for a gang whose resources are no quantities."""
        application, timeline = report.application.application_id, report.timeline
        if application is None or report.gang is None:
            return
        cores, memory = _size(report.gang)
        if report.shared_gang:
            self._add_shared(by, report)
        elif report.usage and report.usage.core_seconds is not None:
            self._add_job(application, _measured(by, report.usage, report.gang))
        elif timeline.started and report.state != "running":
            seconds = max(0, timeline.end - timeline.started)
            self._add_job(application, Charge(by, cores * seconds, memory * seconds))
        elif report.state == "running" or not timeline.job_began:
            self._untold[application].append(by)

    def charges(self, now: float) -> list[Charge]:
        shared = [charge for life in self._shared.values() for charge in self._of_shared_gang(life, now)]
        return [*self._jobs.values(), *shared]

    def untold(self) -> list[Try]:
        """Returns the tries whose job may have run, and is in no charge."""
        missing = self._untold.keys() - self._jobs.keys()
        return [by for application in missing for by in self._untold[application]]

    def _add_job(self, application: str, charge: Charge) -> None:
        """A retry that adopts a job reports all of it, so the largest report has the others in it."""
        other = self._jobs.get(application)
        if other is None or (charge.core_seconds, -charge.by.ended) > (other.core_seconds, -other.by.ended):
            self._jobs[application] = charge

    def _add_shared(self, by: Try, report: CostReport) -> None:
        application, shared, timeline = report.application, report.shared_gang, report.timeline
        assert application.application_id and shared and report.gang  # noqa: PT018
        for driver in shared.ended_drivers:
            self._ended_gangs[application.namespace, driver] = timeline.reported
        if application.application_id not in self._shared:
            driver_pod = application.namespace, application.driver_pod
            self._shared[application.application_id] = _SharedLife(driver_pod, report.gang)
        life = self._shared[application.application_id]
        life.starts += filter(None, (shared.started, timeline.started))
        is_gang_lost = report.failure is not None and report.failure.code == "DriverLost"
        life.members[by.task_id, timeline.started] = _Member(
            by,
            ended=timeline.end,
            seconds=max(1, timeline.seconds_running),
            task_seconds=(report.usage and report.usage.core_seconds) or 0,
            idle_timeout=0 if is_gang_lost else shared.idle_timeout,
        )

    def _of_shared_gang(self, life: _SharedLife, now: float) -> list[Charge]:
        """Divides the gang's whole life, idle time included, among its tasks by how long each ran."""
        if not life.starts:
            return []
        members = life.members.values()
        last = max(members, key=lambda member: member.ended)
        ended = min(last.ended + last.idle_timeout, self._ended_gangs.get(life.driver, now))
        seconds = max(0, max(ended, last.ended) - min(life.starts))
        cores, memory = _size(life.gang)
        unused = None
        if cores and seconds:
            unused = max(0, 1 - sum(member.task_seconds for member in members) / (cores * seconds))
        per_second_run = seconds / sum(member.seconds for member in members)
        parts = [(member.by, member.seconds * per_second_run) for member in members]
        return [Charge(by, cores * part, memory * part, unused) for by, part in parts]


def _measured(by: Try, usage: Usage, gang: Gang) -> Charge:
    core_seconds, memory_seconds = usage.core_seconds or 0, usage.memory_seconds
    if memory_seconds is None:  # a stored report may have only cores
        cores, memory = _size(gang)
        memory_seconds = core_seconds * memory / cores if cores else 0
    idle = None if usage.busy_share is None else max(0, 1 - usage.busy_share)
    return Charge(by, core_seconds, memory_seconds, idle, _unused_memory(usage, gang.executors))


def _unused_memory(usage: Usage, executors: int) -> float | None:
    """Returns the share of the pods' limits that lay above their peaks."""
    peaks = limits = 0.0
    for memory, pods in ((usage.driver, 1), (usage.executor, max(1, executors))):
        if memory.peak_memory and memory.memory_limit:
            peaks += pods * min(memory.peak_memory, memory.memory_limit)
            limits += pods * memory.memory_limit
    lacks_executors = usage.executor.memory_limit and not usage.executor.peak_memory
    return 1 - peaks / limits if limits and not lacks_executors else None


def _size(gang: Gang) -> tuple[float, float]:
    """Returns the gang's cores and GiB."""
    return _parsed(gang.resources.get("cpu", "0"), gang.resources.get("memory", "0"))


@lru_cache(maxsize=4096)
def _parsed(cpu: str, memory: str) -> tuple[float, float]:
    resources = parse({"cpu": cpu, "memory": memory})
    return resources.get("cpu", 0) / 1000, resources.get("memory", 0) / GIB
