"""Who runs and who waits, at the quota gate and in the schedulers' queues."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.findings import Finding, skipped
from airflow_provider_sparkgang.common.resources import Manifest, Resources, largest, to_quantities
from airflow_provider_sparkgang.common.wait_log import main_resources
from airflow_provider_sparkgang.job import codec
from airflow_provider_sparkgang.job.results import findings_json
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.cache import ObjectCache
from airflow_provider_sparkgang.kube.errors import ApiError
from airflow_provider_sparkgang.queries import drivers, finished_drivers, reasons, shared_tasks
from airflow_provider_sparkgang.quota import ledger
from airflow_provider_sparkgang.quota.ledger import Entry
from airflow_provider_sparkgang.quota.line import Line
from airflow_provider_sparkgang.quota.usage import QuotaUsage
from airflow_provider_sparkgang.schedulers.lines import Member, QueueLine, of_pods
from airflow_provider_sparkgang.schedulers.snapshot import AppRef

Row = dict[str, Any]

HAS_PASSED = "it has passed the quota gate, and its driver is yet to be created"
#: Public, in this order.
_KEYS = (
    *("task", "name", "application_id", "namespace", "state", "scheduler", "queue", "waits_in", "position"),
    *("estimate", "priority", "resources", "since", "deadline", "reason", "tasks"),
)


async def queue(api: Api, namespace: str | None, hints: Mapping[str, Any]) -> dict[str, Any]:
    """Without a namespace, all that may be read. ``hints`` is what is known of the schedulers."""
    cache, findings = ObjectCache(), list[Finding]()
    try:
        await drivers.read_all(api, cache, kinds.POD, namespace)
    except ApiError as refusal:
        own = (await api.credentials.current()).namespace
        if namespace or not own or not refusal.is_rbac:
            raise
        return await queue(api, own, hints)
    rows, others = await _in_queues(api, cache, namespace, hints), []
    finished = [
        {
            "task": labels.whose(each.driver, pods.name(each.driver)),
            "driver_pod": pods.name(each.driver),
            "namespace": each.driver["metadata"]["namespace"],
            "resources": to_quantities(each.counted),
        }
        for each in await finished_drivers.under_quotas(api, cache.all(kinds.POD))
    ]
    try:
        gates = await lines(api, namespace, cache.all(kinds.POD))
    except ApiError as refusal:
        message = f"the quota gate cannot be read, so those who wait there are missing.\n{refusal.message}"
        findings.append(skipped("GateNotChecked", message, "grant list on configmaps and resourcequotas."))
        gates = {}
    for home, line in gates.items():
        rows += _at_gate(home, line)
        others += [
            {"name": each.name, "namespace": home, "resources": _sizes(each.size), "since": _iso(each.since)}
            for each in line.holders
            if each.state == "other"
        ]
    rows.sort(key=_order)
    return findings_json(findings) | {"jobs": rows, "other_pods": others, "finished_drivers": finished}


async def lines(api: Api, namespace: str | None, stored: Iterable[Manifest] | None = None) -> dict[str, Line]:
    """The line at each namespace's quota gate. ``stored`` has the pods, if they have been listed."""
    found = {}
    for each in await api.list(kinds.CONFIG_MAP, namespace, fieldSelector=f"metadata.name={ledger.NAME}"):
        home = each["metadata"]["namespace"]
        listed = await api.list(kinds.POD, home) if stored is None else stored
        own = [pod for pod in listed if pod["metadata"]["namespace"] == home]
        usage = QuotaUsage(await api.list(kinds.QUOTA, home), own)
        found[home] = Line(ledger.load(each), usage, api.now(), api.config.patience)
    return found


async def _in_queues(
    api: Api, cache: ObjectCache, namespace: str | None, hints: Mapping[str, Any]
) -> list[Row]:
    """Every Spark driver, and whoever else is in the queue of one."""
    jobs = await drivers.look(api, cache, namespace, drivers.apps(cache, hints))
    members = {
        (job.backend.name, each.key): _of_member(each, job.line, job.app)
        for job in {id(job.line): job for job in jobs}.values()
        for each in job.line.members
    }
    described = {(job.backend.name, job.key_in_line) for job in jobs}
    rows = [_of_job(job, members.get((job.backend.name, job.key_in_line))) for job in jobs]
    return rows + [row for key, row in members.items() if key not in described]


def _of_member(member: Member, line: QueueLine, app: AppRef) -> Row:
    """``app`` is any job of the same queue."""
    position = line.places.get(member.key)
    return _row(
        task=member.name if member.is_task else None,
        name=member.name,
        namespace=member.namespace,
        state=member.state,
        scheduler=app.scheduler,
        queue=app.queue,
        waits_in=position and "queue",
        position=position,
        estimate=bool(position),
        priority=member.priority,
        resources=_sizes(member.size),
        since=_iso(member.started or member.created),
    )


def _of_job(job: drivers.SurveyedJob, member: Row | None) -> Row:
    app, snapshot, status = job.app, job.snapshot, job.status
    driver = snapshot.driver
    assert driver
    is_waiting = not pods.is_bound(driver)
    own = _of_member(alone := of_pods("", [driver, *snapshot.members], app.total), QueueLine([]), app)
    return (
        (member or own)
        | {
            "task": own["task"],
            "name": own["name"],
            "application_id": app.application_id,
            "state": "waiting" if is_waiting else "running" if status.state == "running" else "starting",
            "resources": _sizes(largest(alone.size, alone.holds)),
            "since": own["since"],
            "deadline": _iso(codec.annotation(driver, labels.DEADLINE, float)) if is_waiting else None,
            "reason": reasons.of_status(status) or None,
            "tasks": shared_tasks.as_json(driver),
        }
        | ({"waits_in": "queue"} if is_waiting else {"waits_in": None, "position": None, "estimate": False})
    )


def _at_gate(namespace: str, line: Line) -> Iterator[Row]:
    def row(entry: Entry, **more: Any) -> Row:
        return _row(
            task=entry.who,
            name=entry.who,
            namespace=namespace,
            queue=entry.queue,
            priority=entry.priority,
            resources=_sizes(entry.resources or largest(*entry.peak.values())),
            since=_iso(entry.since),
            **more,
        )

    for key, position in line.positions.items():
        entry = position.entry
        deadline, reason = _iso(entry.deadline or entry.until), f"waiting for {line.reason(key)}"
        yield row(
            entry, state="waiting", waits_in="gate", position=position.place, deadline=deadline, reason=reason
        )
    for key, entry in line.grants.items():
        if key not in line.expired and not line.usage.driver(entry.gang):
            yield row(entry, state="starting", deadline=_iso(entry.deadline), reason=HAS_PASSED)


def _row(**known: Any) -> Row:
    return dict.fromkeys(_KEYS) | {"estimate": False} | known


def _order(row: Row) -> tuple[Any, ...]:
    """In the order in which they get room: those that have it, the queues' lines, the gates' lines."""
    line = row["namespace"] if row["waits_in"] == "gate" else row["queue"] or row["namespace"]
    rank = (None, "queue", "gate").index(row["waits_in"])
    return rank, line or "", row["position"] or 0, row["since"] or "", row["name"]


def _sizes(size: Resources) -> dict[str, str]:
    return to_quantities(main_resources(size))


def _iso(at: float | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(min(at, 2**37))) if at else None
