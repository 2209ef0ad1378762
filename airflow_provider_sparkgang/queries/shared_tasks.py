"""The tasks of a shared gang, as its driver's pod names them. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.in_driver import work as protocol
from airflow_provider_sparkgang.job import codec
from airflow_provider_sparkgang.job import work as works

#: Public, and in the order in which tasks are shown.
WorkState = Literal["running", "waiting_for_memory", "waiting_for_gang", "ended"]

IN_WORDS: dict[WorkState, str] = {
    "running": "running",
    "waiting_for_memory": "waiting for memory",
    "waiting_for_gang": "waiting for the gang",
    "ended": "ended",
}
_OF_THE_DRIVER: dict[str | None, WorkState] = {
    protocol.RUNNING: "running",
    protocol.WAITING: "waiting_for_memory",
    protocol.ENDED: "ended",
}


@dataclass(frozen=True)
class SharedTask:
    #: ``dag.task``, or ``dag.task[3]``.
    name: str
    #: The name of its work's ConfigMap.
    work: str
    state: WorkState
    by: works.Wanted

    def to_json(self) -> dict[str, str]:
        return {"task": self.name, "state": self.state, "work": self.work}


def dag_of(driver: Manifest) -> str:
    """A label has only a short form of a long id."""
    ids = codec.annotation(driver, labels.IDS, dict[str, Any]) or {}
    return str(ids.get("dag_id") or pods.labels(driver).get(labels.DAG_ID, ""))


def of(driver: Manifest) -> list[SharedTask]:
    """Returns none for a driver that is not shared."""
    dag_id = dag_of(driver)
    in_order = sorted(works.wanted(driver).items(), key=lambda each: (each[1].task_id, each[1].map_index))
    found = []
    for work, by in in_order:
        index = f"[{by.map_index}]" if by.map_index >= 0 else ""
        found.append(SharedTask(f"{dag_id}.{by.task_id}{index}", work, state_of(driver, work), by))
    return sorted(found, key=lambda task: list(IN_WORDS).index(task.state))


def state_of(driver: Manifest, work: str) -> WorkState:
    if pods.has_ended(driver) or not works.is_wanted(driver, work):
        return "ended"
    return _OF_THE_DRIVER.get(works.state(driver, work), "waiting_for_gang")


def names(tasks: Iterable[SharedTask], *states: WorkState) -> list[str]:
    return [task.name for task in tasks if task.state in states]


def as_json(driver: Manifest) -> list[dict[str, str]] | None:
    """Returns the public key ``tasks``, which is null for a job that is not a shared gang."""
    return [task.to_json() for task in of(driver)] if works.is_shared(driver) else None
