"""Every deletion of a driver passes one function, which demands a reason."""

import ast
from pathlib import Path

import pytest

import airflow_provider_sparkgang
from airflow_provider_sparkgang.lifecycle.cleanup import Reason, must_stay

PACKAGE = Path(airflow_provider_sparkgang.__file__).parent


def test_these_are_all_the_places_that_delete_anything():
    """A new one belongs in this list only if it cannot take a driver with it."""
    found = {
        (file.stem, function.name, ast.unparse(call.args[0]))
        for file in PACKAGE.rglob("*.py")
        if "sandbox" not in file.parts
        for function in ast.walk(ast.parse(file.read_text()))
        if isinstance(function, ast.AsyncFunctionDef)
        for call in ast.walk(function)
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") in ("delete", "delete_all")
    }

    assert {each for each in found if each[0] != "cleanup"} == {
        ("ledger", "delete_if_empty", "stored"),
        # ConfigMaps that own nothing: a result, a task's work, and the lock of a gang that is being started.
        (
            "large_result",
            "delete",
            "{'apiVersion': 'v1', 'kind': kinds.CONFIG_MAP.name, 'metadata': metadata}",
        ),
        ("finish", "_after_success", "api"),
        ("stopping", "remove", "settled.stored"),
        ("sending", "send", "work.stored"),
        ("gang", "_lock", "stored"),
        ("work_sweep", "remove_stale_locks", "each"),
        # Early executors and their Service, before Spark has started.
        ("giving_way", "_give_up_nodes", "current"),
        ("giving_way", "_give_up_nodes", "kinds.POD"),
        ("giving_way", "_give_up_nodes", "kinds.SERVICE"),
        ("line_for_nodes", "leave", "LEASE"),
        ("backend", "release", "group"),
        ("admission", "tidy", "kinds.POD"),
        # Kueue deletes the pods of a deleted Workload. Here the driver is gone, or is still gated.
        ("admission", "release", "workload"),
        ("admission", "_is_adopted", "workload"),
    }
    assert {each[1:] for each in found if each[0] == "cleanup"} == {
        ("delete_driver", "driver"),
        ("_delete_members", "kinds.POD"),
        ("release_ended", "member"),
        ("remove_half_launched", "group"),
        ("_delete_secret", "{'apiVersion': 'v1', 'kind': kinds.SECRET.name, 'metadata': metadata}"),
        ("_delete_the_rest", "kinds.SERVICE"),
        ("_delete_the_rest", "kinds.CLAIM"),
    }


def driver(state, **status):
    statuses = [{"name": "spark", "state": state}]
    return {
        "metadata": {},
        "spec": {"containers": [{"name": "spark"}]},
        "status": {"phase": "Running", "containerStatuses": statuses, **status},
    }


@pytest.mark.parametrize("reason", [None, *Reason])
def test_a_running_driver_stays_unless_there_is_a_reason(reason):
    assert must_stay(driver({"running": {}}), reason, may_delete_success=True) == (reason is None)


@pytest.mark.parametrize("may_delete_success", [False, True])
def test_a_driver_that_succeeded_stays_until_that_is_stored_whatever_the_reason(may_delete_success):
    assert (
        must_stay(driver({"terminated": {"exitCode": 0}}), Reason.USER, may_delete_success=may_delete_success)
        != may_delete_success
    )


@pytest.mark.parametrize(
    "pod",
    [
        driver({"waiting": {}}),
        driver({"terminated": {"exitCode": 1}}),
        driver({"terminated": {"exitCode": 0}}, reason="Evicted"),
    ],
    ids=["not started", "failed", "exit code 0 on eviction"],
)
def test_any_other_driver_needs_no_reason(pod):
    assert not must_stay(pod, None)
