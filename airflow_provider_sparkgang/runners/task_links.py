"""Tells a task's links which job it has, and when that job has ended."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from airflow_provider_sparkgang import links
from airflow_provider_sparkgang.driver_log.secrets import read_conf
from airflow_provider_sparkgang.job import results
from airflow_provider_sparkgang.job.state import WaitState
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.runners import stored_wait
from airflow_provider_sparkgang.runners.loop_thread import LoopThread
from airflow_provider_sparkgang.runners.sync_client import SyncClient
from airflow_provider_sparkgang.schedulers.snapshot import AppRef

#: A link is not worth waiting longer for.
_SECONDS = 10


def publish(task: Any, context: Mapping[str, Any], client: SyncClient, state: WaitState) -> None:
    ti, application = context["ti"], results.identify(state)
    own = [link for link in task.operator_extra_links if isinstance(link, links._Link)]
    if (app := state.app) and any("{driver_service}" in link._template() for link in own):
        # A thread of its own, since the client's may be waiting for this call.
        service = LoopThread(client.cluster.config).call(lambda api: _service(api, app))
        application["driver_service"] = service
    ti.xcom_push(key=links.APPLICATION_XCOM, value=application)
    stored_wait.push(ti, client.cluster.target, state)
    # Airflow stores links only when a task's process ends.
    for link in own:
        if url := link._url(application):
            ti.xcom_push(key=link.xcom_key, value=url)


def job_has_ended(context: Mapping[str, Any]) -> None:
    ti = context["ti"]
    if links.SparkUILink()._template() and links.HistoryServerLink()._template():
        with suppress(Exception):  # a link changes no outcome
            key = links.APPLICATION_XCOM
            application = ti.xcom_pull(task_ids=ti.task_id, key=key, map_indexes=ti.map_index)
            if application["application_id"]:
                ti.xcom_push(key=key, value=application | {"ended": True})


async def _service(api: Api, app: AppRef) -> str:
    """``spark-submit`` draws the Service's name at random, and writes it only in the driver's conf."""
    with suppress(Exception):
        async with asyncio.timeout(_SECONDS):
            driver = await api.get(kinds.POD, app.namespace, app.driver)
            host = (await read_conf(api, driver)).get("spark.driver.host", "") if driver else ""
        if host.endswith(".svc"):
            return host.partition(".")[0]
    return f"{app.driver}-svc"
