"""What a refresh keeps, and what a page says when it fails. The browser's clock is the test's to move."""

import pytest

from airflow_provider_sparkgang.ui import rendering

pytestmark = [pytest.mark.xdist_group("pages"), pytest.mark.slow]

ADDRESS = "http://127.0.0.1:1/sparkgang/queues"
NOW = "2027-01-15T08:00:00Z"


class Server:
    """Answers the browser in place of Airflow, with the real frame around any content."""

    def __init__(self, browser, content):
        self.browser, self.asked = browser, []
        self.serve(content)
        browser.route("**/*", self._handle)
        browser.clock.install(time="2027-01-15T07:00:00Z")
        browser.clock.pause_at(NOW)
        browser.goto(ADDRESS)

    def _handle(self, route):
        self.asked.append(route.request.url)
        self.answer(route)

    def serve(self, content):
        page = rendering.message("CONTENT").replace('<p class="quiet">CONTENT</p>', content)
        self.answer = lambda route: route.fulfill(
            body=page, content_type="text/html", headers=rendering.HEADERS
        )

    def refresh(self, content):
        self.serve(f"{content}<hr id='refresh-{len(self.asked)}'>")
        mark = self.browser.locator(f"#refresh-{len(self.asked)}")
        self.browser.clock.run_for(5000)
        mark.wait_for(state="attached")


def jobs(*names, waited="9 s"):
    rows = "".join(
        f'<tr id="{name}"><td><a href="/{name}">{name}</a></td><td>{waited}</td></tr>' for name in names
    )
    return f"<h1>For {waited} in nightly after {waited}</h1><table>{rows}</table>"


def test_updates_go_on_and_the_focus_stays_with_its_job_wherever_its_row_moves(browser):
    server = Server(browser, jobs("a", "b", "c"))
    browser.keyboard.press("Tab")
    browser.keyboard.press("Tab")

    for names in ("bca", "cadb", "eb", "abcde"):
        server.refresh(jobs(*names))

        assert browser.locator("a").all_inner_texts() == list(names)
        assert browser.locator(":focus").inner_text() == "b"


def test_a_selected_name_stays_selected_while_the_numbers_around_it_change(browser):
    server = Server(browser, jobs("a"))
    browser.evaluate("find('nightly')")

    server.refresh("<p>A new notice</p>" + jobs("a", waited="10 min"))

    assert browser.locator("h1").inner_text() == "For 10 min in nightly after 10 min"
    assert browser.evaluate("getSelection().toString()") == "nightly"


def test_a_list_stays_as_the_user_left_it_even_if_one_refresh_lacks_it(browser):
    lists = (
        '<details id="a"><summary>A</summary></details><details id="b" open><summary>B</summary></details>'
    )
    server = Server(browser, lists)
    for summary in browser.locator("summary").all():
        summary.click()

    for content in (lists, "", lists):
        server.refresh(content)

    assert browser.locator("details[open]").all_inner_texts() == ["A"]


def test_a_link_that_is_a_query_changes_the_page_at_once_and_for_each_refresh(browser):
    server = Server(browser, '<a href="?sort=size">Size</a>')

    server.serve("<p>Sorted</p>")
    browser.click("a")
    browser.get_by_text("Sorted").wait_for()
    server.refresh("")

    assert server.asked[1:] == [f"{ADDRESS}?sort=size"] * 2


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (lambda route: route.abort(), "Airflow cannot be reached"),
        (lambda route: route.fulfill(status=502, body="<main>Bad gateway</main>"), "with HTTP status 502"),
        (lambda route: None, "Airflow has not answered yet"),
    ],
    ids=["refused", "a proxy's page", "silent"],
)
def test_a_page_that_cannot_refresh_says_why_and_since_when_until_it_can(browser, answer, why):
    from playwright.sync_api import expect

    server = Server(browser, "")
    server.refresh(jobs("a"))
    notice = browser.get_by_role("alert")

    server.answer = answer
    with browser.expect_request(ADDRESS):
        browser.clock.run_for(5000)
    if "not answered" in why:
        browser.clock.run_for(5000)

    expect(notice).to_contain_text(why)
    expect(notice).to_contain_text("Not updated since 2027-01-15 08:00:05 UTC")
    expect(browser.locator("a")).to_have_text("a")

    server.serve(jobs("b"))
    browser.clock.fast_forward(60_000)
    expect(browser.locator("a")).to_have_text("b")
    expect(notice).to_be_hidden()


def test_a_part_that_the_server_cannot_draw_for_the_moment_stays(browser):
    server = Server(browser, '<div id="try-1">Timeline</div>')

    server.refresh('<div id="try-1" data-keep></div>')
    assert browser.locator("main").inner_text() == "Timeline"

    server.refresh('<div id="try-2" data-keep></div>')
    assert browser.locator("main").inner_text() == ""
