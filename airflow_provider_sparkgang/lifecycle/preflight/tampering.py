"""A webhook that takes pods out of their gang does so in a dry run too."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_provider_sparkgang.lifecycle.plan import Plan
from airflow_provider_sparkgang.lifecycle.watch.verdict import Limits, Memory, judge
from airflow_provider_sparkgang.schedulers.evidence import Snapshot
from airflow_provider_sparkgang.values.findings import Finding
from airflow_provider_sparkgang.values.resources import Manifest

#: The UID that a dry run returns is that of no pod.
_UID = "<uid>"


def check(plan: Plan, admitted: Mapping[str, Manifest]) -> list[Finding]:
    """The verdict that the watch would reach on these pods, if it is a mismatch."""
    driver, executor = (
        pod | {"metadata": pod["metadata"] | {"uid": _UID}}
        for pod in (admitted.get("driver", plan.objects.pod), admitted.get("executor", plan.executor))
    )
    snapshot = Snapshot(plan.now, driver, members=[executor], group=plan.gang.group)
    failure = judge(plan.subject(driver), Limits(plan.order.startup_timeout), snapshot, Memory()).failure
    return [failure] if failure and failure.code == "GangMismatch" else []
