"""What this release stores is read back as it was, and what earlier ones stored opens whole."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from airflow_provider_sparkgang.common.findings import Failure, error
from airflow_provider_sparkgang.exceptions import SparkGangError, _from_failure
from airflow_provider_sparkgang.job.result_file import JobResult, parse_whole
from airflow_provider_sparkgang.job.state import (
    CannotWatch,
    DagRun,
    Done,
    Failed,
    Launched,
    MaybeJob,
    NoJob,
    RecordedFailure,
    Requeue,
    Succeeded,
    TaskRecord,
    TaskTry,
    TimedOut,
    TurnCame,
    WaitForDriver,
    WaitForJob,
    WaitForQuota,
    WaitForWork,
    WaitState,
    WaitUntil,
    WorkUsage,
    read_event,
    read_state,
    to_json,
)
from airflow_provider_sparkgang.runners.sync_client import value_of

STORED = Path(__file__).parents[1] / "data" / "stored"


def event(name="yunikorn", release="0.1"):
    return json.loads((STORED / f"{release}.json").read_text())[name]["event"]


def stored_again(value):
    return json.loads(json.dumps(value))


APP = read_event(event()).state.app
STATE = WaitState("spark", 1.5, 600, WaitForJob(APP), TaskTry("task", "try", 2, "prod"))
WORK = WaitForWork(APP, "sparkgang-work-1", 21.5)
SHARED = WaitState("spark", 1.5, 600, WORK, DagRun("gang", "its try", "run", STATE.owner))
FINDING = error("DriverFailed", "it failed.", "correct it.", cause="job_error", exit_code=3)
WAITS = [
    WaitForQuota(),
    WaitUntil(5.5, "full"),
    WaitUntil(5.5, "", APP),
    WaitForDriver("a", True, {"b": 1}),
    WaitForJob(APP, "a"),
    WORK,
]
EVENTS = [
    TurnCame(STATE, last_lines=("a",)),
    Requeue(STATE),
    Succeeded(STATE, moments={"ended": 2.0}),
    Failed(STATE, finding=FINDING),
    Succeeded(SHARED, work_usage=WorkUsage(2**26, 4.5)),
    Failed(SHARED, finding=FINDING),
    TimedOut(STATE, may_have_ended=True),
    CannotWatch(STATE, finding=FINDING, cause="setup"),
]
RECORD = TaskRecord(
    NoJob(), 2, 3, "1:a", "cluster", "prod", "spark", "spark/w", True, {"spark.driver.memory": 512}
)
JOBS = [NoJob(), MaybeJob(), Launched("spark/a"), Done(Succeeded(STATE), "spark/a")]


@pytest.mark.parametrize("wait", WAITS)
def test_each_kind_of_wait_survives_json(wait):
    state = WaitState("spark", 1.5, 600, wait)

    assert read_state(stored_again(to_json(state))) == state


@pytest.mark.parametrize("given", EVENTS)
def test_each_kind_of_event_survives_json(given):
    assert to_json(given) == stored_again(to_json(given))
    assert to_json(given)["format"] == 2
    assert read_event(to_json(given)) == given


@pytest.mark.parametrize("job", JOBS)
def test_each_kind_of_record_survives_json_under_the_keys_of_release_0_2(job):
    record = replace(RECORD, job=job)

    assert {"driver", "success", "may_have_job"} <= record.to_json().keys()
    assert TaskRecord.from_json(stored_again(record.to_json())) == record


@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize("name", ["volcano", "yunikorn", "sensor"])
def test_an_event_of_an_earlier_release_opens_with_every_value(release, name):
    old = event(name, release)
    ticket = old.pop("ticket")
    app = ticket.pop("subject")

    new = to_json(read_event(event(name, release)))

    state, wait, owner = new["state"], new["state"]["wait"], new["state"]["owner"] or {}
    assert wait["app"].pop("attempt_id") == app.pop("token")
    assert wait["app"] == app
    assert (wait["name"], wait["hints"]) == (ticket.pop("wanted"), ticket.pop("hints"))
    assert (owner.get("task_key"), owner.get("try_id")) == (ticket.pop("task"), ticket.pop("owner"))
    assert owner.get("number") == (ticket.pop("try_number", None) or (1 if owner else None))
    assert {key: value for key, value in ticket.items() if value and state.get(key) != value} == {"format": 1}
    assert new["last_lines"] == old.pop("story")
    assert (old.pop("finding") or {}).items() <= new.get("finding", {}).items()
    if old["kind"] == "failed":
        old.pop("job_result", None)  # a failed job has none
    assert {key: value for key, value in old.items() if value and new.get(key) != value} == {"format": 1}


@pytest.mark.parametrize(
    ("changes", "wait"),
    [
        ({"subject": None}, WaitForQuota()),
        ({"subject": None, "not_before": 5.5, "reason": "full"}, WaitUntil(5.5, "full")),
        ({"not_before": 5.5}, WaitUntil(5.5, "", APP)),
        ({"subject": None, "wanted": "a", "submitted": True}, WaitForDriver("a", True)),
        ({"format": "1+secret_env"}, WaitForJob(APP)),
    ],
)
def test_each_flat_wait_of_format_1_opens(changes, wait):
    assert read_state(event()["ticket"] | changes).wait == wait


def test_a_trigger_of_an_earlier_release_that_could_not_watch_is_not_taken_for_a_failed_job():
    first = event()
    first["finding"]["code"] = "AccessDenied"
    second = event(release="0.2") | {"lost_sight": "outage"}

    assert [read_event(each).cause for each in (first, second)] == ["setup", "outage"]


def test_a_result_that_release_0_2_masked_is_not_delivered():
    masked = {"status": "ok", "text": '"s3a://***"', "problem": "had a secret"}

    assert read_event(event("volcano", "0.2") | {"job_result": masked}).job_result.status == "unknown"


def test_a_refusal_that_release_0_2_stored_or_its_driver_wrote_is_still_one():
    text = '{"__sparkgang__": {"error": "it is not JSON"}}'
    stored = event("volcano", "0.2") | {"job_result": {"status": "ok", "text": text}}

    assert read_event(stored).job_result == parse_whole(text) == JobResult("invalid", problem="is not JSON")


def test_a_record_and_a_failure_of_release_0_2_open():
    success = event("volcano", "0.2")
    stored = {"try_number": 1, "max_tries": 2, "digest": "1:a", "conn_id": None, "too_little": {}}
    finding = {"code": "DriverFailed", "severity": "error", "message": "it failed.", "remedy": "correct it."}
    failure = {"finding": finding, "requeue": False, "details": {"cause": "job_error", "exit_code": 3}}

    record = TaskRecord.from_json(stored | {"may_have_job": True, "driver": "", "success": success})

    assert record == TaskRecord(Done(read_event(success)), 1, 2, "1:a")
    assert RecordedFailure.from_json(failure) == RecordedFailure(FINDING)


def test_a_later_format_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match="Install the same release"):
        read_state(to_json(STATE) | {"format": 3})


def test_an_unknown_code_is_a_failure_under_that_code():
    stored = event()
    stored["finding"]["code"] = "AddedLater"

    with pytest.raises(Failure) as raised:
        value_of(read_event(stored))

    public = _from_failure(raised.value)
    assert (type(public), public.code, public.retryable) == (SparkGangError, "AddedLater", True)


def test_a_wait_in_a_shared_gang_keeps_its_stored_names():
    stored = to_json(SHARED)

    assert read_state(stored_again(stored)) == SHARED
    assert stored["wait"].keys() == {"kind", "app", "name", "defers_at", "idle_timeout"}
    assert stored["owner"].keys() == {"kind", "task_key", "try_id", "run_key", "task"}
    assert (stored["wait"]["kind"], stored["owner"]["kind"]) == ("work", "run")


def test_a_record_keeps_the_way_to_work_that_it_has_given_up():
    record = TaskRecord(MaybeJob(), work="spark/sparkgang-work-1")

    assert TaskRecord.from_json(stored_again(record.to_json())) == record


def test_each_kind_of_wait_event_and_record_that_a_release_stored_opens_whole():
    """`SPARKGANG_FREEZE=0.4` adds the file of a release, which then never changes."""
    today = {
        "waits": [to_json(replace(STATE, wait=wait)) for wait in WAITS] + [to_json(SHARED)],
        "events": list(map(to_json, EVENTS)),
        "records": [replace(RECORD, job=job).to_json() for job in JOBS],
    }
    if release := os.environ.get("SPARKGANG_FREEZE"):
        (STORED / f"{release}-states.json").write_text(json.dumps(today, indent=1) + "\n")
    rewrite = {
        "waits": lambda stored: to_json(read_state(stored)),
        "events": lambda stored: to_json(read_event(stored)),
        "records": lambda stored: TaskRecord.from_json(stored).to_json(),
    }

    files = list(STORED.glob("*-states.json"))

    assert files
    for file in files:
        for kind, values in json.loads(file.read_text()).items():
            assert list(map(rewrite[kind], values)) == values
