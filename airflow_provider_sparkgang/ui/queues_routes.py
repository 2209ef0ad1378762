"""The route of the Spark queues page."""

import asyncio
import time

from fastapi import APIRouter, HTTPException
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from airflow_provider_sparkgang.ui import access, queues_page, serving, tasks

router = APIRouter()


@router.get("/queues")
async def queues(user: serving.User) -> HTMLResponse:
    if not await run_in_threadpool(access.may_read, user, None):
        raise HTTPException(403, "You may not read any DAG's task instances and XComs.")
    live = await run_in_threadpool(tasks.live)
    visible = await run_in_threadpool(access.visible, user, {task.key.dag_id for task in live})
    places = list({task.deferral.where for task in live if task.deferral})
    uses = await asyncio.gather(*(serving.namespace_use(*each) for each in places))
    answers = dict(zip(places, uses, strict=True))
    return serving.html(await run_in_threadpool(queues_page.render, live, answers, visible, time.time()))
