"""Every failure code through the operator: its numbers, whether Airflow retries, and that nothing is left.

What each task says is also the example in docs/failures.md. After changing a message, run with --write-docs.
"""

import json
import re
import socket
from pathlib import Path

import pytest
import yaml

from airflow_provider_sparkgang import SparkGangSubmitOperator, Volcano, YuniKorn
from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.common.findings import RETRYABLE
from tests.support import failure_examples, failures
from tests.support.failures import OPTIONS, running
from tests.support.polling import eventually

FOREVER = {"workSeconds": "forever"}
NOWHERE = {"spark.kubernetes.executor.node.selector.pool": "nowhere"}


@pytest.fixture
def fails(space, request):
    def run(code, *words, **job):
        task = failures.fails(space, code, *words, **job)
        text = failure_examples.text_of(task.failure, space.namespace)
        test = re.sub(r"\W+", "_", request.node.name).strip("_")
        (failure_examples.write if request.config.option.write_docs else failure_examples.check)(test, text)

    return run


def test_every_code_has_an_example_from_a_test_here():
    page = failure_examples.PAGE.read_text()
    examples = dict(failure_examples.EXAMPLE.findall(page))
    assert {text.partition(":")[0] for text in examples.values()} == set(RETRYABLE)
    assert {re.sub("_(volcano|yunikorn)$", "", test) for test in examples} <= globals().keys()
    assert page.count("```") == 2 * len(examples)


def test_invalid_job(fails, space):
    job = space.job(scheduler="volcano", num_executors=2, min_executors=3)
    fails("InvalidJob", "min_executors is 3", "at most 2", retried=False, **job)


def test_invalid_gang(fails, space):
    job = space.job(scheduler=Volcano(pod_group={"minResources": {"memory": "3Gi"}}))
    sums = "reserves 3072Mi of memory", "requests 4299Mi", "2 executors of 1433Mi (1024 heap + 409 overhead)"
    fails("InvalidGang", *sums, retried=False, **job)


def test_pod_rejected(fails, space):
    failures.limit_range(space, memory="2Gi")
    job = space.job(scheduler="volcano", executor_memory="4g")
    words = "the executor (1 core, 5734Mi)", "per Pod is 2Gi, but limit is 5734Mi", "LimitRange"
    fails("PodRejected", *words, retried=False, **job)


def test_quota_too_small(fails, space, scheduler):
    queue = space.queue(scheduler, cpu=2)
    rest = {"rest_url": space.sandbox.yunikorn_rest_url} if scheduler == "yunikorn" else {}
    job = space.job(scheduler=OPTIONS[scheduler](queue=queue, **rest))
    fails("QuotaTooSmall", "needs 3 cores", f"queue {queue} allows 2", retried=False, **job)
    assert not failures.created(space, "pods")


def test_queue_invalid(fails, space):
    job = space.job(scheduler=Volcano(queue="no-such-queue"))
    fails("QueueInvalid", "no-such-queue does not exist", "These exist:", retried=False, **job)


def test_missing_dependency(fails, space):
    job = space.job(scheduler="volcano", conf={"spark.kubernetes.executor.secrets.keys": "/keys"})
    fails("MissingDependency", f"Secret {space.namespace}/keys", "executor", retried=False, **job)


def test_access_denied(fails, space):
    job = space.job(scheduler="volcano", service_account="default")
    words = f"{space.namespace}/default may not create, get, list, watch pods", "no executors"
    fails("AccessDenied", *words, retried=False, **job)


def test_scheduler_unavailable(fails, space):
    job = space.job(scheduler=Volcano(queue=space.queue("volcano", closed=True)))
    fails("SchedulerUnavailable", f"queue {space.namespace} is Closed", retried=True, **job)


def test_queue_timeout(fails, space):
    queue = space.queue("volcano", cpu=4, memory="8Gi")
    failures.hold(space, "forgotten", queue, cpu="2", memory="1Gi")
    job = space.job(scheduler=Volcano(queue=queue), queue_timeout=failures.SHORT)
    words = (
        "needs 3 cores, 4.2 GiB",
        "2 cores, 7 GiB free of 4",
        "forgotten, which has no pods (2 cores, 1 GiB)",
    )
    fails("QueueTimeout", *words, retried=True, **job)
    eventually(lambda: not space.drivers())


