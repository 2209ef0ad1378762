"""A job whose executors are created beside its driver, in virtual time."""

import math

import pytest

from tests.support.virtual.early import EARLY, hide_other_namespaces, play, simulate
from tests.support.virtual.node import Script
from tests.support.virtual.store import StatusError, labels_of

ON_ANY_CLUSTER = EARLY | {"scheduler": "kubernetes"}
GIVES_WAY = "Removed the job's pods, and will queue again"


def executors(world):
    return [pod for pod in world.store.all("pods") if labels_of(pod).get("spark-role") == "executor"]


def said(task):
    return "\n".join(attempt.said() for attempt in task.tries)


def outcomes(task):
    return [attempt.code for attempt in task.tries]


@pytest.mark.parametrize("scheduler", ["kubernetes", "volcano"])
def test_the_wait_for_nodes_counts_as_queued_and_may_outlast_startup_timeout(scheduler):
    with simulate() as world:
        script = Script(executor_delays=(0, 900))
        task = world.submit(script, **EARLY, scheduler=scheduler, startup_timeout=60)
        world.finish()

    (run,) = world.runs(task)
    assert outcomes(task) == ["success"]
    assert run.started > 900
    assert "driver and 2 executors running (15 min" in said(task)
    assert "ExecutorsMissing" not in said(task)


def test_a_gang_that_is_never_whole_fails_with_the_numbers_and_spark_never_starts():
    with simulate() as world:
        task = world.submit(
            Script(executor_delays=(0, math.inf)), **ON_ANY_CLUSTER, queue_timeout=900, retries=0
        )
        world.finish()

    assert outcomes(task) == ["QueueTimeout"]
    assert "2 of 3 pods placed; an executor of 1 core, " in str(task.tries[0].error)
    assert [run.started for run in world.runs(task)] == [math.inf]


def test_a_job_may_work_for_longer_than_startup_timeout_before_it_starts_spark():
    with simulate() as world:
        task = world.submit(Script(asks_after=1000), **ON_ANY_CLUSTER, startup_timeout=60)
        world.finish()

    assert outcomes(task) == ["success"]


def block_each_other(world, **settings):
    """Each gets half of its executors at first, and needs five of the six cores."""
    late = Script(work=60, executor_delays=(0, 0, 30))
    job = ON_ANY_CLUSTER | {"num_executors": 4, **settings}
    return world.submit(late, Script(work=60), **job), world.submit(late, Script(work=60), **job, delay=5)


@pytest.mark.parametrize("deferrable", [True, False])
def test_of_two_gangs_that_block_each_other_the_younger_gives_way_after_two_minutes(deferrable):
    with simulate(cpu=6) as world:
        older, younger = block_each_other(world, deferrable=deferrable)
        world.finish()

    assert outcomes(older) == outcomes(younger) == ["success"]
    assert len(world.runs(older)) == 1
    withdrawn, _ = world.runs(younger)
    assert withdrawn.started == math.inf
    assert 120 < withdrawn.removed - withdrawn.created < 150
    assert "gives way to dag.job-1 in the namespace spark, which is ahead of it" in said(younger)


def test_a_higher_priority_does_not_give_way_to_an_older_gang():
    with simulate(cpu=6) as world:
        world.store.create("priorityclasses", {"metadata": {"name": "high"}, "value": 10})
        older, younger = block_each_other(world)
        younger.arguments["priority_class"] = "high"
        world.finish()

    assert [len(world.runs(task)) for task in (older, younger)] == [2, 1]


def test_a_gang_that_gets_a_node_every_minute_does_not_give_way():
    with simulate() as world:
        stuck = Script(executor_delays=(0, 2000))
        world.submit(stuck, **ON_ANY_CLUSTER)
        growing = Script(executor_delays=(60, 120, 180, 240, 300))
        task = world.submit(growing, **ON_ANY_CLUSTER, num_executors=5, delay=5)
        world.finish()

    assert len(world.runs(task)) == 1


def test_a_gang_that_cannot_see_other_namespaces_gives_way_too_and_stays_longer_each_time():
    with simulate() as world:
        hide_other_namespaces(world)
        task = world.submit(*[Script(executor_delays=(0, math.inf))] * 4, Script(), **ON_ANY_CLUSTER)
        world.finish()

    assert outcomes(task) == ["success"]
    stays = [run.removed - run.created for run in world.runs(task)[:-1]]
    assert len(stays) == 4
    assert all(120 * (2 + n) <= stay <= 240 * (2 + n) + 60 for n, stay in enumerate(stays))


def test_a_gang_whose_last_executor_gets_its_node_just_as_it_gives_way_stays_and_runs():
    with simulate() as world:
        hide_other_namespaces(world)
        task = world.submit(Script(executor_delays=(0, math.inf)), **ON_ANY_CLUSTER)

        def bind_first(request):
            if request.verb == "delete" and "-exec-2" in request.name and request.body["preconditions"]:
                for pod in executors(world):
                    world.store.update("pods", pod, {"spec": {"nodeSelector": None, "nodeName": "node"}})
            return False

        world.network.inject(None, times=math.inf, when=bind_first)
        world.finish()

    assert outcomes(task) == ["success"]
    assert len(world.runs(task)) == 1
    assert GIVES_WAY not in said(task)


