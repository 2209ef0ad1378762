"""Which tasks share a gang, and what each of them gets from it. In virtual time."""

import json

import pytest

from airflow_provider_sparkgang.in_driver import delivery
from tests.support.virtual.node import Script
from tests.support.virtual.simulation import simulate
from tests.support.virtual.store import name_of

SECRET, OTHER_SECRET = "correct-horse-battery", "another-horse-stapler"
SHORT = Script(work=5)


def share(world, *scripts, **arguments):
    return world.submit(*(scripts or [SHORT]), **{"share_gang": True} | arguments)


def lines_of(attempt):
    lines = attempt.said().splitlines()
    return [line.removeprefix("[driver] ") for line in lines if line.startswith("[driver] ")]


def one_after_the_other(world, first, second):
    tasks = [share(world, **first), share(world, after="job-1", **second)]
    world.finish()
    assert [task.codes for task in tasks] == [["success"]] * 2, world.timeline()
    return tasks


@pytest.mark.parametrize("scheduler", ["volcano", "yunikorn", "kubernetes"])
def test_tasks_that_race_get_one_driver(scheduler):
    with simulate() as world:
        tasks = [share(world, scheduler=scheduler) for _ in range(6)]
        world.finish()

    assert len(world.node.runs) == 1
    assert [task.codes for task in tasks] == [["success"]] * 6


def test_tasks_beyond_the_drivers_memory_wait_and_say_so():
    with simulate() as world:
        tasks = [share(world, driver_memory_overhead="640m") for _ in range(2)]
        world.finish()

    first, second = world.node.works
    assert second.started > first.ended
    assert sum("raise driver_memory_overhead" in task.tries[0].said() for task in tasks) == 1


@pytest.mark.parametrize("other", ["run_id", "dag_id"])
def test_two_runs_and_two_dags_never_share(other):
    with simulate() as world:
        first, second = share(world, Script(work=60)), share(world, delay=20)
        setattr(second, other, "another")
        world.finish()

    assert len(world.gangs) == 2
    assert world.runs(first)[0].gang is not world.runs(second)[0].gang
    assert world.runs(first)[0].outcome == "succeeded"


@pytest.mark.parametrize(
    ("first", "second", "why"),
    [
        ({}, {"num_executors": 1}, "its size or queue"),
        ({}, {"conf": {"spark.task.maxFailures": "9"}}, "spark.task.maxFailures"),
        ({"conf": {"spark.task.maxFailures": "9"}}, {}, "conf"),
        ({}, {"conf": {"spark.sql.extensions": "a.B"}}, "spark.sql.extensions"),
        ({"env_vars": {"A": "1"}}, {"env_vars": {"A": "2"}}, "spark.kubernetes.driverEnv.A"),
        ({"secret_env": {"A": SECRET}}, {"secret_env": {"A": OTHER_SECRET}}, "the values of secret_env"),
        ({"secret_env": {"A": SECRET}}, {}, "the names in secret_env"),
        (
            {"application_args": ["--password", SECRET]},
            {"application_args": ["--password", OTHER_SECRET]},
            "a secret in its arguments",
        ),
        ({}, {"startup_timeout": 99}, "its timeouts or other settings"),
    ],
)
def test_other_settings_give_another_gang_and_the_log_says_why(first, second, why):
    with simulate() as world:
        _, task = one_after_the_other(world, first, second)

    assert len(world.gangs) == 2
    assert f"It differs from driver {world.gangs[0].name} in {why}" in task.tries[0].said()
    assert SECRET not in task.tries[0].said()
    assert OTHER_SECRET not in task.tries[0].said()


@pytest.mark.parametrize(("content", "gangs"), [("A = 1", 1), ("A = 2", 2)])
def test_py_files_are_compared_by_content(tmp_path, content, gangs):
    files = [tmp_path / "one worker" / "helper.py", tmp_path / "another" / "helper.py"]
    for file, text in zip(files, ["A = 1", content], strict=True):
        file.parent.mkdir()
        file.write_text(text)
    with simulate() as world:
        _, task = one_after_the_other(world, *({"py_files": str(file)} for file in files))

    assert len(world.gangs) == gangs
    assert ("in its files." in task.tries[0].said()) == (gangs == 2)


def test_session_settings_and_arguments_are_each_tasks_own():
    same = {"secret_env": {"A": SECRET}}
    first = {"conf": {"spark.sql.shuffle.partitions": "7"}, "application_args": ["$5"], **same}
    second = {"conf": {"spark.sql.session.timeZone": "UTC"}, **same}
    with simulate() as world:
        one_after_the_other(world, first, second)

    one, two = (work.request for work in world.node.works)
    assert len(world.gangs) == 1
    assert (one["conf"], one["arguments"]) == (first["conf"], ["$5"])
    assert (two["conf"], two["arguments"]) == (second["conf"], [])


