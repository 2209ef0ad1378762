"""Real Kueue, always behind a full queue: an empty one hides a group that Kueue would never admit later.

These skip unless the cluster has Kueue, with its pod integration on for new namespaces. One also needs a
short `waitForPodsReady.timeout` in Kueue's configuration, and its seconds in SPARKGANG_NODE_KUEUE_TIMEOUT.
"""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from kubernetes import client

from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.sandbox.local_airflow import LocalAirflow
from tests.e2e.node.namespace import CONF, JOBS, SPARKGANG
from tests.support.failures import assert_says, beside
from tests.support.kueue_answers import API, KEY, cluster_queue, without_writing_workloads
from tests.support.polling import eventually
from tests.support.spaces import RBAC

pytestmark = [pytest.mark.node_slow, pytest.mark.timeout(1200)]

#: Each pod requests 100m, so this is the quota for a driver and two executors.
GANG = 300
TWO = {"spark.executor.instances": 2}
DYNAMIC = {"spark.dynamicAllocation.enabled": "true", "spark.dynamicAllocation.maxExecutors": 2}


class Queue:
    """The LocalQueue `etl` of a namespace, which a pod of somebody else fills until `open`."""

    def __init__(self, namespace, folder):
        self.namespace, self.name, self._folder = namespace, namespace.name, folder
        self.kubeconfig = self.account("airflow")

    def kubectl(self, *arguments, given=None):
        own = ["--kubeconfig", os.environ["SPARKGANG_NODE_KUBECONFIG"], "-n", self.name]
        return subprocess.check_output(["kubectl", *own, *arguments], input=given, text=True)

    def apply(self, kind, name, labels=None, version=API, **fields):
        metadata = {"name": name, "labels": labels or {}}
        body = json.dumps({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})
        self.kubectl("apply", "-f", "-", given=body)
        if kind in ("ResourceFlavor", "ClusterQueue", "WorkloadPriorityClass", "Topology"):
            self.namespace.callback(self.kubectl, "delete", "--wait=false", "--ignore-not-found", kind, name)

    def list(self, kind, *flags):
        return json.loads(self.kubectl("get", kind, "-o", "json", *flags))["items"]

    def account(self, name, change=lambda rules: rules):
        """A kubeconfig with the permissions that the docs ask for."""
        self.kubectl("create", "serviceaccount", name)
        text = "\n---\n".join((RBAC / f"{file}.yaml").read_text() for file in ("required", "kueue"))
        documents = list(yaml.safe_load_all(text.replace("namespace: spark", f"namespace: {self.name}")))
        for document in documents:
            document["metadata"]["name"] += f"-{self.name}-{name}"
            if "rules" in document:
                document["rules"] = change(document["rules"])
            else:
                document["roleRef"]["name"] = document["metadata"]["name"]
                document["subjects"] = [{"kind": "ServiceAccount", "name": name, "namespace": self.name}]
        self.kubectl("apply", "-f", "-", given=yaml.safe_dump_all(documents))
        config = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
        config["users"][0]["user"] = {"token": self.kubectl("create", "token", name).strip()}
        (path := self._folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return path

    def fill(self, gangs=1, flavor=None):
        size = f"{GANG * gangs}m"
        spec = cluster_queue(**{self.name: size}) | {"preemption": {"withinClusterQueue": "LowerPriority"}}
        [group] = spec["resourceGroups"]
        group["coveredResources"].append("memory")
        group["flavors"][0]["resources"].append({"name": "memory", "nominalQuota": "64Gi"})
        self.apply("ResourceFlavor", self.name, spec=flavor or {})
        self.apply("ClusterQueue", self.name, spec=spec)
        self.apply("LocalQueue", "etl", spec={"clusterQueue": self.name})
        container = self.namespace.container("a", "sleep infinity") | {
            "resources": {"requests": {"cpu": size}}
        }
        spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
        self.apply("Pod", "notebook", {f"{KEY}queue-name": "etl"}, "v1", spec=spec)
        eventually(lambda: self.status().get("admittedWorkloads") == 1)

    def open(self):
        self.kubectl("delete", "pod", "notebook")

    def status(self):
        return self.list("localqueues", "--field-selector=metadata.name=etl")[0].get("status", {})

    def submit(self, name, *flags, rounds="2", conf=TWO, kubeconfig=None, **driver):
        """With `rounds=None` the driver only sleeps."""
        script = (JOBS / "executors_without_spark.py").read_text()
        command = ["python3", "-c", script, rounds] if rounds else ["tini", "--", "bash", "-c", "sleep 9999"]
        own = ["--kubeconfig", kubeconfig or self.kubeconfig, "--scheduler=kueue", "--scheduler-queue=etl"]
        own += ["--queue-timeout=10m"]
        return self.namespace.submit(
            "driver_only.py",
            driver={"containers": [{"name": "spark", "command": command}], **driver},
            conf=conf,
            flags=[*own, f"--name={name}", *flags],
        )

    def driver(self, name):
        return next(iter(self.list("pods", "-l", f"spark-app-name={name},spark-role=driver")), None)

    def workload(self, driver):
        group = pods.labels(driver)[f"{KEY}pod-group-name"]
        return self.list("workloads", f"--field-selector=metadata.name={group}")[0]

    def add_executor(self, driver, name, script="sleep 9999", **spec):
        """Creates one in the place of a driver that only sleeps."""
        executor = json.loads(pods.annotations(driver)["sparkgang/executor"])
        executor["metadata"] |= {"name": name, **pods.owned_by(driver)}
        executor["spec"] |= {"terminationGracePeriodSeconds": 0, **spec}
        executor["spec"]["containers"][-1] |= {"command": ["bash", "-c", script], "args": []}
        self.kubectl("create", "-f", "-", given=json.dumps(executor))

    def command(self, name, *arguments):
        own = ["--json", "--kubeconfig", self.kubeconfig, "-n", self.name]
        return json.loads(subprocess.run([SPARKGANG, name, *own, *arguments], stdout=subprocess.PIPE).stdout)

    @contextmanager
    def history(self):
        """Every state of every pod, in order, once the block has ended."""
        own = ["--kubeconfig", os.environ["SPARKGANG_NODE_KUBECONFIG"]]
        path, changes = f"/api/v1/namespaces/{self.name}/pods?watch=1", []
        with (
            subprocess.Popen(["kubectl", *own, "get", "--raw", path], stdout=subprocess.PIPE) as watch,
            beside(lambda: changes.extend(json.loads(line) for line in watch.stdout if line.endswith(b"\n"))),
        ):
            try:
                yield changes
            finally:
                watch.terminate()

    def assert_nothing_is_left(self):
        def left():
            return [pods.name(each) for kind in ("pods", "workloads") for each in self.list(kind)]

        try:
            eventually(lambda: not left() and self.status()["reservingWorkloads"] == 0)
        except AssertionError:
            raise AssertionError(f"left: {left()}, and the queue says {self.status()}") from None


def peaks(changes):
    """The most gangs and the most millicores at one time.

    A gang counts until one of its executors has ended, since Kueue then gives that quota to the next.
    """
    placed, ending, gangs, cpu = {}, set(), 0, 0
    for change in changes:
        pod, gang = change["object"], pods.labels(change["object"]).get(f"{KEY}pod-group-name")
        placed.pop(pods.uid(pod), None)
        if change["type"] != "DELETED" and pods.role(pod) and pods.is_bound(pod) and not pods.has_ended(pod):
            placed[pods.uid(pod)] = gang
        elif pods.role(pod) and pods.has_ended(pod):
            ending.add(gang)
        gangs, cpu = max(gangs, len(set(placed.values()) - ending)), max(cpu, 100 * len(placed))
    return gangs, cpu


@pytest.fixture
def queue(namespace, tmp_path):
    groups = client.ApisApi(namespace.api.api_client).get_api_versions().groups
    if API not in {each.group_version for group in groups for each in group.versions}:
        pytest.skip(f"The cluster has no Kueue that serves {API}.")
    return Queue(namespace, tmp_path)


def test_two_real_spark_jobs_take_turns_through_real_airflow(queue, tmp_path):
    queue.fill()
    queue.kubectl("create", "configmap", "job", f"--from-file={JOBS / 'total.py'}")
    container = {"name": "spark", "volumeMounts": [{"name": "job", "mountPath": "/opt/job"}]}
    spec = {"containers": [container], "volumes": [{"name": "job", "configMap": {"name": "job"}}]}
    conf = {"namespace": queue.name, "conf": CONF | TWO, "template": {"spec": spec}}
    dags = Path(__file__).with_name("dags")

    with LocalAirflow(tmp_path / "airflow", dags, queue.kubeconfig) as airflow, queue.history() as changes:
        run = airflow.trigger("turns", conf)

        def states():
            return [task["state"] for task in run.tasks().values()]

        def log(task):
            return "\n".join(str(record["event"]) for record in run.log(task))

        for task in ("native", "spark-submit"):
            airflow.wait(lambda task=task: "held by pod notebook" in log(task), f"{task} to wait", pause=2)
        assert states() == ["deferred"] * 2
        rows = queue.command("queue")["jobs"]
        queue.open()
        airflow.wait(lambda: set(states()) <= {"success", "failed"}, "both jobs", 800, pause=5)

        for task in ("native", "spark-submit"):
            print(log(task)[-3000:])
            assert_says(
                log(task),
                "own Workload",
                "more must come free",
                "driver and 2 executors running",
                "total 5050",
            )
        assert states() == ["success"] * 2

    assert [(row["state"], row["position"]) for row in rows] == [
        ("running", None),
        ("waiting", 1),
        ("waiting", 2),
    ]
    assert peaks(changes) == (1, GANG)
    queue.assert_nothing_is_left()


def test_an_urgent_job_preempts_one_that_runs_and_one_that_has_not_started_queues_again(queue):
    queue.fill()
    for name, value in (("high", 100), ("highest", 200)):
        queue.apply("WorkloadPriorityClass", f"{queue.name}-{name}", value=value)
    running = queue.submit("low", rounds=None)
    running.wait_for_log("more must come free")
    queue.open()
    running.wait_for_log("the driver runs")

    wait = queue.namespace.container("wait", "trap 'exit 1' TERM; until [ -e /go/now ]; do sleep 1; done")
    slow = queue.submit(
        "slow",
        f"--workload-priority-class={queue.name}-high",
        initContainers=[wait | {"volumeMounts": [{"name": "go", "mountPath": "/go"}]}],
        volumes=[{"name": "go", "configMap": {"name": "go", "optional": True}}],
    )
    [failure, *_] = running.result()["findings"]
    slow.wait_for_log("the driver is starting on node")
    urgent = queue.submit("urgent", f"--workload-priority-class={queue.name}-highest")
    slow.wait_for_log("will queue again")
    queue.kubectl("create", "configmap", "go", "--from-literal=now=")

    assert (failure["code"], failure["cause"]) == ("DriverLost", "preempted")
    assert "Kueue preempted the job" in failure["message"]
    urgent.succeeds()
    slow.succeeds()
    queue.assert_nothing_is_left()


def test_twenty_jobs_race_for_room_for_two_by_both_ways_in(queue):
    queue.fill(gangs=2)
    accounts = [queue.kubeconfig, queue.account("reader", without_writing_workloads)]

    with queue.history() as changes:
        jobs = [queue.submit(f"job-{number}", kubeconfig=accounts[number % 2]) for number in range(20)]
        for job in jobs:
            job.wait_for_log("Submitted")
        eventually(lambda: queue.status()["pendingWorkloads"] == 20)
        queue.open()
        for job in jobs:
            job.succeeds()

    assert ["with one seed" in job.log for job in jobs] == [True, False] * 10
    assert ["from 2 full-size seeds" in job.log for job in jobs] == [False, True] * 10
    drivers = {pods.uid(each["object"]) for each in changes if pods.role(each["object"]) == "driver"}
    assert (len(drivers), *peaks(changes)) == (20, 2, 2 * GANG)
    queue.assert_nothing_is_left()


@pytest.mark.parametrize("change", [list, without_writing_workloads], ids=["one seed", "full-size seeds"])
def test_a_job_scales_down_and_up_again_and_its_kept_driver_holds_no_quota(queue, change):
    queue.fill()
    account, conf = queue.account("own", change), DYNAMIC | {"spark.executor.instances": 0}
    job = queue.submit("a", "--keep-driver=always", rounds="2,1,2", conf=conf, kubeconfig=account)
    job.wait_for_log("more must come free")
    queue.open()

    job.wait_for_log("round 0 had 2 executors")
    eventually(lambda: pods.condition(queue.list("workloads")[0], "PodsReady").get("status") != "False")
    job.succeeds()

    assert "round 2 had 2 executors" in job.log
    eventually(lambda: queue.status()["reservingWorkloads"] == 0)
    assert [pods.phase(pod) for pod in queue.list("pods")] == ["Succeeded"]
    queue.command("sweep", "--delete")
    queue.assert_nothing_is_left()


def test_with_no_client_a_job_still_runs_and_frees_its_quota_and_a_deleted_driver_leaves_nothing(queue):
    queue.fill()
    for name in ("deleted", "runs"):
        job = queue.submit(name)
        job.wait_for_log("more must come free")
        job.kill()

    queue.kubectl("delete", "pod", "-l", "spark-app-name=deleted,spark-role=driver", "--timeout=60s")
    eventually(lambda: queue.status()["pendingWorkloads"] == 1)
    queue.open()
    eventually(
        lambda: [pods.phase(pod) for pod in queue.list("pods", "-l", "spark-role=driver")] == ["Succeeded"]
    )
    eventually(lambda: queue.status()["reservingWorkloads"] == 0)

    [job] = queue.command("sweep")["jobs"]
    assert (job["state"], job["holds"]) == ("unreported", {})
    queue.command("sweep", "--delete", job["application_id"])
    queue.assert_nothing_is_left()


def test_what_can_never_start_fails_in_preflight_or_on_kueues_answer(queue):
    queue.fill()
    reader, large = queue.account("reader", without_writing_workloads), {"spark.executor.instances": 3}
    blind = queue.account("blind", lambda rules: [r for r in rules if "clusterqueues" not in r["resources"]])

    assert "allows 0.3" in queue.submit("a", conf=large).fails("QuotaTooSmall")
    # Each account tries twice, since Kueue remembers the shape of the last one.
    for name, account in (("b", reader), ("b2", reader), ("b3", blind), ("b4", blind)):
        message = queue.submit(name, conf=large, kubeconfig=account).fails("QuotaTooSmall")
        assert f"asks flavor {queue.name} for 0.4 cores" in message
        assert "it allows 0.3" in message
    assert "These exist: etl" in queue.submit("c", "--scheduler-queue=typo").fails("QueueInvalid")
    no_class = queue.submit("d", "--workload-priority-class=typo", "--api-patience=20", kubeconfig=blind)
    assert "has not found the WorkloadPriorityClass typo" in no_class.fails("MissingDependency")
    queue.kubectl("patch", "localqueue", "etl", "--type=merge", "-p", '{"spec": {"stopPolicy": "Hold"}}')
    eventually(lambda: pods.condition({"status": queue.status()}, "Active")["status"] == "False")
    assert "is inactive" in queue.submit("e").fails("SchedulerUnavailable")
    queue.open()
    queue.assert_nothing_is_left()


def test_a_driver_that_a_default_queue_gates_is_explained(queue):
    queue.fill()
    queue.apply("LocalQueue", "default", spec={"clusterQueue": queue.name})
    eventually(lambda: all("status" in each for each in queue.list("localqueues")))
    job = queue.namespace.run_in_driver("pass", flags=["--scheduler=kubernetes"])
    job.wait_for_log("Submitted")
    container = queue.namespace.container("a", "true") | {"resources": {"requests": {"cpu": "100m"}}}
    queue.apply("Pod", "theirs", {"spark-role": "driver"}, "v1", spec={"containers": [container]})

    reason = eventually(
        lambda: "must come free" in (reason := queue.command("why", "theirs")["reason"]) and reason
    )

    assert_says(job.log, "GatedByKueue", "a LocalQueue named default")
    assert_says(
        reason, "queue default", "2nd in line", "held by pod notebook", "0.1 cores more must come free"
    )
    job.kill()
    queue.kubectl("delete", "pods", "--all")


def test_executors_that_exit_with_0_free_no_quota_under_a_driver_with_min_executors_0(queue):
    queue.fill()
    job = queue.submit("a", "--min-executors=0", rounds="1,2")
    job.wait_for_log("more must come free")
    queue.open()

    job.wait_for_log("round 0 had 1 executors")

    assert pods.condition(queue.list("workloads")[0], "Finished") == {}
    job.succeeds()
    assert "round 1 had 2 executors" in job.log
    queue.assert_nothing_is_left()


def test_a_topology_and_a_provisioning_parameter_reach_the_workload(queue):
    host, parameter = "kubernetes.io/hostname", f"provreq.{KEY}maxRunDurationSeconds"
    queue.apply("Topology", queue.name, spec={"levels": [{"nodeLabel": host}]})
    queue.fill(flavor={"topologyName": queue.name, "nodeLabels": {"kubernetes.io/os": "linux"}})
    asked = {
        f"spark.kubernetes.executor.annotation.{KEY}podset-required-topology": host,
        f"spark.kubernetes.executor.annotation.{parameter}": 600,
    }
    with queue.history() as changes:
        job = queue.submit("a", conf=TWO | asked)
        job.wait_for_log("more must come free")
        workload = queue.workload(queue.driver("a"))
        queue.open()
        job.succeeds()

    assert workload["spec"]["podSets"][1]["topologyRequest"]["required"] == host
    assert pods.annotations(workload)[parameter] == "600"
    executors = [each["object"] for each in changes if pods.role(each["object"]) == "executor"]
    assert all(host in pod["spec"]["nodeSelector"] for pod in executors if pods.is_bound(pod))
    assert "round 0 had 2 executors" in job.log
    queue.assert_nothing_is_left()


def test_kueues_timeout_evicts_no_working_job_that_a_task_watches_and_frees_a_finished_one(queue):
    timeout = int(os.environ.get("SPARKGANG_NODE_KUEUE_TIMEOUT") or 0)
    if not 150 <= timeout <= 300:
        pytest.skip("It needs a Kueue with a timeout of 150 to 300 s, in SPARKGANG_NODE_KUEUE_TIMEOUT.")
    queue.fill(gangs=5)
    jobs = {name: queue.submit(name, rounds=None) for name in ("short", "alone", "stopped", "unwatched")}
    jobs["finished"] = queue.submit("finished", "--min-executors=1", rounds="1")
    for job in jobs.values():
        job.wait_for_log("more must come free")
    jobs["finished"].kill()
    queue.open()
    watched = ("short", "alone", "stopped")
    for name in (*watched, "unwatched"):
        jobs[name].wait_for_log("the driver runs")
    jobs["unwatched"].kill()
    drivers = {name: queue.driver(name) for name in jobs}
    began = time.monotonic()

    for name in ("short", "unwatched"):
        queue.add_executor(drivers[name], f"{name}-1")
        queue.add_executor(drivers[name], f"{name}-2", nodeSelector={"later": queue.name})
    # As when Spark stops, and the driver's own code goes on.
    for number in (1, 2):
        queue.add_executor(drivers["stopped"], f"stopped-{number}", "sleep 3")
    eventually(lambda: queue.workload(drivers["stopped"])["status"].get("reclaimablePods"))
    queue.kubectl("delete", "pod", "stopped-1", "stopped-2")

    def holds_quota(name):
        return pods.condition(queue.workload(drivers[name]), "QuotaReserved")["status"] == "True"

    eventually(lambda: not queue.driver("unwatched") and not holds_quota("finished"), seconds=timeout + 90)
    eventually(lambda: time.monotonic() > began + timeout + 20, seconds=timeout)

    for name in watched:
        driver = queue.driver(name)
        assert (pods.uid(driver), pods.is_live(driver), holds_quota(name)) == (
            pods.uid(drivers[name]),
            True,
            True,
        )
    assert pods.phase(queue.driver("finished")) == "Succeeded"

    queue.kubectl("label", "--overwrite", "nodes", "--all", f"later={queue.name}")
    queue.namespace.callback(queue.kubectl, "label", "nodes", "--all", "later-")

    def counted():
        found = map(pods.annotations, queue.list("pods", "-l", "spark-app-name=short"))
        keys = ("role-hash", "pod-group-total-count", "pod-group-serving")
        return {tuple(each.get(KEY + key) for key in keys) for each in found}

    eventually(lambda: counted() == {("driver", "3", None), ("executor", "3", None)}, seconds=90)
    assert not holds_quota("finished")
    for job in jobs.values():
        job.kill()
    queue.kubectl("delete", "pods", "--all", "--grace-period=1")
    queue.assert_nothing_is_left()
