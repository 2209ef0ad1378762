"""Thousands of gangs in a real API server, with no node, scheduler or controller at work.

The operator submits one gang. The others are copies with other names and ids, put into the server's etcd,
which takes a tenth of the CPU. The server reads and serves them as it does any other object.
"""

import asyncio
import base64
import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass

import aiohttp

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.sandbox.client import Refused
from tests.benchmarks import workers
from tests.benchmarks.clusters import until_found

EXECUTORS = 3
_ORIGINAL = "original-namespace"
_ID = re.compile(r"[0-9a-f]{8}(?=[0-9a-f]{4}|-[0-9a-f]{4}-)")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
_VOLCANO = "scheduling.volcano.sh"
#: etcd takes 128 operations at a time.
_BATCH = 20


@dataclass
class Gang:
    #: The arguments of its task's trigger.
    trigger: dict
    driver: dict
    executors: list
    conf: dict
    group: dict
    started: int

    @property
    def name(self):
        return pods.name(self.driver)


class StoredGangs:
    def __init__(self, directory, client, namespaces):
        self._directory, self._client = directory, client
        self._namespaces = [f"team-{number}" for number in range(namespaces)]
        self._made = 0

    async def __aenter__(self):
        self._original = await self._submit_original()
        connector = aiohttp.UnixConnector(str(self._directory / "client:0"))
        self._etcd = aiohttp.ClientSession(connector=connector, raise_for_status=True)
        return self

    async def __aexit__(self, *_):
        await self._etcd.close()

    async def add_running(self, count):
        """Returns gangs that became whole hours ago, as an earlier triggerer would have left them."""
        gangs = [self._copy(age=20_000 - number) for number in range(count)]
        for done in range(0, count, _BATCH):
            objects = []
            for gang in gangs[done : done + _BATCH]:
                gang.driver["metadata"]["annotations"][labels.SEEN] = json.dumps({"whole": gang.started})
                objects += [gang.conf, gang.group, *gang.executors, gang.driver]
            await self._put(objects)
        # The server's cache has them all once it serves the last of each kind.
        for last in (gangs[-1].driver, gangs[-1].group):
            await until_found(self._client, f"{_path(last)}?resourceVersion=0")
        return gangs

    async def add_pending(self):
        """Returns a gang that has just been submitted."""
        gang = self._copy(age=0)
        await self._put([gang.conf, gang.group, gang.driver | {"status": {"phase": "Pending"}}])
        return gang

    async def start(self, gang):
        await self._client.patch(f"{_path(gang.driver)}/status", {"status": gang.driver["status"]})
        await self._put(gang.executors)

    async def end(self, gang, exit_code):
        ended = {"terminated": {"exitCode": exit_code, "finishedAt": _stamp(time.time())}}
        status = status_of(gang.driver, "Failed" if exit_code else "Succeeded", ended, gang.started)
        await self._client.patch(f"{_path(gang.driver)}/status", status)

    async def remove(self, gang):
        """Deletes what a trigger leaves to the worker."""
        for each in (gang.driver, gang.conf):
            with suppress(Refused):
                await self._client.delete(_path(each))

    async def _put(self, objects):
        async with self._etcd.post("http://etcd/v3/kv/txn", json={"success": list(map(_put, objects))}):
            pass

    async def _submit_original(self):
        client, home = self._client, f"/namespaces/{_ORIGINAL}"
        for name in (_ORIGINAL, *self._namespaces):
            await client.create("/api/v1/namespaces", {"metadata": {"name": name}})
        await client.create(f"/api/v1{home}/serviceaccounts", {"metadata": {"name": "spark"}})
        rights = {
            "metadata": {"name": "spark"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "spark", "namespace": _ORIGINAL}],
        }
        await client.create(f"/apis/rbac.authorization.k8s.io/v1{home}/rolebindings", rights)
        job = {
            "application": "local:///opt/job.py",
            "image": "acme/spark:4.0.1",
            "service_account": "spark",
            "namespace": _ORIGINAL,
            "num_executors": EXECUTORS,
            "config_file": str(self._directory / "kubeconfig"),
        }
        workers.log_to(self._directory / "logs/worker.log")
        trigger = await asyncio.to_thread(workers.Task(job, "task-number").run)

        async def stored(root, plural):
            listed = await client.get(f"{root}{home}/{plural}")
            names = [pods.name(each) for each in listed["items"]]
            return [await client.get(f"{root}{home}/{plural}/{name}") for name in names]

        [driver] = await stored("/api/v1", "pods")
        [group] = await stored(f"/apis/{_VOLCANO}/v1beta1", "podgroups")
        [conf] = [
            each for each in await stored("/api/v1", "configmaps") if "spark.properties" in each["data"]
        ]
        executors = [
            await client.create(f"/api/v1{home}/pods", _executor_of(driver, number))
            for number in range(1, EXECUTORS + 1)
        ]
        group["status"] = {"phase": "Running"}
        for pod in (driver, *executors):
            pod.update(status_of(pod, "Running", {"running": {}}, time.time()))
        for each in (driver, *executors, conf, group):
            del each["metadata"]["resourceVersion"]
        # The copies are watched through Airflow's connection, as most jobs are.
        arguments = trigger.serialize()[1] | {"cluster": {"conn_id": "kubernetes_default"}}
        parts = {"trigger": arguments, "driver": driver, "executors": executors, "conf": conf, "group": group}
        return json.dumps(parts)

    def _copy(self, age):
        """No two gangs share an id, since the cache may keep only one copy of what is equal."""
        self._made += 1
        number, started = self._made, int(time.time()) - age
        text = _TIME.sub(_stamp(started), self._original)
        text = _ID.sub(lambda found: f"{int(found[0], 16) ^ number:08x}", text)
        text = text.replace(_ORIGINAL, self._namespaces[number % len(self._namespaces)])
        gang = Gang(**json.loads(text.replace("task-number", f"task-{number}")), started=started)
        gang.trigger["deferred_at"] = started
        # This is the task instance that `deferred_tasks.insert` makes for the gang.
        annotations, task = (
            pods.annotations(gang.driver),
            {"run_id": "run", "task_id": "job", "map_index": number},
        )
        annotations[labels.IDS] = json.dumps(json.loads(annotations[labels.IDS]) | task)
        for index, pod in enumerate([gang.driver, *gang.executors]):
            pod["spec"]["nodeName"] = f"node-{(4 * number + index) % 997}"
        return gang


