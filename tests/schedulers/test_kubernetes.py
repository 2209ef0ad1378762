"""Jobs without a gang, on the real API server and the real kube-scheduler."""

from airflow_provider_sparkgang import Kubernetes, YuniKorn
from tests.support.dag_runs import run_task
from tests.support.failures import SHORT, assert_says, codes, created, ends_in, told


def test_a_job_that_names_no_scheduler_runs_under_a_quota_and_is_told_of_the_gang_scheduler(space):
    space.quota({"requests.cpu": 3})

    task = run_task(space, **space.job({"workSeconds": 1}))

    assert (task.result["scheduler"], task.result["queue"]) == ("kubernetes", None)
    assert_says(task.log, "no room is reserved", "NoGang", "This cluster has Volcano, with the queues")
    assert_says(task.log, 'set scheduler="volcano", or early_executors=True')
    assert "sparkgang-ledger" in created(space, "configmaps")
    assert not created(space, "podgroups")
    space.assert_released()


def test_preflight_checks_a_job_without_a_gang_and_does_not_warn_when_that_was_chosen(space):
    space.quota({"requests.cpu": 2})

    answer = space.hook().check(**space.job(scheduler="kubernetes"))

    assert_says(told(answer, "QuotaTooSmall"), "needs 3 cores of requests.cpu")
    assert not codes(answer, "warning")


def test_a_driver_that_fits_no_node_waits_with_kube_schedulers_reason(space):
    job = space.job(scheduler="kubernetes", conf={"spark.kubernetes.node.selector.a": "b"}, queue_timeout=3)

    ends_in(space, "QueueTimeout", "waiting for a node for the driver", "node affinity/selector", **job)


def test_a_scheduler_that_does_not_exist_is_named(space):
    job = space.job(scheduler=Kubernetes("nobody"), startup_timeout=SHORT)

    ends_in(space, "SchedulerUnavailable", "no scheduler named nobody", **job)


def test_yunikorns_queues_are_looked_for_in_the_partition_that_is_named(space):
    def findings(partition):
        options = YuniKorn(
            space.queue("yunikorn"), rest_url=space.sandbox.yunikorn_rest_url, partition=partition
        )
        return space.hook().check(**space.job(scheduler=options))

    assert findings("Default")["findings"] == []
    assert_says(told(findings("other"), "QueueNotChecked", "skipped"), "partition")
