"""What passes from one process of a task to the next: the trigger's wait, its event, and the try's record.

Airflow stores it in clear text, and a task can be deferred across an upgrade. So it holds no secret, and a
field that is added later must have a default.

Airflow also stores:

- the XComs for users: ``return_value``, ``application``, ``failure`` and ``report`` (``job/results.py``);
- a ``Failed`` event once more, in the XCom ``sparkgang_event``, before a trigger removes the driver;
- whether it did remove it, in a Variable, since only that reaches a retry (``runners/variables.py``);
- the ``WaitState`` once more, for the pages, in the XCom ``sparkgang_wait`` (``runners/stored_wait.py``);
- what a sensor has seen, between its pokes (``runners/sensor_runner.py``);
- the installation's name, in a Variable (``airflow_settings/installation.py``).

Beside a job's own objects, the cluster stores:

- our labels and annotations (``common/labels.py``), of which ``RecordedFailure`` is one;
- the line at the quota gate (``quota/ledger.py``), and the line for nodes (``watch/line_for_nodes.py``);
- a large result (``in_driver/delivery.py``), and a driver's last usage (``in_driver/last_reading.py``);
- a shared gang's work (``in_driver/work.py``), and the lock on its start (``lifecycle/shared/gang.py``).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec
from msgspec import structs

from airflow_provider_sparkgang.common import defaults
from airflow_provider_sparkgang.common.findings import Finding
from airflow_provider_sparkgang.job import codec, upgrade
from airflow_provider_sparkgang.job.result_file import JobResult
from airflow_provider_sparkgang.job.usage import Stages
from airflow_provider_sparkgang.schedulers.snapshot import AppRef

FORMAT = 2

Goal = Literal["admitted", "running", "succeeded"]
Keep = Literal["on_failure", "always", "never"]


# What a trigger or a worker waits for


class WaitForQuota(msgspec.Struct, frozen=True, tag_field="kind", tag="quota"):
    """The try waits for its turn at the quota gate."""


class WaitUntil(msgspec.Struct, frozen=True, tag_field="kind", tag="until"):
    """The try waits for a time, and then tries to submit again."""

    not_before: float
    reason: str = ""
    #: A gang that must queue again. Its driver stays until then, so that a restarted trigger says the same.
    withdrawn: AppRef | None = None


class WaitForJob(msgspec.Struct, frozen=True, tag_field="kind", tag="job"):
    """The try waits for a submitted job to reach its goal."""

    app: AppRef
    #: What a sensor was asked for.
    name: str | None = None
    hints: Mapping[str, Any] = {}


class WaitForDriver(msgspec.Struct, frozen=True, tag_field="kind", tag="driver"):
    """A sensor waits for an application that others submit to get its driver."""

    name: str
    #: It is known to have had its driver.
    submitted: bool = False
    #: What the sensor knows about the scheduler, for ``AppRef.details``.
    hints: Mapping[str, Any] = {}


class WaitForWork(msgspec.Struct, frozen=True, tag_field="kind", tag="work"):
    """The try waits for the work that it has sent to a shared gang, which may not have started yet."""

    app: AppRef
    #: Of the work's ConfigMap.
    name: str
    #: Short work is over sooner than a trigger could say so. So until this time, the try stays in its worker.
    defers_at: float = 0
    #: For how long the gang stays without work. The report has it, for the gang's cost.
    idle_timeout: float = 0


Wait = WaitForQuota | WaitUntil | WaitForJob | WaitForWork | WaitForDriver


class TaskTry(msgspec.Struct, frozen=True, gc=False, tag_field="kind", tag="try"):
    """The try that a job belongs to, and that alone may change or delete it."""

    task_key: str
    try_id: str
    number: int = 1
    #: The try keeps this name, whatever happens to the settings that it came from.
    installation: str = ""
    #: The task's loop has a later iteration, which is the one whose state Airflow tells a trigger.
    is_superseded: bool = False


class DagRun(msgspec.Struct, frozen=True, tag_field="kind", tag="run"):
    """The run that a shared gang belongs to. Its tasks each watch the gang, and own only their work in it."""

    #: The gang's own, which stand where a job has its task's and its try's.
    task_key: str
    try_id: str
    #: The same for all gangs of the run.
    run_key: str
    #: The try that waits.
    task: TaskTry


#: A sensor has no owner, and only observes.
Owner = TaskTry | DagRun | None


@dataclass(frozen=True, slots=True)
class WaitState:
    """A wait with all that its waiter needs. Times are seconds since the epoch, on Airflow's clock."""

    namespace: str
    began: float
    startup_timeout: float
    wait: Wait = field(default_factory=WaitForQuota)
    owner: Owner = None
    queue_deadline: float | None = None
    #: The task's own ``execution_timeout``, or a sensor's ``timeout``.
    deadline: float | None = None
    goal: Goal = "succeeded"
    get_logs: bool = False
    get_usage: bool = True
    keep_driver: Keep = defaults.KEEP_DRIVER
    #: Counts the times that this try has had to submit its job again.
    attempt: int = 0
    #: The try has an entry in the namespace's ledger.
    gated: bool = False
    #: The Kubernetes connection, if one existed. Airflow reports a failed look-up as a missing connection.
    conn_id: str | None = None
    #: By setting, the MiB with which earlier tries ran out of memory, if this try is to get more.
    too_little: Mapping[str, int] = field(default_factory=dict)

    @property
    def app(self) -> AppRef | None:
        """The job that exists in the cluster, if any."""
        match self.wait:
            case WaitForJob(app=app) | WaitForWork(app=app) | WaitUntil(withdrawn=app):
                return app
        return None

    @property
    def is_submitted(self) -> bool:
        """Whether the try has a job or work that may be running."""
        return isinstance(self.wait, WaitForJob | WaitForWork)

    @property
    def job_name(self) -> str | None:
        """``namespace/name`` of what tells the try's outcome: its driver, or its work's ConfigMap."""
        if isinstance(self.wait, WaitForWork):
            return f"{self.namespace}/{self.wait.name}"
        return f"{self.app.namespace}/{self.app.driver}" if self.app and not self.is_shared else None

    @property
    def is_shared(self) -> bool:
        return isinstance(self.owner, DagRun)

    @property
    def task_try(self) -> TaskTry | None:
        """The try that waits, whoever owns the gang."""
        return self.owner.task if isinstance(self.owner, DagRun) else self.owner

    def with_task_try(self, task: TaskTry) -> WaitState:
        owner = structs.replace(self.owner, task=task) if isinstance(self.owner, DagRun) else task
        return replace(self, owner=owner)

    @property
    def try_id(self) -> str | None:
        return self.owner.try_id if self.owner else None

    @property
    def task_key(self) -> str | None:
        return self.owner.task_key if self.owner else None

    @property
    def measures_usage(self) -> bool:
        """A sensor does not, since it asks nothing of a driver and writes nothing on it."""
        return self.get_usage and self.owner is not None

    @property
    def gives_up_at(self) -> float | None:
        """When the try fails if its driver still has no node."""
        return min(filter(None, (self.queue_deadline, self.deadline)), default=None)

    @property
    def name(self) -> str:
        """What a sensor was asked for."""
        match self.wait:
            case WaitForJob(name=str(name)) | WaitForDriver(name=name):
                return name
        return ""


