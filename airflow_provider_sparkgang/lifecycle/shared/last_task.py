"""Tells whether a task is the last of its run to need the shared gangs.

Tasks that end together each find the others still running in Airflow. So each notes on the run's drivers
that it is done, and the last to do so sees all the notes. A wrong answer costs only time: a gang with work is
never ended, and an idle one ends by itself.
"""

from contextlib import suppress

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.job import codec
from airflow_provider_sparkgang.job.identity import digest
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.kube.errors import REQUEST_ERRORS
from airflow_provider_sparkgang.lifecycle import cleanup
from airflow_provider_sparkgang.lifecycle.task import Task

#: After this Airflow has long shown the task's end, and may have cleared it. The note is then removed.
_NOTE_SECONDS = 60


async def is_last(api: Api, task: Task, namespace: str, run_key: str) -> bool:
    sharers = await task.sharers()
    if sharers is None:
        return False
    awaited = {_key(name) for name in sharers.others}
    if awaited:
        with suppress(*REQUEST_ERRORS):
            for driver in await cleanup.drivers(api, namespace, f"{labels.SHARED_BY}={run_key}"):
                awaited -= await _note_done(api, driver, sharers.own)
    return not awaited


async def _note_done(api: Api, driver: Manifest, name: str) -> set[str]:
    """Returns the keys of the notes that the driver then has."""
    changes: dict[str, str | None] = {}
    for key in _notes(driver):
        if api.now() - (codec.annotation(driver, key, int) or 0) > _NOTE_SECONDS:
            changes[key] = None
    changes[_key(name)] = str(int(api.now()))
    metadata = {"uid": pods.uid(driver), "annotations": changes}
    noted = await api.patch(
        kinds.POD, driver["metadata"]["namespace"], pods.name(driver), {"metadata": metadata}
    )
    return _notes(noted) if noted else set()


def _notes(driver: Manifest) -> set[str]:
    return {key for key in pods.annotations(driver) if key.startswith(labels.TASK_DONE)}


def _key(name: str) -> str:
    return labels.TASK_DONE + digest(name)
