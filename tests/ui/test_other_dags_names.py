"""Neither page tells a user who may read only `sales` the name of a job of `payroll`.

The words are those that real Volcano, YuniKorn and Kueue have written, and those of our own lifecycle.
"""

import asyncio
import json
import re
from types import SimpleNamespace

import pytest

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.job.state import (
    TaskTry,
    WaitForJob,
    WaitState,
    WaitUntil,
    read_event,
    read_state,
)
from airflow_provider_sparkgang.kube.config import ClusterConfig
from airflow_provider_sparkgang.queries import capacity, live_report
from airflow_provider_sparkgang.queries.find import recognise
from airflow_provider_sparkgang.ui import task_page
from airflow_provider_sparkgang.ui.access import Visible
from airflow_provider_sparkgang.ui.cluster_reads import Answer
from tests.support.pages import BEGAN, Page, deferred, details, stored_report
from tests.support.queues import page_of
from tests.support.scheduler_replay import recorded_text
from tests.support.virtual.clock import EPOCH
from tests.support.virtual.early import EARLY, simulate
from tests.support.virtual.node import Script
from tests.support.virtual.quota_gate import under_quota

SALES, EVERYONE = Visible({"sales"}, other_pods=False), Visible({"sales"}, other_pods=True)
#: The recordings in which one job is in another's way.
CONTESTS = {
    "volcano-1.15": ("two-jobs-take-turns", "capacity-driver-reclaimed", "waiting-drivers-eat-quota"),
    "volcano-1.7": ("two-jobs-take-turns",),
    "yunikorn-1.9": ("two-jobs-take-turns", "max-applications", "two-queues-deadlock"),
    "yunikorn-1.3": ("two-jobs-take-turns",),
    "kueue-0.19": ("takes-turns", "preempted"),
}


class StoredCluster:
    """Answers reads from objects as they were at one moment."""

    clock_skew, config = 0, ClusterConfig()
    limits = config.limits

    def __init__(self, objects, now):
        self._objects, self.now, self.credentials = objects, lambda: now, self

    async def current(self):
        return SimpleNamespace(server="stored")

    async def list(self, kind, namespace, **selectors):
        """A selector is ignored, so the caller gets to see more than it has asked for."""
        return [each for of_kind, each in self._objects if of_kind == kind.name]

    async def pages(self, kind, namespace):
        yield await self.list(kind, namespace)

    async def get(self, kind, namespace, name):
        if kind.name == "Queue":
            return {"metadata": {"name": name}, "status": {"state": "Open"}}
        return next((each for each in await self.list(kind, namespace) if pods.name(each) == name), None)


def both_pages(cluster, state, visible):
    """Returns the queues page, and the tab of the task of `sales` that has this state."""
    task, job = deferred(state), None
    use = Answer(asyncio.run(capacity.read(cluster, state.namespace, {})))
    if state.is_submitted:
        job = Answer(asyncio.run(live_report.read(cluster, state)))
    live = task_page.Live() if isinstance(state.wait, WaitUntil) else task_page.Live(job, use)
    tab = task_page.render(details(task=task), live, cluster.now())
    return page_of([task], visible, **{state.namespace: use}).html, tab


def moments(version, scenario, other):
    """Yields the objects each time that the scheduler has said something new. Job `other` is of `payroll`."""
    text = re.sub(
        rf"""(?<=["/ -]){other}(?=["'-])|(?<=/){other}(?= )""", "payroll", recorded_text(version, scenario)
    )
    objects, said = {}, set()
    for line in filter(lambda line: "object" in line, map(json.loads, text.splitlines())):
        obj = line["object"]
        own = obj["metadata"].setdefault("labels", {})
        if pods.name(obj).endswith("-driver"):
            own[pods.ROLE_LABEL] = "driver"
        if "payroll" in pods.name(obj):
            own |= {labels.DAG_ID: "payroll", labels.TASK_ID: "wages"}
        objects[pods.uid(obj)] = line["kind"], obj
        if line["type"] == "DELETED":
            del objects[pods.uid(obj)]
        messages = re.findall(r'"message": "(.*?)"', json.dumps(obj))
        news = {("payroll" in pods.name(obj), re.sub(r"\S*\d\S*", "", each)) for each in messages} - said
        said |= news
        if news:
            yield list(objects.values())


@pytest.mark.parametrize(("own", "other"), ["ab", "ba"])
@pytest.mark.parametrize(("version", "scenario"), [(v, each) for v, own in CONTESTS.items() for each in own])
def test_no_recorded_message_names_the_other_job(version, scenario, own, other):
    is_named_to_everyone = False
    for objects in moments(version, scenario, other):
        for driver in [each for kind, each in objects if (kind, pods.name(each)) == ("Pod", f"{own}-driver")]:
            app, began = recognise(driver, 1, {}), pods.created_at(driver)
            state = WaitState(
                app.namespace, began, 600, WaitForJob(app), TaskTry("key", "try"), get_usage=False
            )
            cluster = StoredCluster(objects, began + 1)

            assert "payroll" not in "".join(both_pages(cluster, state, SALES))
            is_named_to_everyone = (
                is_named_to_everyone or "payroll" in both_pages(cluster, state, EVERYONE)[0]
            )

    # Of two jobs in two queues, the other's is not on the page.
    assert is_named_to_everyone != (scenario in ("two-queues-deadlock", "capacity-driver-reclaimed"))


