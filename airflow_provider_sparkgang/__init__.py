"""Gang-scheduled Spark on Kubernetes for Apache Airflow."""

__version__ = "0.1.0"
