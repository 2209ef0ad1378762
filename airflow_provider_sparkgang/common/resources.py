"""Kubernetes quantities as integers, and the sums that schedulers and quotas make of a pod."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal

#: A Kubernetes object, or a part of one, as plain JSON.
Manifest = dict[str, Any]

#: Resource name to amount: CPU in millicores, everything else in whole units (bytes, devices, objects).
Resources = dict[str, int]

MIB = 2**20
GIB = 2**30

QUANTITY_PATTERN = (
    r"(?a)^\s*\+?(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]?))\s*$"
)
_SUFFIXES: dict[str, Fraction] = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)},
}


def is_cpu(name: str) -> bool:
    return name in ("cpu", "requests.cpu", "limits.cpu")


def is_bytes(name: str) -> bool:
    return name.endswith(("memory", "storage")) or "hugepages-" in name


@lru_cache(maxsize=1024)
def parse_quantity(name: str, quantity: str | float) -> int:
    """Round up, as Kubernetes does. Raises ``ValueError`` if it is not a quantity.

    The official client has a parser too, but importing it would slow the parsing of every DAG.
    """
    if not (match := re.match(QUANTITY_PATTERN, str(quantity).strip())):
        raise ValueError(f"{quantity!r} is not a Kubernetes quantity such as 500m, 2 or 4Gi")
    scale = Fraction(10) ** int(match[2]) if match[2] else _SUFFIXES[match[3]]
    return math.ceil(Fraction(match[1]) * scale * (1000 if is_cpu(name) else 1))


def parse(quantities: Mapping[str, str | float] | None) -> Resources:
    return {name: parse_quantity(name, quantity) for name, quantity in (quantities or {}).items()}


def format_quantity(name: str, amount: int) -> str:
    """The shortest exact form that Kubernetes accepts."""
    if is_cpu(name):
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if is_bytes(name) and amount:
        for suffix in ("Ti", "Gi", "Mi", "Ki"):
            if amount % _SUFFIXES[suffix] == 0:
                return f"{amount // _SUFFIXES[suffix]}{suffix}"
    return str(amount)


def exactly(name: str, amount: int) -> str:
    """For a message that compares or adds amounts: CPU in cores, and memory in Mi, as in Spark's own sums.

    Kubernetes accepts each as a quantity, so a remedy can name it.
    """
    if is_cpu(name):
        return f"{amount / 1000:.15g}"
    if name.endswith("memory") and amount:
        return f"{math.ceil(amount * 100 / MIB) / 100:.15g}Mi"
    return format_quantity(name, amount)


def named_amount(name: str, amount: int) -> str:
    """``3 cores``, ``3 cores of requests.cpu``, ``4299Mi of memory``"""
    size = _describe_one("cpu", amount, True) if is_cpu(name) else exactly(name, amount)
    return size if name == "cpu" else f"{size} of {name}"


def to_quantities(resources: Mapping[str, int]) -> dict[str, str]:
    return {name: format_quantity(name, amount) for name, amount in resources.items()}


def describe(resources: Mapping[str, int], *, exact: bool = False) -> str:
    """For people: ``3 cores, 4.12 GiB, 1 nvidia.com/gpu``. Beside ``exact`` amounts, memory is in Mi."""
    names = sorted(resources, key=lambda name: (not is_cpu(name), not name.endswith("memory"), name))
    return ", ".join(_describe_one(name, resources[name], exact) for name in names) or "nothing"


def _describe_one(name: str, amount: int, exact: bool) -> str:
    if is_cpu(name):
        cores = f"{exactly(name, amount)} {'core' if amount == 1000 else 'cores'}"
        return f"{cores} of {name}" if name.startswith("limits.") else cores
    if is_bytes(name):
        rounded = round(amount / GIB, 2)
        size = exactly(name, amount) if exact or (amount and not rounded) else f"{rounded:.10g} GiB"
        return size if name in ("memory", "requests.memory") else f"{size} of {name}"
    return f"{amount} {name}"


def add(*terms: Mapping[str, int]) -> Resources:
    total = Counter[str]()
    for term in terms:
        total.update(term)
    return dict(total)


def times(count: int, resources: Mapping[str, int]) -> Resources:
    return {name: count * amount for name, amount in resources.items()}


def largest(*terms: Mapping[str, int]) -> Resources:
    """The largest amount of each resource."""
    return {name: max(each.get(name, 0) for each in terms) for term in terms for name in term}


def exceeding(need: Mapping[str, int], limit: Mapping[str, int]) -> list[str]:
    """The resources of which ``need`` has more than ``limit``. One that ``limit`` omits is unlimited."""
    return [name for name, amount in need.items() if name in limit and amount > limit[name]]


def pod_resources(spec: Manifest, side: Literal["requests", "limits"] = "requests") -> Resources:
    """What a pod is charged.

    Init containers run one at a time, each beside the restartable ones before it; those stay for the pod's
    whole life. Pod-level resources replace the containers' sum, and a RuntimeClass adds its overhead.
    """
    sidecars: Resources = {}
    init_peak: Resources = {}
    for container in spec.get("initContainers") or ():
        running = add(sidecars, _stated(container, side))
        init_peak = largest(init_peak, running)
        if container.get("restartPolicy") == "Always":
            sidecars = running
    steady = add(sidecars, *(_stated(container, side) for container in spec.get("containers") or ()))
    total = largest(steady, init_peak) | parse((spec.get("resources") or {}).get(side))
    overhead = parse(spec.get("overhead"))
    return add(total, {name: size for name, size in overhead.items() if side == "requests" or name in total})


def _stated(container: Manifest, side: str) -> Resources:
    stated = container.get("resources") or {}
    limits = parse(stated.get("limits"))
    # The API server copies a limit into a missing request.
    return limits | parse(stated.get("requests")) if side == "requests" else limits
