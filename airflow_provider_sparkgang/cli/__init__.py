"""The ``sparkgang`` command. It needs no Airflow, but for the demo."""
