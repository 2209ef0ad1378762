"""A job's whole way through the operator, in real Airflow."""

import re

import pytest

from airflow_provider_sparkgang import Volcano, YuniKorn
from tests.support.dag_runs import run_task


@pytest.mark.parametrize("deferrable", [True, False], ids=["deferred", "blocking"])
def test_a_job_runs_with_its_gang_and_the_log_tells_the_story(space, scheduler, deferrable):
    queue = space.queue(scheduler, cpu=8, memory="32Gi")
    options = {"volcano": Volcano, "yunikorn": YuniKorn}[scheduler](queue=queue)
    job = space.job({"workSeconds": 3, "logLines": 3}, scheduler=options, executor_memory="4g")

    task = run_task(space, deferrable=deferrable, **job)

    assert task.state == "success"
    result = task.result
    assert re.fullmatch("spark-[0-9a-f]{32}", result.pop("application_id"))
    assert result.pop("driver_pod").endswith("-driver")
    assert min(result.pop(f"seconds_{part}") for part in ("queued", "starting", "running")) >= 0
    gang = {"executors": 2, "resources": {"cpu": "3", "memory": "12901Mi"}}
    assert result == {"namespace": space.namespace, "scheduler": scheduler, "queue": queue, "gang": gang}
    story = [
        f"Gang for {scheduler}, queue {queue}: 3 cores, 12.6 GiB",
        "2 executors, each: 1 core, 5734Mi (4096 heap + 1638 overhead)",
        "Submitting natively",
        "gang complete after",
        "[driver] line 3",
        "the driver ended with exit code 0",
        "Released the gang, and removed the driver.",
    ]
    assert re.search(".*".join(map(re.escape, story)), task.log, re.DOTALL), task.log
    assert re.findall(r"\[driver\] line (\d)", task.log) == ["1", "2", "3"]
    space.assert_released()
    assert not space.drivers()
