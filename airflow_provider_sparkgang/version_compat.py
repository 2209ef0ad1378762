"""Names that have moved between Airflow 3.0 and 3.3. Each is imported when it is first used."""

from __future__ import annotations

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow.sdk import BaseHook as BaseHook
    from airflow.sdk.configuration import conf as conf
    from airflow.sdk.exceptions import AirflowException as AirflowException
    from airflow.sdk.exceptions import AirflowFailException as AirflowFailException
    from airflow.sdk.exceptions import AirflowNotFoundException as AirflowNotFoundException
    from airflow.sdk.exceptions import AirflowSensorTimeout as AirflowSensorTimeout
    from airflow.sdk.exceptions import AirflowTaskTimeout as AirflowTaskTimeout

_MASKER = ("airflow.sdk._shared.secrets_masker", "airflow.sdk.execution_time.secrets_masker")
#: The newest place comes first.
_PLACES = {
    "BaseHook": ("airflow.sdk.bases.hook", "airflow.hooks.base"),
    "conf": ("airflow.sdk.configuration", "airflow.configuration"),
    "mask_secret": ("airflow.sdk.log", "airflow.sdk.execution_time.secrets_masker"),
    "redact": _MASKER,
    "DEFAULT_SENSITIVE_FIELDS": _MASKER,
    "Stats": ("airflow.sdk.observability.stats", "airflow.stats"),
}


def __getattr__(name: str) -> Any:
    places = (
        ("airflow.sdk.exceptions", "airflow.exceptions")
        if name.startswith(("Airflow", "Task"))
        else _PLACES.get(name, ())
    )
    for place in places:
        with suppress(ImportError, AttributeError):
            return getattr(import_module(place), name)
    raise AttributeError(f"this version of Airflow has no {name}")
