"""Gang-scheduled Spark on Kubernetes for Apache Airflow."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_provider_sparkgang.hooks.spark_gang import SparkGangHook
    from airflow_provider_sparkgang.operators.spark_gang import SparkGangSubmitOperator
    from airflow_provider_sparkgang.operators.sql import SparkGangSqlOperator
    from airflow_provider_sparkgang.schedulers.kubernetes import Kubernetes
    from airflow_provider_sparkgang.schedulers.kueue import Kueue
    from airflow_provider_sparkgang.schedulers.volcano import Volcano
    from airflow_provider_sparkgang.schedulers.yunikorn import YuniKorn
    from airflow_provider_sparkgang.sensors.spark_gang import SparkGangSensor
    from airflow_provider_sparkgang.triggers.spark_gang import SparkGangTrigger

__version__ = "0.3.0"
__all__ = [
    "Kubernetes",
    "Kueue",
    "SparkGangHook",
    "SparkGangSensor",
    "SparkGangSqlOperator",
    "SparkGangSubmitOperator",
    "SparkGangTrigger",
    "Volcano",
    "YuniKorn",
]

_HOMES = {
    "Kubernetes": "schedulers.kubernetes",
    "Kueue": "schedulers.kueue",
    "SparkGangHook": "hooks.spark_gang",
    "SparkGangSensor": "sensors.spark_gang",
    "SparkGangSqlOperator": "operators.sql",
    "SparkGangSubmitOperator": "operators.spark_gang",
    "SparkGangTrigger": "triggers.spark_gang",
    "Volcano": "schedulers.volcano",
    "YuniKorn": "schedulers.yunikorn",
}


def __getattr__(name: str) -> Any:
    # Airflow imports this package while it discovers providers, when it cannot be imported itself.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
