"""Whose job the Spark queues page takes a holder or a waiter for."""

from dataclasses import replace

import pytest

from airflow_provider_sparkgang.job.identity import TaskIdentity
from airflow_provider_sparkgang.job.report import Application
from airflow_provider_sparkgang.ui import job_owners
from airflow_provider_sparkgang.ui.task_keys import Iteration, TaskKey
from airflow_provider_sparkgang.ui.tasks import StoredTask
from tests.support.pages import SOURCE, deferred, wait_state, waiting_in_worker
from tests.support.queues import (
    ALL,
    QUOTA,
    SALES,
    answer,
    capacity,
    claim,
    driver,
    job_links,
    page_of,
    rows,
    task,
)

#: It tells the page the name of this installation.
OTHER = task("payroll", "wages")
KEYS = {
    "plain": TaskKey("sales", "run", "load"),
    "mapped": TaskKey("sales", "run", "load", 3),
    "in a loop": TaskKey("sales", "run", "load", -1, Iteration(2, "region", 2)),
    "ids that labels shorten": TaskKey("sales", "manual__2027-01-15T08:00:00+00:00/ü", "größe." + "x" * 200),
}


def stored(key, state, application=None):
    return StoredTask(key, state, 1, True, None, application)


def namesakes(key):
    """Returns tasks that differ from it only in the run, the map index or the iteration."""
    keys = [
        replace(key, run_id="other"),
        replace(key, map_index=4),
        replace(key, iteration=Iteration(3, "r", 3)),
    ]
    return [stored(each, "running") for each in keys]


def holding(key, installation="ours"):
    holder = claim("uid", 2, name="sales.load", installation=installation)
    return answer(capacity([holder, claim("wages", 1)]), drivers={"uid": driver(key, installation)})


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("state", ["success", "running"], ids=["detached", "in a worker"])
def test_a_driver_says_whose_it_is(key, state):
    own, use = stored(key, state), holding(key)
    live = [OTHER, *namesakes(key), *([own] if own.is_live else [])]

    page = page_of(live, SALES, named=[own], spark=use)

    assert rows(page)[0].startswith(f"1 {key.name} {key.run_id}")
    assert job_links(page)[0] == f"/{key.path}"
    assert job_links(page).count(f"/{key.path}") == 1
    assert ("Its task no longer waits for it (success)" in page.text) == (state == "success")
    assert len(job_owners.not_live(live, [use.value])) == (state == "success")


def test_a_job_of_another_installation_is_never_taken_for_that_of_our_task_with_the_same_ids():
    key = KEYS["plain"]
    live = [OTHER, stored(key, "running", Application("id", "spark", "driver-of-ours"))]

    admin, analyst = (page_of(live, each, spark=holding(key, "staging")) for each in (ALL, SALES))

    assert rows(admin)[0].startswith("1 sales.load of another Airflow spark 2 cores")
    assert rows(analyst)[0].startswith("2 jobs of others 3 cores")
    assert job_links(analyst) == [f"/{key.path}"]
    assert rows(analyst)[1].startswith("sales.load run")


def test_a_detached_job_belongs_to_its_task_and_not_to_the_sensor_that_alone_is_live():
    key = KEYS["plain"]
    sensor = deferred(wait_state("uid", owner=None), TaskKey("payroll", "run", "sensor"))
    submitter = stored(key, "success", Application("id", "spark", "driver-of-ours"))

    ours = page_of([sensor], ALL, named=[submitter], spark=holding(key))
    theirs = page_of([sensor], ALL, named=[submitter], spark=holding(key, "staging"))

    assert job_links(ours) == [f"/{key.path}", f"/{sensor.key.path}"]
    assert job_links(theirs) == [f"/{sensor.key.path}"]
    assert "This sensor waits for the job" in rows(theirs)[0]


def test_a_job_whose_run_was_deleted_keeps_its_name_and_has_no_link():
    page = page_of([OTHER], SALES, spark=holding(KEYS["mapped"]))

    assert rows(page)[0].startswith("1 sales.load[3] run spark")
    assert rows(page)[0].endswith("Airflow no longer has its task.")
    assert not job_links(page)


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("has_told", [True, False], ids=["with its XCom", "without"])
def test_a_task_that_waits_at_the_gate_in_its_worker_is_listed_once_and_under_its_own_run(key, has_told):
    def entry(installation, place):
        iteration = key.iteration and key.iteration.number
        ids = TaskIdentity(
            installation, key.dag_id, key.task_id, key.run_id, key.map_index, iteration=iteration
        )
        return claim(ids.task_key, 2, place, name="sales.load", is_at_gate=True)

    line = [entry("ours", 1), entry("staging", 2)]
    own = (
        waiting_in_worker(wait_state(line[0].owner, submitted=False), key)
        if has_told
        else stored(key, "running")
    )

    page = page_of([own, OTHER, *namesakes(key)], ALL, spark=answer(capacity([], line, QUOTA)))

    assert job_links(page)[0] == f"/{key.path}"
    assert job_links(page).count(f"/{key.path}") == 1
    assert rows(page)[1].startswith("2 sales.load of an unknown Airflow")


def test_a_further_namespace_is_read_only_for_a_job_of_this_installation():
    homes = {"spark": "ours", "nightly": "ours", "theirs": "staging", "notebooks": "", "": "ours"}
    holders = [claim(home, 1, namespace=home, installation=name) for home, name in homes.items()]

    places = job_owners.other_places([OTHER], {(SOURCE, "spark"): answer(capacity(holders))})

    assert places == {(SOURCE, "nightly")}
