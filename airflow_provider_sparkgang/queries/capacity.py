"""The queues and quotas that one namespace's jobs use: the limit of each, who holds it, and who waits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.findings import Finding
from airflow_provider_sparkgang.common.resources import Manifest, Resources
from airflow_provider_sparkgang.common.wait_log import main_resources
from airflow_provider_sparkgang.job import codec, work
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.cache import ObjectCache
from airflow_provider_sparkgang.kube.errors import ApiError
from airflow_provider_sparkgang.queries import drivers, reasons, shared_tasks
from airflow_provider_sparkgang.queries.shared_tasks import SharedTask
from airflow_provider_sparkgang.quota import ledger
from airflow_provider_sparkgang.quota.line import Line
from airflow_provider_sparkgang.quota.usage import QuotaHolder, QuotaUsage
from airflow_provider_sparkgang.schedulers.lines import Member, QueueLine


@dataclass(frozen=True)
class Claim:
    """A job or a pod that holds capacity or waits for it. Times are on the API server's clock."""

    key: str
    name: str
    #: What it holds, or else what it waits for.
    size: Resources
    since: float
    priority: int = 0
    #: From 1. Zero for a holder.
    place: int = 0
    reason: str = ""
    #: The UID of its driver, or its task's key while it has no driver. Empty if neither was seen.
    owner: str = ""
    #: Empty if the scheduler does not tell.
    namespace: str = ""
    #: The label that tells which Airflow has submitted it.
    installation: str = ""
    #: It is only an entry in the ledger so far.
    is_at_gate: bool = False


@dataclass(frozen=True)
class Capacity:
    """A scheduler's queue or a ResourceQuota."""

    title: str
    limit: Resources
    why_no_limit: str
    holders: list[Claim]
    line: list[Claim]
    #: A scheduler does not tell its order.
    is_estimate: bool


@dataclass(frozen=True)
class DriverIds:
    """Whose a driver says it is, in full. Labels shorten these, and have no iteration."""

    installation: str
    dag_id: str
    run_id: str
    #: A shared gang has none.
    task_id: str = ""
    map_index: int = -1
    iteration: int | None = None


@dataclass(frozen=True)
class Driver:
    name: str
    #: None for a driver that no Airflow has submitted with this provider.
    ids: DriverIds | None
    #: None unless it is a shared gang's.
    shared_tasks: list[SharedTask] | None = None


@dataclass(frozen=True)
class NamespaceUse:
    #: The API server's address, which tells whether two connections lead to one cluster.
    server: str
    clock_skew: float
    capacities: list[Capacity]
    #: By their UID.
    drivers: Mapping[str, Driver]
    #: What could not be read.
    problems: list[Finding]

    @property
    def claims(self) -> list[Claim]:
        return [claim for each in self.capacities for claim in (*each.holders, *each.line)]

    def waiting(self, owner: str) -> tuple[Capacity, Claim] | None:
        found = ((each, claim) for each in self.capacities for claim in each.line if claim.owner == owner)
        return next(found, None)


async def read(api: Api, namespace: str, hints: Mapping[str, Any]) -> NamespaceUse:
    """It sends no request to an address that a job names, but only to those of ``hints``."""
    cache, problems = ObjectCache(), []
    await drivers.read_all(api, cache, kinds.POD, namespace)
    apps = [schedulers.find(app.scheduler).with_addresses(app, hints) for app in drivers.apps(cache, hints)]
    by_line: dict[int, list[drivers.SurveyedJob]] = {}
    for job in await drivers.look(api, cache, namespace, apps):
        by_line.setdefault(id(job.line), []).append(job)
    capacities = [await _queue(api, jobs) for jobs in by_line.values() if jobs[0].line.members]
    for kind in {jobs[0].backend.group_kind for jobs in by_line.values()} - cache.current.keys():
        problems += [_may_not_list(kind)] if kind else []
    try:
        usage = QuotaUsage(await api.list(kinds.QUOTA, namespace), cache.all(kinds.POD))
        stored = await api.get(kinds.CONFIG_MAP, namespace, ledger.NAME) if usage.quotas else None
    except ApiError as refusal:
        problems.append(refusal.finding())
    else:
        capacities += _quotas(namespace, Line(ledger.load(stored), usage, api.now(), api.config.patience))
    server = (await api.credentials.current()).server
    found = {pods.uid(pod): _driver(pod) for pod in cache.all(kinds.POD) if pods.role(pod) == "driver"}
    return NamespaceUse(server, api.clock_skew, capacities, found, problems)


