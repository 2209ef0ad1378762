"""What real Kueue did, replayed through `status.evaluate`."""

import copy
import re
from dataclasses import replace

import pytest

from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.job.observations import Observations
from airflow_provider_sparkgang.queries.find import recognise
from airflow_provider_sparkgang.schedulers.kueue.vocabulary import reserved
from airflow_provider_sparkgang.schedulers.snapshot import Snapshot
from airflow_provider_sparkgang.watch.status import Limits, evaluate
from tests.support.kueue_answers import KEY
from tests.support.scheduler_replay import RECORDINGS
from tests.support.status_replay import Job, lines_of

VERSION = "kueue-0.19"
_TURN = r"waiting for queue etl: the gang needs 0.49 GiB; 0.39 GiB more must come free in flavor "
_CANCELLED = ("DriverLost", "Kueue: Workload is deleted.*find who changed Workload")

#: Scenario and job: the outcome, and a pattern for the log.
EXPECTED = {
    "takes-turns a": ("succeeded", "driver and 2 executors running"),
    "takes-turns b": ("running", _TURN),
    "full-size-seeds a": ("succeeded", ""),
    "full-size-seeds b": ("running", _TURN),
    "no-seed a": ("succeeded", ""),
    "no-seed b": ("GangLost", "a seed of Workload b is gone"),
    "real-spark a": ("succeeded", "driver and 2 executors running"),
    "executor-replaced a": ("running", ""),
    "grows-and-shrinks a": ("running", ""),
    "driver-fails-and-leaves-executors a": ("DriverFailed", "exit code 1"),
    "preempted a": ("DriverLost", "Kueue preempted the job for a job that comes first.*higher Kueue"),
    "preempted b": ("running", "Kueue is preempting 1 job to make room"),
    "cancelled a": _CANCELLED,
    "cancelled b": _CANCELLED,
    "driver-deleted-while-queued a": ("running", ""),
    "driver-deleted-while-queued b": ("DriverLost", "was deleted before it ended"),
    "never-fits a": ("QuotaTooSmall", "can never fit .* for 700Mi of memory, and it allows 600Mi"),
    "never-fits b": ("QueueInvalid", "LocalQueue typo does not exist"),
}


def recorded(scenario, name):
    """A script played Spark in most recordings, so their pods get the labels that Spark and we would set."""
    for line in lines_of(VERSION, scenario):
        if line.get("kind") in ("Pod", "Workload"):
            metadata = line["object"]["metadata"]
            part = next(iter(metadata["name"].split("-")[1:]), "workload")
            metadata["labels"] = (
                metadata.get("labels", {})
                | {
                    "driver": {"spark-role": "driver"},
                    "exec": {"spark-role": "executor"},
                    "seed": {"sparkgang/seed": "true"},
                    "workload": {} if (scenario, metadata["name"]) == ("full-size-seeds", "b") else OURS,
                }[part]
            )
    job = Job(VERSION, scenario, name)
    job.executors = 2
    return job


OURS = {"sparkgang/gang": "0"}


def as_ours(reserved=2):
    return lambda app: replace(app, attempt_id="0", details={**app.details, "reserved": reserved, "ready": 3})


def test_every_recording_is_replayed():
    names = {path.name.partition(".")[0] for path in (RECORDINGS / VERSION).iterdir()}
    assert names == {case.split()[0] for case in EXPECTED}


@pytest.mark.parametrize("case", EXPECTED)
def test_a_recording_ends_in_its_outcome_whenever_the_watch_starts(case):
    (outcome, pattern), job = EXPECTED[case], recorded(*case.split())
    own = as_ours(3 if case == "never-fits a" else 2)

    replay = job.watch(describe=own)

    assert replay.outcome == outcome
    assert re.search(pattern, replay.log, re.DOTALL), replay.log
    assert not [status.warnings for status in replay.statuses if status.warnings]
    later = {job.watch(start, events=False, describe=own).outcome for start in list(job.starts())[::9]}
    # A watch that starts after an executor has gone never sees the gang whole.
    assert later - ({"starting"} if outcome == "running" else set()) == {outcome}


@pytest.mark.parametrize(
    ("case", "cause", "requeue"),
    [("preempted a", "preempted", False), ("cancelled b", None, False), ("no-seed b", None, True)],
)
def test_only_a_job_that_never_ran_and_that_nobody_cancelled_queues_again(case, cause, requeue):
    last = recorded(*case.split()).watch(describe=as_ours()).statuses[-1]

    assert (last.failure.cause, last.requeue) == (cause, requeue)


def test_seeds_are_removed_from_the_admission_until_they_are_gone():
    statuses = recorded("grows-and-shrinks", "a").watch(describe=as_ours()).statuses

    asked = "".join("x" if status.needs_tidying else "-" for status in statuses)
    assert re.fullmatch("-+x+-+", asked)
    assert all(status.admitted for status in statuses if status.needs_tidying)


