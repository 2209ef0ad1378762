"""Gives up the nodes of an early gang that is only partly placed, so that gangs do not block each other.

Spark cannot have started while an executor has no node. So deleting such a pod, on condition that it has not
changed, settles that the gang will never start, and nothing is lost with it.
"""

import asyncio
import math
import random
import time
from collections.abc import Callable

from airflow_provider_sparkgang import schedulers
from airflow_provider_sparkgang.common import early_pods, pods
from airflow_provider_sparkgang.common.findings import Finding, error
from airflow_provider_sparkgang.common.formatting import duration
from airflow_provider_sparkgang.diagnosis import probes
from airflow_provider_sparkgang.job.state import WaitState
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.schedulers.snapshot import AppRef, Snapshot, scheduling_message
from airflow_provider_sparkgang.watch import early_start, line_for_nodes
from airflow_provider_sparkgang.watch.tracker import DriverTracker

#: So many reads of the shared watch, and of the line, fit into the time after which a gang counts as stalled.
_READS, _READS_OF_THE_LINE = 24, 4
#: In multiples of that time: a gang's first turn to collect nodes, and each break between two turns.
_FIRST_TURN = _BREAK = 5
#: What kube-scheduler says of a node that would take the pod if others left it.
_NO_ROOM = ("Insufficient ", "Too many pods")
_UNSEEN = (
    "gives way in case it blocks a gang that it cannot see. To keep its nodes, let Airflow use leases "
    "as in docs/rbac/required.yaml and optional.yaml"
)


async def when_stalled(api: Api, state: WaitState, read: Callable[[], Snapshot]) -> Finding | None:
    """Returns why the gang must queue again, or None once it is placed. ``read`` may lag."""
    app, patience = state.app, api.limits.stalled_gang
    assert app
    # A gang may not know whether it blocks another. Of two such, chance makes one go first, and one that has
    # had to go often stays longer.
    stays_in_doubt = patience * (2 + state.attempt) * random.uniform(1, 2)
    is_placed_whole = schedulers.find(app.scheduler).reserves_room
    placed, progressed_at, next_check = _placed(read()), time.monotonic(), -math.inf
    driver_in_line, finding = None, None
    while finding is None:
        await asyncio.sleep(patience / _READS)
        snapshot, now = read(), time.monotonic()
        if not _is_queued(app, snapshot):
            break
        if _placed(snapshot) != placed:
            placed, progressed_at = _placed(snapshot), now
        if time.time() - state.began < patience or now < next_check:
            continue
        stalled_for, why = now - progressed_at, ""
        if not _has_all_executors(app, snapshot):
            why = "one of its executors was lost"
        elif not is_placed_whole:
            driver_in_line = snapshot.driver
            why = await _stand_in_line(api, snapshot, stalled_for, stays_in_doubt)
        next_check = now + patience / _READS_OF_THE_LINE
        if stalled_for < patience:
            next_check = min(next_check, progressed_at + patience)
        elif why and await _give_up_nodes(api, app, placed):
            message = (
                f"the gang got no further for {duration(stalled_for)}, and {why}. Spark had not started.\n"
                f"Last seen: {early_start.progress(app, snapshot)}"
            )
            finding = error("GangTimeout", message, "add nodes, or make the gang smaller.")
    if driver_in_line:
        async with probes.optional(api):
            await line_for_nodes.leave(api, driver_in_line)
    return finding


def _is_queued(app: AppRef, snapshot: Snapshot) -> bool:
    driver = snapshot.driver
    return bool(driver and pods.is_live(driver) and early_pods.is_held(driver) and snapshot.awaits_nodes(app))


def _placed(snapshot: Snapshot) -> set[str]:
    return {pods.uid(pod) for pod in snapshot.job_pods if pods.is_live(pod) and pods.is_bound(pod)}


def _last_placed_at(snapshot: Snapshot) -> float:
    """This is the cluster's record, so the watches of a shared gang agree, and a restart changes nothing."""
    return max(
        pods.bound_at(pod) if pods.is_bound(pod) else pods.created_at(pod) for pod in snapshot.job_pods
    )


def _has_all_executors(app: AppRef, snapshot: Snapshot) -> bool:
    return sum(map(pods.is_live, snapshot.executors)) >= app.executors


async def _stand_in_line(api: Api, snapshot: Snapshot, stalled_for: float, stays_in_doubt: float) -> str:
    """Renews the gang's place. Returns why it should give way, or an empty string if it should stay."""
    driver, patience = snapshot.driver, api.limits.stalled_gang
    assert driver
    # A snapshot keeps no node selectors.
    executor = await api.get(
        kinds.POD, driver["metadata"]["namespace"], min(map(pods.name, snapshot.executors))
    )
    if not executor:
        return ""
    nodes, priority = line_for_nodes.nodes_of(executor["spec"]), driver["spec"].get("priority") or 0
    waits_for = nodes if _lacks_room(snapshot) else ""
    has_turn = _has_its_turn(snapshot.now - _last_placed_at(snapshot), patience)
    is_seen = await line_for_nodes.keep_place(api, driver, priority, waits_for=waits_for, has_turn=has_turn)
    if stalled_for < patience:
        return ""

    ahead = await line_for_nodes.ahead_of(api, driver, priority)
    is_overdue = stalled_for >= stays_in_doubt
    # A gang with nodes may also block one that has a break, or asks for other nodes and gets the same.
    other = ahead.first() if is_overdue and _placed(snapshot) else ahead.collecting(nodes)
    if other:
        return f"gives way to {other}, which is ahead of it"
    if is_overdue and not (is_seen and ahead.has_all_namespaces):
        return _UNSEEN
    return ""


def _lacks_room(snapshot: Snapshot) -> bool:
    """Nobody need wait for a gang that a taint or a missing volume keeps off the nodes."""
    messages = [scheduling_message(pod) for pod in snapshot.job_pods if not pods.is_bound(pod)]
    return any(words in message for message in messages for words in _NO_ROOM)


def _has_its_turn(stalled_for: float, patience: float) -> bool:
    """Tells whether later gangs should stay away now.

    The gang may never fit, so they get breaks. Each turn is twice as long as the last, so that one of them
    outlasts the jobs that have the room.
    """
    begins, length = 0.0, _FIRST_TURN * patience
    while stalled_for >= begins + length:
        begins += length + _BREAK * patience
        length *= 2
    return stalled_for >= begins


async def _give_up_nodes(api: Api, app: AppRef, placed: set[str]) -> bool:
    """Returns False if the gang has got further after all, so that Spark may be starting.

    The driver stays until a worker resumes the task, so that a trigger that is restarted still finds it.
    """
    snapshot = DriverTracker(app, None).snapshot(await probes.read_job(api, app), api.now())
    if not _is_queued(app, snapshot) or _placed(snapshot) != placed:
        return False
    unplaced = [pod for pod in snapshot.executors if pods.is_live(pod) and not pods.is_bound(pod)]
    if unplaced:
        # A snapshot keeps no versions.
        current = await api.get(kinds.POD, app.namespace, pods.name(unplaced[-1]))
        if not current or pods.is_bound(current) or not await api.delete(current, if_unchanged=True):
            return False
    # The Service goes first. A driver that gets its executors' room must not count them as they end.
    selector = f"{pods.APPLICATION_LABEL}={app.application_id},{pods.ROLE_LABEL}=executor"
    await api.delete_all(kinds.SERVICE, app.namespace, selector)
    await api.delete_all(kinds.POD, app.namespace, selector)
    return True