# How a wait ends


class _Event(msgspec.Struct, frozen=True, tag_field="kind"):
    state: WaitState


class TurnCame(_Event, frozen=True, kw_only=True, tag="turn"):
    """The try may now go on to submit its job."""

    #: The next deferral overwrites the trigger's log, so the worker repeats these.
    last_lines: tuple[str, ...] = ()


class Requeue(_Event, frozen=True, kw_only=True, tag="requeue"):
    """The gang has not started, and is to be withdrawn and submitted again."""

    last_lines: tuple[str, ...] = ()


class WorkUsage(msgspec.Struct, frozen=True):
    """What one task has used of a shared gang."""

    #: Of its own Python process.
    peak_bytes: int
    #: The sum of its Spark tasks' times.
    task_seconds: float
    stages: Stages | None = None


class Ending(_Event, frozen=True, kw_only=True):
    """What is known of a job when its wait ends. A try's report is made from this."""

    last_lines: tuple[str, ...] = ()
    #: When the driver was ``bound`` and ``started``, the gang ``whole`` and the job ``ended``, if seen.
    moments: Mapping[str, float] = {}
    #: A ``usage.Measured`` as JSON text, which Airflow stores faster than a thousand executors' lists.
    measured: str | None = None
    #: The waiter could not read the job's secrets, and so left out all that the job printed.
    log_withheld: bool = False
    #: The waiter has deleted the executors and the group, so only the driver is left.
    released: bool = False
    #: Only for a task of a shared gang, which has no ``measured``.
    work_usage: WorkUsage | None = None
    #: The drivers of the shared gangs that the try has ended, as the last to need them.
    ended_gangs: tuple[str, ...] = ()


