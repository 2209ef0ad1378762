"""What the schedulers' public settings have in common."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar


@dataclass
class SchedulerOptions:
    """Not frozen, because Airflow renders nested templates in place. Values are checked after that."""

    #: The scheduler's package, and its ``schedulerName`` in Kubernetes.
    name: ClassVar[str]
    template_fields: ClassVar[tuple[str, ...]]
    #: Parts of the conf keys, labels and annotations that only this scheduler reads.
    signature: ClassVar[tuple[str, ...]] = ()

    queue: str | None = None
