"""Volcano's queues. Its scheduler never says "no such queue", "closed" or "never fits", so we look."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.findings import Finding, error, skipped
from airflow_provider_sparkgang.common.formatting import some
from airflow_provider_sparkgang.common.resources import (
    Manifest,
    Resources,
    exactly,
    exceeding,
    largest,
    named_amount,
)
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import ApiError
from airflow_provider_sparkgang.schedulers import lines
from airflow_provider_sparkgang.schedulers.gang import GangPlan, PodSets, smaller
from airflow_provider_sparkgang.schedulers.handwritten import explain_total
from airflow_provider_sparkgang.schedulers.snapshot import AppRef
from airflow_provider_sparkgang.schedulers.volcano.vocabulary import (
    GROUP_ANNOTATION,
    POD_GROUP,
    QUEUE,
    amounts,
)

#: The controller opens a new queue within a second or two.
_OPENING_SECONDS = 5


async def check(api: Api, gang: GangPlan, pod_sets: PodSets) -> tuple[list[Finding], Resources]:
    for _ in range(_OPENING_SECONDS):
        findings, limit, opening = await _check_once(api, gang.objects[0], gang, pod_sets)
        if not opening:
            break
        await asyncio.sleep(1)
    return findings, limit


async def _check_once(
    api: Api, group: Manifest, gang: GangPlan, pod_sets: PodSets
) -> tuple[list[Finding], Resources, bool]:
    name, refusal = gang.queue or "default", None
    try:
        name = (await api.create(group, dry_run=True))["spec"].get("queue") or name
    except ApiError as refused:
        refusal = None if refused.is_busy_quota or refused.reason == "AlreadyExists" else refused
    if refusal and refusal.status == 404 and "namespaces" not in refusal.message:
        message = f"this cluster has no PodGroups ({POD_GROUP.api_version}), so Volcano is not installed."
        return [error("SchedulerUnavailable", message, "install it, or use another scheduler.")], {}, False
    try:
        queues = {pods.name(queue): queue for queue in await api.list(QUEUE, None)}
    except ApiError:
        unread = skipped(
            "QueueNotChecked",
            f"Airflow may not list Volcano's queues, so the size of {name} was not checked, nor whether it "
            "has child queues.",
            f"grant list on {QUEUE.resource} in a ClusterRole.",
        )
        opening = refusal is not None and "status is ``" in refusal.message
        return [unread, *([_explain(refusal, name)] if refusal else [])], {}, opening
    limit = _capability(name, queues)
    findings = [*_check_queue(name, queues), *_check_size(name, limit, gang, pod_sets)]
    if refusal and not (findings and "queue" in refusal.message):
        findings.append(_explain(refusal, name))
    return findings, limit, name in queues and not _state(queues[name])


def _explain(refusal: ApiError, name: str) -> Finding:
    if "unable to find queue" in refusal.message:
        message = f"the Volcano queue {name} does not exist.\n{refusal.message}"
        return error("QueueInvalid", message, "create it, or name another in Volcano(queue=).")
    if "queue with state `Open`" in refusal.message:
        return _not_open(name, "" if "status is ``" in refusal.message else "closed")
    return refusal.finding("the PodGroup")


def _not_open(name: str, state: str) -> Finding:
    if state:
        return error(
            "SchedulerUnavailable", f"the Volcano queue {name} is {state}.", "open it, or use another."
        )
    message = f"the Volcano controller has not opened queue {name}: it still has no state."
    return error("SchedulerUnavailable", message, "check that volcano-controllers runs.")


def _state(queue: Manifest) -> str:
    return str((queue.get("status") or {}).get("state", ""))


def _leaves(queues: Collection[Manifest]) -> list[str]:
    parents = {(queue.get("spec") or {}).get("parent") for queue in queues}
    return sorted(set(map(pods.name, queues)) - parents)


async def list_queues(api: Api, namespace: str, hints: Mapping[str, Any]) -> list[str] | None:
    with contextlib.suppress(ApiError):
        return _leaves(await api.list(QUEUE, None))
    with contextlib.suppress(ApiError):  # queues need a ClusterRole, and PodGroups do not
        await api.list(POD_GROUP, namespace, labelSelector=labels.ATTEMPT_ID)
        return []
    return None


def _check_queue(name: str, queues: dict[str, Manifest]) -> Iterable[Finding]:
    children = sorted(
        child for child, queue in queues.items() if (queue.get("spec") or {}).get("parent") == name
    )
    if name not in queues:
        leaves = some(_leaves(queues.values()), 10) or "none"
        message = f"the Volcano queue {name} does not exist. These exist: {leaves}."
        yield error("QueueInvalid", message, "create it, or name another in Volcano(queue=).")
    elif children:
        yield error(
            "QueueInvalid",
            f"the Volcano queue {name} has child queues. A job in it could stop scheduling in every queue.",
            f"use one of its children: {some(children)}.",
        )
    elif _state(queues[name]) != "Open":
        yield _not_open(name, _state(queues[name]))


def _capability(name: str, queues: dict[str, Manifest]) -> Resources:
    """A child inherits what it omits. Root is left out: its limit is today's nodes, which can grow."""
    limit: Resources = {}
    visited = {"root"}
    while name in queues and name not in visited:
        visited.add(name)
        spec = queues[name].get("spec") or {}
        for resource, amount in amounts(queues[name], "capability").items():
            if amount or resource not in ("cpu", "memory"):  # for these two, zero means no limit
                limit[resource] = min(amount, limit.get(resource, amount))
        name = spec.get("parent", "")
    return limit