@pytest.mark.parametrize("scheduler", ["kubernetes", "volcano"])
def test_a_gang_that_loses_an_executor_before_spark_starts_queues_again_in_the_same_try(scheduler):
    with simulate() as world:
        task = world.submit(Script(executor_delays=(0, 60)), Script(), **EARLY, scheduler=scheduler)
        world.wait(30)
        world.store.discard("pods", executors(world)[0], "a node drain")
        world.finish()

    assert outcomes(task) == ["success"]
    assert "one of its executors was lost" in said(task)


def test_a_driver_that_is_drained_while_its_gang_is_queued_costs_no_try():
    with simulate() as world:
        task = world.submit(Script(executor_delays=(0, 600)), Script(), **ON_ANY_CLUSTER)
        world.wait(30)
        driver = world.store.latest("pods", world.runs(task)[0].pod)
        drained = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
        world.store.update("pods", driver, {"status": {"conditions": [drained]}})
        world.store.discard("pods", driver, "a node drain")
        world.finish()

    assert outcomes(task) == ["success"]


def test_a_retry_that_adopts_a_gang_queues_again_when_its_pods_stop_waiting():
    world, violations = play(134)

    assert "queue_timeout of the try that created it" in world.timeline()
    assert not violations, world.report(violations)


def test_an_executor_whose_own_init_container_fails_ends_the_try_and_is_named():
    with simulate() as world:
        task = world.submit(Script(executor_delays=(0, 600)), **ON_ANY_CLUSTER, retries=0)
        world.wait(30)
        failed = {"name": "fetch", "state": {"terminated": {"exitCode": 7}}}
        status = {"phase": "Failed", "initContainerStatuses": [failed]}
        world.store.update("pods", executors(world)[0], {"status": status})
        world.until(lambda: task.is_over)

    assert outcomes(task) == ["ExecutorsStarved"]
    assert "its init container fetch ended with exit code 7" in str(task.tries[0].error)


def test_an_executor_that_is_refused_half_way_leaves_nothing():
    def refuse_the_second(pod, dry_run):
        if not dry_run and pod["metadata"]["name"].endswith("-exec-2"):
            raise StatusError(400, "", 'admission webhook "policy.example.com" denied the request: no')

    with simulate() as world:
        world.store.webhooks.append(refuse_the_second)
        task = world.submit(**ON_ANY_CLUSTER, retries=0)
        world.until(lambda: task.is_over)
        world.wait(60)

    assert "denied the request: no" in str(task.tries[0].error)
    assert not list(world.store.all("pods"))


def test_volcano_demands_the_whole_gang_until_it_is_placed_and_then_only_one_pod():
    with simulate() as world:
        task = world.submit(Script(executor_delays=(0, 100)), **EARLY)
        world.wait(60)
        (group,) = world.store.all("podgroups")
        assert group["spec"]["minMember"] == 3
        assert not any("nodeName" in pod["spec"] for pod in world.store.all("pods"))

        world.until(lambda: world.is_whole(task))
        assert world.store.latest("podgroups", group)["spec"]["minMember"] == 1
        world.finish()


def test_a_job_into_which_admission_injects_a_sidecar_starts_the_ordinary_way_and_says_so():
    with simulate() as world:
        task = world.submit(Script(sidecar=True), **EARLY)
        world.finish()

    assert outcomes(task) == ["success"]
    assert "initContainers" not in world.runs(task)[0].pod["spec"]
    assert "early_executors does nothing for this job, since admission adds containers" in said(task)


def test_tasks_share_an_early_gang_that_gives_way_once_and_a_task_without_the_argument_gets_another():
    with simulate() as world:
        hide_other_namespaces(world)
        world.node.scripts["the shared gang"] = [
            Script(work=math.inf, executor_delays=(0, math.inf)),
            Script(work=math.inf),
        ]
        tasks = [world.submit(**ON_ANY_CLUSTER, share_gang=True, delay=n) for n in range(3)]
        world.until(lambda: len(world.gangs) == 2 and world.gangs[1].is_running)
        other = world.submit(**ON_ANY_CLUSTER | {"early_executors": False}, share_gang=True)
        world.finish()

    assert [outcomes(task) for task in (*tasks, other)] == [["success"]] * 4
    assert [gang.started < math.inf for gang in world.gangs] == [False, True, True]
    assert ["initContainers" in gang.pod["spec"] for gang in world.gangs] == [True, True, False]


@pytest.mark.parametrize("first", range(0, 60, 20))
@pytest.mark.slow
def test_no_history_breaks_an_invariant(first):
    for seed in range(first, first + 20):
        world, violations = play(seed)

        assert not violations, f"seed {seed}: {world.report(violations)}"
