"""What placeholders and YuniKorn's Events say.

A running driver proves no gang: YuniKorn drops one without failing the job, even with Hard. And a Warning
proves no fault: healthy jobs get ``PlaceholderTimeOut`` too.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.common.findings import Finding, error, warning
from airflow_provider_sparkgang.common.formatting import duration
from airflow_provider_sparkgang.common.resources import (
    Manifest,
    Resources,
    add,
    describe,
    exactly,
    largest,
    named_amount,
    pod_resources,
    times,
)
from airflow_provider_sparkgang.common.wait_log import Place
from airflow_provider_sparkgang.schedulers import lines
from airflow_provider_sparkgang.schedulers.gang import Placeholders, smaller, wait_longer
from airflow_provider_sparkgang.schedulers.snapshot import (
    PICKUP_SECONDS,
    AppRef,
    BackendStatus,
    Eviction,
    Problem,
    Snapshot,
    cpu_and_memory,
    wrong_scheduler,
)
from airflow_provider_sparkgang.schedulers.yunikorn import placeholders as placeholder_pods
from airflow_provider_sparkgang.schedulers.yunikorn import vocabulary

_LOST_SECONDS = 10
#: The Event with the whole reason follows the driver's status by a moment.
_EVENT_SECONDS = 3
#: Since 1.6, and in 1.3.
_TIMED_OUT = ("PlaceholderTimeOut", "Placeholder timed out")
_NO_NODE = "no node has room"
_AMOUNTS = re.compile(r"map\[([^\]]*)\]")


def recognise(app: AppRef, driver: Manifest) -> AppRef:
    groups = vocabulary.summary(vocabulary.task_groups(driver))
    own = pods.annotations(driver).get(vocabulary.GROUP_NAME, "")
    # With duplicate names, YuniKorn counts only the last.
    others = {group["name"]: group["count"] for group in groups if group["name"] != own}
    executor = next((name for name in others if "exec" in name), next(iter(others), ""))
    return replace(
        app,
        queue=vocabulary.asked_queue(driver),
        executors=others.get(executor, app.executors),
        total=add(*(times(group["count"], group["size"]) for group in groups)),
        details={
            **app.details,
            "application": vocabulary.application_id(driver),
            "groups": groups,
            "roles": {"driver": own, "executor": executor},
            "hard": "gangSchedulingStyle=Hard"
            in pods.annotations(driver).get(vocabulary.POLICY, "").split(" "),
        },
    )


def placeholders(app: AppRef, driver: Manifest) -> Sequence[Placeholders]:
    return placeholder_pods.of(driver, app.details["roles"], app.details.get("version"))


def read(app: AppRef, snapshot: Snapshot, remembered: Collection[str], waited: str) -> BackendStatus:
    driver = snapshot.driver
    assert driver is not None
    said = {event.get("action") or event["reason"]: event["message"] for event in snapshot.events_of(driver)}
    held = [pod for pod in snapshot.members if vocabulary.is_placeholder(pod) and pods.is_live(pod)]
    expected = sum(group["count"] for group in app.details["groups"])
    placed = sum(map(pods.is_bound, held))
    reserved = "reserved" in remembered or "GangReservationComplete" in said or 0 < expected <= placed
    noticed = bool("noticed" in remembered or held or said or pods.condition(driver, "PodScheduled"))
    given_up = "GangSchedulingFailed" in said or (
        not app.details["hard"] and not reserved and any(each in said for each in _TIMED_OUT)
    )
    problems = [
        *_ended(app, driver, said, waited),
        *_dropped(app, snapshot, said),
        *_misplaced(app, snapshot),
    ]
    problems += _warnings(app, snapshot, said, given_up=given_up, explained="undersized" in remembered)
    facts = {
        "reserved": reserved,
        "noticed": noticed,
        "held": held or reserved or "held" in remembered,
        "undersized": any(problem.key == "undersized" for problem in problems),
    }
    if expected and not (
        pods.is_bound(driver) or given_up or (problems and problems[0].finding.severity == "error")
    ):
        # The driver's own placeholder goes just before the driver is bound.
        problems += _missing(
            app, driver, len(held), expected - reserved, noticed=noticed, made=bool(facts["held"])
        )
    waiting, remedy = _wait(app, snapshot, held, expected, reserved=reserved or given_up)
    # A place in line says nothing about placeholders that are not created yet, or that no node would take.
    lacks_room = not reserved and any(
        not (pods.is_bound(pod) or why_unplaced(snapshot, pod).startswith("no node fits")) for pod in held
    )
    line = snapshot.survey.get("line") if lacks_room else None
    return BackendStatus(
        problems,
        waiting if len(held) >= expected or reserved or given_up or not waited else "",
        remedy,
        admitted=reserved,
        remember=[name for name, holds in facts.items() if holds],
        urgent=remedy != wait_longer(app.executors),
        # Executors use placeholders up, so once there are some, a missing one says nothing.
        probe_placeholders=not reserved and len(held) < expected and not snapshot.executors,
        place=line.place_of(key_in_line(app)) if line else Place(),
    )


def key_in_line(app: AppRef) -> str:
    return str(app.details.get("application", app.application_id))


def why_unplaced(snapshot: Snapshot, pod: Manifest) -> str:
    notes = [each["message"] for each in snapshot.events_of(pod) if each["reason"] == "Informational"]
    refusals = [note for note in notes if note.startswith("Unschedulable request")]
    if refusals:
        return f"no node fits ({refusals[-1].partition(': ')[2].strip('; ')})"
    if pods.condition(pod, "PodScheduled").get("reason") == "Unschedulable":
        return _NO_NODE
    if notes and (
        match := re.search(r"(?:fit in (queue) '(.*)'|exceeds the available (user quota)) \(", notes[-1])
    ):
        amounts = [describe(cpu_and_memory(each) or each) for each in _amounts(notes[-1])]
        sizes = f" (a pod needs {amounts[0]}; {amounts[1]} is free)" if len(amounts) == 2 else ""
        # A queue without a limit of its own is blamed for a full cluster too.
        return f"{f'queue {match[2]} or the cluster' if match[1] else 'the user quota'} is full{sizes}"
    return ""


def _amounts(message: str) -> list[Resources]:
    """The core prints resources as Go maps."""
    pairs = [re.findall(r"(\S+):(-?\d+)", each) for each in _AMOUNTS.findall(message)]
    return [vocabulary.from_core({name: max(0, int(amount)) for name, amount in each}) for each in pairs]


def _ended(app: AppRef, driver: Manifest, said: dict[str, str], waited: str) -> Iterator[Problem]:
    status = driver.get("status") or {}
    if status.get("reason") == "ResourceReservationTimeout":
        expected = sum(group["count"] for group in app.details["groups"])
        policy = re.search(r"InSeconds=(\d{1,9})\b", pods.annotations(driver).get(vocabulary.POLICY, ""))
        timeout = duration(int(policy[1]) if policy and int(policy[1]) else 900)
        fewer = "lower min_executors, " if app.executors else ""
        finding = error(
            "GangTimeout",
            f"YuniKorn's placeholder timeout of {timeout} passed before all {expected} placeholders were "
            "placed." + (waited and f"\nLast seen: {waited}"),
            f"raise placeholder_timeout, {fewer}or make room in the queue and the cluster.",
        )
        yield Problem("timeout", finding, requeue=True)
    elif status.get("reason") == "ApplicationRejected":
        # The pod's own message is cut at its first colon.
        full = said.get("ApplicationFailed", "").partition("ApplicationRejected: ")[2]
        finding = _rejection(app, full or status.get("message", "").strip())
        yield Problem("rejected", finding, grace=0 if full else _EVENT_SECONDS)


def _rejection(app: AppRef, reason: str) -> Finding:
    if match := re.match(r"queue (\S+) cannot fit application", reason):
        need, limit = [*_amounts(reason), {}, {}][:2]
        return error(
            "QuotaTooSmall",
            f"the gang needs {describe(cpu_and_memory(need) or app.total)}, but YuniKorn's queue "
            f"{match[1]} "
            f"allows {describe(limit) if limit else 'less'}.\n{reason}",
            f"raise the queue's max, or {smaller(app.executors)}",
        )
    fair = "cannot run application" in reason
    return error(
        "QueueInvalid",
        f"YuniKorn rejected the application{f' for queue {app.queue}' if app.queue else ''}.\n{reason}",
        "gangs need a queue with application.sort.policy fifo."
        if fair
        else "name a leaf queue that exists and admits this user, in YuniKorn(queue=).",
    )


def _dropped(app: AppRef, snapshot: Snapshot, said: dict[str, str]) -> Iterator[Problem]:
    if "PlaceholderCreateFailed" in said:
        finding = error(
            "GangLost",
            f"the API server refused a placeholder, so YuniKorn dropped the gang ({describe(app.total)}) "
            "and would run the driver alone.\n"
            + (snapshot.quota_shortage or "Only YuniKorn's own log has the refusal."),
            "make room in the namespace's ResourceQuota. It must hold the driver and all placeholders "
            "at once."
            if snapshot.quota_shortage
            else "check that log, and the namespace's ResourceQuota, LimitRange and admission policies.",
        )
        yield Problem("refused", finding)
    if "TaskGroupsError" in said:
        message = (
            "YuniKorn cannot read the task groups, and would run the job without a gang.\n"
            f"{said['TaskGroupsError'][:400]}"
        )
        yield Problem(
            "unreadable",
            error("GangLost", message, "give each group a name, minResource and a minMember above 0."),
        )


def _misplaced(app: AppRef, snapshot: Snapshot) -> Iterator[Problem]:
    placed = snapshot.survey.get("placed")
    if app.queue and placed and not vocabulary.is_same_queue(app.queue, placed):
        finding = error(
            "GangMismatch",
            f"YuniKorn placed the application in queue {placed}, not in {app.queue}.",
            "name a leaf queue that exists and admits this user; YuniKorn needs the placement rule "
            "'provided'.",
        )
        yield Problem("queue", finding)


def mismatch(app: AppRef, pods: Sequence[Manifest], group: Manifest | None) -> Finding | None:
    if finding := wrong_scheduler("yunikorn", pods):
        return finding
    change = app.attempt_id and next(_changes(app, *pods), None)
    remedy = "find the admission webhook that changes it, and exclude Spark's pods from it."
    return error("GangMismatch", change, remedy) if change else None


def _changes(app: AppRef, driver: Manifest, *executors: Manifest) -> Iterator[str]:
    if app.queue and (asked := vocabulary.asked_queue(driver)) != app.queue:
        yield f"the driver was changed to ask for queue {asked or '(none)'}, not for {app.queue}."
    if vocabulary.summary(vocabulary.task_groups(driver)) != app.details["groups"]:
        yield f"the annotation {vocabulary.TASK_GROUPS} was removed or changed on the driver."
    for pod in [driver, *(executors if app.executors else ())]:
        role, actual = pods.role(pod), pods.annotations(pod).get(vocabulary.GROUP_NAME)
        if actual != (expected := app.details["roles"].get(role)):
            yield f"{role} {pods.name(pod)} is in task group {actual or '(none)'}, not in {expected}."


def eviction(app: AppRef, snapshot: Snapshot) -> Eviction | None:
    for event in reversed(snapshot.events.get(app.driver_uid, ())):
        if event["message"].startswith("Preempted by"):
            return Eviction(
                event["message"],
                "raise the queue's guaranteed resources, or give drivers a higher priority class.",
            )
    return None


def _warnings(
    app: AppRef, snapshot: Snapshot, said: dict[str, str], *, given_up: bool, explained: bool
) -> Iterator[Problem]:
    names = Counter(group["name"] for group in app.details["groups"])
    for name in [name for name, times_used in names.items() if times_used > 1][:1]:
        message = (
            f"{names[name]} task groups are named {name}, so YuniKorn may delete the smaller placeholders."
        )
        yield Problem("duplicates", warning("InvalidGang", message, "give each group a name of its own."))
    for pod in [snapshot.driver or {}, *snapshot.executors[:1]]:
        name = pods.annotations(pod).get(vocabulary.GROUP_NAME, "")
        sizes = [group["size"] for group in app.details["groups"] if group["name"] == name]
        reserved = largest(*sizes)
        for resource, amount in pod_resources(pod["spec"]).items() if sizes else ():
            if amount > reserved.get(resource, 0):
                message = (
                    f"{name} reserves {named_amount(resource, reserved.get(resource, 0))}, but each "
                    f"{pods.role(pod)} requests {exactly(resource, amount)}, so YuniKorn cancels its "
                    "placeholders."
                )
                yield Problem(
                    "undersized", warning("PlaceholdersTooSmall", message, "raise the group's minResource.")
                )
                return
    if given_up:
        message = "the placeholder timeout passed and the style is Soft, so the job goes on without its gang."
        yield Problem("soft", warning("GangGivenUp", message, 'use style="Hard" to wait for the whole gang.'))
    elif not explained and any(each in said for each in _TIMED_OUT) and pods.is_bound(snapshot.driver or {}):
        message = (
            "YuniKorn deleted placeholders that no executor had used, so later ones have no room reserved."
        )
        yield Problem(
            "expired",
            warning("ReservationExpired", message, "raise placeholder_timeout if the driver starts slowly."),
        )


def _missing(
    app: AppRef, driver: Manifest, held: int, expected: int, *, noticed: bool, made: bool
) -> Iterator[Problem]:
    if not noticed:
        finding = error(
            "SchedulerUnavailable",
            f"no YuniKorn scheduler has picked up this pod: {app.driver} has no placeholder and no Event.",
            "check that YuniKorn is installed and runs.",
        )
        yield Problem("pickup", finding, grace=PICKUP_SECONDS, since=pods.created_at(driver))
    elif not made:
        # A busy scheduler can take a while between its first Event and the first placeholder.
        finding = error(
            "GangLost",
            f"YuniKorn has seen the driver, but none of its {expected} placeholders exists.",
            "look in YuniKorn's log, and check that service.disableGangScheduling is off.",
        )
        yield Problem("never-made", finding, grace=PICKUP_SECONDS, requeue=True)
    elif held < expected:
        finding = error(
            "GangLost",
            f"only {held} of {expected} placeholders are left, and YuniKorn does not make them again.",
            "find what deletes or preempts placeholder pods: a node drain, or a queue below its guarantee.",
        )
        # The count is in the key, so that a large gang that is still being created restarts the clock.
        yield Problem(f"lost-{held}", finding, grace=_LOST_SECONDS, requeue=True)


def _wait(
    app: AppRef, snapshot: Snapshot, held: list[Manifest], expected: int, *, reserved: bool
) -> tuple[str, str]:
    remedy = wait_longer(app.executors)
    if reserved or not expected:
        reason = why_unplaced(snapshot, snapshot.driver or {})
        return "waiting for YuniKorn to place the driver" + (reason and f": {reason}"), remedy
    if not held:
        return f"waiting for YuniKorn to create {expected} placeholders", remedy
    unplaced = [pod for pod in held if not pods.is_bound(pod)]
    line = f"{len(held) - len(unplaced)} of {expected} placeholders placed"
    if not unplaced:
        return line, remedy
    pod, reason = next(
        ((pod, why) for pod in unplaced if (why := why_unplaced(snapshot, pod))), (unplaced[0], "")
    )
    group = pods.annotations(pod).get(vocabulary.GROUP_NAME)
    alike = sum(pods.annotations(each).get(vocabulary.GROUP_NAME) == group for each in unplaced)
    if reason.startswith("no node"):
        size = describe(pod_resources(pod["spec"]))
        return (
            f"{line}; {alike} of {group} ({size} each) found no node"
            + (" with room" if reason == _NO_NODE else reason.removeprefix("no node fits")),
            "add nodes that fit, or make the pods smaller. An autoscaler sees the placeholders and may "
            "add some.",
        )
    queue = snapshot.survey.get("placed") or app.queue
    if not (reason or snapshot.survey):
        return line, remedy
    reason = snapshot.survey.get("full") or reason
    if limit := cpu_and_memory(snapshot.survey.get("limit", {})):
        load = lines.room(limit, snapshot.survey["used"])
        # The Event's numbers are those of the moment when the wait began.
        reason = load if reason.startswith("queue ") or not reason else f"{reason}; {load}"
    subject = f"queue {queue}" if queue else "its queue"
    needs = f"the gang needs {describe(app.total)}"
    return f"waiting for {subject}: {needs}; {line}" + (reason and f"; {reason}"), remedy
