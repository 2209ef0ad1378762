"""What a try reports of its job's usage, in virtual time and with a simulated REST API."""

import json
import math
from datetime import timedelta
from itertools import pairwise

import pytest

from airflow_provider_sparkgang import version_compat
from airflow_provider_sparkgang.common import labels
from airflow_provider_sparkgang.usage import polling, spark_rest
from tests.support.virtual import spark_ui
from tests.support.virtual.clock import EPOCH
from tests.support.virtual.network import Bug, Forbid, Silence
from tests.support.virtual.node import Script
from tests.support.virtual.simulation import simulate
from tests.support.virtual.store import labels_of

MIB = 2**20
TEN_MINUTES = Script(work=600)


def running(world, script=TEN_MINUTES, ui=None, **arguments):
    task = world.submit(script, **{"retries": 0, "get_logs": False} | arguments)
    world.until(lambda: any(run.whole < math.inf for run in world.runs(task)))
    if ui is not None:
        spark_ui.serve(world, world.runs(task)[0], **ui)
    return task


def polls(world):
    return [at for at, request in world.server.audit if request.verb == "proxy"]


def lose_an_executor(world):
    pod = next(pod for pod in world.store.all("pods") if labels_of(pod).get("spark-role") == "executor")
    [container] = pod["status"]["containerStatuses"]
    ended = {"exitCode": 137, "reason": "OOMKilled", "finishedAt": world.store.timestamp()}
    status = container | {"state": {"terminated": container["state"]["running"] | ended}}
    world.store.update("pods", pod, {"status": {"phase": "Failed", "containerStatuses": [status]}})
    world.store.discard("pods", pod, "Spark")


def core_seconds(run):
    return run.ended - run.started + 2 * (run.ended - run.whole)


@pytest.mark.parametrize(("deferrable", "skew"), [(True, 0), (False, 0), (True, 7200)])
def test_a_try_ends_with_its_usage_in_the_log_the_result_and_the_report(deferrable, skew):
    with simulate(skew=skew) as world:
        task = running(world, ui={"jvm": 500, "python": 200}, deferrable=deferrable)
        world.finish()

    [run], report = world.runs(task), task.xcom["report"]
    assert task.tries[0].returned["usage"] == report["usage"]
    sizes = {"memory_limit": 1433 * MIB, "heap": 1024 * MIB, "overhead": 409 * MIB}
    assert report["usage"] == {
        "driver": {"peak_memory": 1100 * MIB, **sizes},
        "executor": {"peak_memory": 700 * MIB, **sizes},
        "core_seconds": pytest.approx(core_seconds(run), abs=5),
        "memory_seconds": pytest.approx(core_seconds(run) * 1433 / 1024, abs=7),
        "busy_share": pytest.approx(0.31, abs=0.01),
        "seconds_to_first_task": None,
        "seconds_working": None,
        "stages": [],
        "executors_lost": {},
        "advice": [
            'executor_memory="512m" would do, and frees 1.0 GiB',
            "the executors were idle 69% of the time; try fewer than 2, more partitions, "
            "or dynamic allocation",
        ],
        "not_measured": [],
    }
    lines = [
        "executors peaked at 0.7 GiB of 1.4 GiB, and were busy 31% of the time; 30 core-minutes and "
        "42 GiB-minutes",
        "the driver peaked at 1.1 GiB of 1.4 GiB",
        'advice: executor_memory="512m" would do, and frees 1.0 GiB',
    ]
    assert report["summary"][:3] == lines
    assert "\n".join(lines) in task.tries[0].said()
    assert task.tries[0].said().count("stage 4: 120 of 200 tasks") == 1
    assert task.tries[0].said().count("executors running") == 1
    truth = {"submitted": run.created, "scheduled": run.bound, "gang_complete": run.whole, "ended": run.ended}
    assert {name: report["timeline"][name] - EPOCH for name in truth} == pytest.approx(truth, abs=2)
    for executor in report["executors"]:
        span = executor["started"] - EPOCH, executor["ended"] - EPOCH
        assert span == pytest.approx((run.whole, run.ended), abs=2)
    assert [each["id"] for each in report["executors"]] == [1, 2]


def test_a_failed_job_has_its_report_with_the_loss_and_no_advice_to_shrink():
    with simulate() as world:
        task = running(world, Script(work=600, exit_code=1), ui={})
        world.wait(100)
        lose_an_executor(world)
        world.finish()

    report = task.xcom["report"]
    assert (report["state"], report["failure"]) == ("failed", task.xcom["failure"])
    assert (report["usage"]["executors_lost"], report["usage"]["advice"]) == ({"out_of_memory": 1}, [])
    lost, other = report["executors"]
    assert (lost["lost"], lost["explanation"], other["lost"]) == ("out_of_memory", "it was OOMKilled", None)
    assert lost["ended"] - lost["started"] == pytest.approx(100, abs=2)
    assert report["usage"]["core_seconds"] == pytest.approx(core_seconds(world.runs(task)[0]) - 500, abs=5)
    assert "lost 1 executor: 1 out of memory" in task.tries[0].said()