def _what_others_can_read(secret):
    """All that was ever on a pod or in the ledger, the trigger, its event, the XComs and the log."""
    arguments = {
        "secret_env": {"TOKEN": f"{secret}-1"},
        "application_args": ["--password", f"{secret}-2"],
        "conf": {"spark.sql.catalog.db.password": f"{secret}-3"},
    }
    script = Script(work=60, line=f"{secret}-1 {secret}-2 {secret}-3")
    with simulate() as world:
        world.store.add_quota({"requests.cpu": "9"})
        task = share(world, script, **arguments)
        world.until(lambda: task.state == "deferred")
        trigger = task.deferral.kwargs
        world.until(lambda: task.is_over)

    assert task.codes == ["success"]
    assert len(lines_of(task.tries[0])) == script.lines
    assert secret not in str(task.store)
    changes = world.store.changes
    ledgers = [each.new for each in changes["configmaps"] if each.new and "ledger" in name_of(each.new)]
    stored = [trigger, task.events, task.xcom, task.tries[0].said()]
    return json.dumps([[each.new for each in changes["pods"]], ledgers, stored], indent=1)


def test_no_secret_and_no_hash_of_one_is_on_a_pod_or_in_a_trigger():
    assert _what_others_can_read(SECRET) == _what_others_can_read(OTHER_SECRET)


JAR = {"application": "local:///job.jar", "java_class": "a.Main"}


def test_a_jar_gets_its_own_gang_and_says_why():
    with simulate() as world:
        _, jar = one_after_the_other(world, {}, JAR)

    assert [run.task_id for run in world.node.runs[1:]] == [jar.task_id]
    assert "a gang of its own, since only PySpark scripts, functions and SQL" in jar.tries[0].said()


def test_a_run_ends_although_its_jar_needs_the_quota_that_the_idle_gang_holds():
    with simulate() as world:
        world.store.add_quota({"requests.cpu": "4"})
        tasks = [share(world), share(world, after="job-1", **JAR), share(world, after="job-2")]
        world.finish(seconds=400)

    assert [task.codes for task in tasks] == [["success"]] * 3
    assert "held by dag (shared gang)" in tasks[1].tries[0].said()
    assert world.store.over_quota == []


def test_short_work_never_defers():
    with simulate() as world:
        tasks = one_after_the_other(world, {}, {})

    assert [task.events for task in tasks] == [[], []]


@pytest.mark.parametrize("seconds", [19.7, 19.8, 19.9, 20, 20.1, 60])
def test_no_line_is_lost_or_repeated_between_the_worker_and_the_trigger(seconds):
    with simulate() as world:
        share(world, Script(work=100, lines=50))
        task = share(world, Script(work=seconds, lines=70), delay=20)
        world.finish()

    assert lines_of(task.tries[0]) == world.runs(task)[0].printed
    assert task.tries[0].said("warning") == ""


def test_a_task_shows_its_lines_as_they_come_and_defers_after_20_seconds():
    with simulate() as world:
        task = share(world, Script(work=100, lines=100))
        world.until(lambda: task.state == "deferred")

        assert world.clock.now - world.runs(task)[0].created == pytest.approx(20, abs=0.5)
        assert len(lines_of(task.tries[0])) >= 7
        world.finish()


def test_a_task_says_so_if_its_lines_went_with_the_gang():
    with simulate() as world:
        task = share(world, Script(work=60))
        world.airflow.replace_triggerer("killed", 600)
        world.finish()

    assert task.codes == ["success"]
    assert "LogUnavailable: the task's last lines are missing" in task.tries[0].said("warning")


def test_the_last_task_ends_the_gang():
    with simulate() as world:
        first, last = one_after_the_other(world, {}, {})

    (gang,) = world.gangs
    assert gang.deleted_by in last.tries[0].workers
    assert gang.removed < world.runs(last)[0].ended + 3
    assert "no other task of the run needs it" in last.tries[0].said()
    assert "no other task" not in first.tries[0].said()


@pytest.mark.parametrize("work", [5, 60])
@pytest.mark.parametrize("other", [{}, {"env_vars": {"A": "1"}}], ids=["one gang", "two gangs"])
def test_tasks_that_end_together_end_their_gangs(work, other):
    with simulate() as world:
        world.services.delay = lambda what: 2 * (what == "get the task's state")
        tasks = [share(world, Script(work=work), **arguments) for arguments in ({}, {}, other)]
        world.finish()

    ended = max(task.tries[0].ended for task in tasks)
    assert [gang.removed < ended + 3 for gang in world.gangs] == [True] * (1 + len(other))


def test_a_task_that_was_done_long_ago_and_is_cleared_keeps_the_gang():
    with simulate() as world:
        cleared, other = share(world), share(world, Script(work=100))
        world.until(lambda: world.runs(other) and world.runs(other)[0].outcome)
        world.airflow.clear(cleared)
        world.finish()

    assert len(world.gangs) == 1
    assert [work.outcome for work in world.runs(cleared)] == ["succeeded"] * 2


