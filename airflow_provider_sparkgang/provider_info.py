"""What Airflow's provider discovery reads. It must import nothing of Airflow."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {"package-name": "airflow-provider-sparkgang", "name": "Spark gang", "description": "Spark gangs"}
