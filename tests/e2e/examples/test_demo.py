"""`sparkgang demo` and `sparkgang sandbox`, as processes."""

import os
import re
import shlex
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import urllib3

from airflow_provider_sparkgang import Volcano
from airflow_provider_sparkgang.cli import demo_run
from airflow_provider_sparkgang.cli.main import main
from airflow_provider_sparkgang.sandbox import examples, processes
from tests.support.dag_runs import run_task
from tests.support.failures import assert_says
from tests.support.pages import Page
from tests.support.polling import eventually
from tests.support.spaces import SPARKGANG


class Command:
    """Its temporary files go into `folder`, by which all that it starts is known, even as an orphan."""

    def __init__(self, folder, *arguments):
        self.folder, self.output, self._seen = str(folder), "", set()
        self.process = subprocess.Popen(
            [SPARKGANG, *arguments],
            cwd=folder,
            env=os.environ | {"TMPDIR": self.folder},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.addresses = set()

    def read(self, until=None):
        for line in self.process.stdout:
            self.output += line
            for process in self.running():
                with suppress(psutil.Error):
                    sockets = process.net_connections("tcp")
                    self.addresses |= {each.laddr.ip for each in sockets if each.status == "LISTEN"}
            if until and until in line:
                return
        assert not until, self.output

    def running(self):
        self._seen |= {
            each for each in psutil.process_iter(["cwd"]) if self.folder in (each.info["cwd"] or "")
        }
        return [process for process in self._seen if processes.is_alive(process)]

    def end(self, number=None):
        if number:
            self.process.send_signal(number)
        self.read()
        return self.process.wait()


@contextmanager
def command(folder, *arguments):
    started = Command(folder, *arguments)
    with started.process:
        try:
            yield started
        finally:
            started.process.kill()


@pytest.mark.real_spark
@pytest.mark.real_airflow
@pytest.mark.timeout(900)
def test_the_demo_prints_what_executors_computed_fills_the_pages_on_loopback_and_leaves_nothing(tmp_path):
    with command(tmp_path, "demo", "--scheduler", "YuniKorn", "--ui") as demo:
        demo.read(until="Ctrl-C stops it.")
        url, password = re.search(r"UI: (http://[^/]+).*password (\w+)", demo.output).groups()
        run_id = re.search(r"/runs/([^/]+)/tasks/primes_100k/plugin/sparkgang", demo.output)[1]
        login = urllib3.request("POST", f"{url}/auth/token", json={"username": "admin", "password": password})

        def page(path):
            headers = {"Authorization": f"Bearer {login.json()['access_token']}"}
            return Page(urllib3.request("GET", f"{url}/sparkgang/{path}", headers=headers).data.decode()).text

        assert_says(page(f"dags/demo_yunikorn/tasks/primes_100k/-1/runs/{run_id}"), "Succeeded", "Executor 2")
        shared = page(f"dags/demo_yunikorn/tasks/primes_20k/-1/runs/{run_id}")
        assert_says(shared, "Succeeded", "Shared gang: spark-", "Its process")
        filled = r"(?=.*spark-quota held by \d+, \d waiting).*root.etl held by \d+, \d waiting.* of 48 cores"
        eventually(lambda: time.sleep(2) or re.search(filled, page("queues")), seconds=300)
        status = demo.end(signal.SIGINT)

    assert status == 0, demo.output
    assert "Simulated: the node, Volcano, YuniKorn." in demo.output
    assert re.search(r"then: 9592 primes below 100000 \(executor 1 found \d+, executor 2 found", demo.output)
    assert re.search(r"report +Result: 17984 primes below 200000", demo.output)
    assert re.search(r"queued for \d.*, then: 17984 primes below 200000", demo.output)
    assert re.search(r"primes_10k +\[driver\] Result: 1229 primes below 10000", demo.output)
    assert re.search(r"primes_20k +took \d+ s in the gang of primes_200k", demo.output)
    assert "maximum cpu usage per Pod is 7, but limit is 8" in demo.output
    assert {address.removeprefix("::ffff:").split(".")[0] for address in demo.addresses} <= {"127", "::1"}
    assert "127.0.0.1" in demo.addresses
    assert not demo.running()
    assert not list(tmp_path.glob("sparkgang-*"))


@pytest.mark.real_spark
@pytest.mark.timeout(600)
def test_real_spark_runs_the_demos_job_on_simulated_volcano(space):
    job = space.job(
        application=str(examples.folder() / "jobs/primes.py"),
        application_args=[100],
        image=space.sandbox.spark_image,
        scheduler=Volcano(queue=space.queue("volcano", cpu=3)),
        conf={
            "spark.scheduler.minRegisteredResourcesRatio": 1,
            "spark.scheduler.maxRegisteredResourcesWaitingTime": "5min",
            "spark.ui.enabled": False,
        },
    )

    result = run_task(space, **job)

    assert result.state == "success", result.log
    assert re.search(r"Result: 25 primes below 100 \(executor 1 found \d+, executor 2 found", result.log)
    space.assert_released()


@pytest.mark.real_airflow
@pytest.mark.timeout(600)
def test_a_demo_that_is_killed_takes_airflow_and_the_sandbox_with_it(tmp_path):
    with command(tmp_path, "demo") as demo:
        demo.read(until="Starting Airflow")
        eventually(
            lambda: (next(tmp_path.glob("sparkgang-*")) / "airflow/logs/triggerer.log").exists(), seconds=300
        )
        assert len(demo.running()) > 8
        demo.end(signal.SIGKILL)

    eventually(lambda: not demo.running(), seconds=120)


@pytest.mark.own_sandbox
def test_a_demo_that_waits_for_a_real_scheduler_names_its_kubeconfig_and_stops_on_sigterm(tmp_path):
    with command(tmp_path, "demo", "--external-scheduler") as demo:
        demo.read(until="KUBECONFIG=")
        assert Path(demo.output.rpartition("KUBECONFIG=")[2].strip()).exists()
        assert "Simulated: the node." in demo.output

        assert demo.end(signal.SIGTERM) == 130

    assert not demo.running()
    assert not list(tmp_path.glob("sparkgang-*"))


@pytest.mark.own_sandbox
def test_the_sandbox_command_takes_a_job_with_the_variables_that_it_prints_until_ctrl_c(tmp_path):
    job = (
        "--scheduler volcano --scheduler-queue etl -n spark --service-account spark --image acme/spark:4.0.1"
    )
    with command(tmp_path, "sandbox", "--scheduler", "volcano") as sandbox:
        sandbox.read(until="is ready")
        exports = "; ".join(re.findall(r"export .*", sandbox.output))
        line = f"{exports}; {shlex.quote(SPARKGANG)} submit {job} local:///opt/job.py"
        subprocess.run(line, shell=True, check=True)

        assert sandbox.end(signal.SIGINT) == 0

    assert not sandbox.running()
    assert not list(tmp_path.glob("sparkgang-*"))


def test_the_sandbox_command_refuses_a_size_that_is_none(capsys):
    assert main(["sandbox", "--memory", "plenty"]) == 1
    assert "plenty" in capsys.readouterr().err


def as_it_should_go():
    seen = demo_run.Seen(one_waited=True)
    for name, primes in demo_run.JOBS.items():
        line = f"Result: {primes} primes below 9 (executor 1 found 1, executor 2 found 2)"
        seen.tasks[name] = demo_run.DemoTask(["deferred", "success"], 1, {("", f"[driver] {line}"): None})
    for name in demo_run.SHARING:
        seen.tasks[name] = demo_run.DemoTask(["success"], 1, driver="shared")
    seen.tasks["primes_200k"].driver = "shared"
    seen.tasks["report"] = demo_run.DemoTask(["success"], 1, {("", line): None})
    seen.tasks["too_large"] = demo_run.DemoTask(["failed"], 1, xcom={"code": "PodRejected"})
    return seen


@pytest.mark.parametrize(
    ("task", "change", "problem"),
    [
        ("primes_100k", {"states": ["deferred", "failed"]}, "primes_100k ended as failed."),
        ("primes_100k", {"states": ["running", "success"]}, "primes_100k was never deferred."),
        ("primes_20k", {"states": ["failed"]}, "primes_20k ended as failed."),
        ("primes_10k", {"driver": "its own"}, "primes_10k did not run in the gang of primes_200k."),
        ("report", {"log": {}}, "primes_200k should have counted 17984 primes"),
        ("too_large", {"xcom": {"code": "QueueTimeout"}}, "too_large should have failed with PodRejected"),
        ("too_large", {"tries": 3}, "too_large was tried 3 times."),
        (None, {"one_waited": False}, "Neither job waited"),
        (None, {"both_ran": True}, "Both drivers ran at once."),
        (None, {"created": ["driver"]}, "too_large created driver."),
        (None, {"holding": ["exec-1"]}, "Left behind: exec-1."),
    ],
)
def test_the_demo_fails_on_any_other_course(task, change, problem):
    seen = as_it_should_go()
    vars(seen.tasks[task] if task else seen).update(change)

    (found,) = demo_run.problems(seen)

    assert found.startswith(problem)
