"""The heading for each state of a task, each thing that its last try may have left, and each kind of job."""

import itertools
from dataclasses import replace

import pytest
from airflow.utils.state import TaskInstanceState

from airflow_provider_sparkgang.common.findings import error
from airflow_provider_sparkgang.job import report
from airflow_provider_sparkgang.job.state import DagRun, Ending, TaskTry, WaitForWork
from airflow_provider_sparkgang.queries.capacity import Capacity, Claim, NamespaceUse
from airflow_provider_sparkgang.queries.live_report import LiveReport
from airflow_provider_sparkgang.ui import task_page, try_heading
from airflow_provider_sparkgang.ui.cluster_reads import Answer
from airflow_provider_sparkgang.ui.live import Live
from airflow_provider_sparkgang.ui.tasks import Deferral, StoredTask, TaskDetails, Try
from tests.support.pages import BEGAN, KEY, SOURCE, Page, stored_report, wait_state

JOB = Deferral(SOURCE, wait_state())
GATE = Deferral(SOURCE, wait_state(submitted=False))
_RUN = DagRun("gang key", "gang try", "run key", TaskTry("daily", "daily"))
WORK = Deferral(SOURCE, wait_state(wait=WaitForWork(JOB.state.app, "work-1"), owner=_RUN))


def reported(state, code=None):
    failure = code and {"code": code, "message": "it broke.", "remedy": "mend it."}
    return Try(1, report.read(report.Report, stored_report(state=state, failure=failure)), wait=JOB)


def job(state="running", **changes):
    return Live(Answer(LiveReport(state, "", 2, stored_report(), **changes)))


def line(*owners, problems=()):
    claims = [Claim("a", "", {}, BEGAN, 0, 1, "waiting for room", owner) for owner in owners]
    quota = Capacity("Quota", {}, "", [], claims, False)
    return Live(use=Answer(NamespaceUse("server", 0, [quota], {}, list(problems))))


