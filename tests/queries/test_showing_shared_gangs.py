"""`queue`, `why`, `sweep` and `kill` with a shared gang, on the real API server with a stand-in driver."""

import asyncio
import json

import pytest

from airflow_provider_sparkgang import SparkGangSensor, SparkGangSubmitOperator, exceptions
from airflow_provider_sparkgang.cli.main import main
from airflow_provider_sparkgang.job import results
from airflow_provider_sparkgang.job.identity import TaskIdentity
from airflow_provider_sparkgang.job.spec import SubmitContext, make_spec
from airflow_provider_sparkgang.kube.api import connect
from airflow_provider_sparkgang.kube.config import ClusterConfig
from airflow_provider_sparkgang.lifecycle import start, waiting
from airflow_provider_sparkgang.lifecycle.task import Task
from airflow_provider_sparkgang.queries import capacity, live_report
from tests.support.dag_runs import new_dag, run_dag, run_task
from tests.support.failures import OPTIONS, assert_says
from tests.support.fault_jobs import Transcript, submit
from tests.support.polling import eventually

#: Room for two processes.
TWO_AT_ONCE = "768m"


def on_cluster(space, work, kubeconfig=None):
    async def run():
        async with connect(ClusterConfig(config_file=kubeconfig or space.kubeconfig)) as api:
            return await work(api)

    return asyncio.run(run())


def send(space, task_id, map_index=-1, **settings):
    """Returns the wait of a task of the DAG `sales`, once it has sent its work or joined the gate's line."""
    own = {"num_executors": 1, "share_gang": True, "driver_memory_overhead": TWO_AT_ONCE} | settings
    context = SubmitContext(TaskIdentity("test", "sales", task_id, "run", map_index))
    spec = make_spec(space.job({"workSeconds": "forever"}, **own), context)
    return on_cluster(space, lambda api: start.start(api, Task(spec, Transcript(), deferrable=True), None))


def command(capsys, space, name, *arguments):
    capsys.readouterr()
    main([name, "--kubeconfig", space.kubeconfig, "-n", space.namespace, *arguments])
    printed = capsys.readouterr().out
    assert "None" not in printed
    return json.loads(printed) if "--json" in arguments else " ".join(printed.split())


def states(space):
    jobs = space.hook().queue(namespace=space.namespace)["jobs"]
    return {each["task"]: each["state"] for job in jobs for each in job["tasks"] or ()}


@pytest.fixture
def three(space):
    """Two tasks that run, and a third that waits for memory."""
    sent = [send(space, "load", 0), send(space, "load", 1)]
    eventually(lambda: [*states(space).values()] == ["running"] * 2)
    sent.append(send(space, "clean"))
    eventually(lambda: states(space)["sales.clean"] == "waiting_for_memory")
    return sent


def test_queue_why_and_the_pages_reads_show_the_gang_once_with_each_tasks_state(space, three, capsys):
    (gang,) = command(capsys, space, "queue", "--json")["jobs"]
    assert (gang["task"], gang["state"]) == ("sales (shared gang)", "running")
    assert gang["tasks"] == [
        {"task": "sales.load[0]", "state": "running", "work": three[0].wait.name},
        {"task": "sales.load[1]", "state": "running", "work": three[1].wait.name},
        {"task": "sales.clean", "state": "waiting_for_memory", "work": three[2].wait.name},
    ]
    table = command(capsys, space, "queue")
    assert table.count("(shared gang)") == 1
    assert table.endswith(
        "sales.load[0] running sales.load[1] running sales.clean waiting waiting for memory"
    )

    assert_says(
        command(capsys, space, "why", "Sales.Clean"),
        f"sales.clean in {gang['application_id']}",
        "waiting: waiting for memory",
        "raise driver_memory_overhead",
        "sales.load[1]: running",
    )
    assert command(capsys, space, "why", gang["application_id"], "--json")["tasks"] == gang["tasks"]
    assert "add the map index: sales.load[0], sales.load[1]" in command(capsys, space, "why", "sales.load")
    status = space.hook().status(results.identify(three[1]))
    assert (status["task"], status["state"]) == ("sales.load[1]", "running")

    of_pages = space.account("pages", "ui")
    use = on_cluster(space, lambda api: capacity.read(api, space.namespace, {}), of_pages)
    assert [each.to_json() for each in use.drivers[three[0].app.driver_uid].shared_tasks] == gang["tasks"]
    live = on_cluster(space, lambda api: live_report.read(api, three[2]), of_pages)
    assert (live.work, live.executors_running, live.report["usage"]) == ("waiting_for_memory", 1, None)


