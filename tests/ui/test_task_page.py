import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from airflow_provider_sparkgang.common.findings import error
from airflow_provider_sparkgang.job import results, slowness
from airflow_provider_sparkgang.job.report import Timeline
from airflow_provider_sparkgang.job.state import WaitForDriver, WaitUntil
from airflow_provider_sparkgang.queries.capacity import Capacity, Claim, NamespaceUse
from airflow_provider_sparkgang.queries.live_report import LiveReport
from airflow_provider_sparkgang.ui import charts, task_page
from airflow_provider_sparkgang.ui.cluster_reads import Answer
from airflow_provider_sparkgang.ui.live import Live
from airflow_provider_sparkgang.ui.tasks import StoredTask
from tests.support.failures import assert_says
from tests.support.pages import BEGAN, GIB, KEY, Page, deferred, details, stored_report, wait_state

STORED = Path(__file__).parents[1] / "data" / "stored"
FAILURE = {
    "code": "DriverFailed",
    "message": "executor 2 ran out of memory.\nIts limit was 5.6 GiB.",
    "remedy": "raise executor_memory.",
    "cause": "executor_out_of_memory",
}
HOSTILE = '"><script>alert(1)</script><img src=x onerror=alert(1)>{{ 7*7 }}'


def tab(shown, live=None, after=420):
    return Page(task_page.render(shown, live or Live(), BEGAN + after))


def live_job(state, progress="", **moments):
    timeline = {"began": BEGAN, "submitted": BEGAN + 1, "reported": BEGAN + 420, "ended": None} | moments
    value = stored_report(0, state="running", timeline=timeline, result_status="unknown", usage=None)
    return Answer(LiveReport(state, progress, 2, value))


def in_line(reason, *, is_estimate):
    line = [
        Claim("a", "secret.dag", {}, BEGAN, 0, 1, "", "other"),
        Claim("b", "", {}, BEGAN, 0, 2, reason, "daily"),
    ]
    return Answer(NamespaceUse("server", 0, [Capacity("Queue", {}, "", [], line, is_estimate)], {}, []))


def test_a_finished_try_shows_its_phases_losses_memory_advice_result_and_links():
    page = tab(details(stored_report(lost=[2]), links={"Spark UI": "https://spark.example.com/1"}))

    assert_says(
        page.text,
        "Succeeded after 7 min queued and 30 min running.",
        *("At the gate 2 min", "Queued 5 min", "Starting 60 s", "Running 30 min"),
        *("1 executor lost: 1 out of memory", "Out of memory: it was OOMKilled"),
        *("2.1 GiB of 5.6 GiB", "busy 31% of the time", "14 core-hours", 'executor_memory="2g" would do'),
        '"rows": 412',
    )
    assert (page.all("rect", "queued")[0]["x"], page.all("rect", "queued")[0]["width"]) == ("5.26%", "13.16%")
    assert (len(page.all("rect", "executor")), len(page.all("rect", "executor lost"))) == (3, 1)
    assert page.links == ["https://spark.example.com/1"]


def test_a_failure_has_its_code_cause_and_remedy():
    page = tab(details(stored_report(state="failed", failure=FAILURE), "failed"))

    assert_says(
        page.text,
        "Failed with DriverFailed (executor out of memory): executor 2 ran out of memory.",
        "Its limit was 5.6 GiB. Fix: raise executor_memory.",
    )


def test_the_report_of_a_try_that_preflight_refused_has_no_timeline():
    page = tab(details(results.full_report(None, "failed", FAILURE), "failed"))

    assert "Failed with DriverFailed" in page.text
    assert "Timeline" not in page.text


def test_a_try_that_broke_off_beside_its_driver_has_only_its_total_time():
    value = stored_report(state="timed_out", timeline={"began": BEGAN, "reported": BEGAN + 7200})

    page = tab(details(value, "failed"))

    assert "Timed out after 2 h." in page.text
    assert "Timeline" not in page.text


