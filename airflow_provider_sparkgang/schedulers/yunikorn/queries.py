"""YuniKorn's queues, which only its REST service shows."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

import aiohttp

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.findings import Finding, error, skipped
from airflow_provider_sparkgang.common.formatting import some
from airflow_provider_sparkgang.common.resources import (
    Manifest,
    Resources,
    add,
    exactly,
    exceeding,
    named_amount,
    times,
)
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import NETWORK_ERRORS, ApiError
from airflow_provider_sparkgang.schedulers import lines
from airflow_provider_sparkgang.schedulers.gang import GangPlan, PodSets, smaller
from airflow_provider_sparkgang.schedulers.snapshot import AppRef
from airflow_provider_sparkgang.schedulers.yunikorn import vocabulary
from airflow_provider_sparkgang.spark.settings.conf import ineffective

#: A healthy scheduler creates the placeholders in a second or two. After this, the watch takes over.
_CREATION_SECONDS = 15
#: Also what an answer of another form leads to, such as a login page.
_UNANSWERED = (*NETWORK_ERRORS, KeyError, TypeError, AttributeError, UnicodeError)


async def _get(details: Mapping[str, Any], path: str) -> Any:
    """A session of its own: the cluster's credentials are not for this service."""
    partition = quote(details.get("partition", "default"), safe="")
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session,
        session.get(f"{details['rest_url']}/ws/v1/partition/{partition}/{path}") as response,
    ):
        if response.status == 404:
            return None
        response.raise_for_status()
        return await response.json(content_type=None)


def _flatten(queue: Manifest) -> dict[str, Manifest]:
    found = {queue["queuename"].lower(): queue}
    for child in queue.get("children") or ():
        found |= _flatten(child)
    return found


def _leaves(queues: dict[str, Manifest]) -> list[str]:
    return sorted(name for name, queue in queues.items() if queue.get("isLeaf"))


async def list_queues(api: Api, namespace: str, hints: Mapping[str, Any]) -> list[str] | None:
    with contextlib.suppress(*_UNANSWERED):
        return _leaves(_flatten(await _get(hints, "queues"))) if hints["rest_url"] else None
    return None


async def check(api: Api, gang: GangPlan, pod_sets: PodSets) -> tuple[list[Finding], Resources]:
    url = gang.details["rest_url"]
    if not url:
        message = "YuniKorn's queue was not checked, since only its REST service shows queues."
        return [
            skipped(
                "QueueNotChecked", message, "give YuniKorn(rest_url=), or set [sparkgang] yunikorn_rest_url."
            )
        ], {}
    try:
        queues = _flatten(await _get(gang.details, "queues"))
        rules = [
            rule for rule in await _get(gang.details, "placementrules") or () if rule["name"] != "recovery"
        ]
        path, creates, findings = _place(gang.queue, pod_sets.namespace, rules)
    except _UNANSWERED as problem:
        message = (
            f"YuniKorn's queue was not checked: {url} gave no list of queues ({type(problem).__name__})."
        )
        return [
            skipped(
                "QueueNotChecked", message, "check rest_url and partition, and the network from the worker."
            )
        ], {}
    if path is None:
        return findings, {}
    limit = _limit(path, queues)
    findings = [*_check_queue(path, queues, creates=creates), *_check_size(path, limit, gang)]
    priority_class = pod_sets.pods["driver"]["spec"].get("priorityClassName")
    properties = queues.get(path, {}).get("properties") or {}
    if priority_class and properties.get("application.sort.priority", "").lower() == "disabled":
        setting = f"in YuniKorn's queue {path}, the priority class {priority_class}"
        why = "the queue has application.sort.priority disabled, and goes by arrival"
        findings.append(ineffective(setting, why, "enable it for the queue, or use another."))
    return findings, limit


def _limit(path: str, queues: dict[str, Manifest]) -> Resources:
    limit: Resources = {}
    for name, queue in queues.items():
        if name != "root" and f"{path}.".startswith(f"{name}."):  # root's maximum is today's nodes
            for resource, amount in vocabulary.from_core(queue.get("maxResource")).items():
                limit[resource] = min(amount, limit.get(resource, amount))
    return limit


