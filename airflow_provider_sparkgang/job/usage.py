"""What a watch has measured of one job. It is stored on the driver and in the trigger's event.

Unless a field says otherwise, times are seconds since the driver was created, and memory is in bytes. These
are msgspec's structs because a triggerer keeps some for each job, and the garbage collector can skip them.
"""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.common.resources import GIB, MIB, Manifest
from airflow_provider_sparkgang.in_driver.stages import SLOWEST
from airflow_provider_sparkgang.spark.job import Job
from airflow_provider_sparkgang.spark.settings.conf import Reader
from airflow_provider_sparkgang.spark.settings.sizing import memory_terms

#: The driver may write its own annotations, and what is read from them ends in an XCom.
Whole = Annotated[int, Meta(ge=-(2**53), le=2**53)]
Number = Annotated[float, Meta(ge=-(2**53), le=2**53)]
Reason = Annotated[str, Meta(pattern=r"\A[a-z_]{1,32}\Z")]
Length = Annotated[float, Meta(ge=0, le=2**53)]
Place = Annotated[str, Meta(pattern=r"\A[\w.,: \[\]-]{0,120}\Z")]

#: A report has at most so many executors. The others count only in its sums.
MAX_EXECUTORS = 1000
UI_PORT = 4040

#: Without the first, Spark knows nothing of Python's memory. Without the second, it looks every 10 s.
_METRICS = {
    "spark.executor.processTreeMetrics.enabled": "true",
    "spark.executor.metrics.pollingInterval": "1s",
}


class Size(Struct, frozen=True, gc=False):
    """One role's memory, and how Spark would size the overhead of another heap."""

    heap: Whole
    overhead: Whole
    #: With off-heap and PySpark memory.
    limit: Whole
    least_overhead: Whole
    #: 0 if the job states its overhead.
    overhead_factor: Number
    #: Spark's container mounts a volume in memory. Its files count against the limit, and no metric has them.
    has_memory_volume: bool = False


class Settings(Struct, frozen=True, gc=False):
    """What the watch needs to know of the job's conf."""

    #: 0 if the job has no UI, or has it on any free port.
    ui_port: Whole = UI_PORT
    driver: Size | None = None
    #: None if the driver does all the work itself.
    executor: Size | None = None
    #: It is of a kind that ``share_gang`` takes.
    could_share: bool = False

    @property
    def is_driver_alone(self) -> bool:
        return self.driver is not None and self.executor is None


class Peak(Struct, frozen=True, gc=False):
    #: The resident memory of the JVM, of Python and of other processes. 0 if Spark does not report it.
    total: Whole = 0
    heap: Whole = 0
    #: Python, other processes, and what the JVM reports beside its heap.
    beside_heap: Whole = 0

    def __or__(self, other: "Peak") -> "Peak":
        return Peak(
            max(self.total, other.total), max(self.heap, other.heap), max(self.beside_heap, other.beside_heap)
        )


class Samples(Struct, frozen=True, gc=False):
    """The sum of the driver's answers."""

    count: Whole = 0
    first_at: Number = 0
    last_at: Number = 0
    driver: Peak = Peak()
    executor: Peak = Peak()
    busy_share: Number | None = None
    #: Running tasks and task slots, each multiplied by the time since the sample before, where it is known.
    task_seconds: Number = 0
    slot_seconds: Number = 0
    #: At the last sample: the tasks that ran, and the seconds of those that had ended.
    tasks: Whole = 0
    worked: Number = 0
    #: The driver took the last one itself, as Spark stopped. Its peaks are those of the whole job.
    is_final: bool = False


class Stage(Struct, frozen=True, gc=False):
    """One attempt of a stage, as it was last seen. Its times are lengths in seconds."""

    id: Whole
    attempt: Whole
    #: In the job's code, if Spark names one.
    place: Place
    seconds: Length
    tasks: Whole
    ended_tasks: Whole
    running_tasks: Whole
    #: To disk.
    spilled: Whole
    median_task: Length | None = None
    longest_task: Length | None = None

    @property
    def name(self) -> str:
        return f"stage {self.id} ({self.place})" if self.place else f"stage {self.id}"


class TinyTasks(Struct, frozen=True, gc=False):
    """The sums of the stages that have many short tasks."""

    tasks: Whole = 0
    task_seconds: Number = 0
    #: Of those stages.
    seconds: Length = 0