def status_of(pod, phase, state, started):
    since, name = _stamp(started), pods.spark_container(pod)["name"]
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    container = {"name": name, "image": "acme/spark", "imageID": "", "ready": True, "restartCount": 0}
    states = {key: fields | {"startedAt": since} for key, fields in state.items()}
    return {
        "status": {
            "phase": phase,
            "conditions": [{"type": kind, "status": "True", "lastTransitionTime": since} for kind in kinds],
            "containerStatuses": [container | {"state": states}],
        }
    }


def _stamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _executor_of(driver, number):
    """Makes a pod of the driver's size and shape, which needs no kubelet to confirm its deletion."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pods.name(driver), "uid": pods.uid(driver)}
    annotations = {key: value for key, value in pods.annotations(driver).items() if "sparkgang/" not in key}
    metadata = {
        "name": f"{pods.name(driver)}-exec-{number}",
        "labels": pods.labels(driver) | {"spark-role": "executor", "spark-exec-id": str(number)},
        "annotations": annotations,
        "ownerReferences": [owner],
    }
    container = pods.spark_container(driver) | {"name": "spark-kubernetes-executor"}
    spec = driver["spec"] | {"containers": [container], "terminationGracePeriodSeconds": 0}
    return {"metadata": metadata, "spec": spec}


def _path(obj):
    root = f"/apis/{_VOLCANO}/v1beta1" if obj["kind"] == "PodGroup" else "/api/v1"
    return f"{root}/namespaces/{obj['metadata']['namespace']}/{obj['kind'].lower()}s/{pods.name(obj)}"


def _put(obj):
    resource = f"{_VOLCANO}/podgroups" if obj["kind"] == "PodGroup" else f"{obj['kind'].lower()}s"
    key = f"/registry/{resource}/{obj['metadata']['namespace']}/{pods.name(obj)}"
    encoded = [base64.b64encode(text.encode()).decode() for text in (key, json.dumps(obj))]
    return {"requestPut": dict(zip(("key", "value"), encoded, strict=True))}