@pytest.mark.parametrize("began", [BEGAN - 3600, BEGAN + 2000], ids=["before the job", "late"])
def test_a_sensor_has_the_times_of_the_job_and_no_gate(began):
    value = stored_report()
    value["timeline"]["began"] = began

    page = tab(details(value, task=StoredTask(KEY, "success", 1, True, None, None, is_sensor=True)))

    assert "Succeeded after 5 min queued and 30 min running." in page.text
    assert "At the gate" not in page.text


def test_five_hundred_executors_fit_one_screen_and_each_loss_is_marked():
    page = tab(details(stored_report(500, lost=range(10, 500, 10))))

    bars = page.all("rect", "executor")
    assert len({bar["y"] for bar in bars}) == 500
    assert max(float(bar["y"]) for bar in bars) < 260
    assert_says(page.text, "500 executors", "49 executors lost")
    assert len([each for each in page.all("use") if each["x"].endswith("%")]) == 49


def test_earlier_runs_are_drawn_to_one_scale_and_link_to_their_tabs():
    slow = stored_report(state="failed", usage=None)
    slow["timeline"] |= {"ended": BEGAN + 4500}

    page = tab(details(stored_report(), earlier=[slow]))

    assert "The last 2 runs" in page.text
    # Both queued for 7 min, and the scale ends at the 74 min of the slower one.
    assert [each["height"] for each in page.all("rect", "queued") if "x" not in each][1:] == ["9.46"] * 2
    assert set(page.links) == {
        "/dags/sales/runs/run-0/tasks/daily/plugin/sparkgang",
        "/dags/sales/runs/manual__2027-01-15T08%3A00%3A00%2B00%3A00/tasks/daily/plugin/sparkgang",
    }


def test_a_result_that_was_lost_is_not_just_left_out():
    page = tab(details(stored_report(result=None, result_status="too_long")))

    assert "what it wrote is too long" in page.text


def test_memory_is_shown_as_its_settings_beside_the_peak():
    value = stored_report()
    value["usage"]["driver"] |= {"heap": GIB, "overhead": 384 * 2**20}
    value["usage"]["executor"] = {
        "peak_memory": 3 * GIB,
        "memory_limit": 5 * GIB,
        "heap": 4 * GIB,
        "overhead": GIB,
    }

    assert_says(
        tab(details(value)).text,
        "Driver heap 1.0 GiB overhead 384 MiB other 640 MiB 1.0 GiB of 2.0 GiB",
        "Executor heap 4.0 GiB overhead 1.0 GiB 3.0 GiB of 5.0 GiB",
    )


def test_the_slowest_stages_are_listed():
    stage = {"seconds": 1860, "tasks": 2000, "longest_task": 97, "median_task": 0.25, "spilled": 3 * GIB}
    unfinished = {"seconds": 30, "tasks": 1, "longest_task": None, "median_task": None, "spilled": 0}
    value = stored_report()
    value["usage"]["stages"] = [
        stage | {"name": "stage 4 (collect at sales.py:34)"},
        unfinished | {"name": "stage 5", "has_ended": False},
    ]

    assert_says(
        tab(details(value)).text,
        "Stage 4 (collect at sales.py:34) 31 min 2,000 250 ms 97 s 3.0 GiB",
        "Stage 5 at least 30 s 1 nothing",
    )


@pytest.mark.parametrize(
    ("first_task", "phases", "sentence"),
    [
        (516, "Starting 60 s Until first task 36 s Working 29 min", "96 s until Spark's first task"),
        (470, "Starting 50 s Working 30 min", "50 s until Spark's first task, and the work 30 min."),
    ],
    ids=["after the whole gang", "before it"],
)
def test_sparks_start_is_set_against_its_work(first_task, phases, sentence):
    value = stored_report()
    value["timeline"]["first_task"] = BEGAN + first_task

    assert_says(tab(details(value)).text, phases, f"Starting took {sentence}")


