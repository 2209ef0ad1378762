"""What people have reported in public, each under the number of its issue or pull request.

Volcano 4326 is SPARK-52616, in test_founding_reports.py.
"""

import asyncio
import json

import pytest

from airflow_provider_sparkgang import Volcano, YuniKorn
from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.exceptions import SparkGangError
from airflow_provider_sparkgang.sandbox import Sandbox
from airflow_provider_sparkgang.sandbox.client import Client
from airflow_provider_sparkgang.sandbox.schedulers import volcano_api
from tests.support import failures
from tests.support.failures import GROUP, SHORT, YUNIKORN, assert_says, codes, ends_in, told
from tests.support.polling import eventually
from tests.support.spaces import Space

K8S = "spark.kubernetes."
JAVA = {"application": "local:///opt/job.jar", "java_class": "Job"}
FOREVER = {"workSeconds": "forever"}


def groups(driver, executor, executors, **more):
    return [
        {"name": "spark-driver", "minMember": 1, "minResource": {"cpu": 1, "memory": driver}},
        {
            "name": "spark-executor",
            "minMember": executors,
            "minResource": {"cpu": 1, "memory": executor, **more},
        },
    ]


def test_volcano_2037_the_second_job_waits_while_the_first_has_only_its_driver(space):
    job = space.job(
        {"startSeconds": 600}, scheduler=Volcano(space.queue("volcano", cpu=2, memory="4G")), num_executors=1
    )
    flags = "--scheduler", "volcano", "--scheduler-queue", space.namespace, "--num-executors", "1"
    with failures.submitting(space, *failures.line(job, *flags)) as first:
        first.until("the driver runs")
        words = "needs 2 cores", "held by sparkgang.", " (2 cores, 2.8 GiB, running "
        ends_in(space, "QueueTimeout", *words, released=False, queue_timeout=SHORT, **job)
    space.assert_released()


def test_volcano_2633_our_group_goes_with_its_driver_even_if_nobody_cleans_up(space):
    result = space.hook().submit(**space.job(FOREVER, scheduler="volcano", wait_for_completion=False))
    [group] = space.list("podgroups")
    assert "sparkgang/task" in pods.labels(group)

    space.api.delete(space.path("pods", result["driver_pod"]))

    eventually(lambda: not space.list("podgroups"))


def test_spark_operator_2244_the_gang_counts_overhead_and_reads_sparks_units(space):
    job = space.job(driver_memory="512m", executor_memory="512m", **JAVA)
    [group, *_] = space.hook().plan(scheduler="volcano", **job)["manifests"]
    assert group["spec"]["minResources"] == {"cpu": "3", "memory": "2688Mi"}
    written = Volcano(pod_group={"minResources": {"memory": "1536m"}})
    ends_in(
        space, "InvalidGang", "1536m of memory, which Kubernetes reads as 2 bytes", scheduler=written, **job
    )


def test_volcano_3744_client_mode_is_refused(space):
    job = space.job(scheduler="volcano", conf={"spark.submit.deployMode": "client"})
    ends_in(space, "InvalidJob", "client", **job)


def test_spark_operator_2526_a_group_that_is_moved_to_another_queue_stops_the_job(space):
    def move():
        [group] = space.list("podgroups")
        space.api.patch(space.path("podgroups", pods.name(group)), {"spec": {"queue": "default"}})

    queue = space.queue("volcano")
    with failures.after_preflight(space, move):
        job = space.job({"startSeconds": 600}, scheduler=Volcano(queue))
        ends_in(space, "GangMismatch", f"is in queue default, not in {queue}", **job)


def test_volcano_2734_the_remedy_for_a_reclaimed_driver_reaches_the_driver_alone(space):
    job = space.job(scheduler="volcano", conf={f"{K8S}driver.annotation.volcano.sh/preemptable": False})
    group, driver, *_ = space.hook().plan(**job)["manifests"]
    assert pods.annotations(driver)["volcano.sh/preemptable"] == "false"
    assert pods.annotations(driver)[GROUP] == pods.name(group)
    assert "preemptable" not in pods.annotations(driver)["sparkgang/executor"]