def test_gang_mismatch(fails, space):
    patch = [{"op": "replace", "path": "/spec/schedulerName", "value": "yunikorn"}]
    with failures.webhook(space, lambda pod, _: pods.role(pod) and patch):
        job = space.job(FOREVER, scheduler="volcano")
        fails("GangMismatch", "schedulerName yunikorn, not volcano", retried=True, **job)


def test_gang_lost(fails, space):
    with failures.on_each_driver(space, lambda _: space.api.delete(space.path("podgroups"))):
        job = space.job({"startSeconds": 600}, scheduler="volcano")
        fails("GangLost", "-podgroup was deleted", "0 of 2 executors", retried=True, **job)
    eventually(lambda: not space.drivers())


def test_gang_timeout(fails, space):
    options = YuniKorn(placeholder_timeout=failures.SHORT, requeue=False)
    words = "before all 3 placeholders", "1 of 3 placeholders placed", "2 of spark-executor (1 core, 1.4 GiB"
    fails("GangTimeout", *words, retried=True, **space.job(conf=NOWHERE, scheduler=options))


def test_executors_starved(fails, space):
    job = space.job(conf=NOWHERE, scheduler="volcano", startup_timeout=failures.SHORT)
    words = "0 of 2 executors placed", "an executor of 1 core, 1.4 GiB waits"
    fails("ExecutorsStarved", *words, retried=True, **job)


def test_driver_start_failed(fails, space):
    job = space.job(scheduler="volcano", image="acme/missing:4.0.1", startup_timeout=failures.SHORT)
    words = "acme/missing:4.0.1", "Image", "check the image's name"
    fails("DriverStartFailed", *words, retried=True, **job)


def test_driver_failed(fails, space):
    log = (
        'Traceback (most recent call last):\n  File "job.py", line 3\nKeyError: 17\nINFO Shutdown hook called'
    )
    job = space.job({"exitCode": 3, "log": log}, scheduler="yunikorn")
    fails("DriverFailed", "exit code 3.\nKeyError: 17", retried=True, **job)


def test_driver_failed_out_of_memory_and_its_executors_go_too(fails, space):
    job = space.job({"oomKilled": True}, scheduler="volcano")
    fails("DriverFailed", "limit of 1433Mi", "exit code 137", "memoryOverhead", retried=True, **job)


def test_driver_lost(fails, space):
    def evict(driver):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pods.name(driver)}}
        space.api.create(space.path("pods", f"{pods.name(driver)}/eviction"), eviction)

    with failures.on_each_driver(space, evict, lambda driver: "sparkgang/seen" in pods.annotations(driver)):
        job = space.job(FOREVER, scheduler="volcano")
        fails("DriverLost", "was stopped by the cluster", "EvictionByEvictionAPI", retried=True, **job)


def test_outcome_unknown(fails, space):

    def defer(self, **deferral):
        """The triggerer comes late: the driver has run, and has been removed."""
        [driver] = eventually(lambda: running(space, "executor") and running(space, "driver"))
        space.api.delete(space.path("pods", pods.name(driver)), gracePeriodSeconds=0)
        SparkGangSubmitOperator.defer(self, **deferral)

    late = type("LateTriggerer", (SparkGangSubmitOperator,), {"defer": defer})
    job = space.job(FOREVER, scheduler="volcano")
    fails("OutcomeUnknown", "did not see how it ended", "spark-", retried=False, kind=late, **job)


def test_cluster_unreachable(fails, space, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__SPARKGANG__API_PATIENCE", "1")
    config = yaml.safe_load(Path(space.kubeconfig).read_text())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server = config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        (tmp_path / "config").write_text(json.dumps(config))
        job = space.job(scheduler="volcano", config_file=str(tmp_path / "config"))
        fails("ClusterUnreachable", server, "1 s", retried=True, **job)


def test_provider_error(fails, space, monkeypatch):
    def broken(*_, **__):
        raise AttributeError("'NoneType' object has no attribute 'get'")

    monkeypatch.setattr("aiohttp.ClientSession.request", broken)
    fails("ProviderError", "has a bug", "traceback", retried=True, **space.job(scheduler="volcano"))
