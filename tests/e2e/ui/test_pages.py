"""The Spark pages in real Airflow. The last test ends the jobs."""

import math
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from airflow_provider_sparkgang.sandbox.local_airflow import USER
from tests.support.dag_runs import needs_loops
from tests.support.failures import assert_says
from tests.support.fault_proxy import Answer, Hold

pytestmark = [pytest.mark.real_airflow, pytest.mark.xdist_group("pages"), pytest.mark.timeout(1200)]

QUEUES = "/sparkgang/queues"


def test_each_route_needs_a_user_who_may_read_the_task_instances_and_the_xcoms(site):
    site.tokens["forged"] = site.tokens[USER][:-4] + "AAAA"
    paths = (site.tab("sales", "load", 0), site.tab("payroll", "wages"), site.tab("no_such_dag", "a"), QUEUES)

    replies = {user: [site.request(user, path) for path in paths] for user in (None, *site.tokens)}

    assert {user: [each.status for each in own] for user, own in replies.items()} == {
        None: [401] * 4,
        USER: [200, 200, 404, 200],
        "analyst": [200, 403, 403, 200],
        **{user: [403] * 4 for user in ("forged", "without_xcoms", "without_tasks", "without_dags")},
    }
    refusals = [each.data.decode() for own in replies.values() for each in own if each.status != 200]
    assert not [text for text in refusals if site.space.namespace in text]


def test_there_is_no_other_route_and_none_that_writes(site):
    assert [site.request(USER, f"/sparkgang/{path}").status for path in ("", "docs", "openapi.json")] == [
        404
    ] * 3
    assert {site.request(USER, QUEUES, method).status for method in ("POST", "PUT", "DELETE")} == {405}
    assert {each.verb for each in site.proxy.seen()} <= {"get", "list", "proxy"}
    assert not any(each.body for each in site.proxy.seen())


def test_another_dag_is_only_a_total(site):
    admin, analyst = (site.read(user, QUEUES) for user in (USER, "analyst"))

    assert_says(
        admin.text, f"Volcano queue {site.space.namespace}", "1 core free of 3 cores", "payroll.wages"
    )
    assert_says(analyst.text, "1 core free of 3 cores", "1 job of others 2 cores", "1 sales.load[0]")
    for page in (analyst, site.read("analyst", site.tab("sales", "load", 0))):
        assert "payroll" not in page.html
        assert "wages" not in page.html


def test_viewers_share_one_read_and_a_cluster_that_hangs_holds_up_nobody(site):
    hold = site.proxy.inject(Hold(), times=math.inf, verb="list", resource="pods")
    try:
        site.airflow.wait(lambda: site.read(USER, QUEUES) and hold.reached.is_set(), "a read to hang")
        # More than Airflow has threads for its requests.
        with ThreadPoolExecutor(50) as pool:
            viewers = [pool.submit(site.read, USER, QUEUES) for _ in range(50)]
            dags = site.request(USER, "/api/v2/dags")
            pages = [each.result() for each in viewers]
        held = site.proxy.seen(fault=hold)
    finally:
        site.proxy.heal()
        hold.release.set()

    assert dags.status == 200
    assert all("sales.load[0]" in page.text for page in pages)
    # The one read sends its request again after each 5 s of silence.
    assert len(held) <= 1 + (held[-1].at - held[0].at) / 4


def test_without_access_the_pages_say_what_airflow_knows_and_what_to_grant(site):
    refusal = 'pods is forbidden: User "api" cannot list resource "pods" in API group ""'
    site.proxy.inject(Answer(403, message=refusal), times=math.inf)
    try:
        for path in (QUEUES, site.tab("sales", "load", 0)):
            site.until_says(path, "grant list on pods")
        queues, finished = site.read(USER, QUEUES), site.read(USER, site.tab("sales", "refused"))
    finally:
        site.proxy.heal()

    assert_says(queues.text, "Airflow may not list pods", "docs/rbac/ui.yaml", "sales.load[0] manual")
    assert_says(finished.text, "Failed with QuotaTooSmall: the gang needs 100", "Fix: raise the queue's")
    assert "Not read from the cluster" not in finished.text


