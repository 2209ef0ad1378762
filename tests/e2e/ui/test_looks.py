"""How the Spark tab is laid out in a browser."""

import pytest

from airflow_provider_sparkgang.ui import task_page
from airflow_provider_sparkgang.ui.live import Live
from tests.support.pages import BEGAN, GIB, details, stored_report

pytestmark = [pytest.mark.xdist_group("pages"), pytest.mark.slow]

BROKEN_WORDS = """() => {
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const broken = [];
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/\\w+/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


@pytest.mark.parametrize("width", [600, 1280])
def test_no_word_is_broken_and_nothing_sticks_out(browser, width):
    value = stored_report(lost=[2])
    stage = {"seconds": 1860, "tasks": 2000, "longest_task": 97, "median_task": 64, "spilled": GIB}
    value["usage"]["stages"] = [stage | {"name": "stage 4 (collect at sales.py:34)"}]
    value["usage"]["advice"] *= 4
    browser.set_viewport_size({"width": width, "height": 800})

    browser.set_content(task_page.render(details(value, earlier=[value]), Live(), BEGAN))
    browser.get_by_text("As a table").click()

    assert browser.evaluate(BROKEN_WORDS) == []
    assert browser.evaluate("document.documentElement.scrollWidth") == width
    for table in browser.locator(".scrolls").all():
        assert table.evaluate("table => table.scrollWidth <= table.clientWidth")