def test_spark_operator_2176_pyspark_memory_is_part_of_the_task_group(space):
    conf = {"spark.executor.memoryOverhead": "1200m", "spark.executor.pyspark.memory": 2000}
    job = space.job(conf=conf, executor_memory="4096m")
    driver = space.hook().plan(scheduler="yunikorn", **job)["manifests"][0]
    assert (
        json.loads(pods.annotations(driver)[f"{YUNIKORN}task-groups"])[1]["minResource"]["memory"] == "7296Mi"
    )
    words = "reserves 5296Mi of memory", "requests 7296Mi (4096 heap + 1200 overhead + 2000 PySpark)"
    ends_in(space, "InvalidGang", *words, scheduler=YuniKorn(task_groups=groups("2Gi", "5296Mi", 2)), **job)


def test_astraea_201_a_group_without_the_overhead_is_refused(space):
    job = space.job(scheduler=YuniKorn(task_groups=groups("2Gi", "1Gi", 5)), num_executors=5, **JAVA)
    ends_in(space, "InvalidGang", "reserves 1024Mi", "1408Mi (1024 heap + 384 overhead)", **job)


def test_astraea_222_hard_counts_what_was_placed_and_soft_says_that_it_gave_up(space):
    taint = {"key": "pool", "value": space.namespace, "effect": "NoSchedule"}
    template = json.dumps({"spec": {"nodeSelector": {"pool": space.namespace}, "tolerations": [taint]}})
    space.sandbox.add_node(space.namespace, 2, labels={"pool": space.namespace}, taints=[taint])
    job = space.job(num_executors=4, executor_pod_template=template)
    flags = "--scheduler", "yunikorn", "--num-executors", "4", "--executor-pod-template", template
    try:
        words = f"timeout of {SHORT} s", "3 of 5 placeholders placed; 2 of spark-executor", "found no node"
        ends_in(
            space, "GangTimeout", *words, scheduler=YuniKorn(placeholder_timeout=SHORT, requeue=False), **job
        )
        with failures.submitting(
            space, *failures.line(job, *flags, "--style", "soft", "--placeholder-timeout", "3")
        ) as soft:
            soft.until("GangGivenUp")
            soft.until("2 of 4 executors placed")
    finally:
        space.sandbox.remove_node(space.namespace)


def test_airflow_63824_and_data_on_eks_690_a_queued_job_is_removed_with_its_reason(space):
    options = YuniKorn(space.queue("yunikorn", cpu=4), rest_url=space.sandbox.yunikorn_rest_url)
    full = space.job(FOREVER, scheduler=options, num_executors=3, wait_for_completion=False)
    holder = space.hook().submit(**full)["driver_pod"]
    job = space.job(scheduler=options, num_executors=1, queue_timeout=SHORT, startup_timeout=1)

    words = "0 of 2 placeholders placed", "needs 2 cores", "has 0 cores free of 4 cores", "held by"
    ends_in(space, "QueueTimeout", *words, released=False, **job)

    eventually(
        lambda: [pods.name(pod) for pod in space.drivers()] == [holder] and len(space.list("pods")) == 4
    )


def test_yunikorn_2009_and_1908_placeholders_without_limits_are_tried_as_that_version_builds_them(space):
    gpu = YuniKorn(version="1.3", task_groups=groups("2Gi", "2Gi", 2, **{"nvidia.com/gpu": 1}))
    assert_says(
        told(space.hook().check(**space.job(scheduler=gpu)), "PodRejected"), "Limit must be set", "to 1.4"
    )

    space.create(
        "limitranges", "small", spec={"limits": [{"type": "Container", "default": {"memory": "512Mi"}}]}
    )
    old, new = (
        space.job(scheduler=YuniKorn(version=v, task_groups=groups("2Gi", "2Gi", 2))) for v in ("1.3", "1.4")
    )
    answer = eventually(lambda: not (answer := space.hook().check(**old))["ok"] and answer)
    assert_says(told(answer, "PodRejected"), "512Mi", "upgrade YuniKorn to 1.4")
    assert space.hook().check(**new)["ok"]