def test_the_pods_that_hold_a_volume_are_not_named():
    objects = list(moments("volcano-1.15", "succeeds", "b"))[-1]
    [driver] = [each for kind, each in objects if (kind, pods.name(each)) == ("Pod", "a-driver")]
    driver["status"] = {"phase": "Pending"}
    event = {
        "metadata": {"name": "event", "uid": "event", "namespace": "succeeds"},
        "involvedObject": {"uid": pods.uid(driver)},
        "type": "Warning",
        "reason": "FailedAttachVolume",
        "message": 'Multi-Attach error for volume "data" Volume is already used by pod(s) payroll-driver',
    }
    began = pods.created_at(driver)
    state = WaitState("succeeds", began, 600, WaitForJob(recognise(driver, 1, {})), TaskTry("key", "try"))

    _, tab = both_pages(StoredCluster([*objects, ("Event", event)], began + 1), state, SALES)

    assert "payroll" not in tab
    assert "is already used by another pod" in tab


def stored_wait(task):
    return read_state(json.loads(task.deferral.kwargs)["ticket"]) if task.deferral else None


def is_paused(task):
    return bool(task.deferral) and isinstance(stored_wait(task).wait, WaitUntil)


def as_it_is(world):
    resources = {"Pod": "pods", "Event": "events", "PodGroup": "podgroups"}
    resources |= {"ResourceQuota": "resourcequotas", "ConfigMap": "configmaps"}
    objects = [(kind, each) for kind, plural in resources.items() for each in world.store.all(plural)]
    return StoredCluster(json.loads(json.dumps(objects)), EPOCH + world.clock.now)


def test_a_waiter_at_the_quota_gate_is_not_told_who_holds_the_quota_or_who_is_ahead():
    with under_quota(10) as namespace:
        *_, own = [namespace.submit(9, delay=20 * number).task for number in range(3)]
        namespace.world.until(
            lambda: own.tries and "behind dag.job-2" in own.tries[0].said() and own.deferral
        )
        cluster, state = as_it_is(namespace.world), stored_wait(own)

    for page in both_pages(cluster, state, SALES):
        assert "the gang needs 9 cores at its peak" in page
        assert not re.search("job-[12]", page)


def test_a_gang_that_lets_another_get_its_nodes_first_is_not_told_which():
    with simulate() as world:
        world.submit(Script(executor_delays=(0, 3000)), **EARLY, scheduler="kubernetes")
        own = world.submit(**EARLY, scheduler="kubernetes", delay=200)
        world.until(lambda: is_paused(own))
        cluster, state = as_it_is(world), stored_wait(own)

    queues, tab = both_pages(cluster, state, SALES)

    assert "job-1" in state.wait.reason
    assert "job-1" not in queues + tab
    assert "another gang, which is ahead" in tab


def test_a_gang_that_is_withdrawn_is_not_told_for_whom():
    with under_quota(10) as namespace:
        namespace.world.schedulers.add_queue("full", full_for=3000)
        namespace.world.schedulers.add_queue("empty")
        own = namespace.submit(9, queue="full").task
        namespace.submit(2, queue="empty", delay=10)
        namespace.world.until(lambda: own.events)
        cluster, state = as_it_is(namespace.world), read_event(own.events[-1]).state

    queues, tab = both_pages(cluster, state, SALES)

    assert "job-2" in state.wait.reason
    assert "job-2" not in queues + tab
    assert "will queue again" in tab


def tab_after(message):
    """Returns the text of the tab of a try whose failure and whose lost executor have this message."""
    value = stored_report(lost=[1], state="failed", failure={"code": "Code", "message": message})
    value["executors"][0]["explanation"] = message
    return Page(task_page.render(details(value, "failed"), task_page.Live(), BEGAN)).text


def test_a_queue_timeout_does_not_say_who_held_the_quota_or_who_was_ahead():
    with under_quota(10) as namespace:
        for number in range(3):
            namespace.submit(9, delay=20 * number)
        own = namespace.submit(9, delay=60, queue_timeout=30).task
        namespace.world.until(lambda: own.events)
    message = read_event(own.events[-1]).finding.message

    assert re.search("behind dag.job-2 and 1 more; held by dag.job-1", message)
    assert "3rd in line; held by other jobs; the gang needs 9 cores" in tab_after(message)
    assert not re.search("job-[123]", tab_after(message))


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "late.\nLast seen: waiting for payroll.wages in the namespace hr, which is ahead",
            "waiting for another gang, which is ahead",
        ),
        (
            "late.\nLast seen: its queue has no room, and payroll.wages needs its share of the quota",
            "and another job needs its share",
        ),
        (
            "it gives way to payroll.wages in the namespace hr, which is ahead of it.",
            "gives way to another gang, which is ahead of it.",
        ),
        ("Volume is already used by pod(s) payroll-driver", "already used by another pod"),
        ("Preempted by 1f-2e from application payroll-1 in root.hr", "Preempted by another job"),
        ("Preempted by hr/payroll-driver on node a", "Preempted by another job on node a"),
        ("Preempted by Quota change enforcement process", "Preempted by Quota change enforcement process"),
        ("the lock is held by thread 4, behind schedule", "the lock is held by thread 4, behind schedule"),
    ],
)
def test_neither_a_failure_nor_a_lost_executor_names_the_job_that_was_in_the_way(message, shown):
    text = tab_after(message)

    assert text.count(shown) == 2
    assert "payroll" not in text
