"""Reads that only help to explain a slow start or a failure. One that fails gives nothing."""

from collections.abc import Sequence

from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.diagnosis import probes
from airflow_provider_sparkgang.driver_log.secrets import read_conf
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.schedulers.snapshot import AppRef, Snapshot
from airflow_provider_sparkgang.spark.job import K8S, ROLES, Job
from airflow_provider_sparkgang.spark.settings.sizing import memory_terms

#: A list of Events is a pass over all of the namespace's, which an ordinary start is not worth.
_SLOW_SECONDS = 20


def slow_to_start(snapshot: Snapshot) -> list[Manifest]:
    """Returns the pod that the status would name, if it has had a node for a while."""
    waiting = [pod for pod in snapshot.job_pods if pods.is_live(pod) and not pods.has_started(pod)]
    if not waiting or not pods.is_bound(waiting[0]) or pods.obstacles(waiting[0]):
        return []
    is_slow = snapshot.now - pods.bound_at(waiting[0]) > _SLOW_SECONDS
    return waiting[:1] if is_slow else []


async def pulling(api: Api, waiting: Sequence[Manifest]) -> dict[str, str]:
    """Returns the image being pulled, by the pod's UID. The watch leaves out the Events that say so."""
    found: dict[str, str] = {}
    for pod in waiting:
        async with probes.optional(api):
            about = f"involvedObject.uid={pods.uid(pod)}"
            events = await api.list(kinds.EVENT, pod["metadata"]["namespace"], fieldSelector=about)
            begun, done = (_images(events, reason) for reason in ("Pulling", "Pulled"))
            found |= {pods.uid(pod): image for image in begun if image not in done}
    return found


def _images(events: Sequence[Manifest], reason: str) -> list[str]:
    said = (event.get("message") or "" for event in events if event.get("reason") == reason)
    return [message.split('"')[1] for message in said if '"' in message]


async def memory(api: Api, app: AppRef) -> dict[str, dict[str, int]]:
    """Returns the terms of each role's memory, from the conf that the driver ran with."""
    async with probes.optional(api):
        driver = await api.get(kinds.POD, app.namespace, app.driver)
        conf = await read_conf(api, driver) if driver else {}
        if conf:
            # A job's language goes by the end of its application's name.
            ending = {"python": ".py", "r": ".R"}.get(conf.get(f"{K8S}resource.type", ""), ".jar")
            return {role: memory_terms(Job(ending, conf=conf), role) for role in ROLES}
    return {}
