"""What users and dying workers do to a task, while the triggerer is well. These run side by side."""

import json
import re
from contextlib import suppress

import pytest

from tests.support.airflow_scenes import ON_REAL_AIRFLOW, PASSWORD, database
from tests.support.fault_proxy import FaultProxy, Hold

pytestmark = ON_REAL_AIRFLOW


def start_until(scene, dag, verb, resource, kind="volcano"):
    """Returns when the server has done that, and the worker waits for the answer."""
    proxy = scene.enter_context(FaultProxy(scene.space))
    hold = proxy.inject(Hold(answer=True), verb=verb, resource=resource)
    scene.start(dag, kind, kubeconfig=proxy.kubeconfig).wait(hold.reached.is_set, f"{verb} {resource}")
    return hold


def test_a_trigger_that_raises_stops_the_job(scene):
    scene.start("unknown_to_the_triggerer").reaches("failed")

    scene.released()
    assert len(scene.history) == 1
    scene.logs("Task failed with exception")
    assert scene.last_word().startswith("The trigger ended without a verdict")
    assert "workers_only" in scene.log()


@pytest.mark.parametrize(("dag", "kind"), [("timed", "yunikorn"), ("timed_blocking", "volcano")])
def test_execution_timeout_stops_the_job(scene, dag, kind):
    scene.start(dag, kind).reaches("failed")

    scene.released()
    assert len(scene.history) == 1
    scene.logs("Task failed with exception")
    assert scene.last_word().startswith("execution_timeout has passed")
    assert scene.log().count("exit code 0. afterwards") == (dag == "timed")


@pytest.mark.parametrize(("state", "kind"), [("failed", "volcano"), ("success", "yunikorn")])
def test_62398_a_deferred_job_does_not_outlive_a_task_that_was_marked(scene, state, kind):
    scene.start("deferred", kind).driver()

    scene.mark(state)

    scene.released()
    assert not scene.space.drivers()
    scene.logs("so its Spark job is stopped")


def test_marking_a_blocking_task_stops_the_job_whose_link_worked_meanwhile(scene):
    driver = scene.start("blocking").driver()
    scene.wait(lambda: scene.xcom("_link_SparkUILink"), "the link")
    assert scene.request("GET", "/links")["extra_links"]["Spark UI"].endswith(driver)

    scene.mark("failed")

    scene.released()


def test_a_task_that_is_marked_while_it_submits_leaves_no_job(scene):
    hold = start_until(scene, "deferred", "patch", "pods")

    scene.mark("failed")
    hold.release.set()

    scene.released()
    assert len(scene.history) == 1


@pytest.mark.parametrize(("dag", "kind"), [("deferred", "yunikorn"), ("blocking", "volcano")])
def test_clearing_stops_the_old_job_and_runs_exactly_one_new(scene, dag, kind):
    scene.start(dag, kind).driver()

    scene.clear()

    scene.finish(new := scene.driver(2))
    scene.reaches("success", 2)
    assert scene.xcom("return_value")["driver_pod"] == new
    assert len(scene.history) == 2
    scene.released()


def test_clearing_stops_the_old_job_although_the_next_try_must_wait(scene):
    pool = {"slots": 1, "include_deferred": False}
    scene.ask("POST", "/pools", {"name": "narrow", **pool})
    scene.start("pooled").driver()
    with database(scene.airflow) as connection:  # the REST API takes no pool without a slot
        connection.execute("update slot_pool set slots = 0 where pool = 'narrow'")

    scene.clear()

    scene.released()
    assert scene.task()["state"] in (None, "scheduled")


@pytest.mark.parametrize(
    ("kind", "resource"),
    [
        pytest.param("volcano", "configmaps", id="ledger entry"),
        pytest.param("volcano", "podgroups", id="PodGroup"),
        pytest.param("volcano", "pods", id="driver"),
        pytest.param("yunikorn", "pods", id="driver and placeholders"),
        pytest.param("volcano", "services", id="Service"),
    ],
)
def test_a_worker_killed_half_way_is_followed_by_one_new_job(scene, kind, resource):
    if resource == "configmaps":
        # Room for one gang, so the retry would wait for ever behind an entry that it did not remove.
        scene.space.quota({"requests.cpu": "3"})
    start_until(scene, "blocking", "create", resource, kind)
    stillborn = len(scene.space.drivers())

    scene.kill_worker()

    scene.finish(driver := scene.driver(stillborn + 1))
    scene.reaches("success", 2)
    assert scene.xcom("return_value")["driver_pod"] == driver
    assert len(scene.history) == stillborn + 1
    scene.released()


@pytest.mark.parametrize(
    ("dag", "verb", "resource"),
    [
        pytest.param("blocking", "create", "configmaps", id="conf"),
        pytest.param("deferred", "patch", "pods", id="hand-over to the trigger"),
    ],
)
def test_a_worker_killed_after_the_last_step_is_followed_by_an_adoption(scene, dag, verb, resource):
    start_until(scene, dag, verb, resource)
    [driver] = scene.wait(scene.running, "the driver")

    scene.kill_worker()

    scene.logs(f"Adopting driver {driver} of try 1")
    scene.finish(scene.driver())
    scene.reaches("success", 2)
    assert len(scene.history) == 1
    scene.released()


