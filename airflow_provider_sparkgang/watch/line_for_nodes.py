"""The line in which early gangs wait for nodes, across namespaces.

kube-scheduler keeps no room for a pod that does not fit. It tries new pods before those that have often
failed, and gives small pods the gaps that a large one cannot use. So a large gang gets its nodes only if
later gangs stay away, and these must be able to see it. A gang that has waited long therefore keeps a Lease.
The right to list Leases everywhere reveals little, unlike that for pods, whose variables may be secret.
"""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.resources import Manifest, pod_resources
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import REQUEST_ERRORS, ApiError
from airflow_provider_sparkgang.kube.kinds import Kind

LEASE = Kind("Lease", "coordination.k8s.io/v1")

#: What a Lease takes from its driver's labels: its place, and the name by which other tasks call it.
_LABELS = (
    *(labels.WAITING_SINCE, labels.ATTEMPT_ID),
    *(labels.DAG_ID, labels.TASK_ID, labels.MAP_INDEX, labels.SHARED_BY),
)


@dataclass(frozen=True)
class Ahead:
    """The Leases of the gangs that are ahead of one gang, in their order."""

    leases: list[Manifest]
    has_all_namespaces: bool

    def first(self) -> str | None:
        """Returns whose gang that is."""
        return _whose(self.leases[0]) if self.leases else None

    def collecting(self, nodes: str) -> str | None:
        """Returns whose gang wants later ones to stay away from those nodes.

        Only the first rival counts, or the turns of the others would fill its breaks.
        """
        for lease in self.leases:
            if pods.annotations(lease).get(labels.WAITS_FOR) == nodes:
                return _whose(lease) if pods.annotations(lease).get(labels.HAS_TURN) == "true" else None
        return None


def nodes_of(executor_spec: Manifest) -> str:
    """Returns a text that is the same for gangs that compete. One that waits for GPUs holds up no others."""
    devices = sorted(name for name in pod_resources(executor_spec) if "/" in name)
    return json.dumps([executor_spec.get("nodeSelector") or {}, devices], sort_keys=True)


async def ahead_of(api: Api, member: Manifest, priority: int) -> Ahead:
    """``member`` is any pod of the gang, which need not exist yet."""
    leases, has_all_namespaces = await _list(api, None), True
    if leases is None:
        leases, has_all_namespaces = await _list(api, member["metadata"]["namespace"]) or [], False
    own = _rank(member, priority)
    others = [each for each in leases if labels.attempt_id(each) != labels.attempt_id(member)]
    ahead = [each for each in others if _is_current(each, api.now()) and _rank_of_lease(each) < own]
    return Ahead(sorted(ahead, key=_rank_of_lease), has_all_namespaces)


async def keep_place(api: Api, driver: Manifest, priority: int, *, waits_for: str, has_turn: bool) -> bool:
    """Creates or renews the gang's Lease. Returns False if that fails, so that nobody sees the gang.

    ``waits_for`` is from ``nodes_of``, or empty if more room would not help the gang.
    """
    namespace, name = driver["metadata"]["namespace"], pods.name(driver)
    metadata = {
        "labels": {key: value for key, value in pods.labels(driver).items() if key in _LABELS},
        "annotations": {
            labels.PRIORITY: str(priority),
            labels.WAITS_FOR: waits_for,
            labels.HAS_TURN: json.dumps(has_turn),
        },
        **pods.owned_by(driver),
    }
    spec = {
        "renewTime": datetime.fromtimestamp(api.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "leaseDurationSeconds": math.ceil(api.limits.stalled_gang),
    }
    try:
        if not await api.patch(LEASE, namespace, name, {"metadata": metadata, "spec": spec}):
            metadata |= {"namespace": namespace, "name": name}
            await api.create(
                {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": metadata, "spec": spec}
            )
    except REQUEST_ERRORS as problem:
        # Another task of a shared gang may have been faster.
        return isinstance(problem, ApiError) and problem.reason == "AlreadyExists"
    return True


async def leave(api: Api, driver: Manifest) -> None:
    """A Lease that stays expires, and goes with its driver."""
    with suppress(ApiError):
        selector = f"{labels.ATTEMPT_ID}={labels.attempt_id(driver)}"
        await api.delete_all(LEASE, driver["metadata"]["namespace"], selector)


async def _list(api: Api, namespace: str | None) -> list[Manifest] | None:
    try:
        return await api.list(LEASE, namespace, labelSelector=f"{labels.WAITING_SINCE},{labels.ATTEMPT_ID}")
    except REQUEST_ERRORS:  # a job can do without the line
        return None


def _whose(lease: Manifest) -> str:
    return f"{labels.whose(lease, 'another job')} in the namespace {lease['metadata']['namespace']}"


def _is_current(lease: Manifest, now: float) -> bool:
    """A gang whose Airflow is gone would never let others have their turn, so it loses its place."""
    spec = lease.get("spec") or {}
    renewed_at = pods.epoch(spec.get("renewTime")) or 0
    return bool(now < renewed_at + spec.get("leaseDurationSeconds", 0))


def _rank_of_lease(lease: Manifest) -> tuple[int, int, str]:
    return _rank(lease, _number(pods.annotations(lease).get(labels.PRIORITY, "")))


def _rank(obj: Manifest, priority: int) -> tuple[int, int, str]:
    return -priority, _number(pods.labels(obj)[labels.WAITING_SINCE]), labels.attempt_id(obj)


def _number(text: str) -> int:
    """Anybody may have written a Lease in another namespace, and that must fail no task."""
    try:
        return int(text)
    except ValueError:
        return 0
