"""What a PodGroup and its Events say.

Its conditions are never cleared and its Warnings also go to healthy groups, so neither is read. The cause of
a wait is in a Normal Event.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from airflow_provider_sparkgang.common import early_pods, pods
from airflow_provider_sparkgang.common.findings import Finding, error
from airflow_provider_sparkgang.common.formatting import count
from airflow_provider_sparkgang.common.resources import Manifest, add, describe, exceeding, largest
from airflow_provider_sparkgang.common.wait_log import Place
from airflow_provider_sparkgang.schedulers import lines
from airflow_provider_sparkgang.schedulers.gang import SMALLER_DRIVER, wait_longer
from airflow_provider_sparkgang.schedulers.snapshot import (
    PICKUP_SECONDS,
    AppRef,
    BackendStatus,
    Eviction,
    Problem,
    Snapshot,
    scheduling_message,
    wrong_scheduler,
)
from airflow_provider_sparkgang.schedulers.volcano.vocabulary import (
    GROUP_ANNOTATION,
    QUEUE_ANNOTATION,
    amounts,
)

_AUTOMATIC = re.compile(r"podgroup-[0-9a-f-]{36}")
_ADMITTED = ("Inqueue", "Running", "Completed", "Unknown")
#: A gang that waits has no pods that would make an autoscaler act.
GROW_FIRST = (
    "If an autoscaler must add nodes first, lower min_executors until the gang fits today's nodes; "
    "the other executors then make it grow."
)
_FOR_CLUSTER = "waiting for the cluster"


def read(app: AppRef, snapshot: Snapshot, remembered: Collection[str], waited: str) -> BackendStatus:
    group = snapshot.group
    problems = [] if _outside_group(app, snapshot.job_pods) else [*_group_problems(app, snapshot, remembered)]
    admitted = group is not None and pods.phase(group) in _ADMITTED
    remember = ["group"] if group else []
    if admitted and snapshot.driver:
        reason = why_unplaced(snapshot, snapshot.driver)
        what, whose = "a node for the driver", "driver's"
        if early_pods.is_early(snapshot.driver):
            what, whose = "nodes for the whole gang", "pods'"
        waiting = f"admitted to queue {_queue(app, snapshot)}; waiting for {what}"
        return BackendStatus(
            problems,
            waiting + (reason and f": {reason}"),
            f"check the {whose} size, selectors and tolerations against the nodes.",
            admitted=True,
            remember=remember,
            needs_tidying=_has_placed_its_members(app, snapshot),
        )
    waiting, remedy = _wait(app, snapshot)
    line = snapshot.survey.get("cluster" if waiting.startswith(_FOR_CLUSTER) else "line")
    place = line.place_of(key_in_line(app)) if line else Place()
    return BackendStatus(
        problems, waiting, remedy, remember=remember, urgent=remedy != wait_longer(app.executors), place=place
    )


def _has_placed_its_members(app: AppRef, snapshot: Snapshot) -> bool:
    """Tells whether a group of early executors still demands all of them, although it no longer needs to."""
    assert snapshot.driver
    assert snapshot.group
    is_whole = early_pods.is_early(snapshot.driver) and not snapshot.awaits_nodes(app)
    return is_whole and snapshot.group["spec"].get("minMember", 1) > 1


def key_in_line(app: AppRef) -> str:
    return f"{app.namespace}/{app.details['group']}"


def why_unplaced(snapshot: Snapshot, pod: Manifest) -> str:
    message = scheduling_message(pod)
    if snapshot.survey.get("state", "Open") != "Open":
        return f"its queue is {snapshot.survey['state'] or 'not open yet'}"
    if message.startswith("pod group is not ready"):
        return ""  # left over from before the group was admitted
    if message.startswith("pod group is ready") or message == "all nodes are unavailable":
        return "its queue is full, or no node has room; Volcano does not say which"
    return message


def _queue(app: AppRef, snapshot: Snapshot) -> str:
    return str(app.queue or (snapshot.group or {}).get("spec", {}).get("queue") or "default")


def mismatch(app: AppRef, pods: Sequence[Manifest], group: Manifest | None) -> Finding | None:
    if finding := wrong_scheduler(app.details.get("scheduler_name", "volcano"), pods) or _outside_group(
        app, pods
    ):
        return finding
    if group and app.queue and (queue := group["spec"].get("queue")) != app.queue:
        return error(
            "GangMismatch",
            f"PodGroup {app.details['group']} is in queue {queue}, not in {app.queue}.",
            f"check the namespace's annotation {QUEUE_ANNOTATION} and any webhook on PodGroups.",
        )
    return None


def eviction(app: AppRef, snapshot: Snapshot) -> Eviction | None:
    records = [pods.condition(snapshot.driver or {}, "Ready"), *snapshot.events.get(app.driver_uid, ())]
    if causes := [each.get("message", "evicted") for each in records if each.get("reason") == "Evict"]:
        return Eviction(
            causes[-1],
            'set spark.kubernetes.driver.annotation.volcano.sh/preemptable to "false" in conf, or raise the '
            "queue's guarantee.",
        )
    return None


def _outside_group(app: AppRef, stored: Sequence[Manifest]) -> Finding | None:
    expected = app.details["group"]
    meant = bool(expected) and not _AUTOMATIC.fullmatch(expected)
    for pod in stored:
        actual = pods.annotations(pod).get(GROUP_ANNOTATION)
        if actual != expected or not meant:
            automatic = f"podgroup-{(pods.owners(pod) or [pods.uid(pod)])[0]}"
            return error(
                "GangMismatch",
                f"{pods.role(pod)} {pods.name(pod)} is in PodGroup {actual or automatic}, not in "
                f"{expected if meant else 'one that reserves its executors'}.\nIts annotation "
                f"{GROUP_ANNOTATION} "
                f"{'was rewritten' if actual and actual != automatic else 'was missing'}.",
                "find the admission webhook that changes this annotation, and exclude Spark's pods from it."
                if meant
                else "give the job a PodGroup, and name it in that annotation on driver and executors.",
            )
    return None


def _group_problems(app: AppRef, snapshot: Snapshot, remembered: Collection[str]) -> Iterator[Problem]:
    group, name = snapshot.group, app.details["group"]
    own_uid = app.details.get("group_uid")
    if group is None or pods.is_deleting(group) or own_uid not in (None, pods.uid(group)):
        if snapshot.group_visible:
            existed = own_uid or app.attempt_id or "group" in remembered
            placed = sum(map(pods.is_bound, snapshot.executors))
            finding = error(
                "GangLost",
                f"PodGroup {app.namespace}/{name} {'was deleted' if existed else 'does not exist'}, so "
                f"Volcano places no more pods of this job. It has {placed} of "
                f"{count(app.executors, 'executor')}.",
                "find what deletes PodGroups in this namespace, such as a clean-up job or a GitOps prune."
                if existed
                else "make the tool that submits the job create it. That tool's log says if it was refused.",
            )
            # Others may create the group just after its driver.
            yield Problem("group-gone", finding, grace=0 if own_uid else 10)
        return
    if snapshot.driver and not pods.is_bound(snapshot.driver):
        yield from _unplaceable(app, snapshot, group)


def _unplaceable(app: AppRef, snapshot: Snapshot, group: Manifest) -> Iterator[Problem]:
    name, members = pods.name(group), group["spec"].get("minMember", 0)
    if members > 1 and not (snapshot.driver and early_pods.is_early(snapshot.driver)):
        message = f"PodGroup {name} has minMember {members}, but only a running driver creates more pods."
        yield Problem(
            "members", error("InvalidGang", message, "set minMember to 1, and the size in minResources.")
        )
    if snapshot.survey.get("missing"):
        message = f"the Volcano queue {_queue(app, snapshot)} does not exist."
        yield Problem("no-queue", error("QueueInvalid", message, "create it, or name another queue."))
    elif not pods.phase(group) and not snapshot.events_of(group):
        finding = error(
            "SchedulerUnavailable",
            f"no Volcano scheduler has picked up PodGroup {name}: it has no phase and no Event.",
            f"check that volcano-scheduler runs, and that queue {_queue(app, snapshot)} exists.",
        )
        yield Problem("pickup", finding, grace=PICKUP_SECONDS, since=pods.created_at(group))


def _grow(app: AppRef) -> str:
    return f"add nodes. {GROW_FIRST}" if app.executors else f"add nodes, or {SMALLER_DRIVER}"


def _room(survey: Mapping[str, Any]) -> str:
    """The queue's status omits what admitted gangs have reserved, and the line other namespaces' pods."""
    holders = survey["line"].holders.values() if "line" in survey else ()
    used = largest(add(*(each.holds for each in holders)), survey.get("allocated", {}))
    return lines.room(survey["capability"], used, is_exact=survey.get("is_complete", False))


def _wait(app: AppRef, snapshot: Snapshot) -> tuple[str, str]:
    queue, survey = _queue(app, snapshot), snapshot.survey
    need = app.total or amounts(snapshot.group, "minResources")
    if not (need or snapshot.group):
        return f"waiting for Volcano to admit PodGroup {app.details['group']}", wait_longer(app.executors)
    needs = f"the gang needs {describe(need)}"
    if survey.get("state", "Open") != "Open":
        return f"waiting for queue {queue}, which is {survey['state'] or 'not open yet'}", "open the queue."
    causes = [
        event["message"].removeprefix("(combined from similar events): ")
        for event in snapshot.events_of(snapshot.group)
        if (event["type"], event["reason"]) == ("Normal", "Unschedulable")
    ]
    cause = causes[-1] if causes else ""
    # Volcano blames the cluster first, although more nodes would not help.
    if limit := survey.get("capability"):
        if exceeding(need, limit):
            never = f"{needs}; the queue allows {describe(limit)}, so it never fits"
            return f"waiting for queue {queue}: {never}", "raise the queue's capability."
        needs += f"; {_room(survey)}"
    if cause.startswith("resource in cluster is overused"):
        return f"{_FOR_CLUSTER}: {needs}; the nodes have too little free", _grow(app)
    if cause.startswith("resource quota insufficient"):
        return f"waiting for the namespace's ResourceQuota, which Volcano checks too: {needs}", wait_longer(
            app.executors
        )
    # A line without holders proves that nothing holds the queue only if every namespace was seen.
    if cause and survey.get("is_complete") and not survey["line"].holders:
        # A queue's real capability is capped by the nodes that exist.
        return (
            f"waiting for queue {queue}: {needs}; the queue is empty, so there are too few nodes",
            _grow(app),
        )
    return f"waiting for queue {queue}: {needs}", wait_longer(app.executors)