def test_41211_the_retry_of_a_killed_worker_finds_the_live_job_by_its_labels(scene):
    driver = scene.start("blocking", "yunikorn").driver()

    scene.kill_worker()

    scene.logs(f"Adopting driver {driver} of try 1")
    scene.finish(driver)
    scene.reaches("success", 2)
    assert len(scene.history) == 1
    scene.released()


@pytest.mark.parametrize("dag", ["blocking", "deferred"])
def test_57416_the_retry_reports_a_job_that_has_finished_and_does_not_run_it_again(scene, dag):
    proxy = scene.enter_context(FaultProxy(scene.space))
    hold = proxy.inject(Hold(), verb="delete", resource="pods")
    scene.finish(driver := scene.start(dag, kubeconfig=proxy.kubeconfig).driver())
    scene.wait(hold.reached.is_set, "the clean-up")

    scene.kill_worker()

    scene.logs("of try 1")
    assert f"Adopting driver {driver}" in scene.log()
    scene.reaches("success", 2)
    assert scene.xcom("return_value")["driver_pod"] == driver
    assert len(scene.history) == 1
    scene.released()


def test_16290_a_retry_and_a_clear_after_success_each_run_a_job_with_a_new_name(scene):
    scene.finish(scene.start("deferred").driver(1), exit_code=3)
    scene.finish(scene.driver(2))
    scene.reaches("success", 2)
    assert scene.xcom("failure") is None

    scene.clear()

    scene.finish(scene.driver(3))
    scene.reaches("success", 3)
    assert len({pod["metadata"]["name"] for pod in scene.history.values()}) == len(scene.history) == 3
    scene.released()
    assert not scene.space.drivers(), "the failed driver was kept only until the next try"
    metrics = set()
    with suppress(BlockingIOError):
        while True:
            metrics.add(re.sub(r":[\d.]+", "", scene.statsd.recv(4096).decode()))
    wanted = ("failures.DriverFailed|c", "time_queued|ms", "time_to_full_gang|ms")
    assert {f"airflow.sparkgang.{name}" for name in wanted} <= metrics


def test_mapped_tasks_have_a_job_each_and_marking_one_spares_the_other(scene):
    scene.start("mapped").driver(1), scene.driver(2)
    drivers = {
        pod["metadata"]["labels"]["sparkgang/map-index"]: pod["metadata"]["name"]
        for pod in scene.space.drivers()
    }

    scene.mark("failed", "/0")

    scene.wait(lambda: len(scene.space.drivers()) == 1, "one driver to go")
    assert scene.running() == [drivers["1"]]
    scene.finish(drivers["1"])
    scene.reaches("success", index=1)
    scene.released()


def test_459_the_longest_ids_and_those_that_are_not_ascii_give_legal_names(scene):
    driver = scene.start("d" * 200, run_id="r" * 248).driver()
    [stored] = scene.space.drivers()
    assert (
        json.loads(stored["metadata"]["annotations"]["sparkgang/ids"])["task_id"] == scene.task()["task_id"]
    )

    scene.finish(driver)

    scene.reaches("success")
    scene.released()


def test_log_and_links_are_live_while_deferred_and_the_links_outlast_the_job(scene):
    driver = scene.start("talking").driver()
    application = scene.xcom("application")["application_id"]
    links = {
        "Spark UI": f"https://spark.example.com/{scene.space.namespace}/{driver}",
        "Spark history": f"https://history.example.com/history/{application}",
        "Scheduler UI": "https://queues.example.com/volcano",
    }
    scene.logs("[driver] line 5")

    assert "[driver] line 5" in str(scene.request("GET", "/logs/1"))
    scene.wait(lambda: scene.xcom("_link_SchedulerUILink"), "the links")
    assert scene.request("GET", "/links")["extra_links"] == links
    assert scene.task()["state"] == "deferred"

    scene.finish(driver)
    scene.reaches("success")
    assert scene.request("GET", "/links")["extra_links"] == links


def test_secrets_reach_no_log_xcom_trigger_or_error_and_the_reason_is_the_logs_last_word(scene):
    scene.start("secretive").reaches("failed")
    scene.logs("Task failed with exception")

    assert "refused *** and ***" in scene.xcom("failure")["message"]
    assert "[driver] java.io.IOException: refused *** and ***" in scene.log()
    files = [*scene.log_files(), *(scene.airflow.home / "logs").glob("*.log")]
    stored = [scene.rows("xcom"), scene.rows("task_instance"), *(file.read_text() for file in files)]
    assert not re.findall(f".{{0,80}}(?:{PASSWORD}|spark-only-8231)", str(stored))
    assert scene.last_word().startswith("DriverFailed: ")


def test_marking_a_deferred_sensor_failed_stops_the_application_if_asked(scene):
    job = scene.space.job({"workSeconds": "forever"}, scheduler="volcano", wait_for_completion=False)
    scene.start("guarding", application=scene.space.hook().submit(**job)["application_id"])
    scene.logs("gang complete")

    scene.mark("failed")

    scene.released()