@pytest.mark.parametrize("seconds", [1, 7, 100, 160, 180, 400, 5000, 9000, 30_000, 500_000])
def test_the_ticks_of_the_axis_are_exact_and_have_one_unit(seconds):
    ticks = charts.timeline(Timeline(BEGAN, BEGAN + seconds), [], has_gate=True).ticks

    [unit] = {text.split()[1] for _, text in ticks}
    shown = [int(text.split()[0]) * {"s": 1, "min": 60, "h": 3600}[unit] for _, text in ticks]
    assert shown == pytest.approx([seconds * place / 100 for place, _ in ticks], rel=0.001)


def test_the_reports_that_earlier_releases_stored_are_shown():
    releases = [json.loads(path.read_text()) for path in STORED.glob("0.[0-9].json")]
    reports = [
        each["xcom"]["report"] for forms in releases for each in forms.values() if "report" in each["xcom"]
    ]

    pages = [tab(details(each, "success" if each["state"] == "succeeded" else "failed")) for each in reports]

    assert pages
    for page, value in zip(pages, reports, strict=True):
        assert_says(page.text, value["state"].capitalize(), "Timeline", value["application"]["driver_pod"])
        assert ("heap" in page.text) == ("heap" in json.dumps(value["usage"]))


def test_one_problem_of_the_cluster_is_shown_once():
    problem = Answer(problem=error("ClusterUnreachable", "it does not answer.", "start it."))

    assert tab(details(task=deferred(wait_state())), Live(problem, problem)).text.count("start it.") == 1


@pytest.mark.parametrize("value", [None, {"state": "done"}, [1], "text", {"\ud800": 1}])
def test_a_task_of_others_gets_one_line_even_with_an_xcom_of_that_name(value):
    page = tab(details(value, is_ours=False))

    assert page.text.endswith("keeps trying. This task runs no Spark job through sparkgang.")


@pytest.mark.parametrize(
    ("state", "live", "said"),
    [
        (
            wait_state(submitted=False, queue_deadline=BEGAN + 3600),
            Live(use=in_line("waiting for ResourceQuota spark/q: it is full", is_estimate=False)),
            "Waiting for ResourceQuota spark/q: it is full. It is 2nd in line, after 7 min. It gives up at ",
        ),
        (
            wait_state(),
            Live(live_job("waiting"), in_line("waiting for queue etl", is_estimate=True)),
            "Waiting for queue etl. It is 2nd in line (an estimate), after 7 min.",
        ),
        (
            wait_state(),
            Live(live_job("starting", "1 of 2 executors running", scheduled=BEGAN + 9)),
            "Starting: 1 of 2 executors running.",
        ),
        (
            wait_state(),
            Live(live_job("running", "stage 4: 120 of 200 tasks", gang_complete=BEGAN + 60)),
            "Running for 6 min with 2 executors, at stage 4: 120 of 200 tasks.",
        ),
        (wait_state(), Live(live_job("failed", ended=BEGAN + 400)), "The job has ended."),
        (
            wait_state(),
            Live(live_job("waiting", "waiting for a node: none matches")),
            "a node: none matches.",
        ),
        (wait_state(), Live(Answer()), "The job's driver is gone."),
        (
            wait_state(),
            Live(Answer(problem=error("AccessDenied", "no pods.", "grant it."))),
            "Fix: grant it.",
        ),
        (
            wait_state(wait=WaitUntil(BEGAN + 600, "it is full")),
            Live(),
            "submits its job again. It is full. It tries again at 2027-01-15 08:10 UTC.",
        ),
        (wait_state(wait=WaitForDriver("theirs"), owner=None), Live(), "watching for the job theirs"),
    ],
)
def test_a_deferred_task_says_what_its_job_does_and_names_no_other_dag(state, live, said):
    page = tab(details(task=deferred(state)), live)

    assert said in page.text
    assert "secret.dag" not in page.html


