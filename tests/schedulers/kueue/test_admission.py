"""Creation and clean-up on the real API server. Each test gives Kueue's few answers itself."""

import asyncio
import json
from contextlib import contextmanager, suppress
from functools import partial

import pytest

from airflow_provider_sparkgang import Kueue
from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.common.findings import Failure
from airflow_provider_sparkgang.job.identity import TaskIdentity
from airflow_provider_sparkgang.job.spec import SubmitContext, make_spec
from airflow_provider_sparkgang.kube.api import connect
from airflow_provider_sparkgang.kube.config import ClusterConfig
from airflow_provider_sparkgang.lifecycle import run as lifecycle
from airflow_provider_sparkgang.lifecycle import start
from airflow_provider_sparkgang.lifecycle.task import Task
from tests.support.failures import assert_says, beside, created
from tests.support.fault_proxy import Hold
from tests.support.kueue_answers import KEY, without_writing_workloads
from tests.support.polling import eventually

FULL = "couldn't assign flavors to pod set executor: "
FULL += "insufficient unused quota for cpu in flavor a, 2 more needed"
FOREVER = {"workSeconds": "forever"}
DYNAMIC = {"spark.dynamicAllocation.enabled": True, "spark.dynamicAllocation.maxExecutors": 3}


class Try:
    """One try of a task in a thread, and its log."""

    def __init__(self, space, job, number=1, task="sales", kubeconfig=None, patience=60):
        context = SubmitContext(TaskIdentity("test", "dag", task, "run", try_number=number, max_tries=9))
        self._spec = make_spec({"scheduler": Kueue("etl")} | job, context)
        self._config = ClusterConfig(config_file=kubeconfig or space.kubeconfig, patience=patience)
        self.log, self.finding = "", None

    def say(self, line):
        self.log += f"{line}\n"

    note = driver_log = say

    def fold(self, title, body):
        self.say(f"{title}\n{body}")

    def logs(self, words):
        with suppress(AssertionError):
            eventually(lambda: words in self.log or self.finding, seconds=60)
        assert words in self.log, (self.log, self.finding)

    @contextmanager
    def running(self, steps=lifecycle.run):
        """A cancelled `lifecycle.run` cleans up, as for a clear. A cancelled `start` is a killed worker."""

        async def run():
            async with connect(self._config) as api:
                task = asyncio.create_task(steps(api, Task(self._spec, self)))
                self.cancel = partial(task.get_loop().call_soon_threadsafe, task.cancel)
                try:
                    self.finding = getattr(await task, "finding", None)
                except Failure as failure:
                    self.finding = failure.errors[0]
                except asyncio.CancelledError:
                    self.say("cancelled")

        with beside(lambda: asyncio.run(run())):
            try:
                yield self
            except BaseException as problem:
                problem.add_note(self.log)
                with suppress(RuntimeError):  # it has ended
                    self.cancel()
                raise


def submit_only(api, task):
    return start.start(api, task, None)


def test_a_job_waits_in_line_behind_a_holder_and_then_runs_and_leaves_nothing(space, kueue):
    where = {"namespace": space.namespace}
    with Try(space, space.job(FOREVER, wait_for_completion=False), task="holder").running():
        kueue.adopt(holder := kueue.driver())
        kueue.admit(holder)
    assert not kueue.seeds()

    with Try(space, space.job(priority_class=space.priority_class(7))).running() as attempt:
        driver = kueue.driver(other_than=holder)
        assert not kueue.seeds()
        workload = kueue.adopt(driver)
        [seed] = kueue.seeds()
        kueue.say(driver, QuotaReserved=FULL)
        attempt.logs("1st in line (an estimate); held by dag.holder (3 cores")
        attempt.logs("the gang needs 3 cores, 4.2 GiB; 2 cores more must come free in flavor a")
        rows, why = space.hook().queue(**where)["jobs"], space.hook().status("dag.sales", **where)
        holds = [job["holds"].get("cpu") for job in space.hook().sweep(**where)["jobs"]]
        assert space.hook().kill(pods.name(holder), **where)
        kueue.admit(driver)

    assert attempt.finding is None
    assert_says(attempt.log, "Queued as the provider's own Workload", "driver and 2 executors running")
    assert (workload["spec"]["priority"], workload["spec"]["priorityClassRef"]["kind"]) == (
        7,
        "PriorityClass",
    )
    assert (workload["metadata"]["finalizers"], pods.owners(seed)) == (
        [f"{KEY}resource-in-use"],
        [pods.uid(driver)],
    )
    assert [(row["task"], row["state"], row["position"], row["priority"]) for row in rows] == [
        ("dag.holder", "running", None, 0),
        ("dag.sales", "waiting", 1, 7),
    ]
    assert_says(rows[1]["reason"] + why["reason"], "2 cores more must come free", "held by dag.holder")
    assert sorted(holds) == ["2", "3"]
    kueue.assert_released()


