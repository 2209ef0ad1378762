"""Volcano: one PodGroup whose ``minResources`` is the whole gang."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from airflow_provider_sparkgang.schedulers.options import SchedulerOptions


@dataclass
class Volcano(SchedulerOptions):
    """Gang-schedule with Volcano. Every field takes Jinja templates.

    :param queue: The queue. Without one, the cluster's default queue is used.
    :param priority_class: The PriorityClass that orders the gang among those that wait.
    :param pod_group: A hand-written PodGroup or its ``spec``: a dict, YAML or JSON text, or a file.
        It is checked against the pods, and what it leaves out is derived.
    """

    name: ClassVar[str] = "volcano"
    template_fields: ClassVar[tuple[str, ...]] = ("queue", "priority_class", "pod_group")
    signature: ClassVar[tuple[str, ...]] = (
        "volcano.sh/",
        ".scheduler.volcano.",
        "scheduling.k8s.io/group-name",
    )

    priority_class: str | None = None
    pod_group: Any = None


OPTIONS = Volcano
