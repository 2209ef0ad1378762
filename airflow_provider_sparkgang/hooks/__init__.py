"""The hook, and what operator, sensor and trigger need of Airflow besides. Only ``spark_gang`` is public."""
