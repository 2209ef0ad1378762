"""The Spark queues page, as one user may see it. Pure.

The template gets no name, time or reason of a job that the user may not see, but only sums of such jobs.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from airflow_provider_sparkgang.common.findings import Finding, error
from airflow_provider_sparkgang.common.formatting import count, some
from airflow_provider_sparkgang.common.resources import Resources, add
from airflow_provider_sparkgang.common.wait_log import main_resources
from airflow_provider_sparkgang.job.identity import digest
from airflow_provider_sparkgang.ui import charts, heading, queue_jobs, rendering
from airflow_provider_sparkgang.ui.access import Visible
from airflow_provider_sparkgang.ui.job_owners import Answers, Owners
from airflow_provider_sparkgang.ui.queue_jobs import Job, Queue
from airflow_provider_sparkgang.ui.queue_rows import Order, Row, by_size
from airflow_provider_sparkgang.ui.tasks import StoredTask

#: So many of the largest holders have a part of the bar each, and the others share one.
_PARTS = 30
_OTHERS_PROBLEM = error("AccessDenied", "the queues of some other DAGs could not be read.", "")
#: Reads of one stopped cluster differ in how long each has tried.
_SECONDS_TRIED = re.compile(r" for \d+ s\.$")


@dataclass(frozen=True)
class Bar:
    resource: str
    used: int
    limit: int
    #: Each has its holder, or none for the rest.
    parts: list[tuple[charts.Span, Row | None]]


@dataclass(frozen=True)
class Card:
    """A queue or a quota."""

    id: str
    title: str
    why_no_limit: str
    is_estimate: bool
    bars: list[Bar]
    held: Resources
    holding: int
    waiting: int
    #: Of the holders that the user may see.
    oldest: Row | None
    has_hidden_holders: bool
    line: list[Row]


def render(
    live: Sequence[StoredTask], answers: Answers, owners: Owners, visible: Visible, order: Order, now: float
) -> str:
    queues = queue_jobs.of_this_airflow([each.value for each in answers.values() if each.value], owners)
    jobs = list(dict.fromkeys(job for queue in queues for job in (*queue.holders, *queue.line)))
    jobs.sort(key=lambda job: (by_size(job.size), -job.claim.since), reverse=True)
    rows = _rows([job for job in jobs if visible.has(job.whose.dag_id)])
    listed = {key for job in jobs for key in job.whose.tasks}
    cards = sorted(_cards(queues, rows, order), key=lambda card: not card.waiting)
    return rendering.page(
        "queues",
        cards=cards,
        holders=order.sorted(_holders([job for job in jobs if not job.awaits], rows)),
        unseen=order.sorted(_known_to_airflow([task for task in live if task.key not in listed], visible)),
        problems=_problems(live, answers, visible),
        age=max((answer.age for answer in answers.values() if answer.value), default=0),
        order=order,
        now=now,
    )


def _rows(jobs: Sequence[Job]) -> dict[Job, Row]:
    """A job has the same number in each bar, which shows that it is one job."""
    numbers = {job: number for number, job in enumerate((job for job in jobs if job.holds), 1)}
    return {job: _row(job, numbers.get(job)) for job in jobs}


def _row(job: Job, number: int | None) -> Row:
    whose, claim = job.whose, job.claim
    wait = whose.task.wait if whose.task and whose.task.is_live else None
    return Row(
        job.id,
        whose.name,
        job.size,
        task=whose.task.key if whose.task else None,
        run_id=whose.run_id,
        path=whose.path,
        namespace=claim.namespace,
        start=claim.since,
        place=claim.place,
        priority=claim.priority,
        number=number,
        holds=list(job.holds),
        reason=claim.reason,
        note=whose.note,
        deadline=wait.state.gives_up_at if wait and job.awaits else None,
        members=whose.members,
    )


def _holders(jobs: Sequence[Job], rows: Mapping[Job, Row]) -> Iterator[Row]:
    hidden: dict[tuple[str, ...], list[Job]] = {}
    for job in jobs:
        if job in rows:
            yield rows[job]
        else:
            hidden.setdefault(tuple(job.holds), []).append(job)
    for titles, others in hidden.items():
        yield replace(_sum(others, digest(titles)), holds=titles)


def _sum(jobs: Sequence[Job], row_id: str) -> Row:
    return Row(row_id, f"{count(len(jobs), 'job')} of others", add(*(job.size for job in jobs)), is_sum=True)


def _cards(queues: Sequence[Queue], rows: Mapping[Job, Row], order: Order) -> Iterator[Card]:
    for queue in queues:
        capacity = queue.capacity
        held = add(*(job.holds[capacity.title].size for job in queue.holders))
        shown = [(rows[job], job.holds[capacity.title]) for job in queue.holders if job in rows]
        shown.sort(key=lambda holder: holder[0].number or 0)
        parts = [(row, claim.size) for row, claim in shown[:_PARTS]]
        held_since = [replace(row, start=claim.since) for row, claim in shown]
        yield Card(
            queue.id,
            capacity.title,
            capacity.why_no_limit,
            capacity.is_estimate,
            [_bar(name, held.get(name, 0), limit, parts) for name, limit in capacity.limit.items()],
            held,
            holding=len(queue.holders),
            waiting=len(queue.line),
            oldest=min(held_since, key=lambda row: row.start or 0, default=None),
            has_hidden_holders=len(shown) < len(queue.holders),
            line=order.sorted(_line(queue, rows)),
        )


def _line(queue: Queue, rows: Mapping[Job, Row]) -> Iterator[Row]:
    """A job that waits for two quotas stands at one gate, and so is listed under the first."""
    own = [job for job in queue.line if job.claim is job.awaits[queue.capacity.title]]
    for is_shown, group in groupby(own, rows.__contains__):
        jobs = list(group)
        if is_shown:
            yield from (rows[job] for job in jobs)
        else:
            first, last = jobs[0].claim.place, jobs[-1].claim.place
            yield replace(_sum(jobs, f"place-{first}"), place=first, last_place=last)


def _bar(resource: str, used: int, limit: int, parts: Sequence[tuple[Row, Resources]]) -> Bar:
    amounts = [size.get(resource, 0) for _, size in parts]
    spans = charts.stacked([*amounts, used - sum(amounts)], max(limit, used))
    holders = [*(row for row, _ in parts), None]
    return Bar(resource, used, limit, [part for part in zip(spans, holders, strict=True) if part[0].width])


def _known_to_airflow(tasks: Sequence[StoredTask], visible: Visible) -> Iterator[Row]:
    shown = [_task_row(task) for task in tasks if visible.has(task.key.dag_id)]
    yield from sorted(shown, key=lambda row: (row.start is None, row.start, row.name))
    hidden = [task for task in tasks if not visible.has(task.key.dag_id)]
    if hidden:
        sizes = {_job_of(task): _size(task) for task in hidden}
        yield Row("others", f"{count(len(hidden), 'task')} of other DAGs", add(*sizes.values()), is_sum=True)


def _task_row(task: StoredTask) -> Row:
    key = task.key
    doing = heading.known_to_airflow(task.deferral.state) if task.deferral else heading.without_trigger(task)
    row = Row(digest(key.path), key.name, _size(task), key, key.run_id, key.path, reason=doing)
    if not task.wait:
        return row
    return replace(row, namespace=task.wait.state.namespace, start=task.wait.state.began)


def _job_of(task: StoredTask) -> object:
    """Tasks that share a gang have one answer, so that a sum counts the gang once."""
    app = task.wait.state.app if task.wait else None
    return app.driver_uid if app else task.key


def _size(task: StoredTask) -> Resources:
    app = task.wait.state.app if task.wait else None
    return main_resources(app.total) if app else {}


def _problems(live: Sequence[StoredTask], answers: Answers, visible: Visible) -> list[Finding]:
    """They name connections and namespaces, so a user gets only those of their own tasks."""
    own = {task.wait.where for task in live if task.wait and visible.has(task.key.dag_id)}
    alike: dict[str, list[tuple[str, Finding]]] = {}
    of_others = set()
    for (source, namespace), answer in answers.items():
        for problem in answer.value.problems if answer.value else filter(None, [answer.problem]):
            cause = _SECONDS_TRIED.sub("", problem.message.partition("\n")[0])
            if (source, namespace) in own:
                alike.setdefault(cause, []).append((namespace, problem))
            else:
                of_others.add(cause)
    problems = [_in_namespaces(found) for found in alike.values()]
    return [*problems, _OTHERS_PROBLEM] if of_others - alike.keys() else problems


def _in_namespaces(found: Sequence[tuple[str, Finding]]) -> Finding:
    names, problem = sorted({namespace for namespace, _ in found}), found[0][1]
    where = f"namespace{'' if len(names) == 1 else 's'} {some(names, 10)}"
    return replace(problem, message=f"for {where}, {problem.message}")
