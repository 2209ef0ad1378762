"""Today's gate with what other releases left in the ledger, in virtual time."""

import json
import os
from dataclasses import fields
from pathlib import Path

import pytest

from airflow_provider_sparkgang.quota import ledger
from tests.quota.test_line import entries, in_order, line_up
from tests.support.virtual.quota_gate import LEDGER, under_quota
from tests.support.virtual.releases import TODAY, second_release
from tests.support.virtual.store import name_of

pytestmark = pytest.mark.slow
STORED = Path(__file__).parents[1] / "data" / "stored"


def switch(namespace, release):
    airflow = namespace.world.airflow
    airflow.worker_release = airflow.triggerer_release = release
    airflow.replace_triggerer("stopped", 5)


def test_tasks_that_release_0_2_left_at_the_gate_go_on_in_their_order():
    with under_quota(3, second_release()) as namespace:
        pod, jobs = line_up(namespace, 4)
        switch(namespace, TODAY)
        namespace.clock.after(60, namespace.remove_pod, pod)

        namespace.finish()

        assert in_order(namespace, jobs) == jobs
        assert LEDGER not in namespace.world.store.objects["configmaps"]


def test_fields_of_a_later_release_survive_each_write():
    with under_quota(3) as namespace:
        pod, (dead, *_) = line_up(namespace, 3)
        data = {key: json.dumps(entry | {"added_later": 1}) for key, entry in entries(namespace).items()}
        namespace.world.store.patch("configmaps", LEDGER, {"data": data})
        written = []
        namespace.world.store.listeners["configmaps"].append(
            lambda _: written.extend(entries(namespace).values())
        )
        namespace.kill(dead)
        namespace.remove_pod(pod)

        namespace.finish()

        assert {entry["state"] for entry in written} == {"waiting", "absent", "granted"}
        assert all(entry["added_later"] == 1 for entry in written)


def test_all_that_a_ledger_has_held_is_still_read_and_written():
    """`SPARKGANG_FREEZE=0.4` adds the file of a release, which then never changes."""
    with under_quota(10) as namespace:
        world, namespace.judges_order = namespace.world, False
        world.schedulers.add_queue("full", full_for=1000)
        namespace.add_pod("notebook", 2)
        namespace.submit(7, queue="full")
        namespace.submit(9, delay=5)
        namespace.submit(2, delay=6, urgent=True, late=1000)
        world.wait(300)
    # The last version of each entry in each of its forms.
    versions = [
        each.new for each in world.store.changes["configmaps"] if name_of(each.new or each.old) == LEDGER
    ]
    data = {
        f"{key[:8]}-{json.loads(text)['state']}-{len(json.loads(text))}": text
        for version in filter(None, versions)
        for key, text in version["data"].items()
    }
    today = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": LEDGER}, "data": data}
    written = {key: json.loads(text) for key, text in data.items()}
    if release := os.environ.get("SPARKGANG_FREEZE"):
        (STORED / f"{release}-ledger.json").write_text(json.dumps(today, indent=1) + "\n")

    keys = {key for entry in written.values() for key in entry}
    assert keys == {each.name for each in fields(ledger.Entry)} - {"unknown"}
    for file in STORED.glob("*-ledger.json"):
        stored = json.loads(file.read_text())
        for key, text in stored["data"].items():
            assert json.loads(ledger.dumps(ledger.load(stored)[key])) == json.loads(text)
            assert json.loads(text).keys() <= keys
