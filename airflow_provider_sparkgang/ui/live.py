"""What the cluster has said about a task's job, and whether to ask it. Pure."""

from dataclasses import dataclass

from airflow_provider_sparkgang.common.findings import Finding
from airflow_provider_sparkgang.queries.capacity import NamespaceUse
from airflow_provider_sparkgang.queries.live_report import LiveReport
from airflow_provider_sparkgang.ui.cluster_reads import Answer
from airflow_provider_sparkgang.ui.tasks import Try

#: A try that fails with one of these leaves its job as it is.
_LOST_SIGHT = ("ClusterUnreachable", "InternalError")


@dataclass(frozen=True)
class Live:
    """Each answer is None if the cluster was not asked."""

    job: Answer[LiveReport | None] | None = None
    use: Answer[NamespaceUse] | None = None

    @property
    def report(self) -> LiveReport | None:
        return self.job.value if self.job else None

    @property
    def namespace(self) -> NamespaceUse | None:
        return self.use.value if self.use else None

    @property
    def is_driver_gone(self) -> bool:
        return bool(self.job and not self.job.value and not self.job.problem)

    @property
    def is_job_over(self) -> bool:
        """Its executors are then gone, so the cluster no longer has its whole timeline."""
        return self.is_driver_gone or (self.report is not None and self.report.driver != "live")

    @property
    def problems(self) -> list[Finding]:
        unread = [each.problem for each in (self.job, self.use) if each and each.problem]
        return unread + (self.namespace.problems if self.namespace else [])

    @property
    def age(self) -> float:
        return max((each.age for each in (self.job, self.use) if each and each.value), default=0)


def may_have_a_job(last: Try) -> bool:
    """Tells whether only the cluster knows how the try's job has fared."""
    if last.report is None:
        return True
    has_lost_sight = last.report.failure is not None and last.report.failure.code in _LOST_SIGHT
    return last.report.state == "running" or has_lost_sight
