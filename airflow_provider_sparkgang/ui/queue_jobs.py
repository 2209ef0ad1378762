"""Joins the reads of several namespaces, so that each queue, each quota and each job is there once. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from airflow_provider_sparkgang.common.resources import Resources, largest
from airflow_provider_sparkgang.job.identity import digest
from airflow_provider_sparkgang.queries.capacity import Capacity, Claim, NamespaceUse
from airflow_provider_sparkgang.ui.job_owners import Owners, Whose


@dataclass(eq=False)
class Job:
    """A job or a pod. Its claims are by the title of the queue or quota, and on Airflow's clock."""

    #: It stays the same from one refresh to the next, and tells no name.
    id: str
    whose: Whose
    unreserved_size: Resources
    holds: dict[str, Claim] = field(default_factory=dict)
    awaits: dict[str, Claim] = field(default_factory=dict)

    @property
    def claim(self) -> Claim:
        """What it waits for, or else what it holds. A scheduler's queue comes before a quota."""
        return next(iter((self.awaits or self.holds).values()))

    @property
    def size(self) -> Resources:
        """A quota counts only some resources, and without a gang scheduler only a driver is in line."""
        claims = (*self.holds.values(), *self.awaits.values())
        return largest(self.unreserved_size, *(each.size for each in claims))


@dataclass(frozen=True)
class Queue:
    """A scheduler's queue or a ResourceQuota."""

    id: str
    capacity: Capacity
    holders: list[Job]
    #: From the front.
    line: list[Job]


class _Merged:
    """Several namespaces can share a queue, and the read of each knows only its own drivers."""

    def __init__(self, capacity: Capacity, clock_skew: float) -> None:
        self.capacity, self._clock_skew = capacity, clock_skew
        #: By their key. A job that is partly placed both holds and waits.
        self._claims: dict[str, list[Claim]] = {}

    def add(self, capacity: Capacity) -> None:
        read: dict[str, list[Claim]] = {}
        for claim in (*capacity.holders, *capacity.line):
            read.setdefault(claim.key, []).append(claim)
        self._claims |= {key: own for key, own in read.items() if own[0].owner or key not in self._claims}

    def claims(self) -> list[Claim]:
        """Returns the holders, and then the line in its order."""
        every = [
            replace(claim, since=claim.since - self._clock_skew)
            for own in self._claims.values()
            for claim in own
        ]
        holders, line = [each for each in every if not each.place], [each for each in every if each.place]
        if not self.capacity.is_estimate:
            return [*holders, *sorted(line, key=lambda each: each.place)]
        line.sort(key=lambda each: (-each.priority, each.since, each.key))
        return [*holders, *(replace(each, place=place) for place, each in enumerate(line, 1))]


def of_this_airflow(uses: Iterable[NamespaceUse], owners: Owners) -> list[Queue]:
    """Returns the queues and quotas that a job of this Airflow holds or waits for."""
    merged: dict[tuple[str, str], _Merged] = {}
    for use in uses:
        for capacity in use.capacities:
            merged.setdefault((use.server, capacity.title), _Merged(capacity, use.clock_skew)).add(capacity)

    jobs: dict[str, Job] = {}
    queues = []
    for server, title in sorted(merged, key=lambda key: (not merged[key].capacity.is_estimate, key)):
        claims = [(claim, owners.of(claim)) for claim in merged[server, title].claims()]
        if not any(whose.dag_id for _, whose in claims):
            continue
        queue = Queue(digest(server, title), merged[server, title].capacity, [], [])
        for claim, whose in claims:
            job_id = digest(server, claim.owner or (claim.namespace, claim.key))
            job = jobs.setdefault(job_id, Job(job_id, whose, owners.unreserved_size(claim)))
            own, among = (job.awaits, queue.line) if claim.place else (job.holds, queue.holders)
            if title not in own:
                own[title] = claim
                among.append(job)
        queues.append(queue)
    return queues
