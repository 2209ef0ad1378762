"""The simulated node, Spark and Volcano for jobs with early executors, and seeded histories of such jobs.

python -m tests.support.virtual.early SEED    prints one timeline
"""

import math
import sys
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from tests.support.virtual import histories, invariants, simulation
from tests.support.virtual.clock import EPOCH
from tests.support.virtual.network import Forbid
from tests.support.virtual.node import Node, _role
from tests.support.virtual.schedulers import _GROUP, Schedulers, _annotation, _cpu
from tests.support.virtual.store import is_finished, name_of

EARLY = {"early_executors": True, "image": "spark:4.3.0"}
NOT_WHOLE = "Spark started before its gang was placed"


def _hold(pod):
    last = pod["spec"].get("initContainers", [{"name": ""}])[-1]
    return last if last["name"].startswith("wait-for-") else None


class EarlyNode(Node):
    def __init__(self, server):
        super().__init__(server)
        #: By uid: the pods whose wait has begun and has not ended, each with its conf.
        self._holding = {}
        #: The drivers whose Spark started without the whole gang on nodes.
        self.started_short = []

    def _admit(self, pod, dry_run):
        super()._admit(pod, dry_run)
        run = self.run_of(pod) if _role(pod) == "executor" and _hold(pod) and not dry_run else None
        if not run:
            return
        pod["metadata"].setdefault("annotations", {})["simulated/executors"] = _hold(run.pod)["args"][1]
        delays = (math.inf,) if run.script.executors == "unplaced" else run.script.executor_delays
        if delay := delays[min(len(self._executors(run)), len(delays) - 1)]:
            pod["spec"]["nodeSelector"] = {"pool": "none"}
            self._clock.after(delay, self._give_a_node, name_of(pod))

    def _give_a_node(self, name):
        if pod := self._store.objects["pods"].get(name):
            self._store.update("pods", pod, {"spec": {"nodeSelector": None}})

    def _pod_changed(self, change):
        super()._pod_changed(change)
        run = self.run_of(change.new or change.old)
        if run and _hold(run.pod) and run.started == math.inf and run.deleted_by is None:
            # The job is queued until all of it has a node.
            run.bound = min(run.bound, self._clock.now) if self._is_placed(run) else math.inf

    def _is_placed(self, run):
        live = [pod for pod in self._executors(run) if not is_finished(pod)]
        driver = self._store.latest("pods", run.pod) or run.pod
        placed = sum("nodeName" in pod["spec"] for pod in (driver, *live))
        return placed > int(_hold(run.pod)["args"][1])

    def _start(self, pod, conf):
        if not _hold(pod):
            super()._start(pod, conf)
        elif (pod := self._store.latest("pods", pod)) and "deletionTimestamp" not in pod["metadata"]:
            self._holding[pod["metadata"]["uid"]] = pod, conf
            self._set_hold(pod, {"running": {"startedAt": self._store.timestamp()}})
            left = int(_hold(pod)["args"][2]) - EPOCH - self._clock.now
            self._clock.after(max(left, 2), self._give_up, pod)
            self._clock.after(1, self._release, self.run_of(pod))

    def _set_hold(self, pod, state, **status):
        statuses = [{"name": _hold(pod)["name"], "state": state}]
        self._store.update("pods", pod, {"status": {"initContainerStatuses": statuses, **status}})

    def _waiting(self, pods):
        current = filter(None, (self._store.latest("pods", pod) for pod in pods))
        return [pod for pod in current if pod["metadata"]["uid"] in self._holding]

    def _release(self, run):
        executors = self._waiting(self._executors(run))
        if run.asked < math.inf and run.is_running:
            for pod in executors:
                self._pass(pod)
        service, wanted, _ = _hold(run.pod)["args"]
        if len(executors) >= int(wanted) and service.partition(".")[0] in self._store.objects["services"]:
            for driver in self._waiting([run.pod]):
                self.started_short += [run] * (not self._is_placed(run))
                self._pass(driver)

    def _pass(self, pod):
        _, conf = self._holding.pop(pod["metadata"]["uid"])
        if "deletionTimestamp" not in pod["metadata"]:
            self._set_hold(pod, {"terminated": {"exitCode": 0, "finishedAt": self._store.timestamp()}})
            self._clock.after(1, super()._start, pod, conf)

    def _give_up(self, pod):
        for waiting in self._waiting([pod]):
            del self._holding[pod["metadata"]["uid"]]
            self._set_hold(waiting, {"terminated": {"exitCode": 75, "reason": "Error"}}, phase="Failed")

    def _allocate(self, run, conf, numbers):
        super()._allocate(run, conf, numbers)
        if _hold(run.pod) and run.is_running:
            self.print(run, "INFO ExecutorPodsAllocator: Going to request 2 executors from Kubernetes")
            self._clock.after(1, self._release, run)


