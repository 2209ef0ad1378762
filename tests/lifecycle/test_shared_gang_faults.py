"""The promise holds for each task of a shared gang, whatever goes wrong. In virtual time."""

import math
from datetime import timedelta

import pytest

from tests.support.virtual.network import Lag, Lose
from tests.support.virtual.node import SHARED, Script
from tests.support.virtual.shared_driver import WORK_PREFIX
from tests.support.virtual.shared_histories import play
from tests.support.virtual.simulation import simulate
from tests.support.virtual.steps import assert_no_violations, assert_one_run
from tests.support.virtual.store import name_of

BATCH = 20


def running_work(world, *scripts, **arguments):
    task = world.submit(*scripts, share_gang=True, **arguments)
    world.until(lambda: any(work.is_running for work in world.runs(task)))
    return task


def work_left(world):
    return [name_of(each) for each in world.store.all("configmaps") if name_of(each).startswith(WORK_PREFIX)]


@pytest.mark.parametrize("first", range(0, 100, BATCH))
@pytest.mark.slow
def test_no_history_breaks_an_invariant(first):
    assert_no_violations(play, range(first, first + BATCH))


def test_a_retry_adopts_work_although_the_reply_to_that_is_lost():
    with simulate() as world:
        task = running_work(world, Script(work=900), deferrable=False)
        world.airflow.workers[0].die()
        rule = world.network.inject(Lose(), resource="pods", when=lambda each: isinstance(each.body, list))

        assert_one_run(world, task, ["died", "success"])
        assert rule.hits


@pytest.mark.parametrize("deferrable", [True, False])
def test_marking_a_task_removes_its_work_and_leaves_the_others(deferrable):
    with simulate() as world:
        other = running_work(world, Script(work=300))
        task = running_work(world, Script(work=300), deferrable=deferrable)
        world.wait(30)
        world.airflow.mark(task)
        world.wait(10)

        assert world.runs(task)[0].outcome == "stopped"
        assert work_left(world) == [world.runs(other)[0].name]
        assert_one_run(world, other)


def test_a_retry_that_no_longer_shares_waits_for_the_end_of_the_work_that_timed_out():
    with simulate() as world:
        slow_to_stop = Script(work=900, cancels_in=40)
        arguments = {"deferrable": False, "retry_delay": 1, "execution_timeout": timedelta(seconds=100)}
        task = running_work(world, slow_to_stop, Script(work=5), **arguments)
        task.arguments["share_gang"] = False
        world.finish()

    work, own = world.runs(task)
    assert task.codes == ["AirflowTaskTimeout", "success"]
    assert own.created > work.ended


def test_a_last_try_that_gets_sigterm_reports_work_that_has_succeeded():
    with simulate() as world:
        world.network.inject(Lag(3), times=math.inf, verb="watch")
        task = running_work(world, Script(work=30), deferrable=False, retries=0)
        world.until(lambda: world.runs(task)[0].outcome)
        world.airflow.workers[0].drain()

        assert_one_run(world, task)


def test_a_driver_that_runs_out_of_memory_fails_its_tasks_and_their_retries_get_a_new_gang():
    with simulate() as world:
        world.node.scripts[SHARED] = (Script(work=30, needs_memory=10**6), Script(work=math.inf))
        tasks = [world.submit(Script(work=60), share_gang=True, skip_on_exit_code=137) for _ in range(2)]
        world.finish()

    assert len(world.gangs) == 2
    assert [task.codes for task in tasks] == [["DriverLost", "success"]] * 2
    assert [task.tries[0].error.cause for task in tasks] == ["driver_out_of_memory"] * 2


def test_the_next_gang_frees_the_room_of_one_that_failed_unseen():
    with simulate() as world:
        world.store.add_quota({"requests.cpu": "3"})
        world.node.scripts[SHARED] = (Script(work=20, exit_code=1, sidecar=True), Script(work=math.inf))
        world.submit(Script(work=5), share_gang=True)
        task = world.submit(Script(work=5), share_gang=True, after="job-1", delay=60)
        world.finish(seconds=200)

    assert task.codes == ["success"]


@pytest.mark.parametrize("early", [0.1, 0.15, 0.2, 0.25, 0.3])
def test_a_task_that_arrives_as_the_gang_ends_runs_once(early):
    with simulate() as world:
        arguments = {"share_gang": True, "gang_idle_timeout": 30}
        first = world.submit(Script(work=5), **arguments)
        task = world.submit(Script(work=5), delay=math.inf, **arguments)
        world.until(lambda: first.is_over)
        # A worker starts 2 s after its task is queued.
        world.clock.at(world.runs(first)[0].ended + 30 - 2 - early, world.airflow._next_try, task, 0)
        world.finish()

    assert task.codes == ["success"]
    assert [work.outcome for work in world.runs(task) if work.started < math.inf] == ["succeeded"]


def test_a_task_does_not_wait_behind_the_place_that_it_had_while_another_gang_lived():
    with simulate() as world:
        world.store.add_quota({"requests.cpu": "5"})
        arguments = {"share_gang": True, "gang_idle_timeout": 10}
        world.submit(Script(work=5), **arguments)
        world.submit(Script(work=5), after="job-1", env_vars={"A": "1"}, **arguments)
        world.finish()

    first, second = world.gangs
    assert second.created < first.removed + 15


def test_a_task_that_has_joined_ends_the_grant_of_a_starter_that_was_marked():
    with simulate() as world:
        world.store.add_quota({"requests.cpu": "5"})
        starter = world.submit(Script(work=5), share_gang=True)
        task = world.submit(Script(work=100), share_gang=True, delay=1)
        world.until(lambda: world.runs(task))
        world.airflow.mark(starter)
        world.wait(30)

        assert "sparkgang-ledger" not in world.store.objects["configmaps"]
        assert_one_run(world, task)


def test_a_retry_that_no_longer_shares_frees_the_room_of_the_gang_that_failed_under_its_work():
    with simulate() as world:
        world.store.add_quota({"requests.cpu": "3"})
        world.node.scripts[SHARED] = (Script(work=20, exit_code=1, sidecar=True),)
        task = running_work(world, Script(work=100), deferrable=False)
        world.airflow.workers[0].die()
        task.arguments["share_gang"] = False
        world.finish(seconds=400)

    assert task.codes == ["died", "success"]
