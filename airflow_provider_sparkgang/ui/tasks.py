"""What Airflow's database knows of Spark tasks."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
    Ending,
    WaitForWork,
    WaitState,
    read_event,
    read_state,
)
from airflow_provider_sparkgang.runners.outcome import REPORT_XCOM
from airflow_provider_sparkgang.runners.stored_wait import WAIT_XCOM
from airflow_provider_sparkgang.runners.task_state import ENDED
from airflow_provider_sparkgang.ui import tries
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
    def has_ended(self) -> bool:
        return self.state in ENDED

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
class Try:
    """What a try that has begun has stored so far."""

    number: int
    report: Report | None = None
    application: Application | None = None
    wait: Deferral | None = None
    #: By the link's name.
    links: dict[str, str] = field(default_factory=dict)
    #: The XCom is there, but is a custom backend's reference, or someone else's value.
    has_unreadable_report: bool = False
    has_unreadable_wait: bool = False
    #: What its trigger has fired with, until a worker has made the report of it.
    ending: Ending | None = None


@dataclass(frozen=True)
class TaskDetails:
    #: Its ``try_number`` is that of the try that its state is about, in each version of Airflow.
    task: StoredTask
    #: The latest that a worker has begun.
    last_try: Try | None
    #: The oldest first.
    runs: list[Run]
    was_marked: bool = False

    @property
    def is_under_way(self) -> bool:
        """Whether the last try still goes on."""
        has_begun = self.last_try is not None and self.last_try.number == self.task.try_number
        return has_begun and self.task.is_live


def live() -> list[StoredTask]:
    with create_session(scoped=False) as session:
        tasks = _tasks(session, _rows(session, TaskInstance.state.in_(_LIVE)))
    return [task for task in tasks if task.is_ours]


def named(ids: Collection[tuple[str, str, str]]) -> list[StoredTask]:
    """Returns at least the instances, other than deferred ones, of each DAG, run and task in ``ids``."""
    columns = TaskInstance.dag_id, TaskInstance.run_id, TaskInstance.task_id
    conditions = [column.in_({each[index] for each in ids}) for index, column in enumerate(columns)]
    with create_session(scoped=False) as session:
        return _tasks(session, _rows(session, *conditions, TaskInstance.trigger_id.is_(None)))


def details(key: TaskKey, region: tuple[str, int] | None = None) -> TaskDetails | None:
    """In a loop, ``region`` has the id and the index that select an iteration. By default it is the last."""
    with create_session(scoped=False) as session:
        row = _chosen(_rows(session, TaskInstance.run_id == key.run_id, *_in_every_run(key)), key, region)
        if row is None:
            return None
        [task] = _tasks(session, [row])
        numbers = tries.of(session, row)
        last_try = _last_try(session, row, task, numbers) if numbers.last_begun else None
        was_marked = tries.was_marked(session, row, numbers)
        runs = _runs(session, key)
    return TaskDetails(replace(task, try_number=numbers.current), last_try, runs, was_marked)


def _chosen(rows: list[Any], key: TaskKey, region: tuple[str, int] | None) -> Any:
    by_key = {key_of(row): row for row in rows if key_of(row).map_index == key.map_index}
    in_a_loop = {each.iteration: row for each, row in by_key.items() if each.iteration}
    if not in_a_loop:
        return next(iter(by_key.values()), None)
    wanted = [each for each in in_a_loop if region in (None, (each.region_id, each.region_index))]
    return in_a_loop[max(wanted)] if wanted else None


def _last_try(session: Any, row: Any, task: StoredTask, numbers: tries.Tries) -> Try:
    number, keys = numbers.last_begun, [REPORT_XCOM, WAIT_XCOM, links.APPLICATION_XCOM, *_LINKS]
    is_its_own = [column == value for column, value in zip(XCOM_OWNER, numbers.xcom_owner, strict=True)]
    query = _select_xcoms([row], keys).where(*is_its_own).execution_options(include_all_attempts=True)
    values = {xcom.key: xcom.value for xcom in session.execute(query)}
    stored = report.read(Report, values.get(REPORT_XCOM))
    # Before Airflow 3.4, a try deletes the XComs of the one before only once it runs.
    if stored and row.state == "running" and stored.timeline.reported < row.start_date.timestamp():
        return Try(number)
    wait = task.deferral or _stored_wait(values.get(WAIT_XCOM), row.dag_id, number)
    return Try(
        number,
        report=stored,
        application=report.read(Application, values.get(links.APPLICATION_XCOM)),
        wait=wait,
        links={name: values[xcom] for xcom, name in _LINKS.items() if _is_web_address(values.get(xcom))},
        has_unreadable_report=REPORT_XCOM in values and not stored,
        has_unreadable_wait=WAIT_XCOM in values and not wait,
        ending=_ending(session, row) if task.is_live and not (stored or task.deferral) else None,
    )


def _ending(session: Any, row: Any) -> Ending | None:
    """Leaves out the job's result, which a worker may yet have to check for secrets."""
    with suppress(Exception):  # there is no event, or one in another release's format
        arguments = session.scalar(select(TaskInstance.next_kwargs).where(TaskInstance.id == row.id))
        event = read_event(arguments["event"])
        if isinstance(event, Ending):
            return Ending(
                event.state, moments=event.moments, measured=event.measured, work_usage=event.work_usage
            )
    return None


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


def _rows(session: Any, *conditions: Any) -> list[Any]:
    names = ("id", "state", "try_number", "operator", "pid", "start_date")
    query = (
        select_tasks(*(getattr(TaskInstance, name) for name in names), Trigger)
        .outerjoin(Trigger, and_(Trigger.id == TaskInstance.trigger_id, Trigger.classpath == _TRIGGER))
        .where(*conditions)
        .options(lazyload("*"))
    )
    return list(session.execute(query))


def _tasks(session: Any, rows: list[Any]) -> list[StoredTask]:
    query = _select_xcoms(rows, [links.APPLICATION_XCOM, WAIT_XCOM])
    xcoms = {tuple(key_and_owner): value for value, *key_and_owner in session.execute(query)}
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


def _select_xcoms(rows: Collection[Any], keys: Collection[str]) -> Any:
    """Returns a query for values as stored, since turning one into objects could import what a task names."""
    # A join would read the XComs of every run that Airflow 3.4 has kept.
    return select(XComModel.value, XComModel.key, *XCOM_OWNER).where(
        XComModel.key.in_(keys),
        XComModel.dag_id.in_({row.dag_id for row in rows}),
        XComModel.run_id.in_({row.run_id for row in rows}),
    )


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
