"""Which try of a task instance is which, by Airflow's database.

From Airflow 3.4 on, each try has a row and XComs of its own, from the moment that the try before it ends.
Before that, all tries use one row. It keeps a try's number until the next is scheduled, and a try's start and
XComs until the next one starts.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

from airflow.models.log import Log
from airflow.models.taskinstance import TaskInstance
from sqlalchemy import select

from airflow_provider_sparkgang.airflow_settings import xcom_owner

#: What Airflow notes when a worker, the scheduler or a DAG's ``fail_fast`` fails a try.
_FAILURES = {"failed", "fail task", "stuck in queued tries exceeded", "state mismatch", "heartbeat timeout"}


@dataclass(frozen=True)
class Tries:
    #: The number of the try that the task's state is about. It may not have begun.
    current: int
    #: The number of the latest try that a worker has begun, or 0.
    last_begun: int = 0
    #: The values of ``XCOM_OWNER`` in that try's XComs.
    xcom_owner: tuple[Any, ...] = ()


def of(session: Any, task: Any) -> Tries:
    """``task`` is the row of the task instance."""
    return _in_rows_of_their_own(session, task) if xcom_owner.IS_THE_TRY else _in_one_row(session, task)


def _in_rows_of_their_own(session: Any, task: Any) -> Tries:
    query = (
        select(TaskInstance.try_number, TaskInstance.id)
        .where(*_same_task(TaskInstance, task), TaskInstance.region_id == task.region_id)
        .where(TaskInstance.pid.is_not(None))
        .order_by(TaskInstance.try_number.desc())
        .execution_options(include_all_attempts=True)
    )
    current, begun = max(1, task.try_number), session.execute(query.limit(1)).first()
    return Tries(current, begun.try_number, (begun.id,)) if begun else Tries(current)


def _in_one_row(session: Any, task: Any) -> Tries:
    history = import_module("airflow.models.taskinstancehistory").TaskInstanceHistory  # which 3.4 lacks
    query = select(history.try_number, history.start_date).where(*_same_task(history, task))
    starts = {each.try_number: each.start_date for each in session.execute(query)}
    # A running try that is cleared goes into the history before it has been stopped.
    is_history = task.try_number in starts and task.state != "restarting"
    is_over = is_history or task.state in (None, "up_for_retry")
    current = task.try_number + 1 if is_over else max(1, task.try_number)
    if task.pid is None:
        return Tries(current)
    with_this_start = [number for number, start in starts.items() if start == task.start_date]
    owner = tuple(getattr(task, column.key) for column in xcom_owner.OWNER)
    return Tries(current, min(with_this_start, default=task.try_number), owner)


def was_marked(session: Any, task: Any, tries: Tries) -> bool:
    """Airflow keeps no sign of a mark on the task. But it notes each other way to end in its audit log."""
    if task.state not in ("success", "failed"):
        return False
    query = select(Log.event).where(*_same_task(Log, task), Log.try_number == tries.current)
    events = set(session.scalars(query))
    if task.state == "success":
        return "success" not in events
    # Some versions note nothing that a worker reports, and then no try's start either.
    is_complete = "running" in events or tries.last_begun < tries.current
    return is_complete and not events & _FAILURES


def _same_task(table: Any, task: Any) -> list[Any]:
    names = ("dag_id", "run_id", "task_id", "map_index")
    return [getattr(table, name) == getattr(task, name) for name in names]