class GangSchedulers(Schedulers):
    #: kube-scheduler does so while pods keep ending, since those that have often failed then are in backoff.
    tries_new_pods_first = False
    #: What it says of each pod without a node, in place of a lack of room.
    why_unschedulable = None

    def _unschedulable(self, pod, message):
        super()._unschedulable(pod, self.why_unschedulable or message)

    def _cycle(self):
        if self.tries_new_pods_first:
            for pod in reversed(self._store.all("pods")):
                if "nodeName" not in pod["spec"] and not is_finished(pod):
                    self._place(pod)
        super()._cycle()

    def _volcano(self, pod):
        """Places a pod only if at least `minMember` of its group then have a node."""
        group = self._store.objects["podgroups"].get(_annotation(pod, _GROUP))
        if group and group["spec"]["minMember"] > 1:
            members = [
                each for each in self._store.all("pods") if _annotation(each, _GROUP) == name_of(group)
            ]
            possible = [
                each for each in members if not is_finished(each) and "nodeSelector" not in each["spec"]
            ]
            missing = _cpu(each for each in possible if "nodeName" not in each["spec"])
            if len(possible) < group["spec"]["minMember"] or missing > self._free():
                self._unschedulable(pod, "pod group is not ready, 1 Pending")
                return
        super()._volcano(pod)


@contextmanager
def _installed():
    with patch.multiple(simulation, Node=EarlyNode, Schedulers=GangSchedulers):
        yield


@contextmanager
def simulate(**options):
    with _installed(), simulation.simulate(**options) as world:
        yield world
        assert not world.node.started_short, NOT_WHOLE


def hide_other_namespaces(world):
    """As required.yaml does without optional.yaml."""
    world.network.inject(
        Forbid(), times=math.inf, verb="list", resource="leases", when=lambda each: each.namespace is None
    )


class EarlyHistory(histories.History):
    def _submit(self):
        super()._submit()
        task = self._world.airflow.tasks[-1]
        task.arguments |= EARLY
        if task.arguments["scheduler"] == "yunikorn":
            task.arguments["scheduler"] = "kubernetes"

    def _script(self, startup_timeout):
        """The simulated webhook refuses only what preflight has let pass, which is no longer a job's fate."""
        script = super()._script(startup_timeout)
        return replace(script, executors="placed") if script.executors == "denied" else script

    def _troubles(self):
        return super()._troubles() | {self._worker_dies_among_the_executors: 6, self._executor_is_lost: 4}

    def _worker_dies_among_the_executors(self):
        airflow, otherwise = self._world.airflow, self._world.airflow.dies_at
        created = self._dice.choice([0, 1, 2])

        def dies_at(worker, request):
            pods = list(self._world.store.all("pods"))
            return (worker.number == 1 and len(pods) == 1 + created) or otherwise(worker, request)

        airflow.dies_at = dies_at

    def _executor_is_lost(self):
        """While the gang still waits for another."""

        def lose():
            store = self._world.store
            for pod in list(store.all("pods")):
                run = self._world.node.run_of(pod)
                if _role(pod) == "executor" and run and run.bound == math.inf and _hold(pod):
                    store.discard("pods", pod, "a node drain")
                    return

        self._change_first_scripts(executor_delays=(0, 60))
        self._clock.at(self._dice.uniform(10, 50), lose)


def play(seed):
    with _installed():
        world, violations = histories.play(seed, kind=EarlyHistory)
    return world, [
        *violations,
        *(invariants.Violation(NOT_WHOLE, str(run)) for run in world.node.started_short),
    ]


if __name__ == "__main__":
    played, found = play(int(sys.argv[1]))
    print(played.report(found))