def test_the_metrics_have_what_was_measured_and_no_more(monkeypatch):
    sent = {}

    def send(name, value=1, *, tags):
        sent[name.removeprefix("sparkgang."), tags["task_id"], tags["scheduler"]] = value

    for kind in ("incr", "gauge"):
        monkeypatch.setattr(version_compat.Stats, kind, send)
    with simulate() as world:
        task = running(world, ui={"jvm": 0, "python": 0})
        world.wait(10)
        lose_an_executor(world)
        world.finish()

    usage = task.xcom["report"]["usage"]
    expected = {
        "core_seconds": round(usage["core_seconds"]),
        "memory_seconds": round(usage["memory_seconds"]),
        "executors_lost.out_of_memory": 1,
        "busy_share": usage["busy_share"],
        "driver.peak_memory": 1100 * MIB,
        "driver.memory_limit": 1433 * MIB,
        "executor.memory_limit": 1433 * MIB,
    }
    assert sent == {(name, "job-1", "volcano"): value for name, value in expected.items()}
    assert usage["not_measured"] == [
        "peak memory of the executors, because Spark had reported no process tree metrics"
    ]


def test_a_skipped_try_has_its_report():
    with simulate() as world:
        task = running(world, Script(work=10, exit_code=3), skip_on_exit_code=3)
        world.until(lambda: task.is_over)

    assert task.xcom["report"]["state"] == "skipped"


def test_a_try_that_times_out_has_its_report():
    with simulate() as world:
        task = running(world, ui={}, execution_timeout=timedelta(seconds=200))
        world.finish()

    report = task.xcom["report"]
    assert (report["state"], report["timeline"]["ended"]) == ("timed_out", None)
    assert report["usage"]["executor"]["peak_memory"] == 600 * MIB


@pytest.mark.parametrize(
    ("arguments", "state", "code"),
    [
        ({"executor_memory": "lots"}, "failed", "InvalidJob"),
        ({"num_executors": 100, "queue_timeout": 60}, "failed", "QueueTimeout"),
        ({"wait_for_completion": False}, "running", None),
        ({"deferrable": False, "execution_timeout": timedelta(seconds=60)}, "timed_out", None),
    ],
)
def test_every_report_has_the_same_keys(arguments, state, code):
    with simulate() as world:
        whole = world.submit(Script(work=5))
        task = world.submit(Script(), retries=0, **arguments)
        world.until(lambda: task.is_over and whole.is_over)

    report, usual = task.xcom["report"], whole.xcom["report"]
    assert (report["state"], report["failure"] and report["failure"]["code"]) == (state, code)
    assert (report.keys(), report["timeline"].keys()) == (usual.keys(), usual["timeline"].keys())
    assert report["usage"] is None


def test_a_sensor_reports_the_timeline_and_asks_nothing_of_the_driver():
    with simulate() as world:
        job = running(world, Script(work=100), ui={}, wait_for_completion=False)
        sensor = world.add_sensor(world.runs(job)[0])
        world.until(lambda: sensor.is_over)

    report = sensor.xcom["report"]
    assert (report["state"], len(report["executors"]), report["usage"]) == ("succeeded", 2, None)
    assert polls(world) == []


def test_a_new_triggerer_goes_on_from_what_the_last_one_saved():
    with simulate() as world:
        task = running(world, ui={})
        world.wait(100)
        lose_an_executor(world)
        world.wait(100)
        world.airflow.replace_triggerer("killed", 60)
        world.finish()

    usage = task.xcom["report"]["usage"]
    assert (usage["executors_lost"], usage["not_measured"]) == ({"out_of_memory": 1}, [])
    assert usage["core_seconds"] == pytest.approx(core_seconds(world.runs(task)[0]) - 500, abs=5)


@pytest.mark.parametrize("watched", [10, 100])
def test_a_job_that_ends_in_a_triggerer_outage_says_what_was_missed(watched):
    with simulate() as world:
        task = running(world, ui={})
        world.wait(watched)
        world.airflow.replace_triggerer("killed", 3600)
        world.finish()

    usage = task.xcom["report"]["usage"]
    assert usage["advice"] is None
    if watched < 60:
        assert usage["core_seconds"] is usage["executor"]["peak_memory"] is None
        assert "had ended before Airflow could watch it" in usage["not_measured"][0]
    else:
        assert usage["core_seconds"] == pytest.approx(core_seconds(world.runs(task)[0]), abs=5)
        assert usage["executor"]["peak_memory"] == 600 * MIB
        assert "the job's last 9 min" in usage["not_measured"][0]
        assert "core time is an estimate" in usage["not_measured"][1]


def answers(status, body):
    return lambda request, reply: reply.start(status, "application/json", body)


