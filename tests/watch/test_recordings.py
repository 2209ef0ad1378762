"""What real Volcano and YuniKorn did, replayed through `status.evaluate`."""

import re

import pytest

from airflow_provider_sparkgang.schedulers.lines import Member, QueueLine
from tests.support.scheduler_replay import RECORDINGS
from tests.support.status_replay import Job, lines_of

_TIMED_OUT = ("GangTimeout", r"timeout of \d+ s passed before all \d placeholders.*Last seen: .*\d of \d")
_REFUSED = {"": ("GangLost", "the API server refused a placeholder"), "1.3": ("starting", "")}
_QUEUED = ("QueueTimeout", r"after 2 h.*Last seen: waiting for queue \S+: the gang needs \d cores, \d GiB")

#: Scenario and job: the outcome and a pattern for the pattern, by version where versions differ.
EXPECTED = {
    "succeeds a": ("succeeded", "executors? running"),
    "driver-fails a": ("DriverFailed", "exit code 1"),
    "two-jobs-take-turns a": ("succeeded", ""),
    "two-jobs-take-turns b": {
        "": ("succeeded", r"waiting for queue \S*two-jobs-take-turns: the gang needs"),
        "1.3": ("succeeded", "0 of 3 placeholders placed"),
    },
    # Volcano
    "group-first a": ("succeeded", ""),
    "group-first b": ("succeeded", ""),
    "orphan-holds-queue a": ("succeeded", "waiting for queue orphan-holds-queue"),
    "annotation-missing a": ("GangMismatch", r"is in PodGroup podgroup-[0-9a-f-]{36}"),
    "annotation-missing b": ("GangMismatch", r"is in PodGroup podgroup-[0-9a-f-]{36}"),
    "larger-than-cluster a": ("QueueTimeout", "waiting for the cluster: the gang needs 50 cores.*What helps"),
    "queue-closed-while-waiting a": _QUEUED,
    "min-member-two a": ("InvalidGang", "minMember 2"),
    # The recording ends by deleting the group that blocked everyone.
    "capacity-parent-queue a": ("GangLost", "waiting for queue parent.*was deleted"),
    "capacity-parent-queue bystander": ("starting", "waiting for queue capacity-parent-queue"),
    "executor-fits-no-node a": ("ExecutorsStarved", "10 min.*0 of 1 executor placed.*7.5 cores"),
    "waiting-drivers-eat-quota a": ("starting", "has not asked for executors yet"),
    "waiting-drivers-eat-quota b": _QUEUED,
    "waiting-drivers-eat-quota c": _QUEUED,
    "group-deleted-mid-run a": ("GangLost", "was deleted.*0 of 1 executor"),
    "driver-deleted a": ("DriverLost", "was deleted"),
    "driver-deleted b": ("starting", "waiting for queue"),
    "capacity-driver-reclaimed a": ("DriverLost", "because of reclaim.*volcano.sh/preemptable"),
    "capacity-driver-reclaimed b": ("starting", ""),
    # Both, with different ends
    "never-fits-queue a": {
        "volcano": _QUEUED,
        "": (
            "QuotaTooSmall",
            "needs 3 cores, 3 GiB, but YuniKorn's queue root.never-fits-queue allows 2 cores",
        ),
    },
    "queue-missing a": {
        "1.15": ("GangLost", "PodGroup queue-missing/a does not exist"),  # its webhook refused the group
        "1.7": ("SchedulerUnavailable", "no phase and no Event"),
        "": ("QueueInvalid", "rejected the application for queue root.queue-missing"),
    },
    # YuniKorn
    **{f"three-jobs-share-a-queue {job}": ("succeeded", "") for job in "abc"},
    "tight-quota-one-at-a-time a": ("succeeded", ""),
    "max-applications a": ("succeeded", ""),
    "max-applications b": ("starting", "0 of 3 placeholders placed\n"),
    "quota-refuses-placeholders a": _REFUSED,
    "limitrange-refuses-placeholders a": _REFUSED,
    "invalid-task-groups a": ("GangLost", "cannot read the task groups.*MinMember"),
    **{f"similar-app-ids nightly-sales-report-eu-{job}": ("starting", "") for job in "ab"},
    "duplicate-group-names a": ("succeeded", "2 task groups are named spark-executor"),
    "undersized-placeholders a": {
        "": ("succeeded", "PlaceholdersTooSmall: spark-executor reserves 1024Mi .* requests 1408Mi"),
        "1.3": ("ExecutorsStarved", "ExecutorsStarved: .* reserves 1024Mi .* requests 1408Mi"),
    },
    "unused-placeholders-expire a": ("succeeded", "ReservationExpired"),
    "soft-timeout a": ("starting", "GangGivenUp"),
    "hard-timeout a": ("GangTimeout", r"3 of 4 placeholders placed; 1 of spark-big \(9 cores.*no node"),
    "two-queues-deadlock a": _TIMED_OUT,
    "two-queues-deadlock b": _TIMED_OUT,
    "times-out-while-queued a": ("starting", ""),
    "times-out-while-queued b": _TIMED_OUT,
    "placeholder-deleted-while-reserving a": ("GangLost", "only 3 of 4 placeholders are left"),
    "driver-deleted-while-reserving a": ("DriverLost", "was deleted"),
    "fair-queue a": ("QueueInvalid", "unsupported sort type.*fifo"),
    "queue-missing-falls-to-default a": {"": ("starting", ""), "1.3": ("QueueInvalid", "")},
    "placeholders-block-executors a": ("starting", "has not asked for executors yet"),
}


