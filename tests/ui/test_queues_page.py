from dataclasses import replace

import pytest

from airflow_provider_sparkgang.common.findings import error
from airflow_provider_sparkgang.job.state import WaitForJob
from airflow_provider_sparkgang.kube.errors import Unreachable
from airflow_provider_sparkgang.ui.cluster_reads import Answer
from tests.support.failures import assert_says
from tests.support.pages import BEGAN, wait_state
from tests.support.queues import (
    ALL,
    QUEUE,
    QUOTA,
    SALES,
    answer,
    capacity,
    claim,
    job_links,
    page_of,
    rows,
    task,
)

AT_EIGHT = "2027-01-15 08:00 UTC 10 min"
TASKS = [task("sales", "big"), task("sales", "last"), *(task("payroll", f"wage{n}") for n in range(3))]
ETL = answer(
    capacity(
        [claim("wage0", 4, since=BEGAN - 3000), claim("notebook", 1, is_known=False), claim("big", 10)],
        [claim("wage1", 3, 1), claim("wage2", 4, 2), claim("last", 5, 3)],
    )
)


def test_a_queue_has_a_bar_of_its_holders_and_each_row_its_run_namespace_and_start():
    page = page_of(TASKS, ALL, spark=ETL)

    assert_says(page.text, f"{QUEUE} held by 3, 3 waiting", "5 cores free of 20 cores")
    assert rows(page) == [
        f"1 payroll.wage1 run-of-payroll spark 3 cores {AT_EIGHT} 7 Waiting for the reason of wage1.",
        f"2 payroll.wage2 run-of-payroll spark 4 cores {AT_EIGHT} 7 Waiting for the reason of wage2.",
        f"3 sales.last run-of-sales spark 5 cores {AT_EIGHT} 7 Waiting for the reason of last.",
        f"1 sales.big run-of-sales spark 10 cores {AT_EIGHT} {QUEUE}",
        f"2 payroll.wage0 run-of-payroll spark 4 cores 2027-01-15 07:10 UTC 1 h {QUEUE}",
        f"3 pod notebook spark 1 core {AT_EIGHT} {QUEUE}",
    ]
    parts = [(each["x"], each["width"]) for each in page.all("rect", "holder")]
    assert parts == [("0%", "50.0%"), ("50.0%", "20.0%"), ("70.0%", "5.0%")]
    assert job_links(page)[3] == "/dags/sales/runs/run-of-sales/tasks/big/plugin/sparkgang"
    assert len(job_links(page)) == 5


def test_the_oldest_holder_is_a_link_above_the_tables():
    admin, analyst = (page_of(TASKS, each, spark=ETL) for each in (ALL, SALES))

    assert "Oldest holder: payroll.wage0, for 1 h run-of-payroll" in admin.text
    assert admin.links[1].endswith("/tasks/wage0/plugin/sparkgang")
    assert "Oldest holder that you may see: sales.big, for 10 min" in analyst.text


def test_other_dags_and_other_pods_are_only_totals():
    page = page_of([*TASKS, task("payroll", "wage9")], SALES, spark=ETL)

    assert [each for each in rows(page) if "other" in each] == [
        "1–2 2 jobs of others 7 cores",
        f"2 jobs of others 5 cores {QUEUE}",
        "1 task of other DAGs 3 cores, 4 GiB",
    ]
    assert not [word for word in ("payroll", "wage", "notebook", "07:10") if word in page.html]


@pytest.mark.parametrize(
    ("sort", "order"),
    [
        ("", "a10 a2 b"),
        ("size", "b a2 a10"),
        ("job", "a2 a10 b"),
        (" -JOB ", "b a10 a2"),
        ("start", "a2 b a10"),
        ("namespace", "b a10 a2"),
        *((bad, "a10 a2 b") for bad in ("colour", "-", "--job", "<script>")),
    ],
)
def test_the_user_sorts_and_the_sum_of_others_stays_last(sort, order):
    holders = [
        claim("a10", 9),
        claim("a2", 5, since=BEGAN - 9),
        claim("b", 1, since=BEGAN - 5, namespace="hr"),
    ]
    tasks = [task("sales", each.key) for each in holders]

    page = page_of(tasks, SALES, sort=sort, spark=answer(capacity([*holders, claim("other", 3)])))

    *own, others = rows(page)
    assert [each.split()[1].removeprefix("sales.") for each in own] == order.split()
    assert others.startswith("1 job of others")
    assert "<script>" not in page.html.partition("</main>")[0]