class Succeeded(Ending, frozen=True, kw_only=True, tag="succeeded"):
    """The job has reached the wait's goal."""

    job_result: JobResult = msgspec.field(default_factory=JobResult)

    @property
    def is_detached(self) -> bool:
        """Whether the job runs on without the task."""
        return self.state.goal != "succeeded" and "ended" not in self.moments


class Failed(Ending, frozen=True, kw_only=True, tag="failed"):
    """The job has failed, or can never start."""

    finding: Finding


class TimedOut(Ending, frozen=True, kw_only=True, tag="timeout"):
    """The state's ``deadline`` has passed."""

    #: The waiter has not stopped the driver, which may have succeeded unseen.
    may_have_ended: bool = False


class CannotWatch(Ending, frozen=True, kw_only=True, tag="cannot_watch"):
    """The waiter itself has failed, which says nothing about the job."""

    finding: Finding
    #: ``outage_timeout`` has passed, it lacks the connection or the kubeconfig, or it has a bug.
    cause: Literal["outage", "setup", "bug"]


Outcome = Succeeded | Failed | TimedOut
Event = TurnCame | Requeue | Succeeded | Failed | TimedOut | CannotWatch


def to_json(value: WaitState | Event) -> dict[str, Any]:
    return {"format": FORMAT, **codec.encode(value)}


def read_state(stored: Mapping[str, Any]) -> WaitState:
    return codec.decode(WaitState, _of_this_format(upgrade.wait_state(stored)))


def read_event(stored: Mapping[str, Any]) -> Event:
    event: Event = msgspec.convert(_of_this_format(upgrade.event(stored)), Event)
    return event


def _of_this_format(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    if stored.get("format") != FORMAT:
        raise ValueError(
            f"this task was deferred in format {stored.get('format')}, and this release reads format "
            f"{FORMAT}. Install the same release of airflow-provider-sparkgang on workers and triggerers."
        )
    return stored


# What a try leaves for the next


@dataclass(frozen=True)
class NoJob:
    """The task has nothing in the cluster."""


@dataclass(frozen=True)
class MaybeJob:
    """The task may have objects in the cluster, but no driver whose outcome could get lost."""


@dataclass(frozen=True)
class Launched:
    """A driver was free to start, and nobody has seen it end. If it is gone, its outcome is unknown."""

    #: ``namespace/name``. In a shared gang, the work's ConfigMap stands for the driver.
    driver: str


@dataclass(frozen=True)
class Done:
    """The job has succeeded, so a retry reports that and runs nothing."""

    success: Succeeded
    #: ``namespace/name`` of a detached job's driver, which a clear must stop.
    driver: str = ""


Record = NoJob | MaybeJob | Launched | Done


@dataclass(frozen=True)
class TaskRecord:
    """A ``Record`` with what tells whose it is. Only ``lifecycle/record.py`` changes one."""

    job: Record = MaybeJob()
    try_number: int = 0
    #: Airflow changes this when a task is cleared.
    max_tries: int | None = None
    digest: str = ""
    conn_id: str | None = None
    #: Where the job is, from before its first object is created.
    installation: str = ""
    namespace: str = ""
    #: ``namespace/name`` of the last work that was sent to a shared gang, until that is known to be gone.
    work: str = ""
    #: The task has been cleared since, so the job that this record names is to be stopped.
    was_cleared: bool = False
    #: By setting, the largest MiB with which this try or an earlier one ran out of memory.
    too_little: Mapping[str, int] = field(default_factory=dict)

    @property
    def may_have_job(self) -> bool:
        return not isinstance(self.job, NoJob)

    @property
    def driver(self) -> str:
        return self.job.driver if isinstance(self.job, Launched | Done) else ""

    def to_json(self) -> dict[str, Any]:
        """The stored record has no format, so three flat keys stand for ``job``."""
        stored: dict[str, Any] = codec.encode({**vars(self), "job": None})
        del stored["job"]
        success = to_json(self.job.success) if isinstance(self.job, Done) else None
        return stored | {"may_have_job": self.may_have_job, "driver": self.driver, "success": success}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TaskRecord:
        job: Record = MaybeJob() if stored["may_have_job"] else NoJob()
        if stored["success"]:
            success = read_event(stored["success"])
            assert isinstance(success, Succeeded)
            job = Done(success, stored["driver"])
        elif stored["driver"]:
            job = Launched(stored["driver"])
        return cls(job, **{key: stored[key] for key in vars(cls()).keys() & stored.keys()})


@dataclass(frozen=True)
class RecordedFailure:
    """Stands on the driver, so that whoever sees it being deleted knows why."""

    finding: Finding
    requeue: bool = False

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = codec.encode(self)
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> RecordedFailure:
        return codec.decode(cls, upgrade.recorded_failure(stored))
