"""A job's whole way through the operator, in real Airflow."""

import re

import pytest

from airflow_provider_sparkgang import SparkGangSubmitOperator, Volcano, YuniKorn
from tests.support.dag_runs import new_dag, run_dag, run_task


@pytest.mark.parametrize("deferrable", [True, False], ids=["deferred", "blocking"])
def test_a_job_runs_with_its_gang_and_the_log_shows_each_step(space, scheduler, deferrable):
    queue = space.queue(scheduler, cpu=8, memory="32Gi")
    options = {"volcano": Volcano, "yunikorn": YuniKorn}[scheduler](queue=queue)
    job = space.job(
        {"workSeconds": 3, "logLines": 3, "result": '{"rows": 412}'}, scheduler=options, executor_memory="4g"
    )

    task = run_task(space, deferrable=deferrable, **job)

    assert task.state == "success"
    result = task.result
    assert re.fullmatch("spark-[0-9a-f]{32}", result.pop("application_id"))
    assert result.pop("driver_pod").endswith("-driver")
    assert min(result.pop(f"seconds_{part}") for part in ("queued", "starting", "running")) >= 0
    assert (result.pop("result"), result.pop("result_status")) == ({"rows": 412}, "ok")
    usage, report = result.pop("usage"), task.xcom["report"]
    sizes = {"memory_limit": 5734 * 2**20, "heap": 4096 * 2**20, "overhead": 1638 * 2**20}
    assert usage["executor"] == {"peak_memory": None, **sizes}
    assert (report["state"], report["usage"], report["result"]) == ("succeeded", usage, {"rows": 412})
    assert [(each["id"], each["lost"]) for each in report["executors"]] == [(1, None), (2, None)]
    assert usage["core_seconds"] >= 6
    assert "StateNotSaved" not in task.log
    gang = {"executors": 2, "resources": {"cpu": "3", "memory": "12901Mi"}}
    assert result == {"namespace": space.namespace, "scheduler": scheduler, "queue": queue, "gang": gang}
    expected = [
        f"Gang for {scheduler}, queue {queue}: 3 cores, 12901Mi",
        "2 executors, each: 1 core, 5734Mi (4096 heap + 1638 overhead)",
        "Submitting natively",
        "executors running (",
        "[driver] line 3",
        "the driver ended with exit code 0",
        "Released the gang, and removed the driver.",
        "not measured: peak memory and busy time",
    ]
    assert re.search(".*".join(map(re.escape, expected)), task.log, re.DOTALL), task.log
    assert re.findall(r"\[driver\] line (\d)", task.log) == ["1", "2", "3"]
    space.assert_released()
    assert not space.drivers()


def test_each_mapped_task_returns_its_own_result_and_a_bad_one_fails_nothing(space):
    written = {
        "ok": '{"town": "Zürich", "rows": [1, 2.5]}',
        "too_long": f"[{'1,' * 3000}1]",
        "invalid": '{"__id__": 1}',
    }
    job = space.job(scheduler="volcano", config_file=space.kubeconfig)
    del job["conf"]
    with new_dag() as dag:
        mapped = SparkGangSubmitOperator.partial(task_id="job", retries=1, **job)
        mapped.expand(conf=[{"spark.sandbox.result": text} for text in written.values()])

    tasks = run_dag(dag)

    for index, status in enumerate(written):
        task, value = tasks["job", index], {"town": "Zürich", "rows": [1, 2.5]} if status == "ok" else None
        assert (task.state, task.tries) == ("success", 1)
        assert (task.result["result"], task.result["result_status"]) == (value, status)
        assert task.xcom["report"]["application"] == task.xcom["application"]
    assert task.log.count("ResultIgnored") == 2