def test_kuberay_5301_each_try_is_a_new_application(space):
    seen = []
    conf = {f"{K8S}driver.label.applicationId": "fixed"}
    with failures.webhook(
        space, lambda pod, dry: seen.append(pod) if not dry and pods.role(pod) == "driver" else None
    ):
        failures.fails(
            space, "DriverFailed", retried=True, **space.job({"exitCode": 1}, conf, scheduler="yunikorn")
        )
    assert len({pods.labels(pod)["spark-app-selector"][:28] for pod in seen}) == 2
    assert not any("applicationId" in pods.labels(pod) for pod in seen)


@pytest.mark.xdist_group("one-node")
class TestOneNodeOf16Cores:
    @pytest.fixture(scope="class")
    @classmethod
    def sparkgang_sandbox(cls, sparkgang_sandbox):
        """The run's own sandbox will do if it is that small, which is how these run on a real Volcano."""
        if sparkgang_sandbox.api.get("/api/v1/nodes/node-1")["status"]["allocatable"]["cpu"] == "16":
            yield sparkgang_sandbox
        else:
            with Sandbox(schedulers=["volcano"], node_cpu=16, node_memory="64Gi") as small:
                yield small

    def test_spark_operator_1343_a_running_driver_is_no_whole_gang(self, space):
        job = space.job(scheduler="volcano", executor_cores=6, conf={"spark.driver.cores": 6})
        warning = told(space.hook().check(**job), "ClusterTooSmall", "warning")
        assert_says(warning, "18 cores", "only 1 of 2 executors", "min_executors=1")
        with pytest.raises(SparkGangError) as raised:
            space.hook().submit(queue_timeout=SHORT, startup_timeout=SHORT, **job)
        # 18 cores pass the overcommit plugin, and then a queue is capped by the nodes that exist.
        assert_says(str(raised.value), "QueueTimeout", "there are too few nodes", "lower min_executors")

    def test_volcano_3910_a_gang_for_a_cluster_that_must_grow_starts_with_fewer_executors(self, space):
        flags = (
            "--scheduler",
            "volcano",
            "--scheduler-queue",
            space.queue("volcano", cpu=200),
            "--num-executors",
            "11",
        )
        job = space.job({"waitForExecutors": 1}, {"spark.executor.cores": 9})

        with failures.submitting(space, *failures.line(job, *flags)) as whole:
            text = whole.until("free of 200 cores; the nodes have too little free")
        status, answer = space.command("submit", *failures.line(job, *flags, "--min-executors", "1"))

        assert_says(text, "for the cluster", "the gang needs 100 cores", "What helps", "min_executors=1")
        assert (status, answer["gang"]["executors"]) == (0, 1)

    def test_spark_operator_2512_a_pod_that_only_its_overhead_keeps_off_every_node_is_pointed_out(
        self, space
    ):
        answer = space.hook().check(**space.job(scheduler="volcano", executor_memory="60g", **JAVA))
        assert answer["ok"]
        assert_says(told(answer, "NoNodeFits", "warning"), "66 GiB, overhead included", "16 cores, 64 GiB")


@pytest.mark.own_sandbox
def test_spark_operator_2153_and_volcano_4662_a_scheduler_that_is_absent_or_half_there_is_named():
    async def install_crds():
        async with Client.of(sandbox.directory) as client:
            await volcano_api.install(client)

    with Sandbox(schedulers=()) as sandbox:
        space = Space(sandbox, sandbox.create_namespace("bare"))
        job = space.job(startup_timeout=1)
        ends_in(
            space,
            "SchedulerUnavailable",
            "no YuniKorn scheduler has picked up this pod",
            scheduler="yunikorn",
            **job,
        )
        answer = space.hook().check(scheduler="volcano", **job)
        assert codes(answer) == {"SchedulerUnavailable"}
        assert_says(told(answer, "SchedulerUnavailable"), "Volcano is not installed")

        asyncio.run(install_crds())
        ends_in(
            space,
            "SchedulerUnavailable",
            "controller has not opened queue default",
            scheduler="volcano",
            **job,
        )
        sandbox.api.patch(f"{volcano_api.QUEUES}/default/status", {"status": {"state": "Open"}})
        ends_in(
            space, "SchedulerUnavailable", "no Volcano scheduler has picked up", scheduler="volcano", **job
        )
