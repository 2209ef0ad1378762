"""Gang settings that a job already carries in its conf and pod templates, and their refusals."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

from airflow_provider_sparkgang.schedulers.gang import Shape
from airflow_provider_sparkgang.spark.job import ROLES, Job
from airflow_provider_sparkgang.values.findings import Failure, error
from airflow_provider_sparkgang.values.resources import (
    MIB,
    Manifest,
    Resources,
    format_quantity,
    parse_quantity,
)
from airflow_provider_sparkgang.values.scalars import text

Mark = Literal["label", "annotation"]
Value = TypeVar("Value")


def conf_key(role: str, mark: Mark, key: str) -> str:
    return f"spark.kubernetes.{role}.{mark}.{key}"


def for_both(mark: Mark, marks: Mapping[str, str]) -> dict[str, str]:
    return {conf_key(role, mark, key): value for role in ROLES for key, value in marks.items()}


def stated(job: Job, mark: Mark, key: str, roles: Iterable[str] = ROLES) -> dict[str, str]:
    """Each value of a label or annotation, by where it stands. Conf hides a template's value, as in Spark."""
    found = {}
    for role in roles:
        template = ((job.templates.get(role) or {}).get("metadata") or {}).get(f"{mark}s") or {}
        if conf_key(role, mark, key) in job.conf:
            found[conf_key(role, mark, key)] = job.conf[conf_key(role, mark, key)].strip()
        elif key in template:
            found[f"the {mark} {key} of the {role} pod template"] = text(template[key]).strip()
    return found


def word(value: object) -> str | None:
    """An empty template result means that nothing was given."""
    return None if value is None else text(value).strip() or None


def agreed(what: str, sources: Mapping[str, Value | None]) -> Value | None:
    given = [(where, value) for where, value in sources.items() if value is not None and value != ""]
    for where, value in given[1:]:
        if value != given[0][1]:
            shown = [
                f"says {text(each)}" if len(text(each)) < 80 else "says one thing"
                for each in (given[0][1], value)
            ]
            raise Failure(
                error(
                    "InvalidJob",
                    f"two settings disagree about {what}: {given[0][0]} {shown[0]}, and {where} "
                    f"{shown[1].replace('one thing', 'another')}.",
                    "remove one of them.",
                )
            )
    return given[0][1] if given else None


def invalid(message: str, remedy: str) -> Failure:
    return Failure(error("InvalidGang", message, remedy))


def fields(value: Any, known: Iterable[str], what: str) -> Manifest:
    """A mapping under the spelling of ``known``. The schedulers drop any other key without a word."""
    if not isinstance(value, dict):
        raise invalid(f"{what} is not a mapping.", f"write it as a mapping with the keys {', '.join(known)}.")
    spellings = {key.lower(): key for key in known}
    result: Manifest = {}
    for key, item in value.items():
        spelling = spellings.get(key.strip().lower().replace("_", ""))
        if spelling is None:
            near = difflib.get_close_matches(key, list(spellings.values()), 1)
            remedy = f"write {near[0]}." if near else f"use only {', '.join(spellings.values())}."
            raise invalid(f"{what} has the unknown key {key!r}, which would be dropped silently.", remedy)
        if spelling in result:
            raise invalid(f"{what} has {spelling} twice.", "keep one of them.")
        if item is not None:
            result[spelling] = item
    return result


def quantities(value: Any, what: str) -> Resources:
    if not isinstance(value, dict):
        raise invalid(f"{what} is not a mapping.", 'write it like {"cpu": 2, "memory": "4Gi"}.')
    amounts = {}
    for key, quantity in value.items():
        name = key.strip() if "/" in key or "-" in key else key.strip().lower().replace("vcore", "cpu")
        try:
            amounts[name] = parse_quantity(name, text(quantity))
        except ValueError as problem:
            raise invalid(
                f"{what}, {name}: {problem}.", "Spark's 4g is 4Gi here, and 512m is 512Mi."
            ) from None
        if name == "memory" and 0 < amounts[name] < MIB:
            raise invalid(
                f"{what} has {text(quantity)} of memory, which Kubernetes reads as {amounts[name]} bytes.",
                "write Mi or Gi: Spark's 512m is 512Mi here.",
            )
    return amounts


def explain_size(shape: Shape, role: str, name: str) -> str:
    """``7296Mi (4096 heap + 1200 overhead + 2000 PySpark)``"""
    amount = format_quantity(name, shape.size(role).get(name, 0))
    return f"{amount} ({shape.terms[role]})" if name == "memory" else amount