def log_in(browser, site):
    browser.goto(site.airflow.url)
    browser.fill("#username", "analyst")
    browser.fill("#password", site.airflow.password)
    browser.keyboard.press("Enter")
    browser.get_by_role("link", name="Spark", exact=True).wait_for()


def open_the_spark_tab(browser):
    """From 3.4 on, Airflow puts the tabs that have no room under "More"."""
    tab = browser.locator('a[href*="plugin/sparkgang"]:not([href*="-queues"]):visible')
    more = browser.get_by_role("button", name="More")
    tab.or_(more).first.wait_for()
    if not tab.is_visible():
        more.last.click()
    tab.click()


@needs_loops
def test_the_tab_follows_the_iteration_that_is_open_in_airflow(browser, site):
    from playwright.sync_api import expect

    site.until_says(site.tab("sales", "rounds.report"), "driver-2")
    links = site.read(USER, site.tab("sales", "rounds.report")).links
    first, second = dict.fromkeys(link for link in links if "region_id" in link)
    log_in(browser, site)
    facts = browser.frame_locator('iframe[title="Spark"]').locator("header .facts")

    browser.goto(site.airflow.url + first.replace("/plugin/sparkgang", ""))
    open_the_spark_tab(browser)
    expect(facts).to_contain_text("Iteration: 1")
    expect(facts).to_contain_text("driver-1")

    # As when Airflow's own links lead to another iteration, which leaves the frame as it is.
    browser.evaluate("address => history.pushState(null, '', address)", second)
    expect(facts).to_contain_text("driver-2")


def test_a_user_follows_a_job_from_the_queues_page_to_its_result_in_both_themes(browser, site):
    from playwright.sync_api import expect

    log_in(browser, site)
    entry = browser.get_by_role("link", name="Spark", exact=True)
    assert entry.get_by_text("Spark").evaluate("label => label.scrollWidth <= label.clientWidth")
    entry.click()
    browser.frame_locator("iframe").get_by_role("link", name="sales.load[0]").click()
    tab = browser.frame_locator('iframe[title="Spark"]')
    expect(tab.locator("h1")).to_contain_text("It is 1st in line (an estimate)")
    expect(tab.locator("h1")).to_contain_text("It gives up at")

    # As Airflow stores the user's choice. Nepal is 5 h 45 min ahead of UTC all year.
    browser.evaluate("localStorage.setItem('timezone', JSON.stringify('Asia/Kathmandu'))")
    deadline = tab.locator("h1 time")
    there = datetime.fromisoformat(deadline.get_attribute("datetime")) + timedelta(hours=5, minutes=45)
    expect(deadline).to_contain_text(f"{there:%H:%M} GMT+5:45")

    expect(tab.locator("body")).to_have_css("color", "rgb(27, 33, 48)")
    browser.evaluate("localStorage.setItem('theme', 'dark')")
    browser.reload()
    expect(tab.locator("body")).to_have_css("color", "rgb(233, 236, 243)")

    for dag_id, heading in (("payroll", "with 1 executor"), ("sales", "Succeeded after")):
        [driver] = site.space.list("pods", f"spark-role=driver,sparkgang/dag-id={dag_id}")
        site.space.sandbox.finish(site.space.namespace, driver["metadata"]["name"])
        expect(tab.locator("h1")).to_contain_text(heading)
    expect(tab.locator("pre")).to_contain_text('"note": "<img src=x onerror=alert(1)>"')
    expect(tab.locator("rect.executor")).to_have_count(1)
    expect(tab.get_by_role("link", name="Spark history")).to_be_visible()

    browser.goto(browser.url.replace("/load/mapped/0/plugin/sparkgang", "/plain"))
    open_the_spark_tab(browser)
    expect(tab.locator("main")).to_have_text("This task runs no Spark job through sparkgang.")
