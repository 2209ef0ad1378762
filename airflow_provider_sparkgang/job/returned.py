"""What a function or SQL task returns. It has no ``result_status``, so it fails if its value is missing."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from airflow_provider_sparkgang.common.findings import Failure, invalid_job
from airflow_provider_sparkgang.in_driver import values
from airflow_provider_sparkgang.job.result_file import JobResult

_REMEDIES = {
    "has_secret": "leave that secret out of the return value, since an XCom is stored in clear text.",
    "too_long": "write large output to storage, and return its path or a count.",
    "invalid": "return other types, or give each column a name of its own. Write anything else to storage.",
    "unknown": "mark this task successful.",
}
_NOT_NEEDED = "If no task needs the value, set do_xcom_push=False."


def check(found: JobResult, subject: str, *, is_task: bool = True) -> None:
    """Raises unless the job has delivered its value. ``subject`` names the function or the SQL."""
    if found.status != "ok":
        why = f"it {found.problem}" if found.problem else "the driver left no result"
        remedy = found.remedy or _REMEDIES.get(found.status, _REMEDIES["unknown"])
        raise undelivered(subject, why, f"{remedy} {_NOT_NEEDED}" if is_task else remedy)


def undelivered(subject: str, why: str, remedy: str) -> Failure:
    return invalid_job(
        f"{subject} has run to its end, but its return value cannot be delivered: {why}. "
        "Its work is done, and another run would do it again.",
        remedy,
    )


def for_xcom(found: JobResult, *, keeps_decimals: bool) -> Any:
    """Returns the value with the types that an XCom holds exactly. Any other becomes its text."""
    readers: dict[str, Callable[[Any], Any]] = {
        kind: values.READERS[kind] for kind in ("date", "timedelta", "uuid")
    }
    readers["datetime"] = _datetime
    if keeps_decimals:
        readers["decimal"] = _decimal
    return values.decode(found.value, readers)


def _datetime(text: str) -> datetime | str:
    """Airflow stores a float of seconds, and so could not read back the last microsecond of 9999."""
    with suppress(ValueError, OverflowError, OSError):
        moment = datetime.fromisoformat(text)
        if datetime.fromtimestamp(moment.timestamp(), moment.tzinfo) == moment:
            return moment
    return text


def _decimal(text: str) -> Decimal | str:
    """Airflow stores one without a fraction as an integer, which may have only 64 bits."""
    number = Decimal(text)
    if number.is_finite() and int(number.as_tuple().exponent) >= 0 and abs(number) >= 2**63:
        return text
    return number
