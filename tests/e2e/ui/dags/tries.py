"""Jobs that run until a test ends them. A run's conf has the namespace."""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_provider_sparkgang import SparkGangSubmitOperator

JOB = {
    "application": "local:///opt/job.py",
    "image": "acme/spark:4.0.1",
    "namespace": "{{ dag_run.conf.namespace }}",
    "service_account": "spark",
    "num_executors": 1,
    "executor_memory": "2g",
    "scheduler": "kubernetes",
    "get_logs": False,
    "conf": {"spark.sandbox.workSeconds": "forever"},
}

with DAG("retried"):
    SparkGangSubmitOperator(task_id="job", **JOB, pool="retried", retries=1, retry_delay=timedelta(hours=1))

with DAG("undeferred"):
    SparkGangSubmitOperator(task_id="in_worker", **JOB, deferrable=False)
    SparkGangSubmitOperator(task_id="detached", **JOB, wait_for_completion=False)
