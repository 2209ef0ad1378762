"""Many jobs at once on too few simulated nodes, in two namespaces with no quota and the shipped RBAC."""

import asyncio
import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.sandbox.client import Client, Informer
from tests.support.fault_jobs import run_job, until
from tests.support.scheduler_pods import reserved_for
from tests.support.spaces import Space

#: A gang counts as stalled after twice as long.
PATIENCE = 6
#: Each pod has one core. Twelve are room for three gangs of the average size.
NODES = (3, 3, 3, 3)
#: So many seconds after a gang that never starts, an endless stream is cut off.
LONGEST_STREAM = 150


@dataclass
class Seen:
    """What one watch on all pods has shown."""

    #: For each driver whose Spark has started, in that order: how many of its executors had a node then.
    started: dict = field(default_factory=dict)
    namespaces_started: set = field(default_factory=set)
    #: The drivers that were deleted while Spark ran.
    stopped: set = field(default_factory=set)
    #: By driver: how many executors it has ever had.
    executors: Counter = field(default_factory=Counter)
    drivers: int = 0

    def note(self, change, pod, all_pods):
        if pods.role(pod) == "executor" and change == "ADDED":
            self.executors[pod["metadata"]["ownerReferences"][0]["name"]] += 1
        if pods.role(pod) != "driver":
            return
        self.drivers += change == "ADDED"
        if pods.has_started(pod) and pods.spark_state(pod, "running") and pods.name(pod) not in self.started:
            own = [each for each in all_pods if pods.owners(each) == [pods.uid(pod)]]
            self.started[pods.name(pod)] = sum(pods.is_live(each) and pods.is_bound(each) for each in own)
            self.namespaces_started.add(pod["metadata"]["namespace"])
        if pods.is_deleting(pod) and pods.is_running(pod):
            self.stopped.add(pods.name(pod))


def mixed_sizes(jobs):
    """The executors of each. Two, one in each namespace, need three quarters of the cluster."""
    dice = random.Random(1)
    return [8 if index in (3, 4) else dice.choice([1, 2, 3, 4]) for index in range(jobs)]


def run(space, sizes, script, nodes=NODES, *, apart=0, **settings):
    """Returns each job's ending, and what was seen. The jobs arrive so many seconds `apart`."""

    async def one(submit, index):
        await asyncio.sleep(index * apart)
        return await submit(index % 2, script, num_executors=sizes[index])

    async def all_jobs(submit, _seen):
        return await asyncio.gather(*(one(submit, index) for index in range(len(sizes))))

    return on_nodes(space, nodes, settings, all_jobs)


def beside_a_stream(space, large, *, head_start, work):
    """Small jobs keep coming in the other namespace, until the Spark of the `large` gang has started.

    Returns all endings, what was seen, and how long that gang waited.
    """
    dice, small = random.Random(1), []

    async def stream(submit):
        while True:
            script = {"workSeconds": dice.randint(work // 2, work * 3 // 2)}
            small.append(asyncio.create_task(submit(1, script, num_executors=dice.choice([1, 2, 3]))))
            await asyncio.sleep(2)

    async def all_jobs(submit, seen):
        arriving = asyncio.create_task(stream(submit))
        await asyncio.sleep(head_start)
        began = time.monotonic()
        gang = asyncio.create_task(submit(0, {"workSeconds": 1}, **large))
        with suppress(TimeoutError):
            await until(lambda: space.namespace in seen.namespaces_started, LONGEST_STREAM)
        waited = time.monotonic() - began
        arriving.cancel()
        return await asyncio.gather(gang, *small), waited

    (endings, waited), seen = on_nodes(space, NODES, {"early_executors": True}, all_jobs)
    return endings, seen, waited


def on_nodes(space, nodes, settings, all_jobs):
    """Returns what `all_jobs(submit, seen)` does, and what was seen. `submit` takes a namespace's index."""
    sandbox = space.sandbox
    spaces = [space, Space(sandbox, sandbox.create_namespace(f"{space.namespace}-other"))]
    node_fields, placement = reserved_for(space.namespace)
    job = {f"{role}_pod_template": {"spec": placement} for role in ("driver", "executor")}
    job |= {"image": "acme/spark:4.3.0", "scheduler": "kubernetes", "get_usage": False, **settings}
    with ExitStack() as stack:
        for number, cores in enumerate(nodes):
            sandbox.add_node(f"{space.namespace}-{number}", cores, **node_fields)
            stack.callback(sandbox.remove_node, f"{space.namespace}-{number}")
        found = asyncio.run(_watched(spaces, job, all_jobs))
        for each in spaces:
            each.assert_released()
    return found


async def _watched(spaces, job, all_jobs):
    seen, namespaces = Seen(), [space.namespace for space in spaces]

    def note(change, pod):
        if pod["metadata"]["namespace"] in namespaces:
            seen.note(change, pod, informer.objects.values())

    async def submit(where, script, log=None, **size):
        space = spaces[where]
        settings = space.job(script, **size, **job)
        return await run_job(space.kubeconfig, settings, log, patience=PATIENCE)

    async with Client.of(spaces[0].sandbox.directory) as client:
        informer = Informer(client, "/api/v1/pods", note)
        watching = asyncio.create_task(informer.run())
        try:
            await informer.synced.wait()
            return await all_jobs(submit, seen), seen
        finally:
            watching.cancel()
