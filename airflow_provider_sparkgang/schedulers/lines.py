"""Who waits in a scheduler's queue, and who holds it.

No scheduler tells its order. All of them go by priority and then by arrival, but let a small job pass a large
one, or weigh fair shares. So a place here is an estimate.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.resources import Manifest, Resources, add, describe, pod_resources
from airflow_provider_sparkgang.common.wait_log import HOLDERS, Holder, Place


@dataclass(frozen=True)
class Member:
    """A job or a single pod, ours or not. Times are on the API server's clock."""

    #: What ``Backend.key_in_line`` gives for its job.
    key: str
    #: ``dag.task[3]``, ``pod notebook``, or what else people know it by.
    name: str
    namespace: str | None
    state: Literal["waiting", "starting", "running"]
    size: Resources
    #: Nothing while it waits, unless a part of it has been placed.
    holds: Resources
    created: float
    started: float | None = None
    priority: int = 0
    #: ``name`` is that of an Airflow task.
    is_task: bool = False
    #: The label that tells which Airflow has submitted it.
    installation: str = ""


@dataclass(frozen=True)
class Queue:
    #: ``Volcano queue etl``. Jobs that share a line get the same one, and no others do.
    title: str
    limit: Resources
    #: Why there is no ``limit`` to show, as a sentence.
    why_no_limit: str = ""


class QueueLine:
    """``holders`` is for a line that waits for more than its own members hold."""

    def __init__(self, members: Sequence[Member], holders: Iterable[Member] | None = None) -> None:
        self.members = members
        self._waiting = sorted(
            (each for each in members if each.state == "waiting"),
            key=lambda each: (-each.priority, each.created, each.key),
        )
        self.places = {each.key: number for number, each in enumerate(self._waiting, 1)}
        ranked = sorted(
            members if holders is None else holders, key=lambda each: (-each.holds.get("cpu", 0), each.name)
        )
        self.holders = {each.key: each for each in ranked if each.holds}

    def place_of(self, key: str) -> Place:
        others = (each for each in self.holders.values() if each.key != key)
        return Place(
            self.places.get(key, 0),
            self._waiting[0].name if self._waiting else "",
            is_estimate=True,
            holders=tuple(
                Holder(each.name, each.holds, each.started)
                for each, _ in zip(others, range(HOLDERS), strict=False)
            ),
            holder_count=len(self.holders) - (key in self.holders),
        )


def room(limit: Resources, used: Resources, *, is_exact: bool = True) -> str:
    """Says what is free in a queue. A limit alone reads as if the gang fits."""
    free = {name: max(0, amount - used.get(name, 0)) for name, amount in limit.items()}
    at_most = "" if is_exact else "at most "
    return f"the queue has {at_most}{describe(free)} free of {describe(limit)}"


def grouped(
    stored: Iterable[Manifest], key_of: Callable[[Manifest], str | None]
) -> dict[str, list[Manifest]]:
    """The live pods that have a key, each driver before its other pods."""
    groups: dict[str, list[Manifest]] = {}
    for pod in stored:
        if pods.is_live(pod) and (key := key_of(pod)):
            group = groups.setdefault(key, [])
            group.insert(0 if pods.role(pod) == "driver" else len(group), pod)
    return groups


def of_pods(key: str, group: Sequence[Manifest], size: Resources | None = None) -> Member:
    """One of the results of ``grouped``. ``size`` is that of its gang, if it has one."""
    first = group[0]
    is_spark = pods.role(first) == "driver"
    holds = add(*(pod_resources(pod["spec"]) for pod in group if pods.is_bound(pod)))
    running = pods.spark_state(first, "running")
    return Member(
        key,
        labels.whose(first, f"{'driver' if is_spark else 'pod'} {pods.name(first)}"),
        first["metadata"]["namespace"],
        "running" if running is not None else "starting" if pods.is_bound(first) else "waiting",
        size or add(*(pod_resources(pod["spec"]) for pod in group)),
        holds,
        pods.created_at(first),
        pods.epoch((running or {}).get("startedAt")) if is_spark else None,
        first["spec"].get("priority", 0),
        labels.DAG_ID in pods.labels(first),
        pods.labels(first).get(labels.INSTALLATION, ""),
    )