def endless(world, chunk, pause):
    def answer(request, reply):
        def more():
            if reply.on_close:
                reply.write(chunk)
                world.clock.after(pause, more)

        reply.start(200, "application/json")
        reply.on_close.append(lambda: None)
        more()

    return answer


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (Forbid(), "lacks the optional permission to get pods/proxy"),
        (Silence(), "port 4040 did not answer the API server in 5 s"),
        (None, "could not read the Spark UI on port 4040 (HTTP 503)"),
        (answers(401, b"hush"), "(HTTP 401)"),
        (answers(200, b"<html>hush</html>"), "not that of Spark's REST API"),
        ((b" " * MIB, 0.1), "had more than 8 MiB"),
        ((b" ", 1), "did not answer the API server in 5 s"),
    ],
    ids=["no permission", "network policy", "no UI", "401", "a page", "no end", "a byte a second"],
)
def test_without_a_usable_answer_the_job_runs_on_and_the_report_says_why(trouble, words):
    with simulate() as world:
        task = running(world)
        [run] = world.runs(task)
        if isinstance(trouble, Forbid | Silence):
            world.network.outage(trouble, 700, verb="proxy")
        elif trouble:
            is_stream = isinstance(trouble, tuple)
            world.server.ports[f"{run.name}:4040"] = endless(world, *trouble) if is_stream else trouble
        world.until(lambda: task.is_over)

    usage = task.xcom["report"]["usage"]
    assert (task.codes, task.tries[0].said("warning")) == (["success"], "")
    assert usage["executor"]["peak_memory"] is usage["busy_share"] is usage["advice"] is None
    assert usage["core_seconds"] == pytest.approx(core_seconds(run), abs=5)
    assert words in usage["not_measured"][0]
    assert "hush" not in task.tries[0].said()
    assert len(polls(world)) + len(world.network.hits) <= 8
    assert task.tries[0].ended - run.ended < 10


def test_a_bug_in_the_polling_only_warns():
    with simulate() as world:
        task = running(world, ui={})
        world.network.inject(Bug(), verb="proxy")
        world.finish()

    assert "InternalError" in task.tries[0].said("warning")
    assert task.xcom["report"]["usage"]["executor"]["peak_memory"] == 600 * MIB


@pytest.mark.parametrize("saved", ["[", json.dumps({"executors": {"omitted": 2**70}, "samples": {}})])
def test_a_saved_usage_that_cannot_be_read_is_passed_over(saved):
    with simulate() as world:
        task = running(world, ui={})
        world.airflow.replace_triggerer("killed", 30)
        world.store.update(
            "pods", world.runs(task)[0].pod, {"metadata": {"annotations": {labels.USAGE: saved}}}
        )
        world.finish()

    assert (len(task.xcom["report"]["executors"]), task.xcom["report"]["executors_omitted"]) == (2, 0)


def test_a_short_job_has_peaks_and_no_advice_and_the_port_is_the_jobs_own():
    with simulate() as world:
        task = running(world, Script(work=40), ui={"port": 8080}, conf={"spark.ui.port": " 8080"})
        world.finish()

    usage = task.xcom["report"]["usage"]
    assert (usage["executor"]["peak_memory"], usage["advice"]) == (600 * MIB, None)
    assert "the job was too short for advice" in task.tries[0].said()


@pytest.mark.parametrize(
    "arguments", [{"get_usage": "False"}, {"conf": {"spark.ui.enabled": False}}], ids=str
)
def test_a_job_without_usage_or_without_a_ui_is_neither_asked_nor_changed(arguments):
    with simulate() as world:
        task = running(world, ui={}, **arguments)
        conf = str(world.store.all("configmaps"))
        world.finish()

    report = task.xcom["report"]
    assert polls(world) == []
    assert "spark.app.id" in conf
    assert "processTreeMetrics" not in conf
    assert len(report["executors"]) == 2
    assert report["usage"] is None if "get_usage" in arguments else "UI is off" in report["summary"][-1]


def test_all_jobs_of_a_process_share_one_budget_and_each_gets_its_turn(monkeypatch):
    monkeypatch.setattr(polling, "REQUESTS_PER_SECOND", 0.2)
    with simulate() as world:
        tasks = [running(world, Script(work=300), ui={}) for _ in range(6)]
        world.finish()

    asked = [at for at, request in world.server.audit if request.rest.endswith(spark_rest.EXECUTORS)]
    assert min(later - at for at, later in pairwise(asked)) > 4.99
    for task in tasks:
        assert task.xcom["report"]["usage"]["executor"]["peak_memory"] == 600 * MIB
        assert task.tries[0].said().count("stage 4") <= 1


@pytest.mark.parametrize(
    "in_memory",
    [
        {"conf": {"spark.kubernetes.local.dirs.tmpfs": True}},
        {
            "executor_pod_template": {
                "spec": {
                    "containers": [
                        {"name": "spark", "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}]}
                    ],
                    "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
                }
            }
        },
    ],
    ids=["tmpfs", "emptyDir"],
)
def test_no_smaller_size_is_advised_for_executors_that_keep_files_in_memory(in_memory):
    with simulate() as world:
        task = running(world, ui={"busy": 0.9, "jvm": 500, "python": 200}, **in_memory)
        world.finish()

    assert task.xcom["report"]["usage"]["advice"] == []
