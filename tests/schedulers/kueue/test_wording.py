"""Kueue's messages, as its source formats them, in our words. The recorded ones are in test_status.py."""

import random

import pytest

from airflow_provider_sparkgang.schedulers.kueue import wording

DRIVER, EXECUTOR = (f"couldn't assign flavors to pod set {role}: " for role in ("driver", "executor"))


def short(resource, flavor, amount):
    return f"insufficient unused quota for {resource} in flavor {flavor}, {amount} more needed"


KNOWN = {
    f"{DRIVER}{short('cpu', 'a', 1)}; {EXECUTOR}{short('cpu', 'a', '2500m')}, "
    f"{short('memory', 'a', '4Gi')}": ("2.5 cores, 4 GiB more must come free in flavor a"),
    f"{EXECUTOR}{short('nvidia.com/gpu', 'a', 2)}, {short('pods', 'b', 3)}": (
        "2 nvidia.com/gpu more must come free in flavor a; 3 pods more must come free in flavor b"
    ),
    f"{EXECUTOR}{short('cpu', 'a', 2)}. Pending the preemption of 2 workload(s)": (
        "2 cores more must come free in flavor a; Kueue is preempting 2 jobs to make room"
    ),
    f"{EXECUTOR}flavor a doesn't match node affinity, "
    "untolerated taint {spot true NoSchedule <nil>} in flavor b": (
        "the pods' node selector or affinity rules out flavor a; "
        "the pods do not tolerate the taint spot of flavor b"
    ),
    f"{EXECUTOR}insufficient quota for cpu in flavor a, previously considered podsets requests (1) + current "
    "podset request (8) > maximum capacity (4)": "the job asks flavor a for 9 cores, and it allows 4",
    f"{EXECUTOR}insufficient quota for cpu in flavor a, previously considered podsets requests (100m) + "
    "current podset request (300m) > maximum capacity (300m)": (
        "the job asks flavor a for 0.4 cores, and it allows 0.3"
    ),
    f"{DRIVER}resource nvidia.com/gpu unavailable in ClusterQueue": (
        "the queue has no quota for nvidia.com/gpu"
    ),
    f"{DRIVER}flavor a not found": "the flavor a does not exist",
    "ClusterQueue all not found": "the ClusterQueue all does not exist",
    "ClusterQueue all is stopped": "the ClusterQueue all is stopped, and admits no job",
    "Workload has overlapping preemption targets with another workload, but will fit after these preemptions "
    "complete": "Kueue is preempting jobs for another one first",
}


@pytest.mark.parametrize(("said", "ours"), KNOWN.items(), ids=range(len(KNOWN)))
def test_a_known_message_is_put_into_our_words(said, ours):
    assert wording.why_not_admitted(said) == ours


@pytest.mark.parametrize(
    "said", ["something new", f"{short('cpu', 'a', 2)}, something new", short("cpu", "a", "many")]
)
def test_a_message_with_an_unknown_part_stays_whole(said):
    assert wording.why_not_admitted(EXECUTOR + said) == f"Kueue says: {said}"


def test_a_message_that_is_cut_or_mixed_with_another_is_never_an_error():
    dice = random.Random(1)
    for _ in range(2000):
        first, second = dice.choices(list(KNOWN), k=2)
        assert wording.why_not_admitted(first[: dice.randrange(len(first))] + second[dice.randrange(40) :])


def test_an_eviction_for_an_unknown_reason_keeps_kueues_words():
    said = "Preempted to accommodate a workload (UID: 1, JobUID: UNKNOWN) due to {}"
    paths = "; preemptor path: /a; preemptee path: /b"

    assert wording.why_evicted(said.format("luck") + paths) == f"Kueue: {said.format('luck')}"
    assert "fair share" in wording.why_evicted(said.format("Fair Sharing within the cohort") + paths)