def _place(
    asked: str | None, namespace: str, rules: list[Manifest]
) -> tuple[str | None, bool, list[Finding]]:
    """The queue that the rules lead to and whether they would create it, where that is plain to see."""
    # Before 1.6 the rules are not shown, and the default one makes the namespace's queue at first use.
    made_for_namespace = not rules or any(map(_is_namespace_rule, rules))
    rules = rules or [{"name": "provided"}]
    usable = [rule for rule in rules if asked or rule["name"] != "provided"]
    rule = usable[0] if usable else {}
    creates = (rule.get("parameters") or {}).get("create") == "true"
    if not (rule.get("filter") or rule.get("parentRule")):
        if asked and rule["name"] == "provided":
            path = _path(asked)
            return path, creates or (made_for_namespace and path == f"root.{namespace}"), []
        if _is_namespace_rule(rule):
            if not asked or vocabulary.is_same_queue(asked, f"root.{namespace}"):
                return f"root.{namespace}", True, []
            message = (
                f"YuniKorn would ignore the queue {asked}: its first placement rule gives root.{namespace}."
            )
            return (
                None,
                False,
                [error("QueueInvalid", message, "leave the queue out, or put the rule 'provided' first.")],
            )
    message = "YuniKorn's placement rules choose the queue, so it was not checked in advance."
    return None, False, [skipped("QueueNotChecked", message)]


def _is_namespace_rule(rule: Manifest) -> bool:
    parameters = rule.get("parameters") or {}
    tag = parameters.get("tagName", "").lower()
    return (rule.get("name"), tag, parameters.get("create")) == ("tag", "namespace", "true")


def _path(queue: str) -> str:
    return queue if queue == "root" or queue.startswith("root.") else f"root.{queue}"


def _check_queue(path: str, queues: dict[str, Manifest], *, creates: bool) -> Iterator[Finding]:
    leaves, queue = _leaves(queues), queues.get(path)
    if queue is None:
        if not creates:
            message = f"YuniKorn has no queue {path}. These exist: {some(leaves, 10) or 'none'}."
            yield error("QueueInvalid", message, "create it, or name another in YuniKorn(queue=).")
    elif not queue.get("isLeaf"):
        below = some([leaf for leaf in leaves if leaf.startswith(f"{path}.")]) or "it has none yet"
        yield error(
            "QueueInvalid", f"YuniKorn's queue {path} is a parent queue.", f"use a queue below it: {below}."
        )
    elif queue.get("status", "Active") != "Active":
        yield error(
            "SchedulerUnavailable", f"YuniKorn's queue {path} is {queue['status']}.", "use another queue."
        )
    elif (
        queue.get("sortingPolicy") or (queue.get("properties") or {}).get("application.sort.policy")
    ) == "fair":
        message = f"YuniKorn's queue {path} has the sort policy fair, and so rejects gangs."
        yield error("QueueInvalid", message, "set its application.sort.policy to fifo, or use another queue.")


def _check_size(path: str, limit: Resources, gang: GangPlan) -> Iterator[Finding]:
    groups = gang.details["groups"]
    total = {**gang.total, "pods": sum(group["count"] for group in groups)}
    for resource in exceeding(total, limit):
        need, allowed = (exactly(resource, each[resource]) for each in (total, limit))
        executors = total["pods"] - 1
        terms = " + ".join(
            f"{group['count']} {group['name']} of "
            f"{exactly(resource, group['size'].get(resource, resource == 'pods') + 0)}"
            for group in groups
        )
        yield error(
            "QuotaTooSmall",
            f"the gang needs {named_amount(resource, total[resource])}, but YuniKorn's queue {path} "
            f"allows {allowed}.\n{terms}",
            f"raise the queue's max to {need}, or {smaller(executors)}",
        )


async def was_dropped(api: Api, app: AppRef) -> bool:
    """YuniKorn gives up the whole gang at the first refusal, and says so only since 1.6."""
    counts = {group["name"]: group["count"] for group in app.details["groups"]}
    deadline = time.monotonic() + min(_CREATION_SECONDS, api.limits.placeholders)
    while time.monotonic() < deadline:
        await asyncio.sleep(0.4)
        own = await api.list(kinds.POD, app.namespace, labelSelector=f"{labels.ATTEMPT_ID}={app.attempt_id}")
        live = {pods.uid(pod): pod for pod in own if pods.is_live(pod)}
        if not (driver := live.pop(app.driver_uid, None)):
            return False
        with contextlib.suppress(ApiError):
            about = f"involvedObject.uid={app.driver_uid}"
            events = await api.list(kinds.EVENT, app.namespace, fieldSelector=about)
            if any(event.get("action") == "PlaceholderCreateFailed" for event in events):
                return True
        if pods.is_bound(driver):  # it has replaced its own placeholder
            return len(live) < int(counts.get(app.details["roles"]["executor"], 0))
        if len(live) >= sum(counts.values()):
            break
    return False