def _cases():
    for path in sorted(RECORDINGS.glob("*-1.*/*.jsonl.gz")):
        version, scenario = path.parent.name, path.name.partition(".")[0]
        lines = lines_of(version, scenario)
        names = {line["object"]["metadata"]["name"] for line in lines if line.get("kind") == "Pod"}
        for job in sorted(name.removesuffix("-driver") for name in names if name.endswith("-driver")):
            expected = EXPECTED[f"{scenario} {job}"]
            if isinstance(expected, dict):
                expected = next(expected[key] for key in (*version.split("-"), "") if key in expected)
            yield pytest.param(version, scenario, job, *expected, id=f"{version}-{scenario}-{job}")


CASES = list(_cases())
HEALTHY = [case for case in CASES if case.values[3] in ("succeeded", "starting")]
ARGUMENTS = ("version", "scenario", "name", "outcome", "pattern")


@pytest.mark.parametrize(ARGUMENTS, CASES)
def test_a_recording_ends_in_its_outcome(version, scenario, name, outcome, pattern):
    replay = Job(version, scenario, name).watch()

    assert replay.outcome == outcome
    assert re.search(pattern, replay.log, re.DOTALL), replay.log


@pytest.mark.slow
@pytest.mark.parametrize(ARGUMENTS, CASES)
def test_the_outcome_is_the_same_whenever_the_watch_starts(version, scenario, name, outcome, pattern):
    job = Job(version, scenario, name)
    assert {job.watch(start).outcome for start in job.starts()} == {outcome}


@pytest.mark.slow
@pytest.mark.parametrize(ARGUMENTS, HEALTHY)
def test_a_healthy_job_needs_no_event(version, scenario, name, outcome, pattern):
    job = Job(version, scenario, name)
    assert {job.watch(start, events=False).outcome for start in list(job.starts())[::3]} == {outcome}


@pytest.mark.parametrize("version", ["volcano-1.7", "volcano-1.15", "yunikorn-1.3", "yunikorn-1.9"])
def test_no_warning_that_a_scheduler_repeats_to_healthy_jobs_fails_one(version):
    job = Job(version, "succeeds")
    noise = [
        ("Unschedulable", "", "0/0 tasks in gang unschedulable: pod group is not ready, 1 minAvailable"),
        ("FailedScheduling", "", "0/1 nodes are unavailable: 1 Insufficient cpu."),
        ("GangScheduling", "PlaceholderTimeOut", "Application a placeholder has been timed out"),
        ("Placeholder timed out", "", "Application a placeholder has been timed out"),
        ("Scheduling", "", "Found multiple 'app-id' value in pod."),
        ("FailedMount", "", 'MountVolume.SetUp failed for volume "spark-conf-volume-driver": not found'),
        ("NeverHeardOf", "", "something new"),
    ]
    objects = {line["object"]["metadata"]["uid"] for line in job.lines if "object" in line}
    events = [
        {
            "kind": "Event",
            "type": "ADDED",
            "t": job.lines[job.born]["t"],
            "object": {
                "metadata": {"uid": f"{uid}-{index}"},
                "involvedObject": {"uid": uid},
                "type": "Warning",
                "reason": reason,
                "action": action,
                "message": message,
            },
        }
        for uid in objects
        for index, (reason, action, message) in enumerate(noise)
    ]
    job.lines = [*job.lines[: job.born + 1], *events, *job.lines[job.born + 1 :]]

    assert job.watch().outcome == "succeeded"


