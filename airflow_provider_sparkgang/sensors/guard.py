"""What the sensor does on a worker."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, get_args

from airflow_provider_sparkgang import version_compat
from airflow_provider_sparkgang.hooks import outcome
from airflow_provider_sparkgang.hooks.session import Session
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.lifecycle import inspection, locate, outline
from airflow_provider_sparkgang.lifecycle.ticket import Goal, Signal, Ticket
from airflow_provider_sparkgang.lifecycle.watch.verdict import Memory
from airflow_provider_sparkgang.links import APPLICATION_XCOM
from airflow_provider_sparkgang.triggers.spark_gang import SparkGangTrigger, backstop
from airflow_provider_sparkgang.values.findings import Failure
from airflow_provider_sparkgang.values.scalars import boolean, choice, seconds
from airflow_provider_sparkgang.version_compat import AirflowSensorTimeout


class Guard:
    def __init__(self, task: Any, context: Mapping[str, Any]) -> None:
        self._task, self._context = task, context
        self._memory = Memory()

    @cached_property
    def _session(self) -> Session:
        return Session(self._task, self._context)

    @cached_property
    def _ticket(self) -> Ticket:
        task = self._task
        ticket = self._session.ticket_for(
            task.application, task.namespace, rest_url=task.yunikorn_rest_url, version=task.yunikorn_version
        )
        return replace(
            ticket,
            goal=choice(task.until, get_args(Goal), what="until"),
            startup_timeout=seconds(task.startup_timeout, what="startup_timeout"),
            get_logs=boolean(task.get_logs, what="get_logs"),
        )

    @property
    def is_deferrable(self) -> bool:
        with self._reporting():
            return boolean(self._task.deferrable, what="deferrable")

    def look(self) -> dict[str, Any] | None:
        with self._reporting():
            result = self._session.bridge.call(self._look)
            self._publish()
            return result

    def defer(self) -> None:
        task = self._task
        limits = [task.timeout, *([task.execution_timeout.total_seconds()] if task.execution_timeout else [])]
        with self._reporting():
            # With its UID in the ticket, a driver that goes away is not taken for one that is yet to come.
            ticket = replace(self._ticket, deadline=time.time() + min(limits))
            self._ticket = self._session.bridge.call(lambda api: locate.located(api, ticket))
            kill = boolean(task.kill_on_failure, what="kill_on_failure")
        self._publish()
        cluster = self._session.cluster.target.to_json()
        trigger = SparkGangTrigger(cluster=cluster, ticket=self._ticket.to_json(), kill_on_failure=kill)
        task.defer(trigger=trigger, method_name="execute_complete", timeout=backstop(ticket.deadline))

    def conclude(self, event: dict[str, Any]) -> dict[str, Any]:
        signal = Signal.from_json(event)
        self._ticket = signal.ticket
        self._publish()
        if signal.kind == "timeout":
            last = f" Last seen: {signal.story[-1]}" if signal.story else ""
            raise AirflowSensorTimeout(f"{signal.ticket.wanted} was not {signal.ticket.goal} in time.{last}")
        if signal.finding:
            raise outcome.report_failure(Failure(signal.finding), self._context, self._task.log)
        return outline.identify(signal.ticket)

    @contextmanager
    def killing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (version_compat.AirflowRescheduleException, version_compat.TaskDeferred):
            raise
        except BaseException:
            self.kill_if_asked()
            raise

    def kill_if_asked(self) -> None:
        try:
            if boolean(self._task.kill_on_failure, what="kill_on_failure"):
                self._session.bridge.interrupt()
                # A bridge of its own, since on_kill can come in the middle of a call.
                if Session(self._task, self._context).kill(self._ticket):
                    self._task.log.info("Stopped %s.", self._ticket.wanted)
        except Failure as failure:
            self._task.log.warning("The application could not be stopped. %s", str(failure))

    async def _look(self, api: Api) -> dict[str, Any] | None:
        report = self._session.report
        ticket = self._ticket = await locate.located(api, self._ticket)
        if ticket.subject is None:
            report.say(f"waiting for {ticket.wanted} to get a driver in namespace {ticket.namespace}")
            return None
        verdict, reached = await inspection.examine(api, ticket, report, self._memory)
        self._memory = verdict.memory
        if verdict.failure:
            raise Failure(verdict.failure)
        for finding in verdict.warnings:
            report.note(finding)
        report.say(verdict.reason)
        return outline.identify(ticket) if reached else None

    def _publish(self) -> None:
        if self._ticket.subject:
            self._context["ti"].xcom_push(key=APPLICATION_XCOM, value=outline.identify(self._ticket))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            error = outcome.report_failure(failure, self._context, self._task.log)
            # Airflow applies soft_fail only to the failures of a poke that it would not retry.
            if self._task.soft_fail or getattr(self._task, "never_fail", False):
                raise version_compat.AirflowSkipException(str(error)) from None
            raise error from None