@pytest.mark.parametrize("work", [5, 60])
@pytest.mark.parametrize(
    ("value", "status"),
    [
        ({"rows": 3}, "ok"),
        (["row"] * 20_000, "ok"),
        (["row"] * (delivery.MAX_BYTES // 5), "too_long"),
        ({"url": f"https://{SECRET}@example.com"}, "has_secret"),
        (None, "none"),
    ],
    ids=["small", "large", "too long", "secret", "none"],
)
def test_a_result_comes_whole_or_not_at_all(work, value, status):
    script = Script(work=work, result=json.dumps(value) if value else "")
    with simulate() as world:
        task = share(world, script, secret_env={"TOKEN": SECRET})
        world.finish()

    returned = task.tries[0].returned
    assert (returned["result_status"], returned["result"]) == (status, value if status == "ok" else None)
    assert all(len(str(event)) < 5000 for event in task.events)
    assert SECRET not in str([task.events, task.xcom, task.store, task.tries[0].log])


def test_the_xcoms_name_the_shared_driver_and_have_the_tasks_own_usage():
    with simulate() as world:
        share(world, Script(work=100))
        task = share(world, Script(work=7), delay=30)
        world.finish()

    returned, report = task.tries[0].returned, task.xcom["report"]
    assert returned["driver_pod"] == task.xcom["application"]["driver_pod"] == world.gangs[0].name
    assert returned["seconds_running"] == pytest.approx(7, abs=0.5)
    assert returned["seconds_queued"] < 1
    assert report["state"] == "succeeded"
    assert report["usage"]["core_seconds"] == 7
    assert report["usage"]["driver"]["peak_memory"] == 64 * 2**20


TRACEBACK = ("Traceback (most recent call last):", '  File "job.py", line 1, in <module>', "KeyError: 'day'")


@pytest.mark.parametrize("work", [5, 60])
def test_a_failure_has_the_cause_in_the_tasks_own_lines(work):
    other_error = (*TRACEBACK[:2], "ValueError: of another task")
    with simulate() as world:
        task = share(world, Script(work=work, exit_code=1, last_lines=TRACEBACK), retries=0)
        share(world, Script(work=work, exit_code=1, last_lines=other_error), retries=0)
        healthy = share(world, Script(work=90))
        world.finish()

    failure = task.xcom["failure"]
    assert (failure["code"], failure["cause"], failure["exit_code"]) == ("DriverFailed", "job_error", 1)
    assert "KeyError" in failure["exception"]
    assert "ValueError" not in task.tries[0].said()
    assert healthy.codes == ["success"]


def test_a_process_that_runs_out_of_memory_has_that_cause():
    with simulate() as world:
        task = share(world, Script(work=5, needs_memory=4096), retries=0)
        world.finish()

    assert task.xcom["failure"]["cause"] == "driver_out_of_memory"


def test_no_retry_on_goes_by_the_tasks_own_failure():
    with simulate() as world:
        task = share(world, Script(work=5, exit_code=1, last_lines=TRACEBACK), no_retry_on=["job_error"])
        world.finish()

    assert (task.state, task.codes) == ("failed", ["DriverFailed"])


@pytest.mark.parametrize("exit_code", [0, 99])
def test_skip_on_exit_code_goes_by_the_tasks_own_process(exit_code):
    with simulate() as world:
        task = share(world, Script(work=5, exit_code=exit_code), skip_on_exit_code=exit_code, retries=0)
        world.until(lambda: task.is_over)

    assert task.codes == ["AirflowSkipException"]


@pytest.mark.parametrize("work", [5, 60])
@pytest.mark.parametrize(
    "arguments",
    [{"application_args": ["--password", "hunter2"]}, {"conf": {"spark.sql.catalog.db.password": "hunter2"}}],
    ids=["argument", "session setting"],
)
def test_a_short_secret_is_masked_as_in_a_job_of_its_own(work, arguments):
    with simulate() as world:
        task = share(world, Script(work=work, line="logging in with hunter2"), **arguments)
        world.until(lambda: task.is_over)

    assert "logging in with ***" in task.tries[0].said()
    assert "hunter2" not in task.tries[0].said()


@pytest.mark.parametrize(("option", "status"), [("--password", "has_secret"), ("--tokenizer", "ok")])
def test_a_result_is_checked_against_the_secret_argument_that_its_work_ran_with(option, status):
    with simulate() as world:
        task = share(world, Script(work=60, result=json.dumps(SECRET)), application_args=[option, SECRET])
        world.until(lambda: task.state == "deferred")
        task.arguments["application_args"] = [option, OTHER_SECRET]
        world.finish()

    assert task.tries[0].returned["result_status"] == status


@pytest.mark.parametrize(
    ("first", "second", "secret_env"),
    [
        (["--max-tokens", "1024"], ["--max-tokens", "2048"], {}),
        (["s3a://spark/a"], ["s3a://b"], {"PW": "spark"}),
    ],
    ids=["a short value with a telling name", "a word that is also in secret_env"],
)
def test_arguments_that_bring_no_secret_of_their_own_may_differ(first, second, secret_env):
    with simulate() as world:
        one_after_the_other(
            world, *({"application_args": each, "secret_env": secret_env} for each in (first, second))
        )

    assert len(world.gangs) == 1
