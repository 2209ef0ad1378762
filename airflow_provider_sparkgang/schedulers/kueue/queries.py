"""Kueue's queues, as far as they may be read. Its stock role for users shows no ClusterQueue."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.findings import Finding, error, skipped
from airflow_provider_sparkgang.common.formatting import some
from airflow_provider_sparkgang.common.resources import (
    Manifest,
    Resources,
    exactly,
    named_amount,
    parse_quantity,
)
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import ApiError
from airflow_provider_sparkgang.schedulers import lines
from airflow_provider_sparkgang.schedulers.gang import SMALLER_DRIVER, GangPlan, PodSets
from airflow_provider_sparkgang.schedulers.handwritten import explain_total
from airflow_provider_sparkgang.schedulers.kueue import vocabulary as kueue
from airflow_provider_sparkgang.schedulers.kueue.planning import Settings
from airflow_provider_sparkgang.schedulers.snapshot import AppRef

CREATE_CLASS = "create it, or correct Kueue(priority_class=). A PriorityClass goes in priority_class."
CREATE_QUEUE = "create it, or name another in Kueue(queue=)."

#: Seeds are created one by one, and Kueue names each as an owner of the Workload.
_MOST_SEEDS = 1000


async def with_permissions(api: Api, settings: Settings, namespace: str) -> Settings:
    async def may(verb: str) -> bool:
        kind, review = kueue.WORKLOAD, kinds.ACCESS_REVIEW
        asked = {"namespace": namespace, "verb": verb, "group": kind.group, "resource": kind.plural}
        answer = await api.create(
            {"apiVersion": review.api_version, "kind": review.name, "spec": {"resourceAttributes": asked}}
        )
        return bool(answer["status"]["allowed"])

    with suppress(ApiError):  # if the cluster does not say, the Workload's dry run does
        allowed = await asyncio.gather(*map(may, ("create", "patch", "delete")))
        return replace(settings, may_write_workloads=all(allowed))
    return settings


async def check(api: Api, gang: GangPlan, pod_sets: PodSets) -> tuple[list[Finding], Resources]:
    try:
        queues = {pods.name(each): each for each in await api.list(kueue.LOCAL_QUEUE, pod_sets.namespace)}
    except ApiError as refusal:
        if refusal.status == 404:
            message = f"this cluster does not serve {kueue.WORKLOAD.api_version}, so it has no Kueue."
            remedy = "install Kueue 0.15 or later, or use another scheduler."
            return [error("SchedulerUnavailable", message, remedy)], {}
        findings = [_unread(kueue.LOCAL_QUEUE, "list", f"whether {gang.queue} exists")]
    else:
        findings = await _check_queue(api, queues, gang, pod_sets)
    seed = gang.placeholders[0].pod
    for found in await asyncio.gather(_check_gate(api, seed), _check_class(api, seed)):
        findings += found
    for workload in gang.objects:
        try:
            await api.create(workload, dry_run=True)
        except ApiError as refusal:
            if not (refusal.is_busy_quota or refusal.reason == "AlreadyExists"):
                findings.append(refusal.finding("the Workload"))
    if not gang.objects:
        findings += too_many_seeds(gang)
    return findings, {}


def _unread(kind: kinds.Kind, verb: str, what: str) -> Finding:
    message = f"Airflow may not {verb} {kind.name}s, so only Kueue's answer will tell {what}."
    return skipped("QueueNotChecked", message, f"grant {verb} on {kind.resource}.")


def why_kueue_writes_the_workload(gang: GangPlan) -> str:
    if "for_kueue" in gang.details:
        return f"The job has {gang.details['for_kueue']}, which Kueue reads only from pods"
    if gang.objects:
        return "Kueue did not adopt the provider's Workload"
    return "Airflow may not create, patch and delete Workloads"


def too_many_seeds(gang: GangPlan) -> Iterator[Finding]:
    """For a gang whose Workload Kueue must write."""
    seeds = gang.details["reserved"]
    if seeds <= _MOST_SEEDS:
        return
    if "for_kueue" in gang.details:
        code, remedy = "InvalidGang", "remove those annotations"
    elif gang.objects:
        code, remedy = "SchedulerUnavailable", "check that Kueue's controller runs"
    else:
        code, remedy = "AccessDenied", f"grant create, patch and delete on {kueue.WORKLOAD.resource}"
    message = (
        f"{why_kueue_writes_the_workload(gang)}, so the gang needs one seed for each of its {seeds} "
        f"executors, and the provider creates at most {_MOST_SEEDS}."
    )
    yield error(code, message, f"{remedy}, or ask for fewer executors.")


def not_managed(code: str, namespace: str) -> Finding:
    return error(
        code,
        f"Kueue does not manage the pods of namespace {namespace}: it gives them no scheduling gate, so the "
        "job would pass its queue.",
        "in Kueue's configuration, list pod under integrations.frameworks, and have "
        "managedJobsNamespaceSelector and the pod webhook's namespaceSelector match this namespace.",
    )


async def _check_gate(api: Api, seed: Manifest) -> list[Finding]:
    """Kueue gates a pod that names a parent even where it would never admit it, so this one names none."""
    annotations = {key: value for key, value in pods.annotations(seed).items() if key != kueue.PARENT}
    probe = seed | {"metadata": seed["metadata"] | {"annotations": annotations}}
    with suppress(ApiError):  # the seed's own dry run reports it
        if not kueue.is_gated(await api.create(probe, dry_run=True)):
            return [not_managed("SchedulerUnavailable", seed["metadata"]["namespace"])]
    return []


async def _check_class(api: Api, seed: Manifest) -> list[Finding]:
    if not (name := pods.labels(seed).get(kueue.PRIORITY)):
        return []
    try:
        if await api.get(kueue.PRIORITY_CLASS, None, name):
            return []
    except ApiError:
        return [_unread(kueue.PRIORITY_CLASS, "get", f"whether {name} exists")]
    return [error("MissingDependency", f"the WorkloadPriorityClass {name} does not exist.", CREATE_CLASS)]


async def _check_queue(
    api: Api, queues: Mapping[str, Manifest], gang: GangPlan, pod_sets: PodSets
) -> list[Finding]:
    where = f"the LocalQueue {pod_sets.namespace}/{gang.queue}"
    if not (queue := queues.get(gang.queue or "")):
        message = f"{where} does not exist. These exist: {some(sorted(queues), 10) or 'none'}."
        return [error("QueueInvalid", message, CREATE_QUEUE)]
    name, active = _cluster_queue(queue), pods.condition(queue, "Active")
    if active.get("reason") == "ClusterQueueDoesNotExist" or not name:
        message = f"{where} leads to the ClusterQueue {name or '(none)'}, which does not exist."
        return [error("QueueInvalid", message, CREATE_QUEUE)]
    if active.get("status") == "False":
        message = f"{where} is inactive.\n{active.get('reason', '')}: {active.get('message', '')}"
        remedy = f"check its stopPolicy, and the condition Active of ClusterQueue {name}."
        return [error("SchedulerUnavailable", message, remedy)]
    try:
        stored = await api.get(kueue.CLUSTER_QUEUE, None, name)
    except ApiError:
        return [_unread(kueue.CLUSTER_QUEUE, "get", f"whether the gang can ever fit in {name}")]
    return list(_check_size(stored, gang, pod_sets)) if stored else []


def smaller(reserved: int) -> str:
    """Returns the end of a remedy for a job that does not fit with so many reserved executors."""
    if not reserved:
        return SMALLER_DRIVER
    return "lower num_executors, spark.dynamicAllocation.maxExecutors or the size of the pods."


def _check_size(queue: Manifest, gang: GangPlan, pod_sets: PodSets) -> Iterator[Finding]:
    """A resource that the queue lacks is left to Kueue, whose configuration may ignore it."""
    executors = gang.details["reserved"]
    for resource, limits in _limits(queue).items():
        need = {"pods": executors + 1, **gang.total}.get(resource, 0)
        # All executors get one flavor, and the driver may get another.
        together = executors * {"pods": 1, **pod_sets.size("executor")}.get(resource, 0)
        if need <= sum(limits) and together <= max(limits):
            continue
        terms = "" if resource == "pods" else f"\n{explain_total(pod_sets, executors, resource)}"
        yield error(
            "QuotaTooSmall",
            f"the gang needs {named_amount(resource, need)}, but the ClusterQueue {pods.name(queue)} allows "
            f"{exactly(resource, max(limits))}{' in its largest flavor' * (len(limits) > 1)}.{terms}",
            f"raise its nominalQuota to {exactly(resource, need)}, or {smaller(executors)}",
        )


def _limits(queue: Manifest) -> dict[str, list[int]]:
    """For each resource, the most that each flavor can give. One that borrows without limit is left out."""
    borrows, limits, unlimited = bool(queue["spec"].get("cohortName")), dict[str, list[int]](), set()
    for group in queue["spec"].get("resourceGroups") or ():
        for quota in (each for flavor in group["flavors"] for each in flavor["resources"]):
            name, amounts = quota["name"], (quota["nominalQuota"], quota.get("borrowingLimit", 0))
            limits.setdefault(name, []).append(sum(parse_quantity(name, each) for each in amounts))
            if borrows and "borrowingLimit" not in quota:
                unlimited.add(name)
    return {name: each for name, each in limits.items() if name not in unlimited}


def _cluster_queue(queue: Manifest) -> str:
    return str((queue.get("spec") or {}).get("clusterQueue", ""))


async def list_queues(api: Api, namespace: str, hints: Mapping[str, Any]) -> list[str] | None:
    with suppress(ApiError):
        return sorted(map(pods.name, await api.list(kueue.LOCAL_QUEUE, namespace))) or None
    return None


async def survey_queue(api: Api, app: AppRef, neighbours: Iterable[Manifest]) -> dict[str, Any]:
    """The line is that of the ClusterQueue, which the LocalQueues of several namespaces can share."""
    queues, workloads = await asyncio.gather(
        _widest(api, kueue.LOCAL_QUEUE, app.namespace), _widest(api, kueue.WORKLOAD, app.namespace)
    )
    own, by_key = f"{app.namespace}/{app.queue}", {_key(each, pods.name(each)): each for each in queues}
    queue = by_key.get(own, {})
    sharing = {own, *(key for key, each in by_key.items() if _cluster_queue(each) == _cluster_queue(queue))}
    with_pods = lines.grouped(
        neighbours,
        lambda pod: _key(pod, kueue.workload_name(pod)) if kueue.MANAGED in pods.labels(pod) else None,
    )
    members = [
        _member(each, with_pods.get(_key(each, pods.name(each))))
        for each in workloads
        if _key(each, each["spec"].get("queueName")) in sharing
        and not kueue.holds(each, "Finished")
        and (each["spec"].get("active", True) or kueue.reserved(each))
    ]
    flavors: dict[str, set[str]] = {}
    for flavor in (queue.get("status") or {}).get("flavorsReservation") or ():
        for resource in flavor["resources"]:
            flavors.setdefault(resource["name"], set()).add(flavor["name"])
    return {"line": lines.QueueLine(members), "flavors": flavors}


async def describe_queue(api: Api, app: AppRef) -> lines.Queue:
    title, kind = f"Kueue LocalQueue {app.namespace}/{app.queue}", kueue.LOCAL_QUEUE
    try:
        queues = {pods.name(each): each for each in await api.list(kind, app.namespace)}
        if not (name := _cluster_queue(queues.get(app.queue or "", {}))):
            return lines.Queue(title, {}, "It does not exist, or leads to no ClusterQueue.")
        title, kind = f"Kueue ClusterQueue {name}", kueue.CLUSTER_QUEUE
        stored = await api.get(kind, None, name)
    except ApiError:
        return lines.Queue(title, {}, f"To see its limit, grant get and list on {kind.resource}.")
    if not stored:
        return lines.Queue(title, {}, "It does not exist.")
    limit = {resource: sum(flavors) for resource, flavors in _limits(stored).items()}
    return lines.Queue(title, limit, "It may borrow from its cohort without a limit.")


async def _widest(api: Api, kind: kinds.Kind, namespace: str) -> list[Manifest]:
    for scope in (None, namespace):
        with suppress(ApiError):
            return await api.list(kind, scope)
    return []


def _key(obj: Manifest, name: str | None) -> str:
    return f"{obj['metadata']['namespace']}/{name}"


def _member(workload: Manifest, its_pods: list[Manifest] | None) -> lines.Member:
    key, holds = _key(workload, pods.name(workload)), kueue.reserved(workload)
    seen = lines.of_pods(key, its_pods) if its_pods else None
    is_admitted = kueue.holds(workload, "Admitted")
    return lines.Member(
        key,
        labels.whose(workload, seen.name if seen else f"Workload {key}"),
        workload["metadata"]["namespace"],
        "running" if is_admitted else "starting" if kueue.holds(workload, "QuotaReserved") else "waiting",
        kueue.size_of(workload),
        holds,
        pods.created_at(workload),
        pods.epoch(pods.condition(workload, "Admitted").get("lastTransitionTime")) if is_admitted else None,
        workload["spec"].get("priority", 0),
        labels.DAG_ID in pods.labels(workload) or bool(seen and seen.is_task),
        pods.labels(workload).get(labels.INSTALLATION, ""),
    )
