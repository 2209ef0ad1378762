"""A Spark job as Spark would read it: its settings, its sizes and its Kubernetes objects. No network."""