def _check_size(name: str, limit: Resources, gang: GangPlan, pod_sets: PodSets) -> Iterable[Finding]:
    total = {"pods": pod_sets.executors + 1, **gang.total}
    for resource in exceeding(total, limit):
        need, allowed = (exactly(resource, each[resource]) for each in (total, limit))
        terms = f"\n{explain_total(pod_sets, pod_sets.executors, resource)}"
        if total[resource] != pod_sets.total.get(resource):
            terms = "" if resource == "pods" else "\nThat is the hand-written minResources."
        yield error(
            "QuotaTooSmall",
            f"the gang needs {named_amount(resource, total[resource])}, but the Volcano queue {name} "
            f"allows {allowed}.{terms}",
            f"raise the queue's capability to {need}, or {smaller(pod_sets.executors)}",
        )


async def survey_queue(api: Api, app: AppRef, neighbours: Iterable[Manifest]) -> dict[str, Any]:
    name, survey = app.queue or "default", dict[str, Any]()
    with contextlib.suppress(ApiError):
        queue = await api.get(QUEUE, None, name)
        survey["missing"] = queue is None
        if queue:
            survey |= {"state": _state(queue), "capability": _capability(name, {name: queue})}
            survey["allocated"] = amounts(queue, "allocated", "status")
    for namespace in (None, app.namespace):
        with contextlib.suppress(ApiError):
            groups = await api.list(POD_GROUP, namespace)
            break
    else:
        return survey
    with_pods = lines.grouped(neighbours, _group_of)
    groups = [group for group in groups if pods.phase(group) != "Completed"]
    values = await _priorities(api, groups)
    cluster = [(_queue_of(group), _member(group, with_pods, values, app.namespace)) for group in groups]
    own = [member for queue, member in cluster if queue == name]
    return survey | {
        "line": lines.QueueLine(own),
        "cluster": lines.QueueLine(own, holders=[member for _, member in cluster]),
        "is_complete": namespace is None,
    }


async def describe_queue(api: Api, app: AppRef) -> lines.Queue:
    name = app.queue or "default"
    try:
        limit = _capability(name, {pods.name(queue): queue for queue in await api.list(QUEUE, None)})
    except ApiError:
        limit, why = {}, f"To see its limit, grant list on {QUEUE.resource} in a ClusterRole."
    else:
        why = "It has no capability, so only the nodes and its weight limit it."
    return lines.Queue(f"Volcano queue {name}", limit, why)


def _group_of(pod: Manifest) -> str | None:
    name = pods.annotations(pod).get(GROUP_ANNOTATION)
    return name and f"{pod['metadata']['namespace']}/{name}"


def _queue_of(group: Manifest) -> str:
    return (group.get("spec") or {}).get("queue") or "default"


def _class_of(group: Manifest) -> str:
    return (group.get("spec") or {}).get("priorityClassName") or ""


async def _priorities(api: Api, groups: list[Manifest]) -> dict[str, int]:
    """By the name of the class. Our own groups tell theirs, and others' need an optional permission."""
    values: dict[str, int] = {}
    for group in groups:
        with contextlib.suppress(KeyError, ValueError):
            values[_class_of(group)] = int(pods.annotations(group)[labels.PRIORITY])
    waiting = {_class_of(group) for group in groups if pods.phase(group) in ("", "Pending")}
    with contextlib.suppress(ApiError):
        for name in waiting - values.keys() - {""}:
            values[name] = (await api.get(kinds.PRIORITY_CLASS, None, name) or {}).get("value", 0)
    return values


def _member(
    group: Manifest, with_pods: Mapping[str, list[Manifest]], values: Mapping[str, int], namespace: str
) -> lines.Member:
    home, phase, size = group["metadata"]["namespace"], pods.phase(group), amounts(group, "minResources")
    key = f"{home}/{pods.name(group)}"
    seen = lines.of_pods(key, with_pods[key]) if key in with_pods else None
    name = labels.whose(group, seen.name if seen else f"PodGroup {key}")
    # Elsewhere its pods cannot be seen, and a task's gang is most likely just starting.
    if phase == "Inqueue" and not seen and (home == namespace or labels.DAG_ID not in pods.labels(group)):
        name = f"PodGroup {key}, which has no {'pods' if home == namespace else 'running pods'}"
    is_waiting = phase in ("", "Pending")
    return lines.Member(
        key,
        name,
        home,
        "waiting" if is_waiting else "starting" if phase == "Inqueue" else "running",
        size,
        {} if is_waiting else largest(size, seen.holds if seen else {}),
        pods.created_at(group),
        seen.started if seen else None,
        values.get(_class_of(group), 0),
        name == labels.whose(group, ""),
        pods.labels(group).get(labels.INSTALLATION, ""),
    )