def test_a_second_click_on_a_heading_turns_the_order_round():
    assert {"?sort=-start", "?sort=job", "?sort=-size"} < set(
        page_of(TASKS, ALL, sort="start", spark=ETL).links
    )
    assert "?sort=size" in page_of(TASKS, ALL, sort="-size", spark=ETL).links


def test_a_job_under_a_queue_and_a_quota_is_one_row_with_one_number_in_both_bars():
    def in_quota(name, cores):
        return claim(name, cores, key=f"attempt of {name}")

    queue = capacity([claim("big", 10), claim("wage0", 4)], [claim("last", 5, 1)])
    quota = capacity([in_quota("big", 10), in_quota("wage0", 4), in_quota("last", 5)], title=QUOTA)

    page = page_of(TASKS[:3], SALES, spark=answer(quota, queue))

    assert rows(page) == [
        f"1 2 sales.last run-of-sales spark 5 cores {AT_EIGHT} 7 Waiting for the reason of last. "
        f"Meanwhile it holds {QUOTA}.",
        f"1 sales.big run-of-sales spark 10 cores {AT_EIGHT} {QUEUE} and {QUOTA}",
        f"1 job of others 4 cores {QUEUE} and {QUOTA}",
    ]
    assert page.html.count('y="15">1</text>') == 2


def test_namespaces_that_share_a_queue_share_its_card_unless_their_clusters_differ():
    tasks = [task("sales", "a", namespace="one"), task("sales", "b", namespace="two")]
    one = answer(capacity([], [claim("a", 1, 1), claim("b", 1, 2, is_known=False)]))
    # This read is later, and `a` has been admitted meanwhile.
    two = answer(capacity([claim("a", 1, is_known=False)], [claim("b", 1, 2)]))

    shared = page_of(tasks, SALES, one=one, two=two)
    apart = page_of(tasks, SALES, one=one, two=Answer(replace(two.value, server="another")))

    assert [page.text.count(f"{QUEUE} held by") for page in (shared, apart)] == [1, 2]
    assert [each[:9] for each in rows(shared)] == ["1 sales.a", "2 sales.b"]


def test_a_queue_that_no_job_of_this_airflow_uses_is_left_out():
    page = page_of([], ALL, spark=ETL)

    assert QUEUE not in page.text
    assert "No Spark task of this Airflow runs or waits, so the cluster was not read." in page.text


def test_without_the_cluster_it_shows_what_airflow_knows_and_only_the_users_own_problems():
    tasks = [task("sales", "a"), task("sales", "b", submitted=False), task("payroll", "c", namespace="hr")]
    refused = {
        name: Answer(problem=error("AccessDenied", f"Airflow may not list pods in {name}.", "grant list."))
        for name in ("spark", "hr")
    }

    page = page_of(tasks, SALES, **refused)

    assert_says(
        page.text,
        "Airflow may not list pods in spark. Fix: grant list. The provider's docs/rbac/ui.yaml",
        "the queues of some other DAGs could not be read",
        f"sales.a run-of-sales spark 3 cores, 4 GiB {AT_EIGHT} Watching its job in queue etl",
        f"sales.b run-of-sales spark {AT_EIGHT} At the quota gate",
    )
    assert "in hr" not in page.html


def test_a_stopped_cluster_is_one_problem_that_names_the_users_namespaces():
    homes = {"one": "sales", "two": "sales", "secret": "payroll"}
    tasks = [task(dag_id, "load", namespace=name) for name, dag_id in homes.items()]
    stopped = {
        name: Answer(problem=Unreachable("https://cluster", f"for {seconds} s.\nrefused").errors[0])
        for seconds, name in enumerate(homes, 14)
    }

    page = page_of(tasks, SALES, **stopped)

    assert len(page.all("div", "notice")) == 1
    assert "for namespaces one, two, the API server https://cluster gave no usable answer" in page.text
    assert "secret" not in page.html


def test_names_from_the_cluster_stay_text():
    hostile = "<img src=x onerror=alert(1)>\"'"
    holder = claim(hostile, 1, namespace=hostile, reason=hostile)

    page = page_of(TASKS, ALL, spark=answer(capacity([claim("big", 1), holder], title=hostile)))

    assert rows(page)[1].count(hostile) == 4
    assert not page.all("img")


def test_a_job_without_a_gang_scheduler_has_its_whole_size_although_only_its_driver_is_in_line():
    app = replace(wait_state("load").app, scheduler="kubernetes")

    page = page_of(
        [task("sales", "load", wait=WaitForJob(app))], ALL, spark=answer(capacity([claim("load", 1)]))
    )

    assert rows(page) == [f"1 sales.load run-of-sales spark 3 cores, 4 GiB {AT_EIGHT} {QUEUE}"]
