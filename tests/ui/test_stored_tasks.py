"""Which try and which iteration the Spark tab reads, from the database that real Airflow has filled."""

from datetime import UTC, datetime

import pytest
from airflow.sdk import task, task_group

from airflow_provider_sparkgang.runners import stored_wait
from airflow_provider_sparkgang.ui import tasks
from airflow_provider_sparkgang.ui.task_keys import TaskKey
from tests.support.dag_runs import database, needs_loops, new_dag, run_dag
from tests.support.pages import SOURCE, stored_report, wait_state

pytestmark = pytest.mark.airflow_db


def leave_report(ti, name):
    ti.xcom_push("application", stored_report()["application"] | {"driver_pod": name})
    ti.xcom_push("report", stored_report(result=name))


def only_run(dag):
    from airflow.models.dagrun import DagRun

    run_dag(dag)
    [run] = DagRun.find(dag_id=dag.dag_id)
    return run.run_id


def test_the_tab_shows_only_the_latest_try_of_its_own_map_index():
    with new_dag() as dag:

        @task(retries=1)
        def job(name, ti):
            leave_report(ti, f"{name}, try {ti.try_number}")
            assert ti.try_number == 2

        job.expand(name=["a", "b"])
    run_id = only_run(dag)

    found = [tasks.details(TaskKey(dag.dag_id, run_id, "job", index)) for index in (0, 1)]

    assert [each.last_try.report.result for each in found] == ["a, try 2", "b, try 2"]
    assert [each.task.application.driver_pod for each in found] == ["a, try 2", "b, try 2"]
    assert [[run.key for run in each.runs] for each in found] == [[each.task.key] for each in found]
    assert found[1].task.key.path.endswith("/tasks/job/mapped/1/plugin/sparkgang")


@needs_loops
@pytest.mark.parametrize("map_index", [-1, 1], ids=["plain", "mapped"])
def test_each_iteration_of_a_loop_has_its_own_tab_and_the_last_is_the_default(map_index):
    @task
    def job(name, *, ti, loop):
        leave_report(ti, f"{name}{loop.index}")

    @task_group
    def body():
        job("b") if map_index < 0 else job.expand(name=["a", "b"])

    with new_dag() as dag:
        body.loop(max_iterations=2)
    key = TaskKey(dag.dag_id, only_run(dag), "body.job", map_index)

    last = tasks.details(key)
    iterations = [run.key.iteration for run in last.runs]
    first = tasks.details(key, (iterations[0].region_id, iterations[0].region_index))

    assert [each.number for each in iterations] == [1, 2]
    assert (first.last_try.report.result, first.task.application.driver_pod) == ("b1", "b1")
    assert (last.last_try.report.result, last.task.application.driver_pod) == ("b2", "b2")
    assert first.task.key.name == key.name
    assert f"/plugin/sparkgang?region_id={iterations[0].region_id}&region_index=" in first.task.key.path
    assert tasks.details(key, ("no-such-region", 1)) is None


def test_a_task_that_airflow_does_not_have_has_no_tab():
    database()

    assert tasks.details(TaskKey("no_such_dag", "run", "job")) is None


def change(key, how):
    """Calls `how` with the task instance's row and a session, as Airflow's API server or scheduler would."""
    from airflow.models.taskinstance import TaskInstance
    from airflow.utils.session import create_session
    from sqlalchemy import select

    with create_session() as session:
        how(session.scalars(select(TaskInstance).filter_by(dag_id=key.dag_id)).unique().one(), session)


def clear(ti, session):
    from airflow.models.taskinstance import clear_task_instances

    clear_task_instances([ti], session)


def schedule(ti, session):
    from airflow.models.serialized_dag import SerializedDagModel

    ti.task = SerializedDagModel.get_dag(ti.dag_id, session=session).get_task(ti.task_id)
    assert ti.get_dagrun(session=session).schedule_tis([ti], session=session)


def mark(state):
    return lambda ti, session: ti.set_state(state, session=session)


def tries(key):
    found = tasks.details(key)
    last = found.last_try
    return found.task.state, found.task.try_number, last.number, last.report and last.report.result


@pytest.fixture
def failed_once():
    with new_dag() as dag:

        @task
        def job(ti):
            leave_report(ti, "first")
            stored_wait.push(ti, SOURCE.target, wait_state())
            raise ValueError

        job()
    return TaskKey(dag.dag_id, only_run(dag), "job")


def test_a_try_that_has_not_begun_is_never_given_an_earlier_ones_report(failed_once):
    seen = [tries(failed_once)]
    for step in (clear, schedule, mark("failed"), clear, mark("upstream_failed")):
        change(failed_once, step)
        seen.append(tries(failed_once))

    assert seen == [
        ("failed", 1, 1, "first"),
        (None, 2, 1, "first"),
        ("scheduled", 2, 1, "first"),
        ("failed", 2, 1, "first"),
        (None, 3, 1, "first"),
        ("upstream_failed", 3, 1, "first"),
    ]
    assert tasks.details(failed_once).last_try.wait == tasks.Deferral(SOURCE, wait_state())


def test_a_try_that_has_just_begun_has_nothing_of_the_one_before(failed_once):
    def begin(ti, _session):
        ti.state, ti.try_number, ti.pid, ti.start_date = "running", 2, 1, datetime(2040, 1, 1, tzinfo=UTC)

    change(failed_once, clear)
    change(failed_once, begin)

    assert tasks.details(failed_once).last_try == tasks.Try(2)


def test_a_mark_is_told_from_a_failure(failed_once):
    assert not tasks.details(failed_once).was_marked

    change(failed_once, clear)
    change(failed_once, mark("failed"))

    assert tasks.details(failed_once).was_marked


@pytest.mark.parametrize(
    ("state", "event"), [("failed", "stuck in queued tries exceeded"), ("success", "success")]
)
def test_an_end_that_airflow_has_noted_as_its_own_is_no_mark(failed_once, state, event):
    from airflow.models.log import Log

    for step in (clear, schedule, mark(state)):
        change(failed_once, step)
    assert tasks.details(failed_once).was_marked

    change(failed_once, lambda ti, session: session.add(Log(event, ti)))

    assert not tasks.details(failed_once).was_marked