#: What try 1 has left.
LAST = {
    "no try": None,
    "nothing": Try(1),
    "gate": Try(1, wait=GATE),
    "gave up": Try(1, wait=GATE, ending=Ending(GATE.state)),
    "job": Try(1, wait=JOB),
    "work": Try(1, wait=WORK),
    "0.2's job": Try(1, application=report.Application("spark-1", "spark", "daily-driver")),
    "unreadable": Try(1, has_unreadable_report=True, has_unreadable_wait=True),
    "success": reported("succeeded"),
    "failure": reported("failed", "DriverFailed"),
    "lost sight": reported("failed", "ClusterUnreachable"),
    "bug": reported("failed", "InternalError"),
    "timeout": reported("timed_out"),
    "skip": reported("skipped"),
    "detached": reported("running"),
}
CLUSTER = {
    "": Live(),
    "runs": job(),
    "waits": job("waiting"),
    "stops": job("failed", driver="stopping"),
    "succeeded": job("succeeded", driver="ended"),
    "failed": job("failed", driver="ended"),
    "gone": Live(Answer()),
    "unread": Live(Answer(problem=error("ClusterUnreachable", "it does not answer.", "start it."))),
    "work runs": job(work="running"),
    "work ended": job(work="ended"),
    "in line": line("daily"),
    "not in line": line(),
    "line unread": line(problems=[error("AccessDenied", "no quotas.", "grant it.")]),
}
#: The task's state, its try, what try 1 has left, what the cluster says, and the heading's style and text.
TABLE = """
None|1|no try||other|Not started. The job shows here once its task runs.
scheduled|1|no try||waiting|Try 1 waits for a worker.
queued|1|no try||waiting|Try 1 waits for a worker.
skipped|1|no try||other|Skipped before a worker began it.
upstream_failed|1|no try||other|Not run, since an upstream task failed.
removed|1|no try||other|Removed from its DAG before a worker began it.
marked success|1|no try||succeeded|Marked successful before a worker began it.
marked|1|no try||failed|Marked failed before a worker began it.
failed|1|no try||failed|Failed before a worker began it.

running|1|nothing||waiting|Starting: the task is checking and submitting its job.
running|1|gate|in line|waiting|Waiting for room. It is 1st in line, after 40 min.
running|1|gate|not in line|waiting|Starting: the task is submitting its job.
queued|1|gate|in line|waiting|Starting: the task waits for a worker, to submit its job.
running|1|gate|line unread|waiting|Waiting 40 min so far, at the quota gate.
queued|1|gave up|not in line|other|The wait is over. The task is about to report how. \
The task waits for an Airflow worker.
running|1|job|runs|running|Running for 30 min with 2 executors.
deferred|1|job|runs|running|Running for 30 min with 2 executors.
up_for_reschedule|1|job|runs|running|Running for 30 min with 2 executors.
running|1|work|work runs|running|Running in a shared gang with 2 executors.
deferred|1|nothing||other|Deferred, with a trigger that cannot be read. Its log shows the job.
running|1|0.2's job||other|Under way. Its log shows the job.
running|1|unreadable||other|Under way. Its XComs cannot be read here, so only its log shows the job.
queued|1|job|succeeded|other|The job has ended. Its task is about to report how. \
The task waits for an Airflow worker.
running|1|job|gone|other|The job's driver is gone. Its task is about to report how the job ended. \
If it does not, check that the API server's connection leads to the workers' cluster.
running|1|success||succeeded|Succeeded after 7 min queued and 30 min running.

success|1|success||succeeded|Succeeded after 7 min queued and 30 min running.
failed|1|failure||failed|Failed with DriverFailed: it broke. mend it.
failed|1|timeout||failed|Timed out after 7 min queued and 30 min running. \
raise the task's timeout, which counts the time in the queue too.
skipped|1|skip||other|Skipped after 7 min queued and 30 min running.
failed|1|lost sight|runs|failed|Failed with ClusterUnreachable: it broke. \
Its job still runs, with 2 executors. mend it.
failed|1|bug|runs|failed|Failed with InternalError: it broke. Its job still runs, with 2 executors. mend it.
success|1|detached|runs|other|Succeeded without waiting for the job's end. \
Its job still runs, with 2 executors.
success|1|detached|failed|other|Succeeded without waiting for the job's end. Its job has failed.
success|1|detached|succeeded|other|Succeeded without waiting for the job's end. Its job has succeeded.
success|1|unreadable||other|No report. \
Its XCom report is kept by a custom XCom backend, or another value has taken its place.

marked|1|job|gone|failed|Marked failed while try 1 ran. Its job no longer runs.
marked|1|job|stops|failed|Marked failed while try 1 ran. Its job is being stopped.
marked|1|job|unread|failed|Marked failed while try 1 ran. Its job may still run: the cluster was not read.
marked|1|job|runs|failed|Marked failed while try 1 ran. Its job still runs, with 2 executors. \
the triggerer or the worker stops it within seconds. \
If neither runs, use `sparkgang sweep -n spark --delete daily-driver`.
marked|1|gate||failed|Marked failed while try 1 ran. It was still waiting to submit its job.
marked|1|work|work runs|failed|Marked failed while try 1 ran. \
Its work in the shared gang still runs, with 2 executors.
marked|1|0.2's job||failed|Marked failed while try 1 ran. \
To see whether its job still runs, use `sparkgang why -n spark daily-driver`.
marked success|1|work|work ended|succeeded|Marked successful while try 1 ran. \
Its work in the shared gang no longer runs.
skipped|1|job|gone|other|Skipped while try 1 ran. Its job no longer runs.
failed|1|job|runs|failed|Failed without a report, as when a worker is killed. Its log has the rest. \
Its job still runs, with 2 executors. stop it with `sparkgang sweep -n spark --delete daily-driver`, \
or it runs until a later task in its namespace sweeps it away.
failed|1|job|succeeded|failed|Failed without a report, as when a worker is killed. Its log has the rest. \
Its job has succeeded.
success|1|nothing||succeeded|Succeeded without a report, as when its XComs were deleted. Its log has the rest.
marked|1|success||failed|Marked failed after try 1 succeeded.
failed|1|success||failed|Failed after try 1 succeeded.
marked success|1|failure||succeeded|Marked successful after try 1 failed with DriverFailed: it broke. mend it.
restarting|1|job|waits|waiting|Cleared while try 1 ran. The next begins once that has stopped. \
Its job is still in the cluster, and does not run yet.

up_for_retry|2|failure||waiting|Try 2 waits for its retry delay; try 1 failed with DriverFailed: it broke. \
mend it.
queued|2|failure||waiting|Try 2 waits for a worker; try 1 failed with DriverFailed: it broke. mend it.
scheduled|2|job|runs|waiting|Try 2 waits for a worker; try 1 ended without a report. \
Its job still runs, with 2 executors.
None|2|success||waiting|Try 2 waits to be scheduled; try 1 succeeded.
None|2|skip||waiting|Try 2 waits to be scheduled; try 1 was skipped.
None|2|detached|runs|waiting|Try 2 waits to be scheduled; try 1 succeeded without waiting for the job's end. \
Its job still runs, with 2 executors.
None|2|unreadable||waiting|Try 2 waits to be scheduled; try 1 left a report that cannot be read.
skipped|2|success||other|Skipped before a worker began it; try 1 succeeded.
upstream_failed|2|success||other|Not run, since an upstream task failed; try 1 succeeded.
marked|2|success||failed|Marked failed before a worker began it; try 1 succeeded.
"""
ROWS = [row.split("|") for row in TABLE.splitlines() if row]


