"""The view of the cost: the sums of `sparkgang cost`, for the DAGs that a user may read."""

import asyncio

import msgspec
import pytest

from airflow_provider_sparkgang.cost import totals
from airflow_provider_sparkgang.cost.charges import CostReport
from airflow_provider_sparkgang.ui import cost_page
from airflow_provider_sparkgang.ui.cost_reads import CostReads, Costs
from tests.cost.test_totals import DAY, NOW, job, shared
from tests.support.dag_runs import database
from tests.support.failures import assert_says
from tests.support.pages import Page

#: From 28 September to noon on 4 October.
PERIOD = totals.Period((NOW // DAY - 6) * DAY, NOW)
TRIES = [
    job("a", hours=10, days_ago=0.1, busy_share=0.5),
    job("b", hours=30, days_ago=3, busy_share=0.5),
    job("earlier", hours=20, days_ago=9),
    job("c", dag="payroll", hours=1000),
]


def reports(tries):
    return [(by, msgspec.convert(report, CostReport)) for by, report in tries]


def page_of(tries, dag_ids, unit="", counts=()):
    costs = Costs(PERIOD, totals.by_dag(PERIOD, reports(tries), counts), counts_earlier_tries=True)
    return Page(cost_page.render(costs, dag_ids, unit))


def test_each_dag_has_its_hours_by_day_in_either_unit_and_the_largest_comes_first():
    cores, memory, unknown = (page_of(TRIES, {"sales", "payroll"}, unit) for unit in ("", "memory", "gold"))

    assert_says(
        cores.text,
        "Sep 28",
        "payroll – – – – – 1,000.00 – 1,000.00 69% sales – – – 30.00 – – 10.00 40.00 +100% 50%",
        "All that you may read – – – 30.00 – 1,000.00 10.00 1,040.00",
        "on the day on which it ended, in UTC",
    )
    assert_says(memory.text, "GiB-hours that", "sales – – – 120.00 – – 40.00 160.00")
    assert unknown.text == cores.text


def test_no_figure_includes_a_dag_that_the_user_may_not_read():
    counts = [("sales", "daily", True, 3), ("payroll", "daily", True, 77)]

    page = page_of(TRIES, {"sales"}, counts=counts)

    assert page.html == page_of(TRIES[:3], {"sales"}, counts=counts[:1]).html
    assert "Not counted: 1 of 3 tries with no report" in page.text
    assert "No Spark task that you may read" in page_of(TRIES, set(), counts=counts).text


def test_the_sums_are_those_of_the_command():
    tries = reports([*TRIES, shared("one", 0, 2), shared("two", 1, 2)])

    own, whole = (
        totals.by_dag(PERIOD, tries, [("python", "plain", False, 5)]),
        totals.answer(PERIOD, tries, []),
    )

    assert [own[dag_id]["dags"][0] for dag_id in ("payroll", "sales")] == whole["dags"]
    assert "python" not in own


def test_the_smaller_of_many_dags_share_a_row():
    tries = [job(str(number), dag=f"dag{number}", hours=number) for number in range(1, 61)]

    page = page_of(tries, {by.dag_id for by, _ in tries})

    assert_says(page.text, "dag11 –", "10 more – – – – – 55.00", "1,830.00")
    assert "dag10 " not in page.text


@pytest.mark.airflow_db
def test_viewers_share_one_read_of_the_database():
    database()

    async def view(reads):
        costs = None
        while costs is None:
            costs = await reads.get()
        return costs

    async def viewers():
        reads = CostReads()
        return [*await asyncio.gather(view(reads), view(reads)), await view(reads)]

    first, *others = asyncio.run(viewers())

    assert first.period.since == (first.period.until // DAY - 6) * DAY
    assert all(each is first for each in others)
