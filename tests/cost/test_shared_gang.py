"""A shared gang's cost from its tasks' own reports, beside the time for which its driver really ran."""

import math

import msgspec
import pytest

from airflow_provider_sparkgang.cost.charges import CostReport, Ledger, Try
from tests.support.virtual.network import Forbid
from tests.support.virtual.node import SHARED, Script
from tests.support.virtual.simulation import simulate

#: The gang has three cores.
GANG = {"share_gang": True, "gang_idle_timeout": 120, "retries": 0}


@pytest.mark.parametrize("pause", [60, 600], ids=["the last task ends it", "the first gang ends by itself"])
def test_the_charges_add_up_to_the_gangs_lives(pause):
    with simulate() as world:
        world.node.scripts[SHARED] = (Script(work=math.inf), Script(work=math.inf))
        first = world.submit(Script(work=100), **GANG)
        beside = world.submit(Script(work=50), **GANG)
        last = world.submit(Script(work=30), after=first.task_id, delay=pause, **GANG)
        world.finish()

    ledger = Ledger()
    for task in (first, beside, last):
        ledger.add(Try("dag", task.task_id, 0), msgspec.convert(task.xcom["report"], CostReport))
    gangs = {id(work.gang): work.gang for task in (first, last) for work in world.runs(task)}.values()
    lived = sum(gang.ended - gang.started for gang in gangs)
    assert len(gangs) == (1 if pause == 60 else 2)
    assert sum(each.core_seconds for each in ledger.charges(math.inf)) / 3 == pytest.approx(lived, abs=6)
    assert (
        "the task's Spark tasks used 50 core-seconds, and its process peaked at 64 MiB"
        in beside.tries[0].said()
    )


def is_deleted(world):
    return any(gang.deleted_by for gang in world.gangs)


def test_a_gang_is_not_charged_for_its_idle_timeout_because_its_clean_up_had_to_be_repeated():
    with simulate() as world:
        rule = world.network.inject(
            Forbid(), resource="pods", sender="worker", when=lambda _: is_deleted(world)
        )
        task = world.submit(Script(work=30), **GANG)
        world.finish()

    ledger = Ledger()
    ledger.add(Try("dag", task.task_id, 0), msgspec.convert(task.xcom["report"], CostReport))
    (work,) = world.runs(task)
    lived = work.gang.ended - work.gang.started
    assert rule.hits
    assert sum(each.core_seconds for each in ledger.charges(math.inf)) / 3 == pytest.approx(lived, abs=6)