def _driver(pod: Manifest) -> Driver:
    tasks = shared_tasks.of(pod) if work.is_shared(pod) else None
    return Driver(pods.name(pod), codec.annotation(pod, labels.IDS, DriverIds), tasks)


def _may_not_list(kind: kinds.Kind) -> Finding:
    message = f"Airflow cannot list {kind.resource}, so the scheduler's queues are missing."
    return Finding("AccessDenied", "error", message, f"grant list on {kind.resource}.")


async def _queue(api: Api, jobs: list[drivers.SurveyedJob]) -> Capacity:
    queue, line = await jobs[0].backend.describe_queue(api, jobs[0].app), jobs[0].line
    by_key = {job.key_in_line: job for job in jobs}

    def claim(member: Member, size: Resources) -> Claim:
        job, place = by_key.get(member.key), line.places.get(member.key, 0)
        since = member.created if place else member.started or member.created
        # One that holds the queue may still wait for a node.
        reason = reasons.of_status(job.status) if job and job.status.state == "waiting" else ""
        return Claim(
            member.key,
            member.name,
            main_resources(size),
            since,
            member.priority,
            place,
            reason,
            owner=job.app.driver_uid if job else "",
            namespace=member.namespace or "",
            installation=member.installation,
        )

    holders = [replace(claim(each, each.holds), place=0) for each in line.members if each.holds]
    waiting = [claim(each, each.size) for each in _in_order(line)]
    return Capacity(queue.title, main_resources(queue.limit), queue.why_no_limit, holders, waiting, True)


def _in_order(line: QueueLine) -> list[Member]:
    return sorted(
        (each for each in line.members if each.key in line.places), key=lambda each: line.places[each.key]
    )


def _quotas(namespace: str, line: Line) -> Iterator[Capacity]:
    usage, task_keys = line.usage, {entry.gang: entry.task for entry in line.grants.values()}

    def claim(holder: QuotaHolder, size: Resources) -> Claim:
        own = Claim(holder.attempt_id or holder.name, holder.name, size, holder.since, namespace=namespace)
        driver, its_pods = usage.driver(holder.attempt_id), usage.gangs.get(holder.attempt_id)
        return replace(
            own,
            owner=pods.uid(driver) if driver else task_keys.get(holder.attempt_id, ""),
            installation=pods.labels(its_pods[0]).get(labels.INSTALLATION, "") if its_pods else "",
            is_at_gate=holder.state == "launching",
        )

    for name, hard in usage.hard.items():
        # With the same keys, `main_resources` takes the same one of requests and limits for all.
        def counted(charge: Resources, hard: Resources = hard) -> Resources:
            return main_resources({resource: charge.get(resource, 0) for resource in hard})

        holders = [
            claim(each, size)
            for each in line.holders
            if any((size := counted(each.charges.get(name, {}))).values())
        ]
        waiting = [
            Claim(
                key,
                entry.who,
                counted(entry.peak[name]),
                entry.since,
                entry.priority,
                position.place,
                f"waiting for {line.reason(key)}",
                entry.task,
                namespace,
                is_at_gate=True,
            )
            for key, position in line.positions.items()
            if name in (entry := position.entry).peak
        ]
        yield Capacity(f"ResourceQuota {namespace}/{name}", main_resources(hard), "", holders, waiting, False)