def test_a_job_of_others_is_explained_and_is_not_held_to_our_seeds():
    assert re.search(_TURN, recorded("takes-turns", "b").watch().log)
    assert recorded("no-seed", "b").watch().outcome == "QueueTimeout"


def test_a_workload_of_another_size_is_a_mismatch():
    replay = recorded("takes-turns", "a").watch(describe=as_ours(5))

    assert replay.outcome == "GangMismatch"
    assert "has 1 of driver and 2 of executor, and not the driver and 5 executors" in replay.log


def status_with(conditions, *, flavors=(), skipped="", active=True, **more):
    """A minute into the wait of a recorded job, had Kueue written this."""
    lines = recorded("never-fits", "a").lines
    last = {line["object"]["metadata"]["name"]: line["object"] for line in lines if line.get("kind")}
    driver, workload = copy.deepcopy((last["a-driver"], last["a"]))
    driver["metadata"]["annotations"]["sparkgang/skipped-checks"] = skipped
    workload["spec"]["active"], workload["status"] = active, {"conditions": conditions, **more}
    snapshot = Snapshot(
        pods.created_at(driver), driver, group=workload, survey={"flavors": {"cpu": set(flavors)}}
    )
    app, limits = recognise(driver, 1, {}), Limits(600)
    observed = evaluate(app, limits, snapshot, Observations()).observed
    return evaluate(app, limits, replace(snapshot, now=snapshot.now + 60), observed)


def pending(*reasons):
    message = f"couldn't assign flavors to pod set executor: {', '.join(reasons)}"
    return [{"type": "QuotaReserved", "status": "False", "message": message}]


_NEVER = (
    "insufficient quota for cpu in flavor a, previously considered podsets requests (1) + current podset "
)
_NEVER += "request (8) > maximum capacity (4)"
_TAINT = "untolerated taint {spot true NoSchedule <nil>} in flavor b"


@pytest.mark.parametrize(
    ("reasons", "more", "code"),
    [
        ([_NEVER], {"flavors": "a"}, "QuotaTooSmall"),
        ([_NEVER, "insufficient unused quota for memory in flavor a, 1Gi more needed"], {}, "QuotaTooSmall"),
        ([_NEVER, _TAINT], {"flavors": "ab"}, "QuotaTooSmall"),
        (["resource nvidia.com/gpu unavailable in ClusterQueue"], {}, "QuotaTooSmall"),
        (["flavor a doesn't match node affinity", _TAINT], {}, "QueueInvalid"),
        ([_NEVER, "insufficient unused quota for cpu in flavor b, 2 more needed"], {}, None),
        ([_NEVER], {"flavors": "ab"}, None),
        ([f"{_NEVER}. Pending the preemption of 1 workload(s)"], {}, None),
        ([_NEVER], {"skipped": '["QuotaTooSmall"]'}, None),
        (["something that a later Kueue says"], {}, None),
    ],
)
def test_a_job_fails_only_if_no_flavor_can_ever_take_it(reasons, more, code):
    failure = status_with(pending(*reasons), **more).failure

    assert (failure and failure.code) == code


def test_admission_checks_and_holds_are_named():
    checks = [
        {"name": "provision", "state": "Pending", "message": "waiting for nodes"},
        {"name": "budget", "state": "Ready"},
    ]
    checked = status_with([{"type": "QuotaReserved", "status": "True"}], admissionChecks=checks)
    held = status_with(
        [{"type": "QuotaReserved", "status": "False", "message": "LocalQueue etl is inactive"}]
    )
    rejected = {
        "type": "Evicted",
        "status": "True",
        "reason": "DeactivatedDueToAdmissionCheck",
        "message": "no",
    }

    assert checked.reason.endswith("admission checks of queue etl: provision is Pending (waiting for nodes)")
    assert "LocalQueue etl is inactive, and admits no job. What helps: check the stopPolicy" in held.reason
    assert "Workload a is not active" in status_with([], active=False).reason
    assert status_with([rejected], active=False).failure.message == "Kueue has given up Workload a.\nno"


def test_an_executor_that_kueue_will_never_admit_is_a_warning():
    lines = recorded("takes-turns", "a").lines

    def first(name, when):
        found = (line["object"] for line in lines if line.get("kind") in ("Pod", "Workload"))
        return copy.deepcopy(next(each for each in found if pods.name(each) == name and when(each)))

    driver, gated = first("a-driver", pods.is_running), first("a-exec-1", bool)
    workload = first("a", lambda each: pods.condition(each, "Admitted"))
    assert {"name": f"{KEY}admission"} in gated["spec"]["schedulingGates"]

    def warnings():
        snapshot = Snapshot(pods.created_at(gated), driver, members=[gated], group=workload)
        return evaluate(recognise(driver, 1, {}), Limits(600), snapshot, Observations()).warnings

    assert not warnings()
    workload["status"]["reclaimablePods"] = [{"name": "executor", "count": 1}]
    assert "has taken back its quota" in warnings()[0].message
    assert reserved(workload) == {"memory": 300 * 2**20}
