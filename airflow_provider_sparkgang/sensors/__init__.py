"""The sensor. Only ``spark_gang`` is public."""