def test_a_gang_that_waits_in_a_queue_has_one_place_and_its_tasks_wait_for_it(space, scheduler, capsys):
    options = OPTIONS[scheduler](space.queue(scheduler, cpu=2))
    submit(space, "nightly", "holder", scheduler=options)
    eventually(lambda: command(capsys, space, "queue", "--json")["jobs"][0]["state"] == "running")
    for task_id in ("load", "clean"):
        send(space, task_id, scheduler=options)
    eventually(lambda: "the gang needs" in command(capsys, space, "why", "sales.load"))

    jobs = command(capsys, space, "queue", "--json")["jobs"]
    assert [(job["name"], job["position"]) for job in jobs] == [
        ("nightly.holder", None),
        ("sales (shared gang)", 1),
    ]
    assert states(space) == dict.fromkeys(["sales.clean", "sales.load"], "waiting_for_gang")
    assert_says(
        command(capsys, space, "why", "sales.load"), "waiting: its shared gang has not started: waiting"
    )


def test_a_gang_at_the_quota_gate_has_one_place_and_explains_its_tasks(space, capsys):
    space.quota({"requests.cpu": "3"})
    submit(space, "nightly", "holder")
    for task_id in ("load", "clean"):
        send(space, task_id)

    jobs = command(capsys, space, "queue", "--json")["jobs"]
    assert [(job["name"], job["waits_in"]) for job in jobs[1:]] == [("sales (shared gang)", "gate")]
    assert_says(
        command(capsys, space, "why", "sales.load"), "waits for its DAG's shared gang", "ResourceQuota"
    )


def test_naming_a_work_stops_only_that_one_also_before_it_has_started(space, three, capsys):
    stopped = command(capsys, space, "sweep", "--delete", three[2].wait.name)
    assert_says(
        stopped, "sales.clean (run run) waiting for memory", "stopped, and the gang's other tasks go on"
    )
    assert space.hook().kill(results.identify(three[0])) is True

    for state in (three[2], three[0]):
        event = on_cluster(space, lambda api, state=state: waiting.wait(api, state, Transcript()))
        assert "was stopped before it ended" in event.finding.message
    assert states(space) == {"sales.load[1]": "running"}
    assert space.hook().kill(results.identify(three[0])) is False

    listed = command(capsys, space, "sweep", "--delete", "--json")
    assert [(job["state"], job["deleted"]) for job in listed["jobs"]] == [("running", False)]
    assert sorted((each["state"], each["deleted"]) for each in listed["works"]) == [
        *[("ended", False)] * 2,
        ("running", False),
    ]
    assert command(capsys, space, "sweep", "--delete", three[0].wait.name).endswith(": removed")
    assert len(space.list("configmaps", "sparkgang/work")) == 2


def test_only_a_sweep_that_names_the_gang_stops_it_and_says_which_tasks_that_ends(space, three, capsys):
    application = three[0].app.application_id
    with pytest.raises(exceptions.InvalidJob, match="is shared by tasks of a DAG run"):
        space.hook().kill(application, namespace=space.namespace)
    for named in (results.identify(three[0]), application):
        sensor = run_task(
            space, SparkGangSensor, application=named, namespace=space.namespace, kill_on_failure=True
        )
        assert "A sensor cannot wait for it" in sensor.failure["message"]
    assert [*states(space).values()] == ["running", "running", "waiting_for_memory"]

    assert_says(
        command(capsys, space, "sweep", "--delete", application),
        "removed. That ends the work of sales.load[0], sales.load[1].",
        "Another gang will be started for sales.clean",
    )
    space.assert_released()


def test_a_stand_in_runs_its_script_for_each_task(space):
    script = {"logLines": 2, "result": '{"rows": 7}'}
    shared = {"config_file": space.kubeconfig, "share_gang": True, "num_executors": 1}
    with new_dag(default_args=shared) as dag:
        (
            SparkGangSubmitOperator(task_id="first", **space.job(script))
            >> SparkGangSubmitOperator(task_id="second", **space.job(script))
            >> SparkGangSubmitOperator(
                task_id="failing", **space.job({"exitCode": 3, "log": "ValueError: no"})
            )
        )

    tasks = run_dag(dag)

    first, second = tasks["first"].result, tasks["second"].result
    assert (first["result"], second["result"]) == ({"rows": 7}, {"rows": 7})
    assert first["driver_pod"] == second["driver_pod"]
    assert first["work"] != second["work"]
    assert tasks["first"].log.count("[driver] line 2") == 2
    assert (tasks["failing"].failure["code"], tasks["failing"].failure["exit_code"]) == ("DriverFailed", 3)
    space.assert_released()


def test_an_idle_stand_in_ends_by_itself(space):
    state = send(space, "load", gang_idle_timeout=1)
    eventually(lambda: states(space) == {"sales.load": "running"})

    space.hook().kill(results.identify(state))

    space.assert_released()