@pytest.mark.parametrize("why", ["Airflow may not create", "Kueue did not adopt", "podset-required-topology"])
def test_kueue_writes_the_workload_from_full_size_seeds(space, kueue, why):
    reader = space.account("reader", "required", "kueue", change=without_writing_workloads)
    how = {"kubeconfig": reader} if "Airflow" in why else {"patience": 3}
    asked = {f"spark.kubernetes.executor.annotation.{KEY}{why}": "zone"} if "topology" in why else {}

    with Try(space, space.job(FOREVER, DYNAMIC | asked), **how).running() as attempt:
        seeds = kueue.write_workload(driver := kueue.driver(), 3)
        queued = kueue.driver()
        kueue.admit(driver)
        eventually(lambda: not kueue.seeds())
        admitted = kueue.driver()
        space.sandbox.finish(space.namespace, pods.name(driver))

    def counts(pod):
        return [pods.annotations(pod)[f"{KEY}pod-group-{key}"] for key in ("total-count", "fast-admission")]

    assert attempt.finding is None
    assert_says(attempt.log, why, "from 3 full-size seeds")
    assert [counts(pod) for pod in (queued, *seeds, admitted)] == [["4", "false"]] * 4 + [["1", "true"]]
    assert len(created(space, "workloads")) == ("Kueue" in why)
    space.assert_released()


def test_an_executor_without_a_node_is_taken_out_of_kueues_count_each_time(space, kueue):
    def not_ready_since(stamp):
        conditions = [
            {"type": kind, "status": status, "lastTransitionTime": stamp}
            for kind, status in (("QuotaReserved", "True"), ("Admitted", "True"), ("PodsReady", "False"))
        ]
        kueue.api.patch(kueue.path("workloads", pods.name(workload)), {"status": {"conditions": conditions}})

    def add_executor(name):
        executor = json.loads(pods.annotations(driver)["sparkgang/executor"])
        executor["metadata"] |= {"name": name, **pods.owned_by(driver)}
        executor["spec"]["nodeSelector"] = {"no": "node"}
        space.api.create(space.path("pods"), executor)

    def annotations(name):
        return pods.annotations(space.api.get(space.path("pods", name)))

    with Try(space, space.job(FOREVER, keep_driver="always"), patience=4).running() as attempt:
        workload = kueue.adopt(driver := kueue.driver())
        kueue.admit(driver)
        attempt.logs("driver and 2 executors running")
        for name, stamp in (("first", "2020-01-01T00:00:00Z"), ("second", "2020-01-02T00:00:00Z")):
            add_executor(name)
            not_ready_since(stamp)
            eventually(lambda name=name: annotations(name)[f"{KEY}role-hash"] == "executor-not-ready")
        lowered = annotations(pods.name(driver))
        space.sandbox.finish(space.namespace, pods.name(driver))

    assert attempt.finding is None
    assert [lowered[f"{KEY}pod-group-{key}"] for key in ("total-count", "serving")] == ["1", "true"]
    assert f"{KEY}pod-group-serving" not in annotations(pods.name(driver))
    assert attempt.log.count("EvictionAhead") == 1


def test_the_workload_of_a_kept_driver_is_left_for_kueue_to_finish(space, kueue, monkeypatch):
    """Deleting it would delete the driver."""
    with Try(space, space.job({"exitCode": 3}, DYNAMIC)).running() as attempt:
        kueue.adopt(driver := kueue.driver())
        kueue.admit(driver)

    [kept] = space.drivers()
    assert (attempt.finding.code, len(kueue.workloads())) == ("DriverFailed", 1)
    assert [f"{KEY}pod-group-serving" in pods.annotations(each) for each in (driver, kept)] == [True, False]
    space.assert_released()
    monkeypatch.setenv("AIRFLOW__SPARKGANG__KEEP_DRIVER_FOR", "0")
    space.hook().sweep(namespace=space.namespace, delete=True)
    assert not kueue.workloads() + space.drivers()