class Stages(Struct, frozen=True, gc=False):
    """What is kept of all stages. ``in_driver/stages.py`` makes it."""

    #: In seconds since the epoch, on the cluster's clock.
    first_task: Annotated[float, Meta(ge=2**30, le=2**36)] | None = None
    slowest: Annotated[tuple[Stage, ...], Meta(max_length=SLOWEST)] = ()
    spilled: Whole = 0
    tiny: TinyTasks = TinyTasks()


class LastReading(Struct, frozen=True):
    """On the driver, by ``in_driver/last_reading.py``."""

    #: In seconds since the epoch, on the cluster's clock.
    at: Number
    stages: Stages
    #: As the REST API lists them. None if there are too many.
    executors: str | None = None


class Executor(Struct, frozen=True, gc=False, array_like=True):
    id: Whole
    started: Whole
    ended: Whole | None
    millicores: Whole
    lost: Reason | None = None
    #: The pod's request. 0 if it was not measured.
    mebibytes: Whole = 0

    def seconds(self, until: float) -> float:
        return max(0, (until if self.ended is None else self.ended) - self.started)

    def core_seconds(self, until: float) -> float:
        return self.millicores / 1000 * self.seconds(until)

    def memory_seconds(self, until: float, limit: int) -> float:
        """Returns GiB-seconds. Spark's container requests its ``limit``, which can stand in for the pod's."""
        return (self.mebibytes * MIB or limit) / GIB * self.seconds(until)


class Executors(Struct, frozen=True):
    listed: list[Executor] = []
    omitted: Whole = 0
    omitted_core_seconds: Number = 0
    omitted_lost: dict[Reason, Whole] = {}
    memory_limit: Whole = 0
    #: Some ended, or may have come and gone, while nobody watched.
    has_gaps: bool = False
    omitted_memory_seconds: Number = 0


class Saved(Struct, frozen=True):
    """On the driver, for the watch that comes after this one."""

    executors: Executors
    samples: Samples
    stages: Stages | None = None


class Measured(Struct, frozen=True):
    """In the result of a wait."""

    #: When the driver was created, on Airflow's clock.
    submitted: float
    #: As in an ``Ending``, which has none after a timeout.
    moments: dict[str, float]
    #: The job's end, or else that of the wait.
    until: float
    waited_for: str
    driver_millicores: int
    driver_memory_limit: int
    settings: Settings
    #: None if the job had ended before anyone looked.
    executors: Executors | None
    samples: Samples
    #: Why the last request to the driver gave no sample.
    problem: str = ""
    #: Of the first executors that were lost, by their id.
    explanations: dict[str, str] = {}
    #: The pod's request. 0 if it was not measured.
    driver_mebibytes: int = 0
    stages: Stages | None = None


def conf(job: Job) -> dict[str, str]:
    return {key: value for key, value in _METRICS.items() if key not in job.conf and _ui_port(job)}


def settings(job: Job, by_role: Mapping[str, Manifest]) -> Settings:
    """``by_role`` has the job's pods."""
    executor = None if job.is_driver_alone else _size(job, "executor", by_role["executor"])
    could_share = job.language == "python" and not job.before(3, 5)
    return Settings(_ui_port(job), _size(job, "driver", by_role["driver"]), executor, could_share)


def _ui_port(job: Job) -> int:
    reader = Reader(job.conf)
    port = reader.integer("spark.ui.port")
    return 0 if reader.boolean("spark.ui.enabled") is False else UI_PORT if port is None else port


def _has_memory_volume(pod: Manifest) -> bool:
    mounted = {mount.get("name") for mount in pods.spark_container(pod).get("volumeMounts") or ()}
    volumes = [volume for volume in pod["spec"].get("volumes") or () if volume.get("name") in mounted]
    return any((volume.get("emptyDir") or {}).get("medium") == "Memory" for volume in volumes)


def _size(job: Job, role: str, pod: Manifest) -> Size:
    def overhead(heap: int) -> int:
        return memory_terms(job.with_conf({f"spark.{role}.memory": f"{heap}m"}), role)["overhead"]

    terms, least, large = memory_terms(job, role), overhead(512), 2**20
    factor = 0 if overhead(large) == least else round(overhead(large) / large, 4)
    return Size(
        terms["heap"] * MIB,
        terms["overhead"] * MIB,
        sum(terms.values()) * MIB,
        least * MIB,
        factor,
        _has_memory_volume(pod),
    )
