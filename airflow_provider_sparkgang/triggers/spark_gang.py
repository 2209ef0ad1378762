"""The trigger. The triggerer imports this module on its event loop, so the heavy part comes later."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from importlib import import_module
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent


def backstop(deadline: float | None) -> timedelta | None:
    """A defer timeout, for when no triggerer runs to enforce the deadline."""
    return None if deadline is None else timedelta(seconds=max(deadline - time.time(), 0) + 60)


class SparkGangTrigger(BaseTrigger):
    """Waits for one job, and fires once: its turn has come, it must queue again, or it has its verdict.

    The operator and the sensor make it. Its arguments are stored in clear text, and hold no secret.

    :param cluster: The id of the Kubernetes connection, and what overrides its fields.
    :param ticket: What to wait for, by name and UID, with absolute deadlines.
    :param kill_on_failure: For a sensor: stop the application if the task is marked failed.
    """

    def __init__(
        self, *, cluster: dict[str, Any], ticket: dict[str, Any], kill_on_failure: bool = False
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.cluster = cluster
        self.ticket = ticket
        self.kill_on_failure = kill_on_failure
        self._fired = False

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"cluster": self.cluster, "ticket": self.ticket, "kill_on_failure": self.kill_on_failure}
        return "airflow_provider_sparkgang.triggers.spark_gang.SparkGangTrigger", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        payload = await (await _vigil()).wait(self)
        self._fired = True
        yield TriggerEvent(payload)  # type: ignore[no-untyped-call]

    async def on_kill(self) -> None:
        if not self._fired:
            await (await _vigil()).stop_if_abandoned(self)

    async def cleanup(self) -> None:
        if not hasattr(BaseTrigger, "on_kill"):  # before Airflow 3.3
            await self.on_kill()


async def _vigil() -> Any:
    return await asyncio.to_thread(import_module, "airflow_provider_sparkgang.triggers.vigil")
