"""What earlier tries of the same task left: a job to adopt, or remains to clear. Never two drivers."""

from __future__ import annotations

import asyncio

from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.lifecycle import cleanup
from airflow_provider_sparkgang.lifecycle.order import Order
from airflow_provider_sparkgang.lifecycle.report import Report
from airflow_provider_sparkgang.values import marks, pods
from airflow_provider_sparkgang.values.findings import Failure, error
from airflow_provider_sparkgang.values.resources import Manifest


async def take_over(api: Api, order: Order, began: float, report: Report) -> tuple[Manifest | None, set[str]]:
    """The adopted driver, if any, and the tokens of the gangs that were removed."""
    owner, namespace = order.around.owner, order.job.namespace
    selector = f"{marks.TASK}={owner.task}"
    drivers, groups = await asyncio.gather(
        cleanup.drivers(api, namespace, selector), cleanup.groups(api, namespace, selector)
    )
    adopted = None
    for driver in drivers:
        number = _try_number(driver)
        if number > owner.try_number and pods.created_at(driver) >= int(began):
            message = f"try {number} of this task has taken over, with driver {pods.name(driver)}."
            raise Failure(error("DriverLost", message, "nothing; follow that try."))
        if adopted is None and (adopted := await _adopt(api, order, driver)):
            report.say(f"Adopting driver {pods.name(driver)} of try {number}, whose worker died.")
        else:
            report.say(f"Removing driver {pods.name(driver)} of try {number}.")
    removed = {pods.labels(each)[marks.GANG] for each in [*drivers, *groups]}
    removed -= {pods.labels(adopted)[marks.GANG]} if adopted else set()
    for token in removed:
        await cleanup.release(api, namespace, token, owner=None)
        await cleanup.wait_until_gone(api, namespace, token)
    return adopted, removed


def _try_number(driver: Manifest) -> int:
    number = marks.current(driver, marks.TRY) or ""
    return int(number) if number.isdecimal() else 0


def is_adoptable(driver: Manifest, spec: str) -> bool:
    """A trigger's late kill may still be on its way, and a job that was reported is meant to run again."""
    annotations = pods.annotations(driver)
    custody = annotations.get(marks.CUSTODY)
    # Only a driver that has started is known to have got all of its objects.
    complete = custody == "worker" or (custody == "launching" and pods.has_started(driver))
    return (
        complete
        and annotations.get(marks.SPEC) == spec
        and not pods.is_deleting(driver)
        and marks.VERDICT not in annotations
    )


async def _adopt(api: Api, order: Order, driver: Manifest | None) -> Manifest | None:
    owner = order.around.owner
    while driver and order.durable and is_adoptable(driver, order.spec):
        namespace, name = order.job.namespace, pods.name(driver)
        metadata = {
            "resourceVersion": driver["metadata"]["resourceVersion"],
            # Each try has a log of its own, which should have the driver's from its start.
            "annotations": {marks.OWNER: owner.key, marks.TRY: str(owner.try_number), marks.LOG_CURSOR: None},
        }
        if adopted := await api.patch(kinds.POD, namespace, name, {"metadata": metadata}):
            return adopted
        driver = await api.get(kinds.POD, namespace, name)
    return None
