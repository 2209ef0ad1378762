"""The report of a try that still goes on, from one look at its job. It only reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.common.findings import Finding
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.diagnosis import losses, probes
from airflow_provider_sparkgang.job import codec, results
from airflow_provider_sparkgang.job.observations import Observations
from airflow_provider_sparkgang.job.state import (
    Ending,
    WaitForWork,
    WaitState,
)
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.queries import reasons, shared_tasks
from airflow_provider_sparkgang.queries.drivers import NO_LIMITS
from airflow_provider_sparkgang.queries.shared_tasks import WorkState
from airflow_provider_sparkgang.usage.usage_watch import UsageWatch
from airflow_provider_sparkgang.watch.status import State, evaluate
from airflow_provider_sparkgang.watch.tracker import DriverTracker

DriverPhase = Literal["live", "stopping", "ended"]


@dataclass(frozen=True)
class LiveReport:
    #: ``failed`` is only what this look suggests. The job's own task decides.
    state: State
    #: Of a job that does not run yet, what it waits for. Of one that runs, its active stages.
    progress: str
    executors_running: int
    #: As the XCom ``report``.
    report: dict[str, Any]
    #: Only for a task of a shared gang. The state, the progress and the executors are then the gang's.
    work: WorkState | None = None
    driver: DriverPhase = "live"


class _LastLine:
    text = ""

    def say(self, line: str) -> None:
        self.text = line

    def note(self, finding: Finding) -> None: ...

    def fold(self, title: str, body: str) -> None: ...

    def driver_log(self, lines: Sequence[str]) -> None: ...


async def read(api: Api, state: WaitState) -> LiveReport | None:
    """None if the driver is gone."""
    assert state.app
    app, cache = state.app, await probes.read_job(api, state.app)
    group_kind = schedulers.find(app.scheduler).group_kind
    snapshot = DriverTracker(app, group_kind).snapshot(cache, api.now())
    if not (driver := snapshot.driver):
        return None
    snapshot = replace(snapshot, group_visible=not group_kind or cache.current.get(group_kind, False))
    status, progress = evaluate(app, NO_LIMITS, snapshot, Observations()), _LastLine()
    running = sum(pods.is_live(pod) and pods.is_running(pod) for pod in snapshot.executors)
    if isinstance(state.wait, WaitForWork):  # the gang's times, stages and memory are not this task's
        own = results.full_report(Ending(state), "running", None)
        work = shared_tasks.state_of(driver, state.wait.name)
        return LiveReport(status.state, reasons.of_status(status), running, own, work, _phase(driver))
    lost = {loss.name: loss for loss in map(losses.loss_of, snapshot.executors) if loss}
    # The last reason for waiting would name the tasks of other DAGs.
    observed = replace(status.observed, waited="")
    milestones = observed.milestones
    if not state.try_id and milestones.started is not None and milestones.whole is not None:
        # Only a job's own task notes on the driver when the gang became whole. Each look would say "now".
        observed = replace(observed, milestones=replace(milestones, whole=milestones.started))
    measured = await UsageWatch(api, state, progress).watching(cache, lost).once(driver, observed)
    result = Ending(state, measured=codec.dumps(measured))
    text = progress.text if status.failure else reasons.of_status(status) or progress.text
    report = results.full_report(result, "running", None)
    return LiveReport(status.state, text, running, report, driver=_phase(driver))


def _phase(driver: Manifest) -> DriverPhase:
    if pods.has_ended(driver):
        return "ended"
    return "stopping" if pods.is_deleting(driver) else "live"
