"""Jobs that no trigger watches. A run's conf has a namespace, which is also the name of their queue."""

from airflow.sdk import DAG

from airflow_provider_sparkgang import SparkGangSubmitOperator, Volcano

HERE = "{{ dag_run.conf.namespace }}"
#: The name of this namespace stands in the run's id.
ELSEWHERE = "{{ run_id.split(':')[1] }}"
JOB = {
    "application": "local:///opt/job.py",
    "image": "acme/spark:4.0.1",
    "service_account": "spark",
    "num_executors": 1,
    "scheduler": Volcano(queue=HERE),
    "get_logs": False,
}
FOREVER = {"spark.sandbox.workSeconds": "forever"}

with DAG("ledger"):
    detached = SparkGangSubmitOperator(
        task_id=f"stream_{'x' * 70}", **JOB, namespace=ELSEWHERE, conf=FOREVER, wait_for_completion=False
    )
    blocking = SparkGangSubmitOperator.partial(task_id="close", **JOB, namespace=HERE, deferrable=False)
    detached >> blocking.expand(conf=[FOREVER])

with DAG("audit"):
    SparkGangSubmitOperator(task_id="check", **JOB, namespace=HERE, conf=FOREVER)
