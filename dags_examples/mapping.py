"""One job for each region, each with a gang of its own size. The queue decides how many run at once."""

from airflow.sdk import DAG, task

from airflow_provider_sparkgang import SparkGangSubmitOperator, YuniKorn

with DAG("example_mapping", doc_md=__doc__, tags=["sparkgang"]):

    @task
    def regions():
        sizes = {"emea": 3, "apac": 1}
        return [{"application_args": [region], "num_executors": size} for region, size in sizes.items()]

    SparkGangSubmitOperator.partial(
        task_id="sales",
        application="local:///opt/jobs/sales.py",
        image="acme/spark:4.0.1",
        namespace="spark",
        service_account="spark",
        scheduler=YuniKorn(queue="root.etl"),
    ).expand_kwargs(regions())
