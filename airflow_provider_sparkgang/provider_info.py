"""What Airflow's provider discovery reads. It imports nothing of Airflow."""

from __future__ import annotations

from typing import Any

_PACKAGE = "airflow_provider_sparkgang"
_INTEGRATION = "Gang-scheduled Spark on Kubernetes"
_FIELDS = "It may hold {application_id}, {namespace}, {driver_pod}, {scheduler} and {queue}."

#: Name: type, default, example and description.
OPTIONS: dict[str, tuple[str, str | None, str | None, str]] = {
    "scheduler": ("string", None, "volcano", "The scheduler of jobs that name none: volcano or yunikorn."),
    "installation": (
        "string",
        None,
        "prod",
        "Tells this Airflow's jobs from those of another in the same namespace. Without it, a random name is "
        "kept in the Variable sparkgang_installation. Change it only while no job runs.",
    ),
    "yunikorn_rest_url": (
        "string",
        None,
        "http://yunikorn-service.yunikorn:9080",
        "YuniKorn's REST service, for jobs that give no rest_url.",
    ),
    "yunikorn_version": ("string", None, "1.6", "YuniKorn's version, for jobs that give none."),
    "quota_gate": (
        "boolean",
        "True",
        None,
        "Whether gangs take turns in a namespace with a ResourceQuota. Without it they can starve "
        "each other.",
    ),
    "api_patience": (
        "float",
        "60",
        None,
        "For how many seconds a request to the API server is repeated. A watch holds out ten times as long, "
        "and a turn at the quota gate stands twice as long.",
    ),
    "spark_ui_url": (
        "string",
        None,
        "https://spark.example.com/{namespace}/{driver_pod}",
        f"The Spark UI. {_FIELDS}",
    ),
    "history_server_url": (
        "string",
        None,
        "https://history.example.com/history/{application_id}",
        f"Spark's history server. {_FIELDS}",
    ),
    "scheduler_ui_url": (
        "string",
        None,
        "https://yunikorn.example.com/#/applications?queue={queue}",
        f"The scheduler's UI. {_FIELDS}",
    ),
}


def get_provider_info() -> dict[str, Any]:
    options = {
        name: {
            "type": kind,
            "default": default,
            "example": example,
            "description": text,
            "version_added": "0.1.0",
        }
        for name, (kind, default, example, text) in OPTIONS.items()
    }
    return {
        "package-name": "airflow-provider-sparkgang",
        "name": "Spark Gang",
        "description": "Gang-scheduled Spark on Kubernetes, with Volcano or YuniKorn",
        "integrations": [{"integration-name": _INTEGRATION, "tags": ["software"]}],
        **{
            kind: [{"integration-name": _INTEGRATION, "python-modules": [f"{_PACKAGE}.{kind}.spark_gang"]}]
            for kind in ("operators", "sensors", "hooks", "triggers")
        },
        "extra-links": [
            f"{_PACKAGE}.links.{name}" for name in ("SparkUILink", "HistoryServerLink", "SchedulerUILink")
        ],
        "config": {
            "sparkgang": {"description": "Settings of airflow-provider-sparkgang.", "options": options}
        },
    }
