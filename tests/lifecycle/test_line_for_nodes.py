"""Early gangs that compete for nodes, in virtual time. tests/e2e has the same across real namespaces."""

import math

import pytest

from tests.lifecycle.test_early_executors import ON_ANY_CLUSTER, block_each_other, outcomes, said
from tests.support.virtual.early import hide_other_namespaces, simulate
from tests.support.virtual.network import Forbid, Status
from tests.support.virtual.node import Script

MINUTE = 60
STUCK = Script(executor_delays=(0, math.inf))
GPU = {"spark.executor.resource.gpu.amount": "1", "spark.executor.resource.gpu.vendor": "nvidia.com"}


def delay_of_a_later_job(world, comes_at, **settings):
    later = world.submit(**ON_ANY_CLUSTER, **settings, delay=comes_at - world.clock.now)
    world.until(lambda: world.runs(later))
    return world.runs(later)[0].created - comes_at


@pytest.mark.parametrize(
    ("large", "work", "starts_within"),
    [
        ({"num_executors": 6}, 2 * MINUTE, 12 * MINUTE),
        ({"num_executors": 2, "executor_cores": 3}, 2 * MINUTE, 12 * MINUTE),
        ({"num_executors": 2, "executor_cores": 3}, 18 * MINUTE, 45 * MINUTE),
    ],
    ids=["many pods", "large pods", "jobs that outlast a turn"],
)
@pytest.mark.slow
def test_a_large_gang_starts_while_small_jobs_keep_coming(large, work, starts_within):
    """Four small jobs fill the node, and they come a little faster than they end."""
    with simulate(cpu=8) as world:
        world.schedulers.tries_new_pods_first = True

        def one_more():
            world.submit(
                Script(work=work), **ON_ANY_CLUSTER, num_executors=1, get_usage=False, get_logs=False
            )
            world.wait(work / 4)

        for _ in range(4):
            one_more()
        task, came_at = world.submit(Script(work=10), **ON_ANY_CLUSTER, **large, delay=5), world.clock.now
        while not any(run.started < math.inf for run in world.runs(task)):
            assert world.clock.now < came_at + starts_within, said(task)
            one_more()
        world.until(lambda: task.is_over)

    assert outcomes(task) == ["success"]
    assert not world.node.kills


@pytest.mark.parametrize(("comes_at", "goes_at"), [(1, 1), (7, 10), (12, 12), (38, 40)])
def test_later_gangs_stay_away_for_turns_that_double_and_get_a_break_after_each(comes_at, goes_at):
    with simulate() as world:
        world.submit(STUCK, **ON_ANY_CLUSTER)
        delay = delay_of_a_later_job(world, comes_at * MINUTE)

    assert 0 < delay - (goes_at - comes_at) * MINUTE < (10 if comes_at == goes_at else 110)
    waits = "for dag.job-1 in the namespace spark, which is ahead, to get its nodes"
    assert (waits in said(world.airflow.tasks[-1])) == (comes_at != goes_at)


def test_a_restart_of_the_triggerer_does_not_lengthen_a_turn():
    with simulate() as world:
        world.submit(STUCK, **ON_ANY_CLUSTER)
        world.wait(9 * MINUTE)
        world.airflow.replace_triggerer("killed", 5)

        assert delay_of_a_later_job(world, 12 * MINUTE) < 10


def test_a_turn_counts_from_the_last_pod_that_got_a_node():
    with simulate() as world:
        world.submit(Script(executor_delays=(0, 6 * MINUTE, math.inf)), **ON_ANY_CLUSTER, num_executors=3)

        assert 4 * MINUTE < delay_of_a_later_job(world, 12 * MINUTE) < 6 * MINUTE


def test_a_second_gang_that_never_fits_does_not_close_the_first_ones_break():
    with simulate() as world:
        world.submit(STUCK, **ON_ANY_CLUSTER)
        world.submit(STUCK, **ON_ANY_CLUSTER, delay=11 * MINUTE)
        world.wait(14 * MINUTE)
        assert len(world.store.all("leases")) == 2

        assert delay_of_a_later_job(world, 14 * MINUTE) < 10


def test_in_a_break_a_later_gang_may_wait_for_a_new_node():
    with simulate() as world:
        world.submit(STUCK, **ON_ANY_CLUSTER)
        task = world.submit(Script(executor_delays=(0, 3 * MINUTE)), **ON_ANY_CLUSTER, delay=11 * MINUTE)
        world.until(lambda: task.is_over)

    assert outcomes(task) == ["success"]
    assert len(world.runs(task)) == 1


