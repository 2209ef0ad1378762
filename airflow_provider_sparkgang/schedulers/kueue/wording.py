"""Says in a DAG author's words what Kueue has written on a Workload. A message that is not known stays."""

import re

from airflow_provider_sparkgang.common.formatting import count
from airflow_provider_sparkgang.common.resources import describe, exactly, named_amount, parse_quantity

POD_SET = re.compile(r"couldn't assign flavors to pod set \S+: ")

_SHORT = re.compile(r"insufficient unused quota for (\S+) in flavor ([^\s,]+), (\S+) more needed")
_TOO_LARGE = re.compile(
    r"insufficient quota for (\S+) in flavor ([^\s,]+), previously considered podsets requests \((\S+)\) "
    r"\+ current podset request \((\S+)\) > maximum capacity \((\S+)\)"
)
_PREEMPTING = re.compile(r"\. Pending the preemption of (\d{1,9}) workload\(s\)$")
#: Kueue joins its reasons with commas, and some have a comma of their own.
_BETWEEN_REASONS = re.compile(r", (?!\S+ more needed|previously considered|but will fit)")
_PREEMPTED = re.compile(r"Preempted to accommodate a workload \([^)]*\)(?: due to ([^;]*))?")

#: Whole reasons, each with the template that replaces it.
_REASONS = {
    r"resource (\S+) unavailable in ClusterQueue": r"the queue has no quota for \1",
    r"untolerated taint \{(\S+) .*\} in flavor (\S+)": r"the pods do not tolerate the taint \1 of flavor \2",
    r"flavor (\S+) doesn't match node affinity": r"the pods' node selector or affinity rules out flavor \1",
    r"(?:(flavor \S+)|(ClusterQueue \S+)) not found": r"the \1\2 does not exist",
    r"(\w+Queue \S+) doesn't exist": r"the \1 does not exist",
    r"(\w+Queue \S+) is terminating or missing": r"the \1 is being deleted, or is gone",
    r"(\w+Queue \S+) is (inactive|stopped)": r"the \1 is \2, and admits no job",
    r"workload namespace doesn't match ClusterQueue selector": (
        "the ClusterQueue's namespaceSelector does not match this namespace"
    ),
    r"waiting for all admitted workloads to be in PodsReady condition": (
        "Kueue admits no job until all pods of the admitted ones are ready"
    ),
    r"Workload no longer fits after processing another workload": "another job has just taken the room",
    r"Workload has overlapping preemption targets with another workload.*": (
        "Kueue is preempting jobs for another one first"
    ),
    r"The workload has failed admission checks": "it has not passed the queue's admission checks",
}
_PREEMPTED_FOR = {
    "prioritization in the ClusterQueue": "for a job that comes first in the same ClusterQueue",
    "reclamation within the cohort": "since another ClusterQueue wanted back the quota that it had lent",
    "reclamation within the cohort while borrowing": "for a job of higher priority in the same cohort",
    "Fair Sharing within the cohort": "since its ClusterQueue had more than its fair share of the cohort",
}


def why_not_admitted(said: str) -> str:
    """``said`` is the message of the condition ``QuotaReserved``, or its part about one pod set."""
    # The numbers of the last pod set include those before it.
    about_last = POD_SET.split(said)[-1]
    preempting = _PREEMPTING.search(about_last)
    try:
        parts = _reasons(_PREEMPTING.sub("", about_last))
    except ValueError:
        return f"Kueue says: {about_last}"
    if preempting:
        parts.append(f"Kueue is preempting {count(int(preempting[1]), 'job')} to make room")
    return "; ".join(parts)


def why_evicted(said: str) -> str:
    preempted = _PREEMPTED.match(said)
    if preempted and preempted[1] in _PREEMPTED_FOR:
        return f"Kueue preempted the job {_PREEMPTED_FOR[preempted[1]]}"
    return f"Kueue: {said.partition('; preemptor path')[0]}"


def _reasons(text: str) -> list[str]:
    """Raises ``ValueError`` if one of them is not known."""
    lacking: dict[str, dict[str, int]] = {}
    others = []
    for reason in _BETWEEN_REASONS.split(text):
        short = _SHORT.fullmatch(reason)
        if short:
            resource, flavor, amount = short.groups()
            lacking.setdefault(flavor, {})[resource] = parse_quantity(resource, amount)
        else:
            others.append(_reason(reason))
    shortages = [f"{describe(size)} more must come free in flavor {name}" for name, size in lacking.items()]
    return [*shortages, *others]


def _reason(reason: str) -> str:
    too_large = _TOO_LARGE.fullmatch(reason)
    if too_large:
        resource, flavor, *quantities = too_large.groups()
        earlier, own, limit = (parse_quantity(resource, each) for each in quantities)
        need = named_amount(resource, earlier + own)
        return f"the job asks flavor {flavor} for {need}, and it allows {exactly(resource, limit)}"
    for pattern, template in _REASONS.items():
        known = re.fullmatch(pattern, reason)
        if known:
            return known.expand(template)
    raise ValueError(reason)
