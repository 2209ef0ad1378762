"""The Spark pages in a real `airflow api-server`, with a thousand jobs and with a cluster that hangs."""

import asyncio
import json
import socket
import tempfile
import time
from pathlib import Path
from statistics import median

import aiohttp

from airflow_provider_sparkgang.sandbox.credentials import write_kubeconfig
from airflow_provider_sparkgang.sandbox.local_airflow import USER
from tests.benchmarks import deferred_tasks
from tests.benchmarks.clusters import api_server
from tests.benchmarks.figures import Figure
from tests.benchmarks.stored_gangs import StoredGangs
from tests.support.failures import assert_says
from tests.support.pages import Page

NAMESPACES, VIEWERS = 10, 50
QUEUES = "/sparkgang/queues"
_TRIGGER = "airflow_provider_sparkgang.triggers.spark_gang.SparkGangTrigger"


async def _get(session, path):
    began = time.monotonic()
    async with session.get(path) as reply:
        return await reply.text(), time.monotonic() - began


async def _with_jobs(session, jobs, requests):
    began, times = time.monotonic(), []
    async with asyncio.timeout(120):
        while "as far as Airflow knows" in (await _get(session, QUEUES))[0]:
            pass
    first = time.monotonic() - began
    for _ in range(requests):
        await asyncio.sleep(1)
        text, seconds = await _get(session, QUEUES)
        assert text.partition("<table")[2].count("/plugin/sparkgang") == jobs
        assert "as far as Airflow knows" not in text
        times.append(seconds)
    detail = f"slowest {max(times):.2f} s; the first viewer waits {first:.1f} s"
    return Figure(f"The queues page with {jobs:,} jobs, median", median(times), "s", detail=detail)


async def _while_hanging(session, path):
    async def own_request():
        return (await _get(session, "/api/v2/dags"))[1]

    usual, beside = [await own_request() for _ in range(20)], []
    viewers = asyncio.gather(*(_get(session, path) for _ in range(VIEWERS)))
    while not viewers.done():
        beside.append(await own_request())
    for text, _ in await viewers:
        assert_says(Page(text).text, "cluster has not answered yet")
    detail = (
        f"slowest of {len(beside)}; median {median(beside):.2f} s, and {median(usual):.2f} s without viewers"
    )
    return Figure("Airflow's own request while a cluster hangs", max(beside), "s", detail=detail)


async def _run(directory, silent_port, jobs, requests):
    server = f"https://127.0.0.1:{silent_port}"
    async with api_server(directory) as client, StoredGangs(directory, client, NAMESPACES) as stored:
        write_kubeconfig(directory / "silent", server=server, ca_file=directory / "ca.crt", token="any")
        silent = {"conn_type": "kubernetes", "extra": {"kube_config_path": str(directory / "silent")}}
        with deferred_tasks.local_airflow(directory) as airflow:
            airflow.start("api-server", env={"AIRFLOW_CONN_SILENT": json.dumps(silent)})
            triggers = [gang.trigger for gang in await stored.add_running(jobs)]
            deferred_tasks.insert(airflow, _TRIGGER, dict(enumerate(triggers, 1)))
            airflow.wait(lambda: airflow.api.knows("bench"), "the API server")
            async with aiohttp.ClientSession(airflow.url, raise_for_status=True) as session:
                login = await session.post(
                    "/auth/token", json={"username": USER, "password": airflow.password}
                )
                session.headers["Authorization"] = f"Bearer {(await login.json())['access_token']}"
                queues = await _with_jobs(session, jobs, requests)
                hanging = triggers[0] | {"cluster": {"conn_id": "silent"}}
                deferred_tasks.insert(airflow, _TRIGGER, {jobs + 1: hanging})
                page = f"/sparkgang/dags/bench/tasks/job/{jobs + 1}/runs/run"
                return [queues, await _while_hanging(session, page)]


def measure(tiny):
    jobs, requests = (10, 1) if tiny else (1000, 30)
    with (
        tempfile.TemporaryDirectory(prefix="sparkgang-") as directory,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        return asyncio.run(_run(Path(directory), silent.getsockname()[1], jobs, requests))
