"""A Spark tab that stays open while its task is marked, cleared and retried."""

from urllib.parse import quote

import pytest

from airflow_provider_sparkgang.common import labels, pods
from tests.e2e.ui.conftest import RUN_ID

pytestmark = [pytest.mark.real_airflow, pytest.mark.xdist_group("pages"), pytest.mark.timeout(1200)]


def finish(space, task_id, exit_code=0):
    [driver] = space.list("pods", f"spark-role=driver,sparkgang/task-id={task_id}")
    space.sandbox.finish(space.namespace, driver["metadata"]["name"], exit_code)


def test_an_open_tab_follows_a_mark_a_clear_a_failure_and_the_wait_for_a_retry(browser, site):
    from playwright.sync_api import expect

    api, space = site.airflow.api, site.new_space()

    def set_slots(slots):
        body = {"name": "retried", "slots": slots, "include_deferred": False}
        assert api.request("PATCH", "/pools/retried", body)

    def clear():
        body = {"dry_run": False, "only_failed": False, "dag_run_id": RUN_ID}
        assert api.request("POST", "/dags/retried/clearTaskInstances", body)

    assert api.request("POST", "/pools", {"name": "retried", "slots": 1})
    site.start("retried", space)
    site.visit(browser, site.tab("retried", "job"))
    top = browser.locator("header")
    expect(top).to_contain_text("with 1 executor")
    browser.keyboard.press("Tab")

    # A trigger notes this. One that has not started when its task is marked would stop no job.
    site.airflow.wait(lambda: labels.SEEN in pods.annotations(space.drivers()[0]), "the trigger")
    task = f"/dags/retried/dagRuns/{quote(RUN_ID)}/taskInstances/job"
    assert api.request("PATCH", task, {"new_state": "failed"})
    expect(top).to_contain_text("Marked failed while try 1 ran. Its job no longer runs.")
    expect(browser.locator(":focus")).to_have_text("Spark history")

    clear()
    expect(top).to_contain_text("with 1 executor")
    expect(top).to_contain_text("Try shown: 2")

    set_slots(0)
    finish(space, "job", exit_code=1)
    expect(top).to_contain_text("The task waits for an Airflow worker.")
    browser.reload()
    expect(browser.locator("rect.executor")).to_have_count(1)

    set_slots(1)
    expect(top).to_contain_text("Try 3 waits for its retry delay; try 2 failed with DriverFailed")
    expect(browser.locator("#memory")).to_contain_text("heap 2.0 GiB")

    set_slots(0)
    clear()
    expect(top).to_contain_text("Try 3 waits for a worker; try 2 failed with DriverFailed")


def test_the_tab_shows_a_job_that_no_trigger_watches(browser, site):
    from playwright.sync_api import expect

    space, top = site.new_space(), browser.locator("header")
    site.start("undeferred", space)

    site.visit(browser, site.tab("undeferred", "in_worker"))
    expect(top).to_contain_text("with 1 executor")
    expect(browser.locator("rect.executor")).to_have_count(1)
    finish(space, "in_worker")
    expect(top).to_contain_text("Succeeded after")

    site.visit(browser, site.tab("undeferred", "detached"))
    expect(top).to_contain_text("without waiting for the job's end. Its job still runs, with 1 executor.")
    finish(space, "detached", exit_code=1)
    expect(top).to_contain_text("Its job has failed.")
