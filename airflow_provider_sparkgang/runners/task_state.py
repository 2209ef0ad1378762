"""What Airflow thinks of a task now. A user can end or clear it without any of our processes being told."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import airflow.sdk
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from airflow_provider_sparkgang.lifecycle.task import Sharers

#: No further try comes, unless somebody clears the task.
ENDED = ("success", "failed", "skipped", "upstream_failed", "removed")
CLEARED = (None, "restarting")
#: Our own word for a task that Airflow does not know. Its run was deleted, or the database restored.
MISSING = "missing"
#: The user no longer wants the job of a try that finds its task in one of these states.
UNWANTED = (*ENDED, *CLEARED, MISSING)
_UNFINISHED = "unfinished"

#: Airflow follows SIGTERM with SIGKILL after as little as 5 s.
_BRIEF_SECONDS = 2


def ids_of(ti: Any) -> dict[str, Any]:
    """Names a task instance, with the keys of a driver's ``sparkgang/ids``."""
    ids = {"dag_id": ti.dag_id, "task_id": ti.task_id, "run_id": ti.run_id, "map_index": map_index(ti)}
    if loop := getattr(ti, "loop", None):  # from Airflow 3.4 on
        ids |= {"iteration": loop.index, "region": f"{ti.region_id}/{ti.region_index}"}
    return ids


def map_index(ti: Any) -> int:
    return -1 if ti.map_index is None else int(ti.map_index)


def read(ids: Mapping[str, Any]) -> str | None:
    """Returns the state of the task's latest try, and raises if Airflow gives no clear answer."""
    state = of_latest_iteration(ids)
    if ids.get("iteration") is None:
        return state
    if state == "restarting":
        return state
    if state == MISSING and not RuntimeTaskInstance.get_dr_count(ids["dag_id"], run_ids=[ids["run_id"]]):
        return state
    # A user can run an earlier iteration again. Only the list of ended tasks tells iterations apart.
    for ended in RuntimeTaskInstance.get_task_breadcrumbs(ids["dag_id"], ids["run_id"]):
        region = f"{ended.get('region_id')}/{ended.get('region_index')}"
        if ended["task_id"] == ids["task_id"] and region == ids["region"]:
            return str(ended["state"])
    return _UNFINISHED


def of_latest_iteration(ids: Mapping[str, Any]) -> str | None:
    """Like ``read``, but in a loop it gives the latest iteration's state. A trigger may call it."""
    answer = RuntimeTaskInstance.get_task_states(
        dag_id=ids["dag_id"], task_ids=[ids["task_id"]], run_ids=[ids["run_id"]], map_index=ids["map_index"]
    )
    # The question fits one task instance at most, so the keys, whose form is not public, are not needed.
    states: list[str | None] = [state for of_run in answer.values() for state in of_run.values()]
    if len(states) > 1:
        raise LookupError(f"Airflow gave {len(states)} states for the task instance {ids['task_id']}.")
    return states[0] if states else MISSING


def read_briefly(ids: Mapping[str, Any]) -> str | None:
    """Like ``read``, but a task counts as unfinished if Airflow does not answer at once."""
    states: list[str | None] = [_UNFINISHED]

    def ask() -> None:
        with suppress(Exception):
            states.append(read(ids))

    if airflow.sdk.__version__.startswith("1.1."):  # Airflow 3.1 mixes up the answers to two threads
        ask()
        return states[-1]
    # While Airflow's API is down, a question blocks for as long as the supervisor repeats it.
    thread = threading.Thread(target=ask, name="sparkgang-task-state", daemon=True)
    thread.start()
    thread.join(_BRIEF_SECONDS)
    return states[-1]


def of_job(ids: Mapping[str, Any]) -> Literal["ended", "unfinished", "unknown_run"]:
    """Tells a sweep about the task of a driver's ``sparkgang/ids``. Raises if Airflow gives no answer."""
    state = read(ids)
    if state == MISSING:
        return "unknown_run"
    if state in ENDED:
        return "ended"
    # A clear can drop a loop's later iterations, which then never get a final state.
    if ids.get("iteration") is not None:
        run = RuntimeTaskInstance.get_dagrun_state(ids["dag_id"], ids["run_id"])
        return "ended" if run in ("success", "failed") else "unfinished"
    return "unfinished"


def sharers(context: Mapping[str, Any]) -> Sharers | None:
    """Returns None if a task that may share a gang is yet to come."""
    ti = context["ti"]
    if getattr(ti, "loop", None):  # its next iteration does not exist yet
        return None
    sharing = {task.task_id for task in context["dag"].tasks if _may_share(task)} | {ti.task_id}
    answer = RuntimeTaskInstance.get_task_states(
        dag_id=ti.dag_id, task_ids=sorted(sharing), run_ids=[ti.run_id]
    )
    states = {key: state for of_run in answer.values() for key, state in of_run.items()}
    unfinished = frozenset(key for key, state in states.items() if state not in ENDED)
    if any(state in CLEARED for state in states.values()):
        return None
    # The form of the keys is not public. If it changes, only tasks that end together miss each other.
    own = ti.task_id if map_index(ti) < 0 else f"{ti.task_id}_{map_index(ti)}"
    return Sharers(own, unfinished - {own} if len(unfinished) > 1 else frozenset())


def _may_share(task: Any) -> bool:
    """A mapped task keeps its arguments apart until it runs."""
    return bool(getattr(task, "share_gang", None) or getattr(task, "partial_kwargs", {}).get("share_gang"))


def why_stopped(state: str | None) -> str:
    reasons = {
        "failed": "The task was marked failed",
        "success": "The task was marked successful",
        MISSING: "The task's run was deleted",
    }
    reason = reasons.get(state or "", "The task has ended" if state in ENDED else "The task was cleared")
    return f"{reason}, so its Spark job is stopped."
