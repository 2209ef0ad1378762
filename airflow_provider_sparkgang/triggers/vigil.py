"""What the trigger does on the triggerer's event loop."""

from __future__ import annotations

import json
from typing import Any

import tenacity
from asgiref.sync import sync_to_async

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.hooks import connection
from airflow_provider_sparkgang.hooks.task_log import TaskLog
from airflow_provider_sparkgang.kube.access import Access
from airflow_provider_sparkgang.kube.api import connect
from airflow_provider_sparkgang.lifecycle import flow, inspection, waiting
from airflow_provider_sparkgang.lifecycle.ticket import Ticket
from airflow_provider_sparkgang.version_compat import BaseHook

#: The try is over; None is a task that was cleared. In any other state this try or the next is under way,
#: and will see to the job itself. Airflow also "kills" a trigger that merely moved to another triggerer.
_OVER = (None, "failed", "success", "skipped", "upstream_failed", "up_for_retry", "restarting", "removed")

# This module is imported off the event loop, so these are too.
for _name in schedulers.names():
    schedulers.find(_name)

# If the trigger raised, its job would be stopped; a moment without Airflow's API server must not do that.
_patiently = tenacity.retry(
    stop=tenacity.stop_after_delay(20), wait=tenacity.wait_random(0.5, 3), reraise=True
)


async def wait(trigger: Any) -> dict[str, Any]:
    ticket = Ticket.from_json(trigger.ticket)
    async with connect(await _access(trigger.cluster)) as api:
        return (await waiting.wait(api, ticket, TaskLog(trigger.log))).to_json()


async def stop_if_abandoned(trigger: Any) -> None:
    ticket, report = Ticket.from_json(trigger.ticket), TaskLog(trigger.log)
    if not (ticket.owner or trigger.kill_on_failure) or trigger.task_instance is None:
        return
    state = await _state(trigger.task_instance)
    if state not in (_OVER if ticket.owner else ("failed",)):
        return
    report.say(f"The task was {f'marked {state}' if state else 'cleared'}, so its Spark job is stopped.")
    async with connect(await _access(trigger.cluster)) as api:
        await (flow.abandon(api, ticket, report) if ticket.owner else inspection.kill(api, ticket))


@_patiently
async def _access(cluster: dict[str, Any]) -> Access:
    target = connection.Target(**cluster)
    if not target.conn_id:
        return connection.from_extras(target, {}).access
    lookup = getattr(BaseHook, "aget_connection", None) or sync_to_async(BaseHook.get_connection)
    # Reading the connection has masked its secrets already; extra_dejson would do so again, synchronously.
    return connection.from_extras(target, json.loads((await lookup(target.conn_id)).extra or "{}")).access


async def _state(ti: Any) -> str | None:
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    index = -1 if ti.map_index is None else ti.map_index
    ask = sync_to_async(RuntimeTaskInstance.get_task_states)
    states = await ask(dag_id=ti.dag_id, task_ids=[ti.task_id], run_ids=[ti.run_id], map_index=index)
    # A run that was deleted has no state either.
    state: str | None = states.get(ti.run_id, {}).get(f"{ti.task_id}_{index}" if index >= 0 else ti.task_id)
    return state
