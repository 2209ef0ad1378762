"""Where a task waits, for the Spark queues page. A trigger tells that, or else an XCom."""

from typing import Any

import msgspec

from airflow_provider_sparkgang.airflow_settings.connection import Target
from airflow_provider_sparkgang.common.scalars import boolean
from airflow_provider_sparkgang.job import codec
from airflow_provider_sparkgang.job.report import Moment
from airflow_provider_sparkgang.job.state import Owner, WaitState

XCOM = "sparkgang_whereabouts"


class Whereabouts(msgspec.Struct, frozen=True):
    """It has only names, since whoever may read the DAG's XComs sees it."""

    cluster: Target
    namespace: str
    owner: Owner = None
    driver_uid: str | None = None
    gives_up_at: Moment | None = None

    @classmethod
    def of(cls, cluster: Target, state: WaitState) -> "Whereabouts":
        driver_uid = state.app.driver_uid if state.app else None
        return cls(cluster, state.namespace, state.owner, driver_uid, state.gives_up_at)


def publish(task: Any, ti: Any, cluster: Target, state: WaitState) -> None:
    if not boolean(task.deferrable, what="deferrable"):
        ti.xcom_push(key=XCOM, value=codec.encode(Whereabouts.of(cluster, state)))
