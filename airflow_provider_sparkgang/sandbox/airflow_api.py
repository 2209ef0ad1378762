"""Starting a DAG run in a local Airflow and following it, through the REST API and the log files."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import urllib3

from airflow_provider_sparkgang.sandbox.layout import SandboxError


class AirflowApi:
    def __init__(self, url: str, user: str, password: str) -> None:
        self._url = url
        self._login = {"username": user, "password": password}
        self._pool = urllib3.PoolManager(maxsize=8, timeout=120, retries=False)
        self._token: str | None = None

    def request(self, method: str, path: str, body: object = None) -> Any:
        """``path`` follows /api/v2. None stands for 404, and ``ConnectionError`` for no server."""
        if not self._token:
            self._token = self._call("POST", "/auth/token", self._login, {})["access_token"]
        return self._call(method, f"/api/v2{path}", body, {"Authorization": f"Bearer {self._token}"})

    def knows(self, dag_id: str) -> bool:
        """Raises ``SandboxError`` instead of saying no, if a DAG file could not be imported."""
        if self.request("GET", f"/dags/{dag_id}"):
            return True
        for failed in self.request("GET", "/importErrors")["import_errors"]:
            raise SandboxError(f"Airflow cannot import {failed['filename']}:\n{failed['stack_trace']}")
        return False

    def trigger(self, dag_id: str, conf: Mapping[str, Any], logs: Path) -> DagRun:
        run_id = f"run-{secrets.token_hex(4)}"
        body = {"dag_run_id": run_id, "logical_date": None, "conf": conf}
        if not self.request("POST", f"/dags/{dag_id}/dagRuns", body):
            raise SandboxError(f"Airflow has no DAG {dag_id}.")
        return DagRun(self, dag_id, run_id, logs / f"dag_id={dag_id}" / f"run_id={run_id}")

    def close(self) -> None:
        self._pool.clear()

    def _call(self, method: str, path: str, body: object, headers: dict[str, str]) -> Any:
        try:
            reply = self._pool.request(
                method,
                self._url + path,
                body=None if body is None else json.dumps(body),
                headers={"Content-Type": "application/json", **headers},
            )
        except urllib3.exceptions.HTTPError as problem:
            raise ConnectionError(f"Airflow at {self._url} does not answer: {problem}") from None
        if reply.status >= 400 and reply.status != 404:
            raise SandboxError(f"Airflow answers {method} {path} with {reply.status}: {reply.data.decode()}")
        return json.loads(reply.data) if reply.data and reply.status != 404 else None


@dataclass(frozen=True)
class DagRun:
    api: AirflowApi
    dag_id: str
    run_id: str
    logs: Path

    @property
    def path(self) -> str:
        return f"/dags/{self.dag_id}/dagRuns/{self.run_id}"

    def state(self) -> str:
        return str(self.api.request("GET", self.path)["state"])

    def tasks(self) -> dict[str, dict[str, Any]]:
        """Airflow's record of each task that is not mapped, with ``state`` and ``try_number``."""
        found = self.api.request("GET", f"{self.path}/taskInstances")["task_instances"]
        return {task["task_id"]: task for task in found if task["map_index"] < 0}

    def xcom(self, task_id: str, key: str = "return_value") -> Any:
        entry = self.api.request("GET", f"{self.path}/taskInstances/{task_id}/xcomEntries/{key}")
        return entry and entry["value"]

    def log(self, task_id: str) -> list[dict[str, Any]]:
        """The records of every try, the worker's and the trigger's, oldest first. The text is ``event``."""
        records = [
            json.loads(line)
            for file in (self.logs / f"task_id={task_id}").glob("attempt=*.log")
            # The last line may be half written, and a file that is overwritten may begin with a hole.
            for line in file.read_bytes().replace(b"\0", b"").split(b"\n")[:-1]
            if line.startswith(b"{")
        ]
        return sorted(records, key=lambda record: record.get("timestamp", ""))