@pytest.mark.parametrize("other", [{"node_selector": {"pool": "other"}}, {"priority_class": "high"}], ids=str)
def test_a_gang_for_other_nodes_or_with_a_higher_priority_does_not_wait(other):
    with simulate() as world:
        world.store.create("priorityclasses", {"metadata": {"name": "high"}, "value": 10})
        world.submit(STUCK, **ON_ANY_CLUSTER)

        assert delay_of_a_later_job(world, 3 * MINUTE, **other) < 10


def test_a_gang_that_waits_for_gpus_holds_up_no_job_without_them():
    with simulate() as world:
        (node,) = world.store.all("nodes")
        world.store.update("nodes", node, {"status": {"allocatable": {"nvidia.com/gpu": "8"}}})
        world.submit(STUCK, **ON_ANY_CLUSTER, conf=GPU)
        world.until(lambda: world.store.all("leases"), seconds=3 * MINUTE)

        assert delay_of_a_later_job(world, 3 * MINUTE) < 10


def test_a_gang_that_more_room_would_not_help_holds_up_nobody():
    with simulate() as world:
        world.schedulers.why_unschedulable = "0/1 nodes are available: 1 node(s) had untolerated taint(s)."
        world.submit(STUCK, **ON_ANY_CLUSTER)
        world.until(lambda: world.store.all("leases"), seconds=3 * MINUTE)

        assert delay_of_a_later_job(world, 3 * MINUTE) < 10


def test_a_gang_gives_way_only_late_to_one_that_asks_for_other_nodes():
    """They may still be the same nodes, so the two must not wait for each other for good."""
    with simulate() as world:
        world.submit(STUCK, **ON_ANY_CLUSTER, node_selector={"pool": "other"})
        task = world.submit(STUCK, **ON_ANY_CLUSTER, delay=5)
        world.until(lambda: len(world.runs(task)) == 2)

    first = world.runs(task)[0]
    assert 4 * MINUTE < first.removed - first.created < 9 * MINUTE


def test_a_gang_whose_airflow_is_gone_loses_its_place():
    with simulate() as world:
        world.submit(STUCK, **ON_ANY_CLUSTER)
        world.wait(3 * MINUTE)
        world.airflow.replace_triggerer("killed", 60 * MINUTE)

        assert delay_of_a_later_job(world, 5 * MINUTE, deferrable=False) < 10
        assert world.store.all("leases")


def test_a_gang_has_a_lease_only_from_its_third_minute_until_it_is_placed():
    with simulate() as world:
        task = world.submit(Script(executor_delays=(0, 5 * MINUTE)), **ON_ANY_CLUSTER)
        world.wait(2 * MINUTE - 10)
        assert not world.store.all("leases")
        world.wait(30)
        assert len(world.store.all("leases")) == 1
        world.until(lambda: world.is_whole(task))
        assert not world.store.all("leases")
        world.finish()


def test_the_oldest_gang_keeps_its_nodes_and_its_lease_goes_when_it_fails():
    with simulate() as world:
        task = world.submit(STUCK, **ON_ANY_CLUSTER, queue_timeout=30 * MINUTE, retries=0)
        world.finish()

    assert outcomes(task) == ["QueueTimeout"]
    assert len(world.runs(task)) == 1
    assert not world.store.all("leases")


def test_gangs_of_one_namespace_form_a_line_without_the_optional_rights():
    with simulate(cpu=6) as world:
        hide_other_namespaces(world)
        tasks = block_each_other(world)
        world.finish()

    assert [len(world.runs(task)) for task in tasks] == [1, 2]


@pytest.mark.parametrize("fault", [Forbid(), Status(500)], ids=["forbidden", "failing"])
@pytest.mark.parametrize("refused", [{}, {"verb": "create"}], ids=["all", "create"])
def test_without_leases_a_deadlock_still_ends_and_the_log_has_the_remedy(fault, refused):
    with simulate(cpu=6) as world:
        world.network.inject(fault, times=math.inf, resource="leases", **refused)
        tasks = block_each_other(world)
        world.finish()

    assert [outcomes(task) for task in tasks] == [["success"]] * 2
    assert "let Airflow use leases" in "".join(map(said, tasks))


@pytest.mark.parametrize("spec", [{}, {"renewTime": "2999-01-01T00:00:00.000000Z"}], ids=["empty", "renewed"])
def test_a_lease_that_we_cannot_read_fails_no_task(spec):
    metadata = {"name": "odd", "labels": {"sparkgang/gang": "x", "sparkgang/waiting-since": "soon"}}
    with simulate() as world:
        world.store.create("leases", {"metadata": metadata, "spec": spec})

        assert delay_of_a_later_job(world, 0) < 10
