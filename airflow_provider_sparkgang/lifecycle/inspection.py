"""One look at an application, ours or not, and the way to stop it."""

from __future__ import annotations

import asyncio
import time
from typing import Any

from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.lifecycle import cleanup, locate
from airflow_provider_sparkgang.lifecycle.outline import findings_json, identify
from airflow_provider_sparkgang.lifecycle.report import Report
from airflow_provider_sparkgang.lifecycle.ticket import Ticket
from airflow_provider_sparkgang.lifecycle.watch.examination import Examination
from airflow_provider_sparkgang.lifecycle.watch.verdict import Memory, Verdict
from airflow_provider_sparkgang.values import marks, pods
from airflow_provider_sparkgang.values.findings import Failure, error

#: Some signs count only when they last a few seconds, which is worth waiting for.
_SECOND_LOOK_SECONDS = 10.5


async def examine(
    api: Api, ticket: Ticket, report: Report, memory: Memory | None = None
) -> tuple[Verdict, bool]:
    """The verdict, and whether the ticket's goal is reached."""
    exam = Examination(api, ticket, report)
    exam.memory = memory or Memory()
    verdict = await exam.afresh(neighbours=True)
    if not verdict.failure and verdict.due - time.time() < _SECOND_LOOK_SECONDS:
        await asyncio.sleep(verdict.due - time.time() + 0.01)
        verdict = await exam.afresh(neighbours=True)
    return verdict, exam.has_reached_goal(verdict)


async def status(api: Api, ticket: Ticket, report: Report) -> dict[str, Any]:
    """Its keys are public."""
    assert ticket.wanted
    ticket = await locate.located(api, ticket)
    if ticket.subject is None:
        message = f"namespace {ticket.namespace} has no Spark driver for {ticket.wanted}."
        remedy = (
            "check the name and the namespace. A task that waits at the quota gate has no driver yet; its "
            "log says so."
        )
        raise Failure(error("MissingDependency", message, remedy))
    verdict, _ = await examine(api, ticket, report)
    findings = [*filter(None, [verdict.failure]), *verdict.warnings]
    return {**findings_json(findings), **identify(ticket), "state": verdict.state, "reason": verdict.reason}


async def kill(api: Api, ticket: Ticket) -> bool:
    """Whether there was anything to stop. A finished driver stays, for its log and for whoever watches it."""
    subject = (await locate.located(api, ticket)).subject
    driver = subject and await api.get(kinds.POD, subject.namespace, subject.driver)
    if not subject or not driver or pods.uid(driver) != subject.driver_uid:
        return False
    if token := pods.labels(driver).get(marks.GANG):
        return not await cleanup.release(api, subject.namespace, token, owner=None, keep=True)
    return not cleanup.holds_nothing(driver) and await api.delete(driver)
