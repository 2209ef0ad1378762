"""Runs the operator as a worker does, with a stand-in for Airflow that keeps what the task stores."""

import os
import sys
import uuid
from types import SimpleNamespace

from airflow.sdk import DAG
from airflow.sdk.exceptions import TaskDeferred

from airflow_provider_sparkgang import SparkGangSubmitOperator

# Otherwise the name is in a Variable, which only a real Airflow has.
os.environ["AIRFLOW__SPARKGANG__INSTALLATION"] = "bench"


class _StateStore(dict):
    set = dict.__setitem__

    def __bool__(self):
        return True


class Task:
    """The first try of one task, on Volcano unless `job` says otherwise."""

    def __init__(self, job, task_id="job"):
        with DAG("bench") as dag:
            self._operator = SparkGangSubmitOperator(task_id=task_id, **{"scheduler": "volcano", **job})
        xcoms = {}
        ti = SimpleNamespace(
            id=uuid.uuid4(),
            dag_id="bench",
            task_id=task_id,
            run_id=uuid.uuid4().hex,
            map_index=-1,
            try_number=1,
            max_tries=0,
            start_date=None,
            xcom_push=lambda key, value: xcoms.update({key: value}),
            xcom_pull=lambda key, **_: xcoms.get(key),
        )
        self._context = {"ti": ti, "dag": dag, "task": self._operator, "task_state_store": _StateStore()}

    def run(self, event=None):
        """Returns the trigger if the task defers, and None if it has succeeded."""
        try:
            if event is None:
                self._operator.execute(self._context)
            else:
                self._operator.execute_complete(self._context, event.payload)
        except TaskDeferred as deferred:
            return deferred.trigger
        return None


def log_to(path):
    """Has this process log as Airflow's own do, in JSON, and not on the terminal."""
    from airflow.sdk.log import configure_logging, reset_logging

    reset_logging()
    configure_logging(json_output=True, output=open(path, "wb"))  # noqa: SIM115, PTH123 (until the process ends)
    sys.excepthook = sys.__excepthook__  # or a benchmark that crashes would not say why
