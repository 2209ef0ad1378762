"""Reads tries and their reports from Airflow's database."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import Text, cast, func, select

from airflow_provider_sparkgang.airflow_settings import xcom_owner
from airflow_provider_sparkgang.cost.charges import CostReport, Try
from airflow_provider_sparkgang.runners.outcome import REPORT_XCOM

#: Before 3.4, Airflow deletes a try's XComs when the next try starts.
KEEPS_EARLIER_TRIES = xcom_owner.IS_THE_TRY

_reports = msgspec.json.Decoder(CostReport)
_ROWS_AT_ONCE = 500


def reports(since: float, until: float) -> Iterator[tuple[Try, CostReport]]:
    """Yields the tries that ended in that time with a report. Any task can push something else as one."""
    # As text: the database's driver would turn each of a thousand executors into a dict.
    columns = TaskInstance.dag_id, TaskInstance.task_id, TaskInstance.end_date, cast(XComModel.value, Text)
    query = select(*columns).select_from(TaskInstance).join(XComModel, xcom_owner.IS_OWNER)
    query = query.where(XComModel.key == REPORT_XCOM, *_tries_that_ended(since, until))
    for dag_id, task_id, ended, text in _rows(query):
        report = None
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            report = _reports.decode(text or "")
        if report:
            yield Try(dag_id, task_id, ended.timestamp()), report


def try_counts(since: float, until: float) -> Iterator[tuple[str, str, bool, int]]:
    """Yields a DAG, a task, whether its operator is surely ours, and how many tries ended in that time."""
    columns = TaskInstance.dag_id, TaskInstance.task_id, TaskInstance.operator
    query = select(*columns, func.count()).where(*_tries_that_ended(since, until)).group_by(*columns)
    for dag_id, task_id, operator, tries in _rows(query):
        yield dag_id, task_id, "SparkGang" in (operator or ""), tries


def _tries_that_ended(since: float, until: float) -> list[Any]:
    return [
        TaskInstance.end_date >= datetime.fromtimestamp(since, UTC),
        TaskInstance.end_date < datetime.fromtimestamp(until, UTC),
        # A task that was skipped, or whose upstream failed, has an end but no try.
        TaskInstance.try_number > 0,
        func.coalesce(TaskInstance.state, "") != "upstream_failed",
        # A sensor reports a job that is not its own.
        func.coalesce(TaskInstance.operator, "").not_like("%Sensor%"),
    ]


def _rows(query: Any) -> Iterator[Any]:
    with create_session(scoped=False) as session:
        yield from session.execute(
            query.execution_options(include_all_attempts=True, yield_per=_ROWS_AT_ONCE)
        )
