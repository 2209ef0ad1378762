"""The JSON that a driver writes to ``$SPARKGANG_RESULT``. The file is its container's termination message."""

import base64
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.common.findings import Finding, warning
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.in_driver import delivery, values
from airflow_provider_sparkgang.job import upgrade
from airflow_provider_sparkgang.spark.job import K8S, Job
from airflow_provider_sparkgang.spark.redaction import Redactor, is_too_short_for_a_secret
from airflow_provider_sparkgang.spark.settings.templates import split_template

VARIABLE = delivery.FILE

#: The kubelet keeps the end of the file, and then the start of that if the pod has many containers.
_CONTAINER_BYTES, _POD_BYTES = 4096, 12 * 1024
_DEPTH = 32
#: Airflow refuses an XCom with one of these keys, or builds an object from it.
_RESERVED_KEYS = {"__classname__", "__id__", "__type", "__var"}
#: Where the driver writes a result that nobody wants.
_NOWHERE = "/dev/null"
_REMEDIES = {
    "has_secret": "leave it out, since an XCom is stored in clear text. If it is no secret, move it to "
    "another setting, or rename that one.",
    "too_long": "write large output to storage, and return its path.",
    "invalid": "write one JSON value in UTF-8, as json.dump(value, file, allow_nan=False) does.",
}


@dataclass(frozen=True)
class JobResult:
    #: ``ok``, ``none``, ``too_long``, ``invalid``, ``has_secret``, or ``unknown`` if it has not been read.
    status: str = "unknown"
    #: It stays text in a trigger's event, so that Airflow reads nothing into it.
    text: str = "null"
    #: It never quotes the file, which may hold anything.
    problem: str = ""
    #: What to do about the problem, if its status does not tell.
    remedy: str = ""
    #: A large result is here in place of ``text``, compressed: Airflow warns of a stored value over 64 KiB.
    packed: str = ""

    @classmethod
    def of(cls, text: str) -> "JobResult":
        if len(text.encode()) <= _CONTAINER_BYTES:
            return cls("ok", text)
        return cls("ok", packed=base64.b64encode(zlib.compress(text.encode())).decode())

    @property
    def document(self) -> str:
        return zlib.decompress(base64.b64decode(self.packed)).decode() if self.packed else self.text

    @property
    def value(self) -> Any:
        """Returns the JSON, in which a function's or a query's dates and the like still have their tags."""
        return msgspec.json.decode(self.document)

    def to_public(self) -> dict[str, Any]:
        return {"result": values.as_plain_json(self.value), "result_status": self.status}

    def for_report(self) -> dict[str, Any]:
        """The pages read many reports at once, so these hold no large result."""
        return {"result": None, "result_status": "returned"} if self.packed else self.to_public()

    @property
    def may_hold_a_secret(self) -> bool:
        return not all(map(is_too_short_for_a_secret, _texts(self.value)))

    def checked(self, redactor: Redactor) -> "JobResult":
        """Returns the whole result or none of it, since a path with a mask in it is a wrong path."""
        setting = redactor.setting_in(self.document, _texts(self.value))
        if setting:
            return JobResult("has_secret", problem=f"holds the secret in {setting}")
        return self

    @property
    def warning(self) -> Finding | None:
        if not self.problem:
            return None
        message = (
            f"the job has succeeded, but its result is null: what it wrote to ${VARIABLE} {self.problem}."
        )
        return warning("ResultIgnored", message, self.remedy or _REMEDIES.get(self.status, ""))


#: The termination message only names the result's ConfigMap, which a worker then reads.
IN_CONFIG_MAP = JobResult(problem="is in a ConfigMap that could not be read")


def conf(job: Job) -> dict[str, str]:
    if not job.collects_result:
        return {f"{K8S}driverEnv.{VARIABLE}": _NOWHERE}
    path = split_template(job, "driver")[1].get("terminationMessagePath") or "/dev/termination-log"
    return {f"{K8S}driverEnv.{VARIABLE}": path}


def read(driver: Manifest) -> JobResult:
    """Reads the result of a driver that has succeeded. It may still hold a secret."""
    ended = pods.spark_state(driver, "terminated")
    if not ended:
        return JobResult(problem="is missing from the driver's status")
    containers = len(driver["spec"]["containers"]) + len(driver["spec"].get("initContainers") or ())
    return parse(ended.get("message") or "", min(_CONTAINER_BYTES, _POD_BYTES // containers))


def parse(message: str, limit: int) -> JobResult:
    text, is_full = message.removeprefix("\ufeff").strip(), len(message.encode()) >= limit
    if not (text or is_full):
        return JobResult("none")
    try:
        value = msgspec.json.decode(text)
        problem = _why_not_storable(value, 0)
    except (msgspec.DecodeError, RecursionError) as refusal:
        value, problem = None, f"is not JSON ({refusal})"
    # The end of a longer string or number can be valid JSON. That of an object or array cannot.
    if is_full and not isinstance(value, dict | list):
        return JobResult("too_long", problem=f"does not fit the {limit:,} bytes that Kubernetes keeps of it")
    if "\ufffd" in text:  # the kubelet's mark for a byte that it could not decode
        problem = "is not UTF-8"
    if problem:
        return JobResult("invalid", problem=problem)
    if values.tag_of(value)[0] == "config_map":
        return IN_CONFIG_MAP
    return _refusal_in(value) or JobResult.of(text)


def parse_whole(text: str) -> JobResult:
    """Reads a result that Kubernetes cannot have cut."""
    return parse(text, len(text.encode()) + 1)


def _refusal_in(value: object) -> JobResult | None:
    """Our programs in the driver write why they cannot deliver a value in its place."""
    kind, said = values.tag_of(value)
    problem = upgrade.refusal(str(said)) if kind else ""
    if kind == "not_stored":
        remedy = (
            "let the driver's service account list pods and create configmaps, as in docs/rbac/driver.yaml."
        )
        return JobResult("too_long", problem=problem, remedy=remedy)
    if kind in ("too_long", "error"):
        return JobResult("too_long" if kind == "too_long" else "invalid", problem=problem)
    return None


def _texts(value: object) -> Iterator[str]:
    """Yields each key and each plain value as text. A PIN may be written as a number."""
    kind, content = values.tag_of(value)
    if kind == "bytes":
        with suppress(ValueError, TypeError):
            yield base64.b64decode(content).decode(errors="replace")
    if kind in values.READERS:  # the tag is not the job's text
        value = content
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    else:
        yield str(value)


def _why_not_storable(value: object, depth: int) -> str:
    """Each of these would fail the task when Airflow stores its XCom, although the job has succeeded."""
    if depth > _DEPTH:
        return f"is nested more than {_DEPTH} levels deep"
    if isinstance(value, dict):
        if reserved := value.keys() & _RESERVED_KEYS:
            return f"has the key {min(reserved)}, which Airflow reserves"
        value = [*value, *value.values()]
    if isinstance(value, list):
        return next(filter(None, (_why_not_storable(each, depth + 1) for each in value)), "")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return "has an integer of more than 64 bits, which an XCom cannot hold"
    return (
        "has a NUL character, which an XCom cannot hold" if isinstance(value, str) and "\0" in value else ""
    )
