"""How a browser lays out the Spark queues page with 20 jobs."""

import pytest

from tests.support.queues import busy_night

pytestmark = [pytest.mark.xdist_group("pages"), pytest.mark.slow]

#: Airflow's navigation takes this much of the window.
NAVIGATION = 64
LINES_OF_EACH_CELL = """cells => cells.map(cell => {
    const text = document.createRange();
    text.selectNodeContents(cell);
    return Math.round(text.getBoundingClientRect().height / 19);
})"""


@pytest.mark.parametrize("width", [600, 1070, 1280])
def test_no_column_is_squeezed_and_nothing_sticks_out(browser, width):
    browser.set_viewport_size({"width": width - NAVIGATION, "height": 800})

    browser.set_content(busy_night().html)

    assert browser.locator(".jobs tbody").count() == 20
    assert max(browser.locator(".jobs td").evaluate_all(LINES_OF_EACH_CELL)) <= 3
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