async def survey_queue(api: Api, app: AppRef, neighbours: Iterable[Manifest]) -> dict[str, Any]:
    def application_of(pod: Manifest) -> str | None:
        asked = vocabulary.asked_queue(pod) or None
        # Without a queue, the placement rules decide, and as a rule go by the namespace.
        is_beside = asked == app.queue and (asked or pod["metadata"]["namespace"] == app.namespace)
        if is_beside and pod["spec"].get("schedulerName") == "yunikorn":
            return vocabulary.application_id(pod) or pods.name(pod)
        return None

    members = {
        key: lines.of_pods(key, group, _gang_size(group[0]))
        for key, group in lines.grouped(neighbours, application_of).items()
    }
    survey: dict[str, Any] = {}
    if app.details.get("rest_url") and app.queue:
        path = f"queue/{quote(_path(app.queue), safe='')}"
        with contextlib.suppress(*_UNANSWERED):
            members = {
                each.key: each for each in _members(await _get(app.details, f"{path}/applications"))
            } | members
        with contextlib.suppress(*_UNANSWERED):
            queue = await _get(app.details, path)
            survey["limit"] = vocabulary.from_core(queue.get("maxResource"))
            survey["used"] = vocabulary.from_core(queue.get("allocatedResource"))
            # No Event ever says this.
            if queue.get("runningApps", 0) >= queue["maxRunningApps"] > 0:
                survey["full"] = (
                    f"the queue runs {queue['runningApps']} of at most {queue['maxRunningApps']} applications"
                )
    return survey | {"line": lines.QueueLine(list(members.values()))}


async def describe_queue(api: Api, app: AppRef) -> lines.Queue:
    if not app.queue:
        why = "These jobs name no queue, so YuniKorn's placement rules choose it."
        return lines.Queue(f"YuniKorn, for namespace {app.namespace}", {}, why)
    path, partition = _path(app.queue).lower(), app.details.get("partition")
    title = f"YuniKorn queue {path}" + (f" of partition {partition}" if partition else "")
    if not app.details.get("rest_url"):
        return lines.Queue(title, {}, "To see its limit, set [sparkgang] yunikorn_rest_url.")
    with contextlib.suppress(*_UNANSWERED):
        limit = _limit(path, _flatten(await _get(app.details, "queues")))
        return lines.Queue(title, limit, "It has no maximum, so only the nodes limit it.")
    return lines.Queue(title, {}, "Its limit is not known, since YuniKorn's REST service does not answer.")


def _gang_size(driver: Manifest) -> Resources:
    return add(*(times(each["minmember"], each["minresource"]) for each in vocabulary.task_groups(driver)))


def _members(applications: list[Manifest]) -> Iterator[lines.Member]:
    """Those of other namespaces show only here."""

    def total(asks: Iterable[Manifest]) -> Resources:
        amounts = add(*(vocabulary.from_core(each.get("resource")) for each in asks))
        return {name: amount for name, amount in amounts.items() if name != "pods"}

    for application in applications:
        placed = application.get("allocations") or []
        asks = [*placed, *(application.get("requests") or ())]
        if asks:
            tags = asks[0].get("allocationTags") or {}
            own = {key.removeprefix("kubernetes.io/label/"): value for key, value in tags.items()}
            runs = not all(each.get("placeholder") for each in placed)
            yield lines.Member(
                application["applicationID"],
                labels.whose({"metadata": {"labels": own}}, f"application {application['applicationID']}"),
                tags.get("kubernetes.io/meta/namespace"),
                "running" if runs else "waiting",
                total(asks),
                total(placed),
                application.get("submissionTime", 0) / 1e9,
                application.get("startTime", 0) / 1e3 if runs else None,
                application.get("maxRequestPriority", 0) if application.get("requests") else 0,
                labels.DAG_ID in own,
                own.get(labels.INSTALLATION, ""),
            )


async def survey_job(api: Api, app: AppRef) -> dict[str, Any]:
    if app.details.get("rest_url"):
        with contextlib.suppress(*_UNANSWERED):
            application = app.details.get("application", app.application_id)
            return {
                "placed": (await _get(app.details, f"application/{quote(application, safe='')}"))["queueName"]
            }
    return {}
