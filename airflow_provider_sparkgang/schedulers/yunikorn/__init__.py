"""YuniKorn: task groups on the driver, for which the scheduler creates placeholder pods."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, ClassVar

from airflow_provider_sparkgang.schedulers.options import SchedulerOptions


class _Default(str):
    """A default gives way to a policy in the job's conf, where an explicit value would disagree with it."""


_HARD = _Default("Hard")


@dataclass
class YuniKorn(SchedulerOptions):
    """Gang-schedule with Apache YuniKorn. Every field takes Jinja templates.

    :param queue: The queue, such as ``root.etl``. Without one, the cluster's placement rules decide.
    :param task_groups: Hand-written task groups: a list, YAML or JSON text, or a file. They are checked
        against the pods.
    :param style: ``Hard`` withdraws a gang that is not complete in time; ``Soft`` then runs it without one.
    :param placeholder_timeout: How long a partial gang may hold its room. 10 minutes at first, and twice as
        long each time that the job queues again.
    :param requeue: Queue again after that timeout, until ``queue_timeout``, instead of failing.
    :param version: YuniKorn's version, if older than 1.9. Its placeholders then meet other admission rules.
    :param rest_url: YuniKorn's REST service. Only it shows the queues.
    """

    name: ClassVar[str] = "yunikorn"
    template_fields: ClassVar[tuple[str, ...]] = (
        *("queue", "task_groups", "style", "placeholder_timeout"),
        *("requeue", "version", "rest_url"),
    )
    signature: ClassVar[tuple[str, ...]] = ("yunikorn.apache.org/",)

    task_groups: Any = None
    style: str = _HARD
    placeholder_timeout: timedelta | float | str | None = None
    requeue: bool | str = True
    version: str | None = None
    rest_url: str | None = None
    _style_given: bool = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self._style_given = not isinstance(self.style, _Default)


OPTIONS = YuniKorn
