"""A few hundred of the seeded histories that the benchmarks play by the ten thousand."""

import pytest

from tests.support.virtual.histories import EVENTS, play
from tests.support.virtual.releases import second_release
from tests.support.virtual.steps import assert_no_violations

BATCH = 20


@pytest.mark.parametrize("first", range(0, 200, BATCH))
@pytest.mark.slow
def test_no_history_breaks_an_invariant(first):
    assert_no_violations(play, range(first, first + BATCH))


def test_a_sweep_removes_a_job_that_a_drained_worker_left_for_a_retry_that_never_came():
    world, violations = play(5539)

    assert "job-1 is marked while up_for_retry" in world.timeline()
    assert not violations, world.report(violations)


def test_a_retry_does_not_guess_how_a_job_ended_that_a_killed_worker_stopped_while_airflow_was_down():
    world, violations = play(7780)

    assert world.airflow.tasks[0].tries[-1].code == "OutcomeUnknown"
    assert not violations, world.report(violations)


def test_a_seed_plays_the_same_history_each_time():
    assert play(3)[0].timeline() == play(3)[0].timeline()


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.slow
def test_each_event_alone_breaks_the_second_release_and_not_this_one(event):
    seed = next(seed for seed in range(100) if play(seed, second_release(), only=event)[1])

    world, violations = play(seed, only=event)

    assert not violations, world.report(violations)
