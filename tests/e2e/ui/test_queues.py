"""The Spark queues page in real Airflow and a browser. The last test ends the job that holds a worker."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from airflow_provider_sparkgang import Volcano
from airflow_provider_sparkgang.sandbox.local_airflow import USER
from tests.support.fault_jobs import submit
from tests.support.fault_proxy import Drop

pytestmark = [pytest.mark.real_airflow, pytest.mark.xdist_group("pages"), pytest.mark.timeout(1200)]

QUEUES, READER = "/sparkgang/queues", "accountant"
STREAM = f"ledger.stream_{'x' * 70}"


def add_reader(site):
    """Adds a user who may read only the DAG `ledger`."""
    rights = [
        {"action": {"name": "can_read"}, "resource": {"name": each}}
        for each in ("DAG:ledger", "DAG Runs", "Task Instances", "XComs")
    ]
    user = dict.fromkeys(("username", "first_name", "last_name"), READER) | {"roles": [{"name": READER}]}
    user |= {"email": f"{READER}@example.com", "password": site.airflow.password}
    for kind, body in (("roles", {"name": READER, "actions": rights}), ("users", user)):
        assert site.request(USER, f"/auth/fab/v1/{kind}", "POST", body).status == 200
    site.log_in(READER)


def submit_for_another_airflow(space, *ids):
    """It takes a thread, since Playwright runs an event loop on this one."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(submit, space, *ids, scheduler=Volcano(queue=space.namespace)).result()


@pytest.fixture(scope="module")
def jobs(site):
    """Three jobs hold one queue: a detached one, one in a worker, and its namesake of another Airflow."""
    here, elsewhere = site.new_space(), site.new_space()
    queue = here.queue("volcano", cpu=7)
    here.quota({"requests.cpu": 20})
    run_id = f"odd+run:{elsewhere.namespace}"
    site.start("ledger", here, run_id)
    add_reader(site)
    site.airflow.wait(lambda: here.list("pods", "spark-role=executor"), "the job in the worker")
    submit_for_another_airflow(here, "ledger", "close", 0, run_id)
    yield SimpleNamespace(here=here, elsewhere=elsewhere, run_id=run_id, queue=f"Volcano queue {queue}")
    del site.tokens[READER]


def holders(browser):
    return browser.locator("#holders tbody").filter(has=browser.locator("a"))


def test_jobs_that_no_trigger_watches_are_their_readers_own_and_each_is_one_row(browser, site, jobs):
    from playwright.sync_api import expect

    site.visit(browser, QUEUES, READER)

    quota = f"ResourceQuota {jobs.here.namespace}/spark-quota"
    run = re.escape(jobs.run_id)
    expect(holders(browser)).to_have_text(
        [
            re.compile(
                rf"{STREAM}\s+{run}\s+{jobs.elsewhere.namespace}[\s\S]+no longer waits for it \(success"
            ),
            re.compile(
                rf"close\[0\]\s+{run}\s+{jobs.here.namespace}[\s\S]+UTC[\s\S]+{jobs.queue} and {quota}"
            ),
        ]
    )
    others = browser.locator("#holders tbody", has_text=quota).filter(has_text="of others")
    expect(others).to_contain_text("1 job of others")
    expect(browser.locator("#tasks a", has_text="ledger")).to_have_count(0)
    link = holders(browser).get_by_role("link", name="ledger.close[0]").get_attribute("href")
    run_path = f"/dags/ledger/runs/odd%2Brun%3A{jobs.elsewhere.namespace}"
    assert link == f"{run_path}/tasks/close/mapped/0/plugin/sparkgang"

    site.until_says(QUEUES, "ledger.close[0] of another Airflow")
    assert "ledger" not in site.read("analyst", QUEUES).html


def test_the_order_outlasts_a_refresh_and_the_oldest_holder_is_one_click_away(browser, site, jobs):
    from playwright.sync_api import expect

    site.visit(browser, "/plugin/sparkgang-queues")
    page = browser.frame_locator("iframe")
    names = page.locator("#holders tbody", has_text=jobs.run_id).get_by_role("link")
    expect(names).to_have_text([STREAM, "ledger.close[0]"])

    page.locator("#holders").get_by_role("link", name="Job", exact=True).click()
    expect(names).to_have_text(["ledger.close[0]", STREAM])
    # The second is asked for only when the first has been shown.
    for _ in range(2):
        browser.wait_for_event("response", lambda reply: reply.url.endswith("queues?sort=job"))
    expect(names).to_have_text(["ledger.close[0]", STREAM])

    page.locator("#cards section", has_text=jobs.queue).get_by_role("link", name=STREAM).click()
    expect(browser.frame_locator('iframe[title="Spark"]').locator("header")).to_contain_text("ledger-stream")


def test_a_waiter_is_told_what_is_free_and_a_stopped_cluster_is_one_box(browser, site, jobs):
    from playwright.sync_api import expect

    jobs.elsewhere.queue("volcano", cpu=3)
    submit_for_another_airflow(jobs.elsewhere, "nightly", "holder")
    site.start("audit", jobs.elsewhere)
    site.visit(browser, QUEUES)
    expect(browser.locator(".line tbody", has_text="audit.check")).to_contain_text(
        re.compile("the gang needs 2 cores, .* GiB; the queue has 1 core free of 3 cores")
    )

    boxes = browser.locator("main .notice", has_text="Not read from the cluster")
    site.proxy.inject(Drop(), times=math.inf)
    try:
        for space in (jobs.here, jobs.elsewhere):
            expect(boxes.filter(has_text="no usable answer")).to_contain_text(space.namespace)
        expect(boxes).to_have_count(1)
    finally:
        site.proxy.heal()
    expect(boxes).to_have_count(0)


def test_the_cost_of_a_job_shows_to_those_who_may_read_its_dag(browser, site, jobs):
    from playwright.sync_api import expect

    [driver] = jobs.here.list("pods", "spark-role=driver,sparkgang/installation!=test")
    jobs.here.sandbox.finish(jobs.here.namespace, driver["metadata"]["name"])
    path = f"/dags/ledger/dagRuns/{jobs.run_id.replace('+', '%2B')}"
    site.airflow.wait(lambda: site.airflow.api.request("GET", path)["state"] == "success", "the run's end")
    site.visit(browser, QUEUES, READER)

    browser.get_by_role("link", name="Cost", exact=True).click()
    expect(browser.locator(".cost tbody a")).to_have_text(["ledger"])
    assert float(browser.locator(".cost tbody strong").inner_text()) > 0
    browser.get_by_role("link", name="Show GiB-hours").click()
    expect(browser.locator("#cost h2")).to_contain_text("GiB-hours that Spark tasks have requested")

    assert "ledger" not in site.read("analyst", f"{QUEUES}?view=cost").html
    assert site.request("without_xcoms", f"{QUEUES}?view=cost").status == 403
