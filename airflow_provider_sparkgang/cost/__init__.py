"""What Spark tasks have requested, from their reports, for ``sparkgang cost`` and the Spark pages."""
