"""Both pages with a shared gang."""

from dataclasses import replace

import pytest

from airflow_provider_sparkgang.job import results
from airflow_provider_sparkgang.job.report import Application
from airflow_provider_sparkgang.job.state import DagRun, Ending, Succeeded, TaskTry, WaitForWork, WorkUsage
from airflow_provider_sparkgang.job.work import Wanted
from airflow_provider_sparkgang.queries.capacity import Claim, Driver, DriverIds
from airflow_provider_sparkgang.queries.live_report import LiveReport
from airflow_provider_sparkgang.queries.shared_tasks import SharedTask
from airflow_provider_sparkgang.ui import task_page
from airflow_provider_sparkgang.ui.access import Visible
from airflow_provider_sparkgang.ui.cluster_reads import Answer
from airflow_provider_sparkgang.ui.task_keys import TaskKey
from airflow_provider_sparkgang.ui.tasks import StoredTask
from tests.support.failures import assert_says
from tests.support.pages import BEGAN, Page, deferred, details, wait_state
from tests.support.queues import answer, capacity, job_links, page_of, rows

SALES, PAYROLL = Visible({"sales"}, other_pods=False), Visible({"payroll"}, other_pods=False)
APP = wait_state("gang").app


def sharing(name, *, has_sent=True):
    owner = DagRun("gang key", "gang try", "run key", TaskTry(name, name, installation="ours"))
    state = wait_state(name, submitted=False, owner=owner)
    return replace(state, wait=WaitForWork(APP, f"work-{name}")) if has_sent else state


def task(name, **how):
    return deferred(sharing(name, **how), TaskKey("sales", "run", name))


def in_worker(dag_id, name):
    application = Application(APP.application_id, "spark", APP.driver, work=f"work-{name}")
    return StoredTask(TaskKey(dag_id, "run", name), "running", 1, True, None, application)


def queues(tasks, visible, holders=(), line=(), installation="ours"):
    states = {"load": "running", "quick": "running", "clean": "waiting_for_memory"}
    members = [
        SharedTask(f"sales.{name}", f"work-{name}", each, Wanted(name, 1, name))
        for name, each in states.items()
    ]
    uid = "gang" if installation == "ours" else "theirs"
    drivers = {uid: Driver(f"{uid}-driver", DriverIds(installation, "sales", "run"), members)}
    return page_of(tasks, visible, spark=answer(capacity(holders, line), drivers=drivers))


TASKS = [task("load"), task("clean"), in_worker("sales", "quick")]
HOLDER = Claim("group", "sales (shared gang)", {"cpu": 3000}, BEGAN, owner="gang")


def test_the_queues_page_has_the_gang_once_and_links_it_to_its_run_and_its_tasks():
    page = queues(TASKS, SALES, [HOLDER])

    [row] = rows(page)
    assert row.startswith("1 sales (shared gang) run 3 cores")
    assert row.endswith("sales.load running sales.quick running sales.clean waiting for memory")
    assert job_links(page) == [
        "/dags/sales/runs/run",
        *(f"/dags/sales/runs/run/tasks/{name}/plugin/sparkgang" for name in ("load", "quick", "clean")),
    ]


def test_the_gang_of_another_installation_gets_none_of_our_tasks():
    page = queues(TASKS, SALES, [replace(HOLDER, owner="theirs")], installation="staging")

    assert "shared gang)" not in page.text
    assert len(rows(page)) == len(TASKS)


def test_a_gang_at_the_gate_has_the_tasks_that_airflow_knows_to_wait_for_it():
    waiter = replace(HOLDER, place=1, owner="gang key", reason="waiting for room")

    [row] = rows(queues([task(name, has_sent=False) for name in "ba"], SALES, line=[waiter]))

    assert row.startswith("1 sales (shared gang) run 3 cores")
    assert row.endswith("Waiting for room. sales.a waiting for the gang sales.b waiting for the gang")


@pytest.mark.parametrize("holders", [[HOLDER], []], ids=["read", "not read"])
def test_to_others_the_gang_is_one_job_without_names_even_if_their_xcom_names_its_driver(holders):
    page = queues([*TASKS, in_worker("payroll", "load")], PAYROLL, holders)

    assert_says(page.text, "1 job of others 3 cores" if holders else "3 tasks of other DAGs 3 cores")
    assert not [word for word in ("sales", "clean", "quick") if word in page.html]


@pytest.mark.parametrize(
    ("gang", "work", "heading"),
    [
        ("running", "running", "Running in a shared gang with 2 executors."),
        ("running", "waiting_for_memory", "Waiting for memory in the shared gang's driver"),
        ("running", "waiting_for_gang", "Starting: waiting for the shared gang's driver to take the work."),
        ("starting", "waiting_for_gang", "Starting: the gang's reason."),
        (
            "waiting",
            "waiting_for_gang",
            "watching its work in a shared gang in queue etl. The gang's reason.",
        ),
        ("running", "ended", "Its work in the shared gang has ended."),
        ("failed", "running", "The shared gang has met a problem."),
    ],
)
def test_a_deferred_tasks_tab_shows_its_own_work_and_names_the_gang(gang, work, heading):
    report = results.full_report(Ending(sharing("load")), "running", None)
    live = task_page.Live(Answer(LiveReport(gang, "the gang's reason", 2, report, work)))

    page = Page(task_page.render(details(task=task("load")), live, BEGAN + 60))

    assert_says(page.text, heading, "Shared gang: spark-gang")
    assert "Timeline" not in page.text


def test_a_finished_tasks_tab_has_its_own_times_and_memory():
    moments = dict.fromkeys(("bound", "started", "whole"), BEGAN + 40) | {"ended": BEGAN + 50}
    success = Succeeded(sharing("load"), moments=moments, work_usage=WorkUsage(2**29, 12))

    page = Page(
        task_page.render(details(results.full_report(success, "succeeded", None)), task_page.Live(), BEGAN)
    )

    assert_says(page.text, "Shared gang: spark-gang", "Queued 40 s", "Running 10 s", "Its process 0.5 GiB")
    assert "At the gate" not in page.text
