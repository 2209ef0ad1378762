"""What `sparkgang demo` runs, as the DAGs demo_volcano and demo_yunikorn.

Two jobs compete for a queue with room for one. Without gangs, both drivers would start and neither would get
its executors. The third job has executors that its namespace's LimitRange refuses, as in YUNIKORN-3230.
"""

from airflow.sdk import DAG

from airflow_provider_sparkgang import SparkGangSubmitOperator, Volcano, YuniKorn

JOB = {
    "application": "jobs/primes.py",  # beside this file, so it travels in a ConfigMap
    "image": "{{ var.value.spark_image }}",
    "service_account": "spark",
    "num_executors": 2,
}
CONF = {
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "5min",
    "spark.ui.enabled": False,
}

for name, small, large in (
    ("volcano", Volcano(queue="small"), Volcano(queue="etl")),
    ("yunikorn", YuniKorn(queue="root.small"), YuniKorn(queue="root.etl")),
):
    with DAG(f"demo_{name}", doc_md=__doc__, max_active_runs=1, tags=["sparkgang"]):
        for task_id, limit in (("primes_100k", 100_000), ("primes_200k", 200_000)):
            SparkGangSubmitOperator(
                task_id=task_id,
                name=task_id,
                application_args=[limit],
                namespace="spark",
                scheduler=small,
                conf=CONF,
                **JOB,
            )

        SparkGangSubmitOperator(
            task_id="too_large",
            name="too_large",
            application_args=[300_000],
            namespace="spark-limited",
            scheduler=large,
            executor_cores=8,
            executor_memory="8g",
            conf={"spark.kubernetes.driver.limit.cores": 1, "spark.kubernetes.executor.limit.cores": 8},
            retries=2,  # not used: another try would be refused too
            **JOB,
        )
