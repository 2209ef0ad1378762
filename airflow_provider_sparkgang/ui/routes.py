"""The pages. Airflow mounts them with no check of its own, so each asks who the user is."""

import time

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse

from airflow_provider_sparkgang.job.state import WaitForQuota
from airflow_provider_sparkgang.queries import live_report
from airflow_provider_sparkgang.ui import access, queues_routes, rendering, serving, task_page, tasks
from airflow_provider_sparkgang.ui.live import Live, may_have_a_job
from airflow_provider_sparkgang.ui.task_keys import TaskKey

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])
app.include_router(queues_routes.router)


@app.exception_handler(HTTPException)
async def _refuse(_request: Request, refusal: HTTPException) -> HTMLResponse:
    needs_login = refusal.status_code == 401
    text = "Log in to Airflow, and open this page again." if needs_login else str(refusal.detail)
    return serving.html(rendering.message(text, needs_login=needs_login), refusal.status_code)


@app.get("/dags/{dag_id}/tasks/{task_id}/{map_index}/runs/{run_id:path}")
async def task_tab(
    user: serving.User,
    dag_id: str,
    task_id: str,
    map_index: str,
    run_id: str,
    region_id: str = "",
    region_index: int = -1,
) -> HTMLResponse:
    if not await run_in_threadpool(access.may_read, user, dag_id):
        raise HTTPException(403, "You may not read this DAG's task instances and XComs.")
    # For a task that is not mapped, Airflow's UI leaves {MAP_INDEX} as it is.
    index = int(map_index) if map_index.isdecimal() and len(map_index) < 10 else -1
    region = (region_id, region_index) if region_id else None
    details = await run_in_threadpool(tasks.details, TaskKey(dag_id, run_id, task_id, index), region)
    if not details:
        raise HTTPException(404, "Airflow has no such task instance.")
    live = await _look(details)
    return serving.html(await run_in_threadpool(task_page.render, details, live, time.time()))


async def _look(details: tasks.TaskDetails) -> Live:
    last = details.last_try
    if not (last and last.wait and may_have_a_job(last)):
        return Live()
    wait, state, job = last.wait, last.wait.state, None
    if state.is_submitted and state.app:
        key = state.job_name, state.app.driver_uid, state.try_id, state.began
        job = await serving.reads.get(wait.source, key, lambda api: live_report.read(api, state))
    is_in_line = isinstance(state.wait, WaitForQuota) or (job and job.value and job.value.state == "waiting")
    if is_in_line and details.is_under_way:
        return Live(job, await serving.namespace_use(*wait.where))
    return Live(job)
