"""What Airflow's database knows of Spark tasks."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.trigger import Trigger
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import and_, select
from sqlalchemy.orm import lazyload

from airflow_provider_sparkgang import links
from airflow_provider_sparkgang.airflow_settings.connection import Target
from airflow_provider_sparkgang.airflow_settings.xcom_owner import IS_OWNER, OWNER, XCOM_OWNER
from airflow_provider_sparkgang.job import codec, report
from airflow_provider_sparkgang.job.report import Application, Outline, Report
from airflow_provider_sparkgang.job.state import (
    WaitForWork,
    WaitState,
    read_state,
)
from airflow_provider_sparkgang.runners.outcome import REPORT_XCOM
from airflow_provider_sparkgang.runners.stored_wait import WAIT_XCOM
from airflow_provider_sparkgang.ui.task_keys import TaskKey, key_of, select_tasks

RUNS = 30

_TRIGGER = "airflow_provider_sparkgang.triggers.spark_gang.SparkGangTrigger"
_OPERATORS = (
    "SparkGangSubmitOperator",
    "SparkGangSqlOperator",
    "SparkGangSensor",
    "_SparkGangDecoratedOperator",
)
#: Between two deferrals a task is scheduled or queued.
_LIVE = ("scheduled", "queued", "running", "deferred", "up_for_reschedule")
_LINKS = {
    link.xcom_key: link.name
    for link in (links.SparkUILink(), links.HistoryServerLink(), links.SchedulerUILink())
}


@dataclass(frozen=True)
class Source:
    """The way to a task's cluster. With several teams, two connections can have one id."""

    target: Target
    team: str | None = None


@dataclass(frozen=True)
class Deferral:
    source: Source
    state: WaitState

    @property
    def where(self) -> tuple[Source, str]:
        return self.source, self.state.namespace


@dataclass(frozen=True)
class StoredTask:
    key: TaskKey
    #: Airflow's own.
    state: str | None
    try_number: int
    is_ours: bool
    deferral: Deferral | None
    application: Application | None
    is_sensor: bool = False
    #: What the try waits for, or last did: the deferral, or else what its worker has stored.
    wait: Deferral | None = None

    @property
    def is_live(self) -> bool:
        return self.state in _LIVE

    @property
    def work(self) -> str | None:
        """The name of its work in a shared gang, if it has sent any."""
        if self.deferral:
            wait = self.deferral.state.wait
            return wait.name if isinstance(wait, WaitForWork) else None
        return (self.application and self.application.work) or None

    @property
    def is_shared(self) -> bool:
        return self.deferral.state.is_shared if self.deferral else self.work is not None


@dataclass(frozen=True)
class Run:
    key: TaskKey
    at: datetime
    outline: Outline


@dataclass(frozen=True)
class TaskDetails:
    task: StoredTask
    report: Report | None
    #: The XCom is there, but is a custom backend's reference, or someone else's value.
    has_unreadable_report: bool
    #: By the link's name.
    links: dict[str, str]
    #: The oldest first.
    runs: list[Run]


def live() -> list[StoredTask]:
    with create_session(scoped=False) as session:
        tasks = _tasks(session, TaskInstance.state.in_(_LIVE))
    return [task for task in tasks if task.is_ours]


def named(ids: Collection[tuple[str, str, str]]) -> list[StoredTask]:
    """Returns at least the instances, other than deferred ones, of each DAG, run and task in ``ids``."""
    columns = TaskInstance.dag_id, TaskInstance.run_id, TaskInstance.task_id
    conditions = [column.in_({each[index] for each in ids}) for index, column in enumerate(columns)]
    with create_session(scoped=False) as session:
        return _tasks(session, *conditions, TaskInstance.trigger_id.is_(None))


def details(key: TaskKey, region: tuple[str, int] | None = None) -> TaskDetails | None:
    """In a loop, ``region`` has the id and the index that select an iteration. By default it is the last."""
    with create_session(scoped=False) as session:
        same_task = [TaskInstance.run_id == key.run_id, *_in_every_run(key)]
        task = _chosen(_tasks(session, *same_task), key, region)
        if not task:
            return None
        own = [TaskInstance.run_id == key.run_id, XComModel.run_id == key.run_id]
        query = _with_xcoms(key, [REPORT_XCOM, *_LINKS]).where(*own)
        # As stored: turning a value into objects could import what a task names.
        values = {row.key: row.value for row in session.execute(query) if key_of(row) == task.key}
        stored = report.read(Report, values.get(REPORT_XCOM))
        runs = _runs(session, key)
    urls = {name: values[xcom] for xcom, name in _LINKS.items() if _is_web_address(values.get(xcom))}
    return TaskDetails(task, stored, REPORT_XCOM in values and not stored, urls, runs)


