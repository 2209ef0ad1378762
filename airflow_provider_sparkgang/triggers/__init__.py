"""The trigger. Only ``spark_gang`` is public."""