def test_all_that_a_job_can_write_stays_text():
    def spoil(value):
        if isinstance(value, dict):
            return {key: spoil(each) for key, each in value.items()}
        return (
            list(map(spoil, value))
            if isinstance(value, list)
            else HOSTILE
            if isinstance(value, str)
            else value
        )

    value = stored_report(lost=[1], failure=FAILURE)
    stage = {"name": "", "seconds": 1, "tasks": 1, "longest_task": 1, "median_task": 1, "spilled": 0}
    value["usage"]["stages"] = [stage]
    clean, page = (
        tab(details(each, earlier=[each])) for each in (value, spoil(value) | {"result_status": "ok"})
    )

    assert HOSTILE in page.text
    assert {tag for tag, _ in page.tags} <= {tag for tag, _ in clean.tags}
    assert len(page.all("script")) == 1
    assert not [name for _, attributes in page.tags for name in attributes if name.startswith("on")]


_MOMENT = st.floats(0, 2**37) | st.integers(BEGAN - 5, BEGAN + 5)


@seed(1)
@settings(max_examples=100, deadline=None)
@given(
    st.fixed_dictionaries(
        dict.fromkeys(("began", "reported"), _MOMENT)
        | dict.fromkeys(("submitted", "scheduled", "started", "gang_complete", "ended"), st.none() | _MOMENT)
    ),
    st.lists(st.fixed_dictionaries({"id": st.integers(), "started": _MOMENT, "ended": st.none() | _MOMENT})),
)
def test_no_bar_leaves_its_chart_whatever_the_clocks_said(timeline, executors):
    value = stored_report(timeline=timeline) | {"executors": executors}

    page = tab(details(value, earlier=[value]))

    assert KEY.run_id in page.text
    for bar in (each for each in page.all("rect") if each.get("x", "").endswith("%")):
        left, width = float(bar["x"][:-1]), float(bar["width"][:-1])
        assert 0 <= left < left + width <= 100.01


def test_a_job_that_works_without_its_whole_gang_is_not_shown_as_starting_or_as_just_begun():
    job = live_job("running", scheduled=BEGAN + 100, started=BEGAN + 120)
    job.value.report["executors"] = [{"id": 1, "started": BEGAN + 130, "ended": None}]

    page = tab(details(task=deferred(wait_state())), Live(job))

    assert_says(page.text, "Running for 5 min with", "Starting 20 s Gang incomplete 5 min")


def test_the_heading_the_timeline_and_the_advice_give_the_same_times():
    moments = {"submitted": 1.4, "scheduled": 75.8, "gang_complete": 90.2, "first_task": 112.6, "ended": 145}
    value = stored_report()
    value["timeline"] |= {name: BEGAN + after for name, after in moments.items()}
    value["usage"]["advice"] = slowness.slow_start(14.4, 22.4, 32.4)

    page = tab(details(value))

    assert_says(
        page.text,
        "after 76 s queued and 55 s running",
        "At the gate 2 s Queued 74 s Starting 14 s Until first task 23 s Working 32 s",
        "starting took 37 s, and the work 32 s",
    )
    assert page.text.lower().count("starting took") == 1


def test_the_work_of_a_try_that_has_timed_out_does_not_go_on():
    value = stored_report(state="timed_out")
    value["timeline"] |= {"first_task": BEGAN + 490, "ended": None}

    assert "and the work 30 min." in tab(details(value, "failed")).text


def test_the_earlier_runs_call_no_job_running_that_its_task_has_left_and_none_failed_that_has_not():
    page = tab(details(stored_report(), earlier=[stored_report(state="running", usage=None)]))

    assert page.text.endswith("2027-01-15 08:00:00 UTC not awaited 7 min")
    assert "failed" not in page.text


@pytest.mark.parametrize(("age", "is_said"), [(0, False), (13, True)])
def test_an_answer_that_the_cluster_is_late_to_renew_is_shown_with_its_age(age, is_said):
    job = live_job("running", gang_complete=BEGAN + 60)

    page = tab(details(task=deferred(wait_state())), Live(replace(job, at=job.at - age)))

    assert ("This is what the cluster said" in page.text) == is_said