@pytest.mark.parametrize(
    ("version", "scenario"),
    [
        ("volcano-1.7", "waiting-drivers-eat-quota"),
        ("volcano-1.15", "waiting-drivers-eat-quota"),
        ("yunikorn-1.3", "placeholders-block-executors"),
        ("yunikorn-1.9", "placeholders-block-executors"),
    ],
)
def test_refused_executors_starve_a_job_only_after_its_startup_timeout(version, scenario):
    job = Job(version, scenario)
    refusal = next(line["refused"] for line in job.lines if "refused" in line)

    replay = job.watch(refusal=refusal)

    assert (replay.at_the_end.state, replay.outcome) == ("starting", "ExecutorsStarved")
    assert refusal.partition("forbidden: ")[2] in replay.statuses[-1].failure.message


@pytest.mark.parametrize(
    ("version", "scenario", "survey", "outcome", "words"),
    [
        ("volcano-1.7", "queue-missing", {"missing": True}, "QueueInvalid", "does not exist"),
        ("volcano-1.15", "queue-closed-while-waiting", {"state": "Closing"}, "QueueTimeout", "is Closing"),
        ("volcano-1.15", "never-fits-queue", {"capability": {"cpu": 2000}}, "QueueTimeout", "never fits"),
        ("volcano-1.15", "larger-than-cluster", {"capability": {"cpu": 2000}}, "QueueTimeout", "never fits"),
        (
            "yunikorn-1.9",
            "queue-missing-falls-to-default",
            {"placed": "root.default"},
            "GangMismatch",
            "root.default",
        ),
    ],
)
def test_the_queue_itself_tells_what_the_scheduler_does_not(version, scenario, survey, outcome, words):
    failure = Job(version, scenario).watch(survey=survey).statuses[-1].failure
    assert failure.code == outcome
    assert words in failure.message


@pytest.mark.parametrize(("allocated", "free"), [(1000, 15), (20_000, 0)], ids=["reserved", "grown"])
def test_what_is_free_in_a_volcano_queue_counts_gangs_and_the_pods_beyond_them(allocated, free):
    gang = Member("other/gang", "other", "other", "running", {"cpu": 5000}, {"cpu": 5000}, 0)
    line = QueueLine([gang])
    queue = {"capability": {"cpu": 20_000}, "allocated": {"cpu": allocated}}
    survey = queue | {"line": line, "cluster": line, "is_complete": True}

    failure = Job("volcano-1.15", "never-fits-queue").watch(survey=survey).statuses[-1].failure

    assert f"the queue has {free} cores free of 20 cores" in failure.message


@pytest.mark.parametrize("version", ["yunikorn-1.3", "yunikorn-1.9"])
def test_only_a_timeout_or_a_lost_placeholder_is_cured_by_queueing_again(version):
    failing = [case.values[1:3] for case in CASES if case.values[0] == version and case not in HEALTHY]
    cured = {
        scenario for scenario, name in failing if Job(version, scenario, name).watch().statuses[-1].requeue
    }
    assert cured == {
        *("hard-timeout", "two-queues-deadlock", "times-out-while-queued"),
        "placeholder-deleted-while-reserving",
    }


def test_undersized_placeholders_are_not_blamed_on_the_timeout():
    assert "ReservationExpired" not in Job("yunikorn-1.9", "undersized-placeholders").watch().log


def test_a_scheduler_that_is_slow_to_make_placeholders_gets_a_minute():
    job = Job("yunikorn-1.9", "succeeds")
    first = next(
        i
        for i, line in enumerate(job.lines)
        if line.get("object", {}).get("action") == "CreatingPlaceholders"
    )
    job.lines = [*job.lines[: job.born + 1], job.lines[first]]

    *_, waiting, failed = job.watch().statuses

    assert 59 < waiting.due - job.zero - job.lines[-1]["t"] < 61
    assert "none of its 3 placeholders exists" in failed.failure.message
