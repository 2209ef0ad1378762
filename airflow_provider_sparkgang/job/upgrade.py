"""Turns what releases 0.1 and 0.2 stored into today's form, as it is read. No other module knows them."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.in_driver import values
from airflow_provider_sparkgang.job import codec
from airflow_provider_sparkgang.spark.job import Job
from airflow_provider_sparkgang.spark.objects.expansion import escape
from airflow_provider_sparkgang.spark.redaction import Redactor, describe_setting

Stored = Mapping[str, Any]

#: Release 0.2 gave this to every job, and left it out of the job's digest.
DEFAULT_CONF = {"spark.app.name": "arrow-spark"}

_OLD_FORMATS = (1, "1+secret_env")
#: A trigger of release 0.1 reported its own problems under these codes, as if they were the job's.
_CODES_OF_A_TRIGGER = ("ClusterUnreachable", "AccessDenied", "InvalidJob")


# What they stored in Airflow. Both wrote format 1.


def wait_state(stored: Stored) -> Stored:
    """Format 1 has the wait's keys and the owner's among the state's own."""
    if stored.get("format") not in _OLD_FORMATS:
        return stored
    owner = None
    if stored.get("owner"):
        owner = {
            "kind": "try",
            "task_key": stored["task"],
            "try_id": stored["owner"],
            "number": stored.get("try_number") or 1,
        }
    return {**stored, "format": 2, "wait": _wait(stored), "owner": owner}


def event(stored: Stored) -> Stored:
    if stored.get("format") not in _OLD_FORMATS:
        return stored
    today = {**stored, "format": 2, "state": wait_state(stored["ticket"]), "last_lines": stored["story"]}
    if cause := _why_it_could_not_watch(stored):
        today |= {"kind": "cannot_watch", "cause": cause}
    if stored.get("job_result"):
        today["job_result"] = _job_result(stored["job_result"])
    return today


def _job_result(stored: Stored) -> Stored:
    if stored.get("status") != "ok":
        return stored
    # Release 0.2 replaced secrets in a result, and noted that as a problem. The worker reads it anew.
    if stored.get("problem"):
        return {"problem": "was changed by an older triggerer"}
    # It stored a function's refusal to deliver its value as if that were the value.
    kind, said = values.tag_of(codec.loads(dict[str, Any], stored.get("text")))
    if kind == "error":
        return {"status": "invalid", "problem": refusal(str(said))}
    return stored


def _wait(stored: Stored) -> Stored:
    app = stored.get("subject")
    if app:
        app = {**app, "attempt_id": app.get("token")}
    name, hints = stored.get("wanted"), stored.get("hints", {})
    if stored.get("not_before"):
        return {
            "kind": "until",
            "not_before": stored["not_before"],
            "reason": stored["reason"],
            "withdrawn": app,
        }
    if app:
        return {"kind": "job", "app": app, "name": name, "hints": hints}
    if name:
        return {"kind": "driver", "name": name, "submitted": stored.get("submitted", False), "hints": hints}
    return {"kind": "quota"}


def _why_it_could_not_watch(stored: Stored) -> str | None:
    if "lost_sight" in stored:
        cause: str | None = stored["lost_sight"]
        return cause
    code = (stored.get("finding") or {}).get("code")
    return "setup" if code in _CODES_OF_A_TRIGGER else None


# What they left on a driver


def recorded_failure(stored: Stored) -> Stored:
    """Release 0.2 kept some of a finding's keys apart."""
    return {**stored, "finding": {**stored["finding"], **stored.get("details", {})}}


def refusal(said: str) -> str:
    """A driver of release 0.2 says in a whole sentence why it cannot deliver a function's value."""
    return said.removeprefix("it ")


def certain_secrets(
    driver: Manifest, conf: Mapping[str, str], texts: Mapping[str | int, str]
) -> list[tuple[str | int, int, int, str]]:
    """Stands in for a missing ``labels.CERTAIN_SECRETS``. ``texts`` has the text at each place.

    Release 0.2 listed all masked places alike. Those that no name explains are Airflow's own secrets.
    """
    by_name = Redactor.leniently(conf, templates=[driver["spec"]]).values
    certain = []
    for place, start, end in codec.annotation(driver, labels.MASKED, list[tuple[str | int, int, int]]) or ():
        key = place if isinstance(place, str) else ""
        if key.startswith("spark.sparkgang.secret."):
            certain.append((place, start, end, "an argument"))
        elif texts.get(place, "")[start:end] not in by_name:
            certain.append((place, start, end, describe_setting(key)))
    return certain


def omits_executor_secrets(driver: Manifest) -> bool:
    """Release 0.1, which wrote no digest, left secret values out of ``labels.EXECUTOR`` without a mask."""
    return labels.DIGEST not in pods.annotations(driver)


def runs_the_same_application(driver: Manifest, job: Job) -> bool:
    """Compares a driver whose digest is missing or of another version by its command."""
    # The command is: driver, options that each have a value, the application, its arguments.
    words = list(pods.spark_container(driver).get("args") or ())[1:]
    while words and words[0].startswith("--"):
        del words[:2]
    # Neither release escaped the arguments for the kubelet.
    if not words or job.arguments not in (tuple(words[1:]), tuple(map(escape, words[1:]))):
        return False
    # A file of the worker's gets to the driver under another path.
    was_sent = ":" not in job.application.removeprefix("file:")
    names = {PurePosixPath(path).name for path in (words[0], job.application)}
    return words[0] == job.application or (was_sent and len(names) == 1)
