"""Declares the XCom ``report``, whose keys are public. A task writes it, and the Spark pages read it.

Any task can push anything under that key, so the bounds here protect the pages.
"""

from contextlib import suppress
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from airflow_provider_sparkgang.in_driver.stages import SLOWEST
from airflow_provider_sparkgang.job.usage import MAX_EXECUTORS

Kind = TypeVar("Kind")
Moment = Annotated[float, Meta(ge=0, le=2**37)]
Amount = Annotated[float, Meta(ge=0, le=2**60)]


class Application(Struct, frozen=True):
    application_id: str | None
    namespace: str | None
    driver_pod: str | None
    scheduler: str | None = None
    queue: str | None = None
    #: Only for a task of a shared gang: the name of its work there.
    work: str | msgspec.UnsetType = msgspec.UNSET


class Failure(Struct, frozen=True):
    code: str
    message: str
    remedy: str = ""
    retryable: bool = True
    cause: str | None = None
    exception: str | None = None
    exit_code: int | None = None


class Gang(Struct, frozen=True):
    executors: int
    resources: dict[str, str]


class SharedGang(Struct, frozen=True):
    """With this, ``sparkgang cost`` tells how long the gang lived, although no task sees all of that."""

    #: When its driver started.
    started: Moment | None = None
    idle_timeout: Amount = 0
    #: The drivers of the run's gangs that this try has ended, as the last task to need them.
    ended_drivers: list[str] = []


class Timeline(Struct, frozen=True):
    began: Moment
    reported: Moment
    submitted: Moment | None = None
    scheduled: Moment | None = None
    started: Moment | None = None
    gang_complete: Moment | None = None
    first_task: Moment | None = None
    ended: Moment | None = None

    @property
    def end(self) -> float:
        return self.ended or self.reported

    @property
    def job_began(self) -> float | None:
        """None if there was no driver, or if the try broke off before it had noted these moments."""
        return self.submitted or self.scheduled

    @property
    def seconds_queued(self) -> float:
        """With the time at the gate. A job that the try adopted is older than the try."""
        return max(0, (self.scheduled or self.end) - min(self.began, self.job_began or self.began))

    def of_job_alone(self) -> "Timeline":
        """For a sensor, whose own wait is no part of the job's."""
        return replace(self, began=self.job_began or self.began)

    @property
    def seconds_running(self) -> float:
        since = self.gang_complete or self.started
        return max(0, self.end - since) if since else 0


class Executor(Struct, frozen=True):
    id: int
    started: Moment
    ended: Moment | None
    lost: str | None = None
    explanation: str | None = None


class Memory(Struct, frozen=True):
    peak_memory: Amount | None = None
    memory_limit: Amount | None = None
    #: The two settings that the limit is made of, beside any off-heap and PySpark memory.
    heap: Amount | None = None
    overhead: Amount | None = None


class Stage(Struct, frozen=True):
    name: str
    seconds: Amount
    tasks: int
    longest_task: Amount | None
    median_task: Amount | None
    spilled: Amount
    #: If not, it was last seen running, and its figures are those of that moment.
    has_ended: bool = True


class Usage(Struct, frozen=True):
    driver: Memory = Memory()
    executor: Memory = Memory()
    core_seconds: Amount | None = None
    memory_seconds: Amount | None = None
    busy_share: Amount | None = None
    #: The two parts of the time that the job ran: until Spark's first task, and from then on.
    seconds_to_first_task: Amount | None = None
    seconds_working: Amount | None = None
    stages: Annotated[list[Stage], Meta(max_length=SLOWEST)] | None = None
    executors_lost: dict[str, int] | None = None
    advice: list[str] | None = None
    not_measured: list[str] = []


class Outline(Struct, frozen=True):
    """Enough for one of many runs."""

    state: str
    timeline: Timeline
    usage: Usage | None


class Report(Outline, frozen=True):
    application: Application
    gang: Gang | None = None
    shared_gang: SharedGang | None = None
    failure: Failure | None = None
    waited_for: str | None = None
    executors: Annotated[list[Executor], Meta(max_length=MAX_EXECUTORS)] = []
    executors_omitted: int = 0
    result: Any = None
    result_status: str = "unknown"
    #: The lines that the task's log has about ``usage``.
    summary: list[str] = []


def read(kind: type[Kind], value: object) -> Kind | None:
    with suppress(msgspec.ValidationError, UnicodeError):
        return msgspec.convert(value, kind)
    return None
