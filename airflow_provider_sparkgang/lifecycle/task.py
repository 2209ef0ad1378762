"""What the lifecycle needs of whoever runs a job. This one remembers nothing between tries."""

import asyncio
from dataclasses import dataclass

from airflow_provider_sparkgang.common.findings import Finding, warning
from airflow_provider_sparkgang.common.labels import HandoffPhase
from airflow_provider_sparkgang.common.progress_log import ProgressLog
from airflow_provider_sparkgang.job.spec import JobSpec
from airflow_provider_sparkgang.job.state import NoJob, TaskRecord, WaitForQuota, WaitState
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.lifecycle.record import Recorder
from airflow_provider_sparkgang.quota.gate import LastSeen


class Interrupted(Exception):
    """The try ends because a user or its worker has ended it. The text says what became of the job."""


@dataclass(frozen=True)
class Sharers:
    """The names of a DAG run's tasks that may share a gang, and have not ended in Airflow."""

    own: str
    others: frozenset[str]


class Task:
    def __init__(self, spec: JobSpec | None, log: ProgressLog, *, deferrable: bool = False) -> None:
        self._spec, self.log = spec, log
        #: Whether waits go to a trigger.
        self.deferrable = deferrable
        #: A trigger can take over, even if this worker has had to wait in its place.
        self.may_defer = deferrable
        #: It waits for its turn at the quota gate in this worker even so.
        self.keeps_worker = False
        #: Set when the process is about to end, although the job is still wanted.
        self.must_leave = asyncio.Event()
        self.last_seen = LastSeen()
        #: This process has begun to create a job's objects.
        self.has_submitted = False
        self.will_retry = False
        #: The latest, so that an interruption knows what to stop.
        self.state: WaitState | None = None
        self.record = Recorder(TaskRecord(NoJob()), lambda _: None)

    @property
    def comes_from_the_gate(self) -> bool:
        """Only another try can have made a driver while this worker waited, and its claim will show that."""
        return self.last_seen.is_invited and not self.has_submitted

    @property
    def handoff_phase(self) -> HandoffPhase:
        """Who waits for a driver that this task has just got."""
        return "trigger" if self.deferrable else "worker"

    def leaves_to_trigger(self, state: WaitState) -> bool:
        return self.deferrable and not (self.keeps_worker and isinstance(state.wait, WaitForQuota))

    def stop_deferring(self, why: str) -> None:
        self.deferrable = False
        self.log.note(not_deferred(why))

    async def spec(self) -> JobSpec:
        """Is asked only when something may be submitted: a job's outcome does not depend on its settings."""
        assert self._spec
        return self._spec

    async def is_record_stored(self) -> bool:
        """Waits for the record's latest write, and returns False if a retry will not find it."""
        return True

    async def was_removed_by_trigger(self, driver: str) -> bool:
        """Tells whether a trigger saw that this driver had failed, or stopped it, and then removed it."""
        return False

    async def why_unwanted(self) -> str | None:
        """Returns a sentence for the log if a user has marked or cleared the task, or deleted its run."""
        return None

    async def sharers(self) -> Sharers | None:
        """Returns None if the DAG run may well need its shared gangs after this task."""
        return None

    async def publish(self, state: WaitState) -> None:
        """Shows the task's users which job it has."""

    async def sweep_in_passing(self, api: Api, namespace: str) -> None:
        """Removes what this installation's other tasks have left in the namespace."""


def not_deferred(why: str) -> Finding:
    message = (
        f"the triggerer cannot watch this job, so the task waits in its worker, and holds a slot.\n{why}"
    )
    remedy = (
        "give the triggerer this release of the provider, the Kubernetes connection, and the same kubeconfig "
        "file as the worker; or put the kubeconfig into the connection's kube_config."
    )
    return warning("NotDeferred", message, remedy)
