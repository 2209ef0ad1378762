"""How a task ends: its failure as an XCom, a metric, the log's last message and an exception."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from airflow.sdk.definitions.asset import Asset, AssetRef
from msgspec import structs

from airflow_provider_sparkgang import exceptions, version_compat
from airflow_provider_sparkgang.common.findings import DETAILS, Failure, warning
from airflow_provider_sparkgang.job import results
from airflow_provider_sparkgang.job.result_file import JobResult
from airflow_provider_sparkgang.job.retries import Retries
from airflow_provider_sparkgang.job.state import (
    Ending,
    Failed,
    Outcome,
    Succeeded,
)

FAILURE_XCOM = "failure"
REPORT_XCOM = "report"
#: A trigger's event, stored before the trigger acts on it or fires it.
EVENT_XCOM = "sparkgang_event"


@contextmanager
def public_errors(arguments: Mapping[str, Any] | None = None) -> Iterator[None]:
    """``arguments`` are the job's, under the operator's names."""
    try:
        yield
    except Failure as failure:
        listed = _retries(arguments).listed(failure.errors[0])
        raise exceptions._from_failure(failure, may_retry=not listed) from None


def skip_if_listed(result: Outcome, arguments: Mapping[str, Any]) -> None:
    """The exit code of a driver that the cluster stopped is not the job's own, and skips nothing."""
    code = None
    if isinstance(result, Succeeded) and "ended" in result.moments:
        code = 0
    elif isinstance(result, Failed) and result.finding.code == "DriverFailed":
        code = result.finding.exit_code
    if code in _retries(arguments).skip_on_exit_code:
        raise version_compat.AirflowSkipException(
            f"The driver ended with exit code {code}, which is in skip_on_exit_code."
        )


def _retries(arguments: Mapping[str, Any] | None) -> Retries:
    with suppress(Failure):  # they were checked before the job was submitted, and must not hide its outcome
        return Retries.of(arguments or {})
    return Retries()


def report_failure(
    failure: Failure,
    context: Mapping[str, Any],
    log: Any,
    arguments: Mapping[str, Any] | None = None,
    *,
    result: Ending | None = None,
) -> exceptions.SparkGangError:
    """Returns the exception to raise."""
    listed = _retries(arguments).listed(failure.errors[0])
    error = exceptions._from_failure(failure, may_retry=not listed)
    value = {key: getattr(error, key) for key in ("code", "message", "remedy", "retryable", *DETAILS)}
    with _optional("the XCom 'failure'", log):
        context["ti"].xcom_push(key=FAILURE_XCOM, value=value)
    report_try(result, "failed", context, log, value)
    with _optional("the metrics", log):
        version_compat.Stats.incr(f"sparkgang.failures.{error.code}", tags=_tags(context))
    why = f"no_retry_on has {listed}" if listed else "another try would not help"
    final = "" if error.retryable else f"\n  The task is not retried, since {why}."
    log_failure(f"{failure}{final}", log)
    return error


def report_try(
    result: Ending | None,
    state: str,
    context: Mapping[str, Any],
    log: Any,
    failure: Mapping[str, Any] | None = None,
) -> None:
    """Sends the XCom ``report`` and the metrics of usage, and names the job in the task's asset events."""
    if state == "succeeded" and result and result.state.app:
        with _optional("the application's id in the asset events", log):
            _tell_outlets(result.state.app.application_id, context)
    with _optional("the try's report", log):
        if isinstance(result, Succeeded) and not context["task"].do_xcom_push:
            result = structs.replace(result, job_result=JobResult("none"))
        report = results.full_report(result, state, failure)
        context["ti"].xcom_push(key=REPORT_XCOM, value=report)
        if report["usage"]:
            _report_usage(report["usage"], _job_tags(report["application"], context))


def _tell_outlets(application_id: str, context: Mapping[str, Any]) -> None:
    for outlet in getattr(context["task"], "outlets", None) or ():
        if isinstance(outlet, Asset | AssetRef):  # an alias has no event until code adds one
            context["outlet_events"][outlet].extra.setdefault("application_id", application_id)


@contextmanager
def _optional(what: str, log: Any) -> Iterator[None]:
    """An error in telling of an outcome must not replace it, or Airflow would retry what must not be."""
    try:
        yield
    except Exception as problem:
        message = f"Airflow did not store {what}: {type(problem).__name__}."
        log.warning("%s", str(warning("StateNotSaved", message)))


def _report_usage(usage: Mapping[str, Any], tags: dict[str, str]) -> None:
    counters = {f"executors_lost.{reason}": lost for reason, lost in (usage["executors_lost"] or {}).items()}
    counters |= {name: usage[name] for name in ("core_seconds", "memory_seconds")}
    for name, value in counters.items():
        if value is not None:
            version_compat.Stats.incr(f"sparkgang.{name}", round(value), tags=tags)
    sizes = ("peak_memory", "memory_limit")
    gauges = {f"{role}.{key}": usage[role][key] for role in ("driver", "executor") for key in sizes}
    for name, value in (gauges | {"busy_share": usage["busy_share"]}).items():
        if value is not None:
            version_compat.Stats.gauge(f"sparkgang.{name}", value, tags=tags)


def log_failure(reason: str, log: Any) -> None:
    log.error("%s", reason)
    # Airflow follows with a traceback of its own frames, which tells a DAG author nothing.
    log.info("::group::Airflow's traceback")


def report_times(result: Mapping[str, Any], context: Mapping[str, Any], log: Any) -> None:
    queued, starting = result["seconds_queued"], result["seconds_starting"]
    tags = _job_tags(result, context)
    with _optional("the metrics", log):
        for name, seconds in (("time_queued", queued), ("time_to_full_gang", queued + starting)):
            version_compat.Stats.timing(f"sparkgang.{name}", timedelta(seconds=seconds), tags=tags)


def _job_tags(application: Mapping[str, Any], context: Mapping[str, Any]) -> dict[str, str]:
    return _tags(context) | {"scheduler": application["scheduler"], "queue": application["queue"] or ""}


def _tags(context: Mapping[str, Any]) -> dict[str, str]:
    return {"dag_id": context["ti"].dag_id, "task_id": context["ti"].task_id}
