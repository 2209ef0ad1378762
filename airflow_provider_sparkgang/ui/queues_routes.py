"""The route of the Spark queues page, and of its view of the cost."""

import asyncio
import time
from collections.abc import Collection, Sequence

from fastapi import APIRouter, HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from airflow_provider_sparkgang.ui import access, cost_page, job_owners, queues_page, serving, tasks
from airflow_provider_sparkgang.ui.cost_reads import CostReads
from airflow_provider_sparkgang.ui.job_owners import Answers
from airflow_provider_sparkgang.ui.queue_rows import Order

router = APIRouter()
_costs = CostReads()


@router.get("/queues")
async def queues(user: serving.User, view: str = "", sort: str = "", unit: str = "") -> HTMLResponse:
    if not await run_in_threadpool(access.may_read, user, None):
        raise HTTPException(403, "You may not read any DAG's task instances and XComs.")
    if view == "cost":
        return serving.html(await _cost(user, unit))
    live = await run_in_threadpool(tasks.live)
    answers = await _answers(live)
    return serving.html(await run_in_threadpool(_queues, user, live, answers, Order.parse(sort)))


async def _answers(live: Sequence[tasks.StoredTask]) -> Answers:
    answers = await _read({task.wait.where for task in live if task.wait})
    # A job that no task waits for can hold the same queue from another namespace, and only its driver says
    # in full whose it is. No live task needs that namespace, so a refusal there is no problem to show.
    further = await _read(job_owners.other_places(live, answers))
    return {**answers, **{where: answer for where, answer in further.items() if answer.value}}


async def _read(places: Collection[tuple[tasks.Source, str]]) -> Answers:
    ordered = sorted(places, key=repr)
    answers = await asyncio.gather(*(serving.namespace_use(*where) for where in ordered))
    return dict(zip(ordered, answers, strict=True))


def _queues(user: serving.User, live: Sequence[tasks.StoredTask], answers: Answers, order: Order) -> str:
    uses = [answer.value for answer in answers.values() if answer.value]
    wanted = job_owners.not_live(live, uses)
    owners = job_owners.Owners(live, tasks.named({ids[:3] for ids in wanted}) if wanted else [], uses)
    visible = access.visible(user, owners.dag_ids)
    return queues_page.render(live, answers, owners, visible, order, time.time())


async def _cost(user: serving.User, unit: str) -> str:
    costs = await _costs.get()
    dag_ids = await run_in_threadpool(access.readable, user, set(costs.by_dag) if costs else set())
    return await run_in_threadpool(cost_page.render, costs, dag_ids, unit)
