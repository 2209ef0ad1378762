"""What a job that waits says, in its log and to `sparkgang why`."""

import json

import pytest

from airflow_provider_sparkgang import YuniKorn
from airflow_provider_sparkgang.common import pods
from tests.support import failures
from tests.support.dag_runs import run_task
from tests.support.failures import GROUP, OPTIONS, assert_says, told
from tests.support.polling import eventually

K8S = "spark.kubernetes."
FOREVER = {"workSeconds": "forever"}


def test_the_log_and_why_say_for_what_and_behind_whom(space, scheduler):
    queue = space.queue(scheduler, cpu=4, memory="16Gi")
    options = OPTIONS[scheduler](queue)
    first = run_task(space, task_id="job", wait_for_completion=False, **space.job(FOREVER, scheduler=options))
    [holder] = space.drivers()
    behind = f"held by {pods.labels(holder)['sparkgang/dag-id']}.job (3 cores, 4.2 GiB, running "
    words = f" for queue {queue}", ": 1st in line (an estimate); " + behind, "the gang needs 2 cores, 2.8 GiB"
    flags = "--scheduler", scheduler, "--scheduler-queue", queue, "--num-executors", "1"

    with failures.submitting(space, *failures.line(space.job(), *flags)) as submission:
        assert_says(submission.until("held by"), *words)
        [second] = [each for each in space.drivers() if pods.uid(each) != pods.uid(holder)]
        status, waiting = space.command("why", pods.labels(second)["spark-app-selector"])
        _, holding = space.command("why", first.result["driver_pod"])
        space.sandbox.finish(space.namespace, pods.name(holder))
        submission.until("exit code 0")

    assert (status, waiting["state"], holding["state"]) == (0, "waiting", "running")
    assert_says(waiting["reason"], *words)


def test_a_broken_pod_group_of_somebody_else_does_not_hide_the_others():
    from airflow_provider_sparkgang.schedulers.volcano.vocabulary import amounts

    assert amounts({"spec": {"minResources": {"cpu": "-1", "memory": "1Ki"}}}, "minResources") == {
        "memory": 1024
    }
    assert amounts({}, "minResources") == {}


class TestJobsOfOthers:
    def submit(self, space, scheduler, script=FOREVER, conf=None):
        conf = {f"{K8S}scheduler.name": scheduler, **(conf or {})}
        return pods.name(failures.submit_unchecked(space, space.job(script, conf)))

    def why(self, space, name, state, *flags):
        eventually(lambda: space.hook().status(name, namespace=space.namespace)["state"] == state)
        status, answer = space.command("why", name, *flags)
        assert (status, answer["state"]) == (state == "failed", state)
        return answer

    def test_a_volcano_job_waits_behind_a_group_without_pods(self, space):
        queue = space.queue("volcano", cpu=2)
        failures.hold(space, "orphan", queue, cpu="2")
        failures.pod_group(space, "theirs", queue=queue, minResources={"cpu": "2", "memory": "2Gi"})
        name = self.submit(space, "volcano", conf={f"{K8S}driver.annotation.{GROUP}": "theirs"})
        reason = self.why(space, name, "waiting")["reason"]
        assert_says(
            reason, "needs 2 cores, 2 GiB", "0 cores free of 2 cores", "orphan, which has no pods (2 cores)"
        )

    def test_a_volcano_job_names_a_group_that_nobody_created(self, space):
        name = self.submit(space, "volcano", conf={f"{K8S}driver.annotation.{GROUP}": "theirs"})
        status, answer = space.command("why", name)
        assert status == 1
        assert_says(told(answer, "GangLost"), "theirs does not exist")

    def test_a_yunikorn_job_waits_for_a_limit_on_applications_that_no_event_names(self, space):
        queue = space.queue("yunikorn", cpu=16, max_applications=1)
        space.hook().submit(**space.job(FOREVER, scheduler=YuniKorn(queue), wait_for_completion=False))
        group = {"name": "d", "minMember": 1, "minResource": {"cpu": "1", "memory": "2Gi"}}
        notes = {"task-groups": json.dumps([group]), "task-group-name": "d", "queue": queue}
        conf = {f"{K8S}driver.annotation.{failures.YUNIKORN}{key}": value for key, value in notes.items()}
        name = self.submit(space, "yunikorn", conf=conf)
        eventually(
            lambda: any(
                pods.name(pod).startswith("tg-") and not pods.is_bound(pod) for pod in space.list("pods")
            )
        )
        answer = self.why(space, name, "waiting", "--yunikorn-rest-url", space.sandbox.yunikorn_rest_url)
        assert_says(answer["reason"], "runs 1 of at most 1 applications", "13 cores free of 16 cores")

    def test_a_job_without_a_gang_scheduler_failed_with_its_exception(self, space):
        log = 'Exception in thread "main" java.lang.IllegalStateException: no input'
        name = self.submit(space, "default-scheduler", {"exitCode": 1, "log": log})
        assert_says(told(self.why(space, name, "failed"), "DriverFailed"), "exit code 1", "no input")

    def test_why_changes_nothing_and_says_when_there_is_no_such_job(self, space):
        name = self.submit(space, "default-scheduler", {})
        self.why(space, name, "succeeded")
        status, answer = space.command("why", "nothing")
        assert status == 1
        assert_says(told(answer, "MissingDependency"), "no Spark driver for nothing")
        ours = [each for each in space.sandbox.audit(space.namespace) if each.user.endswith(":airflow")]
        assert {each.verb for each in ours if not each.dry_run} <= {"get", "list"}


def pool(space):
    """The conf that puts executors on a pool of this test's own, and a way to give it its first node."""
    taint = {"key": "pool", "value": space.namespace, "effect": "NoSchedule"}
    template = {"spec": {"nodeSelector": {"pool": space.namespace}, "tolerations": [taint]}}
    return template, lambda: space.sandbox.add_node(
        space.namespace, 4, labels={"pool": space.namespace}, taints=[taint]
    )


@pytest.mark.parametrize(
    ("scheduler", "advice", "awaited"),
    [
        ("volcano", "min_executors=0", "0 of 2 executors placed"),
        ("yunikorn", "placeholder_timeout", "2 of spark-executor (1 core, 1.4 GiB each) found no node"),
    ],
)
def test_a_pool_that_starts_from_none_is_a_warning_and_the_job_runs_when_it_grows(
    space, scheduler, advice, awaited
):
    template, grow = pool(space)
    flags = "--scheduler", scheduler, "--executor-pod-template", json.dumps(template)
    with failures.submitting(space, *failures.line(space.job(), *flags)) as submission:
        assert_says(submission.until(awaited), "NoNodeFits: no node matches the executor's", advice)
        grow()
        try:
            submission.until("exit code 0")
        finally:
            space.sandbox.remove_node(space.namespace)
