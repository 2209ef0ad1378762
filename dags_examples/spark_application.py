"""A SparkApplication manifest, run without the Spark Operator. It names its scheduler and queue itself."""

from airflow.sdk import DAG

from airflow_provider_sparkgang import SparkGangSubmitOperator

with DAG("example_spark_application", doc_md=__doc__, tags=["sparkgang"]):
    SparkGangSubmitOperator(task_id="daily_sales", application_file="jobs/sales.yaml")