def details(state, number, last, **changes):
    airflow_state = {"None": None, "marked": "failed", "marked success": "success"}.get(state, state)
    task = replace(StoredTask(KEY, airflow_state, int(number), True, None, None), **changes)
    return TaskDetails(task, LAST[last], [], was_marked=str(state).startswith("marked"))


def text_of(heading):
    return " ".join(filter(None, [heading.word, heading.sentence, heading.note, heading.remedy]))


@pytest.mark.parametrize("row", ROWS, ids=["-".join(row[:4]) for row in ROWS])
def test_the_heading_says_what_happened_to_which_try_and_whether_its_job_still_runs(row):
    state, number, last, cluster, style, text = row

    heading = try_heading.choose(details(state, number, last), CLUSTER[cluster], BEGAN + 2400)

    assert (heading.style, text_of(heading)) == (style, text)


def test_a_sensor_submits_nothing_and_is_not_told_to_stop_the_job_of_others():
    looking = try_heading.choose(details("running", 1, "nothing", is_sensor=True), Live(), BEGAN)
    marked = try_heading.choose(details("marked", 1, "job", is_sensor=True), CLUSTER["runs"], BEGAN)

    assert text_of(looking) == "Waiting for the job to get a driver."
    assert text_of(marked) == "Marked failed while try 1 ran. Its job still runs, with 2 executors."


@pytest.mark.parametrize("state", [None, *(each.value for each in TaskInstanceState)])
def test_in_no_state_is_an_earlier_try_shown_as_the_current_one(state):
    for last, cluster in itertools.product(list(LAST)[1:], CLUSTER):
        heading = try_heading.choose(details(state, 2, last), CLUSTER[cluster], BEGAN)

        assert "; try 1 " in heading.sentence
        assert (heading.style == "succeeded") == (state == "success")
        assert (heading.style == "failed") == (state == "failed")


@pytest.mark.parametrize(("state", "is_kept"), [("running", True), ("queued", True), ("marked", False)])
def test_an_open_tab_keeps_its_timeline_between_the_drivers_removal_and_the_report(state, is_kept):
    page = Page(task_page.render(details(state, 1, "job"), CLUSTER["gone"], BEGAN))

    [figures] = page.all("div", "contents")
    assert ("data-keep" in figures) == is_kept
    assert "Not read from the cluster" not in page.text


@pytest.mark.parametrize("cluster", ["gone", "unread"])
def test_a_task_that_waits_for_a_worker_has_its_timeline_from_its_triggers_event(cluster):
    moments = dict.fromkeys(("bound", "started", "whole"), BEGAN + 40) | {"ended": BEGAN + 50}
    fired = replace(
        details("queued", 1, "job"), last_try=Try(1, wait=JOB, ending=Ending(JOB.state, moments=moments))
    )

    assert "Running 10 s" in Page(task_page.render(fired, CLUSTER[cluster], BEGAN + 600)).text
