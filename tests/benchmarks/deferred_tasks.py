"""A real Airflow whose deferred tasks are put straight into its database."""

import json
import sqlite3
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from airflow.sdk.serde import serialize

from airflow_provider_sparkgang.sandbox.local_airflow import LocalAirflow

_DAG = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG

with DAG("bench"):
    EmptyOperator(task_id="job")
"""


@contextmanager
def local_airflow(directory):
    """Yields an Airflow with the run `run` of the DAG `bench`. None of its components has been started."""
    dags = directory / "dags"
    dags.mkdir()
    (dags / "bench.py").write_text(_DAG)
    env = {"AIRFLOW__TRIGGERER__CAPACITY": "10000", "PYTHONPATH": str(Path(__file__).parents[2])}
    with LocalAirflow(directory / "airflow", dags, directory / "kubeconfig", env, components=()) as airflow:
        airflow.command("dags", "reserialize")
        airflow.command("dags", "trigger", "bench", "--run-id", "run")
        yield airflow


def insert(airflow, classpath, triggers):
    """Defers a task with each of these arguments. The keys become the triggers' ids, and the map indexes."""
    with _transaction(airflow) as database:
        index = _index_column(database)
        task = dict(database.execute(f"SELECT * FROM task_instance WHERE {index} < 0").fetchone())
        for number, arguments in triggers.items():
            database.execute(
                "INSERT INTO trigger (id, classpath, kwargs, created_date) VALUES (?, ?, ?, datetime())",
                (number, classpath, json.dumps(serialize(arguments))),
            )
            own = {"id": uuid.uuid4().hex, index: number, "trigger_id": number, "try_number": 1}
            row = task | own | {"state": "deferred", "next_method": "execute_complete", "pid": 1}
            database.execute(
                f"INSERT INTO task_instance ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})",
                list(row.values()),
            )
        # PostgreSQL gathers statistics by itself. Without them, SQLite compares each trigger with each
        # task in every round of Airflow 3.4's triggerer, which takes over 0.1 s with 1,300 of them.
        if len(triggers) > 1:
            database.execute("ANALYZE")


def delete_all(airflow):
    with _transaction(airflow) as database:
        database.execute(f"DELETE FROM task_instance WHERE {_index_column(database)} >= 0")
        database.execute("DELETE FROM trigger")
        database.execute("DELETE FROM job")


@contextmanager
def _transaction(airflow):
    with closing(sqlite3.connect(airflow.home / "airflow.db", timeout=120)) as database, database:
        database.row_factory = sqlite3.Row
        yield database


def _index_column(database):
    """Airflow 3.4 renames it."""
    columns = {row["name"] for row in database.execute("PRAGMA table_info(task_instance)")}
    return "region_index" if "region_index" in columns else "map_index"