def _chosen(tasks: list[StoredTask], key: TaskKey, region: tuple[str, int] | None) -> StoredTask | None:
    tasks = [task for task in tasks if task.key.map_index == key.map_index]
    in_a_loop = {task.key.iteration: task for task in tasks if task.key.iteration}
    if not in_a_loop:
        return next(iter(tasks), None)
    wanted = [each for each in in_a_loop if region in (None, (each.region_id, each.region_index))]
    return in_a_loop[max(wanted)] if wanted else None


def _is_web_address(value: object) -> bool:
    return isinstance(value, str) and value.lower().startswith(("http://", "https://", "/"))


def _in_every_run(key: TaskKey) -> list[Any]:
    conditions = [TaskInstance.dag_id == key.dag_id, TaskInstance.task_id == key.task_id]
    # In a loop, a task that is not mapped has its iteration in this column.
    if key.map_index >= 0:
        conditions.append(TaskInstance.map_index == key.map_index)
    return conditions


def _with_xcoms(key: TaskKey, xcom_keys: Collection[str]) -> Any:
    # In Airflow 3.4 the XComs are a union of two tables, which only conditions on its own columns narrow.
    own = [XComModel.dag_id == key.dag_id, XComModel.task_id == key.task_id, XComModel.key.in_(xcom_keys)]
    query = select_tasks(XComModel.key, XComModel.value).join(XComModel, IS_OWNER)
    return query.where(*own, *_in_every_run(key))


def _tasks(session: Any, *conditions: Any) -> list[StoredTask]:
    query = (
        select_tasks(TaskInstance.id, TaskInstance.state, TaskInstance.try_number, TaskInstance.operator)
        .add_columns(Trigger)
        .outerjoin(Trigger, and_(Trigger.id == TaskInstance.trigger_id, Trigger.classpath == _TRIGGER))
        .where(*conditions)
        .options(lazyload("*"))
    )
    rows = session.execute(query).all()
    xcoms = _xcoms(session, rows, [links.APPLICATION_XCOM, WAIT_XCOM])
    tasks = []
    for row in rows:
        owner = tuple(getattr(row, column.key) for column in OWNER)
        application = report.read(Application, xcoms.get((links.APPLICATION_XCOM, *owner)))
        # The trigger and the XCom tell a subclass of the operator, too.
        is_ours = bool(row.operator in _OPERATORS or row.Trigger or application)
        deferral = _deferral(row.Trigger) if row.Trigger and row.state == "deferred" else None
        wait = deferral or _stored_wait(xcoms.get((WAIT_XCOM, *owner)), row.dag_id, row.try_number)
        is_sensor = not wait.state.try_id if wait else "Sensor" in (row.operator or "")
        tasks.append(
            StoredTask(
                key_of(row), row.state, row.try_number, is_ours, deferral, application, is_sensor, wait
            )
        )
    return tasks


def _xcoms(session: Any, tasks: Collection[Any], keys: Collection[str]) -> dict[tuple[Any, ...], Any]:
    """Returns XComs by key and owner. A join would read those of every run that Airflow 3.4 has kept."""
    query = select(XComModel.value, XComModel.key, *XCOM_OWNER).where(
        XComModel.key.in_(keys),
        XComModel.dag_id.in_({task.dag_id for task in tasks}),
        XComModel.run_id.in_({task.run_id for task in tasks}),
    )
    return {tuple(key_and_owner): value for value, *key_and_owner in session.execute(query)}


def _stored_wait(stored: Any, dag_id: str, try_number: int) -> Deferral | None:
    """Returns None for an earlier try's XCom, and for any other value that has taken its place."""
    with suppress(Exception):
        if stored["try_number"] == try_number:
            source = Source(codec.decode(Target, stored["cluster"]), DagModel.get_team_name(dag_id))
            return Deferral(source, read_state(stored["ticket"]))
    return None


def _deferral(trigger: Any) -> Deferral | None:
    """None for a later release's format or an earlier Fernet key, which must not break everyone's page."""
    with suppress(Exception):
        stored = trigger.kwargs
        source = Source(codec.decode(Target, stored["cluster"]), getattr(trigger, "team_name", None))
        return Deferral(source, read_state(stored["ticket"]))
    return None


def _runs(session: Any, key: TaskKey) -> list[Run]:
    """Each iteration of a loop counts as a run."""
    query = (
        _with_xcoms(key, [REPORT_XCOM])
        .add_columns(DagRun.run_after)
        .join(DagRun, DagRun.id == XComModel.dag_run_id)
        .order_by(DagRun.run_after.desc(), DagRun.id.desc(), XComModel.timestamp.desc())
        .limit(RUNS)
    )
    runs = []
    for row in reversed(session.execute(query).all()):
        own, outline = key_of(row), report.read(Outline, row.value)
        if outline and own.map_index == key.map_index:
            runs.append(Run(own, row.run_after, outline))
    return runs
