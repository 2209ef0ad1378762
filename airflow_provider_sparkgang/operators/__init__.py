"""The operator. Only ``spark_gang`` is public."""
