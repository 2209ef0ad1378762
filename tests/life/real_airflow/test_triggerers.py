"""What becomes of deferred jobs when the triggerer is stopped, killed or stalled.

Each fixture takes several jobs through one such event, and the tests look at one job each.
"""

import json
import re
from contextlib import ExitStack

import pytest

from tests.support.airflow_scenes import ON_REAL_AIRFLOW, AirflowScene, database
from tests.support.dag_runs import run_dag

pytestmark = ON_REAL_AIRFLOW


def deferred_jobs(stack, airflow, sandbox, **dags):
    scenes = {
        name: stack.enter_context(AirflowScene(airflow, sandbox)).start(dag) for name, dag in dags.items()
    }
    for each in scenes.values():
        each.first = each.driver()
    return scenes


def verdicts(job):
    return job.log().count("Released the gang")


class TestWhileNoTriggererRuns:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, airflow, sparkgang_sandbox):
        with ExitStack() as stack:
            plain = dict.fromkeys(("ended", "vanished", "marked", "cleared"), "deferred")
            jobs = deferred_jobs(stack, airflow, sparkgang_sandbox, survivor="talking", **plain)
            jobs["survivor"].logs("[driver] line 1")

            airflow.stop("triggerer")
            stack.callback(lambda: jobs.get("back") or airflow.start("triggerer"))
            jobs["timed"] = stack.enter_context(AirflowScene(airflow, sparkgang_sandbox)).start(
                "timed_briefly"
            )
            jobs["marked"].mark("failed")
            jobs["cleared"].clear()
            for job in (jobs["ended"], jobs["vanished"]):
                job.finish(job.first)
                job.wait(lambda job=job: not job.running(), "the driver's end")
            space = jobs["vanished"].space
            space.api.delete(space.path("pods", jobs["vanished"].first), gracePeriodSeconds=0)
            # Now, since the next triggerer may yet find the trigger, and stop the job.
            marked = jobs["marked"]
            marked.sweeps = [
                marked.space.command("sweep", "--delete", *names)[1]["jobs"] for names in ([], [marked.first])
            ]
            marked.released()
            jobs["timed"].reaches("failed")

            airflow.start("triggerer")
            jobs["back"] = True
            yield jobs

    def test_a_defer_timeout_stops_the_job(self, jobs):
        jobs["timed"].released()
        assert len(jobs["timed"].history) == 1
        assert "The trigger ended without a verdict" in jobs["timed"].log()

    def test_a_job_that_ended_meanwhile_gets_its_verdict(self, jobs):
        jobs["ended"].reaches("success")
        jobs["ended"].released()

    def test_a_driver_that_ended_and_was_removed_is_not_run_again(self, jobs):
        job = jobs["vanished"]
        job.reaches("failed", try_number=1)
        assert job.xcom("failure")["code"] == "OutcomeUnknown"
        assert len(job.history) == 1
        job.released()

    def test_the_try_after_a_clear_removes_the_old_job_itself(self, jobs):
        job = jobs["cleared"]
        job.finish(job.driver(2))
        job.reaches("success", 2)
        assert f"Removing driver {job.first} of try 1" in job.log()
        job.released()

    def test_sweep_finds_the_job_of_which_nobody_was_told_and_deletes_it_only_by_name(self, jobs):
        job = jobs["marked"]
        seen = [(found["driver_pod"], found["state"], found["deleted"]) for [found] in job.sweeps]
        assert seen == [(job.first, "running", False), (job.first, "running", True)]

    def test_a_job_outlives_a_stopped_and_a_killed_triggerer_and_its_log_has_no_gap(self, airflow, jobs):
        job = jobs["survivor"]

        def is_followed_by(triggerers):
            return sum("[driver] line" in file.read_text() for file in job.log_files()) == triggerers

        def lines():
            return [int(number) for number in re.findall(r"\[driver\] line (\d+)", job.log())]

        job.wait(lambda: is_followed_by(2), "the second triggerer")
        so_far = lines()
        assert so_far == list(range(1, len(so_far) + 1)), "an orderly stop repeats nothing either"
        airflow.kill("triggerer")
        airflow.start("triggerer")
        job.wait(lambda: is_followed_by(3), "the third triggerer")

        assert job.running() == [job.first]
        job.finish(job.first)
        job.reaches("success")
        assert verdicts(job) == 1
        assert set(lines()) == set(range(1, max(lines()) + 1))
        job.released()


def stall(airflow, name):
    """Stops every process of a component, at a moment when it holds no lock on SQLite."""
    main = airflow.process(name)
    processes = [main, *main.children(recursive=True)]
    with database(airflow) as connection:
        connection.execute("begin exclusive")
        for process in processes:
            process.suspend()
        connection.execute("rollback")
    return lambda: [process.resume() for process in processes if process.status() == "stopped"]


class TestAStalledTriggererThatRecoversBesideAnother:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls, airflow, sparkgang_sandbox):
        with ExitStack() as stack:
            dags = {"survivor": "deferred", "cleared": "deferred", "ended": "deferred"}
            jobs = deferred_jobs(stack, airflow, sparkgang_sandbox, **dags)

            stack.callback(resume := stall(airflow, "triggerer"))
            airflow.start("triggerer", name="second")
            stack.callback(airflow.kill, "second")
            jobs["cleared"].clear()
            jobs["cleared"].driver(2)
            jobs["ended"].finish(jobs["ended"].first)
            jobs["ended"].reaches("success")
            survivor = jobs["survivor"]
            survivor.wait(lambda: survivor.log().count("gang complete") == 2, "the second triggerer")

            resume()
            for job in (survivor, jobs["cleared"]):
                job.logs("trigger completed")
            yield jobs

    def test_the_kill_of_a_trigger_that_only_moved_spares_its_job(self, jobs):
        job = jobs["survivor"]
        assert job.running() == [job.first]
        job.finish(job.first)
        job.reaches("success")
        assert verdicts(job) == 1

    def test_the_late_kill_of_a_cleared_try_spares_the_new_job(self, jobs):
        job = jobs["cleared"]
        assert job.running() == [job.driver(2)]
        job.finish(job.driver(2))
        job.reaches("success", 2)
        assert len(job.history) == 2
        job.released()

    def test_the_verdict_of_a_job_that_ended_during_the_stall_arrives_once(self, jobs):
        job = jobs["ended"]
        job.wait(lambda: job.log().count("trigger completed") == 2, "both copies of the trigger")
        job.reaches("success")
        assert verdicts(job) == 1
        job.released()


def test_two_installations_with_the_same_ids_leave_each_others_jobs_alone(airflow, sparkgang_sandbox):
    from airflow.sdk import DAG

    from airflow_provider_sparkgang import SparkGangSubmitOperator

    with AirflowScene(airflow, sparkgang_sandbox) as job:
        settings = job.space.job({"workSeconds": "forever"}, scheduler="volcano", wait_for_completion=False)
        with DAG("detached") as dag:
            SparkGangSubmitOperator(task_id="job", config_file=job.space.kubeconfig, **settings)
        theirs = run_dag(dag)["job"].result["driver_pod"]
        ids = json.loads(job.space.drivers()[0]["metadata"]["annotations"]["sparkgang/ids"])

        job.start("detached", run_id=ids["run_id"]).reaches("success")

        assert sorted(job.running()) == sorted([theirs, job.xcom("return_value")["driver_pod"]])