def test_preemption_queues_a_job_again_until_its_driver_has_started_and_then_fails_it(space, kueue):
    job = space.job(FOREVER, {"spark.kubernetes.node.selector.later": space.namespace})
    with Try(space, job).running() as attempt:
        kueue.adopt(first := kueue.driver())
        kueue.admit(first)
        attempt.logs("for a node for the driver")
        kueue.preempt(first)
        kueue.adopt(second := kueue.driver(other_than=first))
        space.api.patch("/api/v1/nodes/node-1", {"metadata": {"labels": {"later": space.namespace}}})
        kueue.admit(second)
        attempt.logs("driver and 2 executors running")
        kueue.preempt(second)

    assert_says(attempt.log, "will queue again", "Preempted to accommodate")
    assert (attempt.finding.code, attempt.finding.cause) == ("DriverLost", "preempted")
    assert len([name for name in created(space, "pods") if name.endswith("-driver")]) == 2
    kueue.assert_released()


@pytest.mark.parametrize("code", [None, "DriverLost", "QuotaTooSmall"])
def test_a_queued_job_that_is_cleared_deleted_by_hand_or_too_large_leaves_nothing(space, kueue, code):
    with Try(space, space.job()).running() as attempt:
        kueue.adopt(driver := kueue.driver())
        attempt.logs("for queue etl")
        if code == "DriverLost":
            space.api.delete(space.path("pods", pods.name(driver)))
        elif code:
            kueue.say(driver, QuotaReserved=FULL.replace("unused ", ""))
        else:
            attempt.cancel()

    assert (attempt.finding and attempt.finding.code) == code
    kueue.assert_released()


def test_a_class_that_kueue_does_not_find_fails_the_job_before_it_is_queued(space, kueue):
    job = space.job(scheduler=Kueue("etl", "typo"), skip_checks=["MissingDependency"])
    with Try(space, job, patience=6).running() as attempt:
        owner = pods.owned_by(driver := kueue.driver())
        kueue.api.patch(
            kueue.path("workloads", pods.labels(driver)[f"{KEY}pod-group-name"]), {"metadata": owner}
        )

    assert_says(str(attempt.finding), "MissingDependency", "has not found the WorkloadPriorityClass typo")
    kueue.assert_released()


def test_the_retry_of_a_worker_that_is_killed_at_each_write_replaces_or_adopts_its_job(space, kueue, proxy):
    job, driver = space.job(), None
    writes = [
        *(("create", "workloads", 1), ("create", "pods", 1), ("patch", "pods", 1), ("create", "pods", 2)),
        *(("patch", "workloads", 1), ("create", "configmaps", 1)),
    ]
    for number, (verb, resource, nth) in enumerate(writes, 1):
        countdown = iter(range(nth - 1, -1, -1))
        held = Hold(answer=True)
        proxy.inject(held, verb=verb, resource=resource, when=lambda _, left=countdown: next(left) == 0)
        with Try(space, job, number, kubeconfig=proxy.kubeconfig).running(submit_only) as attempt:
            if number > 2:
                driver = kueue.driver(other_than=driver)
                name = pods.labels(driver)[f"{KEY}pod-group-name"]
                kueue.api.patch(kueue.path("workloads", name), {"metadata": pods.owned_by(driver)})
            assert held.reached.wait(60)
            attempt.cancel()
            held.release.set()
        driver = next(iter(space.drivers()), None)
        assert (len(kueue.workloads()), len(space.drivers())) == (1, number > 1)
        assert len(kueue.seeds()) == (number > 3)

    with Try(space, job, 7).running(submit_only):
        kueue.adopt(driver := kueue.driver(other_than=driver))
    with Try(space, job, 8).running() as attempt:
        attempt.logs(f"Adopting driver {pods.name(driver)}")
        kueue.admit(driver)

    assert attempt.finding is None
    kueue.assert_released()


@pytest.mark.real_spark
def test_spark_submit_gives_its_pods_the_same_group(space, kueue):
    with Try(space, space.job(submitter="spark-submit", keep_driver="always")).running() as attempt:
        workload = kueue.adopt(driver := kueue.driver())
        kueue.admit(driver)

    assert attempt.finding is None
    assert_says(attempt.log, f"own Workload {pods.name(workload)}", "driver and 2 executors running")
    space.assert_released()
