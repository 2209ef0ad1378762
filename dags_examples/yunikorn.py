"""One job on YuniKorn that may grow. The gang reserves the two executors that it cannot do without."""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_provider_sparkgang import SparkGangSubmitOperator, YuniKorn

with DAG("example_yunikorn", doc_md=__doc__, tags=["sparkgang"]):
    SparkGangSubmitOperator(
        task_id="daily_sales",
        application="local:///opt/jobs/sales.py",
        image="acme/spark:4.0.1",
        namespace="spark",
        service_account="spark",
        min_executors=2,
        conf={
            "spark.dynamicAllocation.enabled": True,
            "spark.dynamicAllocation.shuffleTracking.enabled": True,
            "spark.dynamicAllocation.minExecutors": 2,
            "spark.dynamicAllocation.maxExecutors": 8,
            # The placeholders get the same selector.
            "spark.kubernetes.executor.node.selector.kubernetes.io/os": "linux",
        },
        # A gang that is still partial after this long gives its room back and queues again.
        scheduler=YuniKorn(queue="root.etl", placeholder_timeout=timedelta(minutes=5)),
    )
