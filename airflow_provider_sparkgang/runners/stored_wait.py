"""The XCom by which the Spark pages find a job that no trigger watches, as after a mark or in a worker."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from msgspec import structs

from airflow_provider_sparkgang.airflow_settings.connection import Target
from airflow_provider_sparkgang.job import codec
from airflow_provider_sparkgang.job.state import WaitState, WaitUntil, to_json
from airflow_provider_sparkgang.queries import reasons

WAIT_XCOM = "sparkgang_wait"


def push(ti: Any, target: Target, state: WaitState) -> None:
    """Stores what a trigger's arguments would be, which hold no secret."""
    if isinstance(state.wait, WaitUntil):  # whose reason can name other DAGs
        state = replace(state, wait=structs.replace(state.wait, reason=reasons.of_pause(state.wait)))
    value = {"try_number": ti.try_number, "cluster": codec.encode(target), "ticket": to_json(state)}
    with suppress(Exception):  # a page changes no outcome
        ti.xcom_push(key=WAIT_XCOM, value=value)
