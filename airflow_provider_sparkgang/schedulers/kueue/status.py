"""What a Workload and its pods say.

A Workload that was created inactive is ``Evicted`` until its first admission, and one that has finished has
``Succeeded`` even if the job failed. So an eviction is read from the driver, and so is the outcome.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from airflow_provider_sparkgang.common import labels, pods
from airflow_provider_sparkgang.common.findings import Finding, error, warning
from airflow_provider_sparkgang.common.formatting import count
from airflow_provider_sparkgang.common.resources import Manifest, describe
from airflow_provider_sparkgang.common.wait_log import Place
from airflow_provider_sparkgang.schedulers.kueue import readiness, wording
from airflow_provider_sparkgang.schedulers.kueue import vocabulary as kueue
from airflow_provider_sparkgang.schedulers.kueue.queries import CREATE_QUEUE, smaller
from airflow_provider_sparkgang.schedulers.snapshot import (
    PICKUP_SECONDS,
    AppRef,
    BackendStatus,
    Eviction,
    Problem,
    Snapshot,
    scheduling_message,
)

_TOO_LARGE = re.compile(r"insufficient quota for (\S+) in flavor ([^\s,]+)")
_BUSY = re.compile(r"insufficient unused quota for \S+ in flavor ([^\s,]+)")
_UNSUITED = re.compile(r"untolerated taint .*? in flavor ([^\s,;]+)|flavor (\S+) doesn't match node affinity")
#: For what a restart of Kueue, or a queue that is being replaced, could show for a moment.
_GRACE_SECONDS = 5


def read(app: AppRef, snapshot: Snapshot, remembered: Collection[str], waited: str) -> BackendStatus:
    driver, workload = snapshot.driver, snapshot.group
    assert driver is not None
    remember = ["group"] if workload else []
    if not kueue.is_gated(driver):
        reason = why_unplaced(snapshot, driver)
        unready = readiness.read(app, snapshot)
        return BackendStatus(
            [*_after_admission(snapshot), *unready.problems],
            f"admitted to queue {app.queue}; waiting for a node for the driver" + (reason and f": {reason}"),
            "Kueue reserves quota and no nodes: check the driver's size, selectors and tolerations.",
            admitted=True,
            remember=remember,
            needs_tidying=bool(_seeds(snapshot)) or _is_counted(app, driver) or unready.needs_tidying,
            due=unready.due,
        )
    problems = _unqueued(app, snapshot, remembered) if workload is None else _refused(app, snapshot, workload)
    skipped = pods.annotations(driver).get(labels.SKIPPED_CHECKS, "")
    waiting, remedy = _wait(app, workload)
    line = snapshot.survey.get("line")
    return BackendStatus(
        [each for each in problems if f'"{each.finding.code}"' not in skipped],
        waiting,
        remedy,
        remember=remember,
        urgent=remedy != _wait_longer(app),
        place=line.place_of(key_in_line(app)) if line else Place(),
    )


def key_in_line(app: AppRef) -> str:
    return f"{app.namespace}/{app.details['group']}"


def why_unplaced(snapshot: Snapshot, pod: Manifest) -> str:
    if not kueue.is_gated(pod):
        is_stale = pods.condition(pod, "PodScheduled").get("reason") == "SchedulingGated"
        return "" if is_stale else scheduling_message(pod).partition(" preemption: ")[0]
    if kueue.GROUP in pods.labels(pod) | pods.annotations(pod):
        return "Kueue has not lifted its scheduling gate"
    return f"Kueue queues each executor alone, and has not admitted it to {pods.labels(pod).get(kueue.QUEUE)}"


def mismatch(app: AppRef, stored: Sequence[Manifest], group: Manifest | None) -> Finding | None:
    if "reserved" not in app.details:  # a job of others may have each pod in a queue of its own
        return None
    remedy = "find the admission webhook that changes this, and exclude Spark's pods and Workloads from it."
    for pod in stored:
        for key, expected in ((kueue.GROUP, app.details["group"]), (kueue.QUEUE, app.queue)):
            if (actual := pods.labels(pod).get(key)) != expected:
                has = f"the label {key}={actual}" if actual else f"no label {key}"
                message = f"{pods.role(pod)} {pods.name(pod)} has {has}, and should have {expected}."
                return error("GangMismatch", message, remedy)
    counts = {each["name"]: each.get("count", 1) for each in group["spec"]["podSets"]} if group else {}
    if counts and counts != {"driver": 1, "executor": app.details["reserved"]}:
        has = " and ".join(f"{number} of {name}" for name, number in counts.items())
        message = (
            f"Workload {app.details['group']} has {has}, and not the driver and "
            f"{count(app.details['reserved'], 'executor')}."
        )
        return error("GangMismatch", message, remedy)
    return None


def eviction(app: AppRef, snapshot: Snapshot) -> Eviction | None:
    """The driver is gone within seconds, and then only an Event has the words."""
    events = [each for each in snapshot.events.get(app.driver_uid, ()) if each["reason"] == "Stopped"]
    record = pods.condition(snapshot.driver or {}, "TerminationTarget") or (events[-1] if events else {})
    if not record:
        return None
    said = str(record.get("message", ""))
    words = wording.why_evicted(said)
    if said.startswith("Preempted"):
        remedy = "give the job a higher Kueue(priority_class=), or a ClusterQueue that does not preempt."
        return Eviction(words, remedy, requeue=True)
    if "PodsReady timeout" in said:
        remedy = "find out why not all of the job's pods were ready, or raise Kueue's waitForPodsReady."
        return Eviction(words, remedy, failure_cause=None, requeue=True)
    if re.search("(?i)workload is (deleted|deactivated)|(missing|no matching) workload", said):
        remedy = f"find who changed Workload {app.details['group']}, in the cluster's audit log."
        return Eviction(words, remedy, failure_cause=None)
    return Eviction(words, f"check the queue {app.queue} and its admission checks.", requeue=True)


def _seeds(snapshot: Snapshot) -> list[Manifest]:
    return [pod for pod in snapshot.members if kueue.SEED in pods.labels(pod) and not pods.is_deleting(pod)]


def _is_counted(app: AppRef, driver: Manifest) -> bool:
    return "ready" in app.details and pods.annotations(driver).get(kueue.FAST) == "false"


def _after_admission(snapshot: Snapshot) -> Iterator[Problem]:
    """Only warnings. If the Workload of an admitted job goes, Kueue stops the job itself."""
    has_gated = any(pods.is_live(pod) and kueue.is_gated(pod) for pod in snapshot.executors)
    if has_gated and kueue.reclaimed(snapshot.group):
        finding = warning(
            "GangLost",
            "an executor has exited with code 0, so Kueue has taken back its quota and admits no other.",
            "clear the task if the job cannot finish on the executors that it has left. With min_executors "
            "below the number of executors, Kueue keeps the quota.",
        )
        yield Problem("reclaimed", finding)


def _unqueued(app: AppRef, snapshot: Snapshot, remembered: Collection[str]) -> Iterator[Problem]:
    driver, name = snapshot.driver or {}, app.details["group"]
    if not snapshot.group_visible or labels.phase(driver) == "launching":
        return
    if "group" in remembered:
        message = f"Workload {app.namespace}/{name} was deleted, so Kueue will not admit the job."
        finding = error("GangLost", message, "find what deletes Workloads in this namespace.")
        yield Problem("group-gone", finding, grace=2 * _GRACE_SECONDS)
    # Kueue may name the Workload of others otherwise, or be right to wait for more of their pods.
    elif "reserved" in app.details:
        wanted = pods.labels(driver).get(kueue.PRIORITY)
        finding = error(
            "SchedulerUnavailable",
            f"Kueue has written no Workload {name} for the driver and its "
            f"{count(len(_seeds(snapshot)), 'seed')}.",
            "check that Kueue's controller runs and manages this namespace"
            + (f", and that the WorkloadPriorityClass {wanted} exists." if wanted else "."),
        )
        yield Problem("pickup", finding, grace=PICKUP_SECONDS)


def _refused(app: AppRef, snapshot: Snapshot, workload: Manifest) -> Iterator[Problem]:
    name, evicted = pods.name(workload), pods.condition(workload, "Evicted")
    if kueue.holds(workload, "Finished"):
        said = pods.condition(workload, "Finished").get("message", "")
        message = f"Kueue has finished Workload {name} without starting its driver.\n{said}"
        remedy = "compare the pods' node selectors with those of the queue's flavors."
        yield Problem("finished", error("DriverStartFailed", message, remedy), grace=_GRACE_SECONDS)
    elif not workload["spec"].get("active", True):
        if "DueTo" in evicted.get("reason", ""):
            message = f"Kueue has given up Workload {name}.\n{evicted.get('message', '')}"
            remedy = f"check the admission checks of the queue {app.queue}."
            yield Problem("deactivated", error("GangLost", message, remedy))
    elif not kueue.holds(workload, "QuotaReserved"):
        yield from _never_admitted(app, snapshot, workload)
        needed = 1 if labels.ATTEMPT_ID in pods.labels(workload) else app.details.get("reserved", 0)
        if app.attempt_id and sum(map(pods.is_live, _seeds(snapshot))) < needed:
            message = f"a seed of Workload {name} is gone, and Kueue admits no group that lacks one."
            finding = error("GangLost", message, "find what deletes pods in this namespace.")
            yield Problem("seed", finding, grace=2 * _GRACE_SECONDS, requeue=True)


def _never_admitted(app: AppRef, snapshot: Snapshot, workload: Manifest) -> Iterator[Problem]:
    said = pods.condition(workload, "QuotaReserved").get("message", "")
    heading = f"the gang needs {describe(app.total or kueue.size_of(workload), exact=True)}, and"
    if re.search(r"Queue \S+ doesn't exist|doesn't match ClusterQueue selector", said):
        message = f"the queue {app.queue} does not take the job: {wording.why_not_admitted(said)}."
        yield Problem("no-queue", error("QueueInvalid", message, CREATE_QUEUE), grace=_GRACE_SECONDS)
    for reasons in wording.POD_SET.split(said)[1:] if "Pending the preemption" not in said else ():
        too_large = _TOO_LARGE.findall(reasons)
        unsuited = {first or second for first, second in _UNSUITED.findall(reasons)}
        ruled_out = unsuited | {flavor for _, flavor in too_large}
        # Kueue may have begun its search in the middle of the flavors.
        known = snapshot.survey.get("flavors", {}).get(too_large[0][0] if too_large else "cpu", set())
        is_hopeless = ruled_out and ruled_out >= known | set(_BUSY.findall(reasons))
        why = wording.why_not_admitted(reasons.removesuffix("; "))
        if "unavailable in ClusterQueue" in reasons or (is_hopeless and too_large):
            message = f"{heading} can never fit in queue {app.queue}: {why}."
            yield Problem(
                "size", error("QuotaTooSmall", message, f"raise the queue's quota, or {_smaller(app)}")
            )
        elif is_hopeless:
            message = f"no flavor of queue {app.queue} suits the job's pods: {why}."
            remedy = "change the pods' node selectors or tolerations, or name another queue."
            yield Problem("flavor", error("QueueInvalid", message, remedy), grace=_GRACE_SECONDS)


def _smaller(app: AppRef) -> str:
    return smaller(app.details.get("reserved", app.executors))


def _wait_longer(app: AppRef) -> str:
    return f"raise queue_timeout, or {_smaller(app)}"


def _wait(app: AppRef, workload: Manifest | None) -> tuple[str, str]:
    queue = f"waiting for queue {app.queue}"
    if workload is None:
        return f"{queue}: Kueue gates the driver, and its Workload has not been seen", _wait_longer(app)
    if not workload["spec"].get("active", True):
        remedy = "set its spec.active to true, unless the job is just being submitted."
        return f"{queue}: Workload {pods.name(workload)} is not active", remedy
    if kueue.holds(workload, "Admitted"):
        return f"admitted to queue {app.queue}; waiting for Kueue to lift the driver's gate", _wait_longer(
            app
        )
    if kueue.holds(workload, "QuotaReserved"):
        checks = "; ".join(
            f"{each['name']} is {each['state']}" + (f" ({each['message']})" if each.get("message") else "")
            for each in workload["status"].get("admissionChecks") or ()
            if each["state"] != "Ready"
        )
        return f"waiting for the admission checks of queue {app.queue}: {checks or 'none'}", _wait_longer(app)
    said = pods.condition(workload, "QuotaReserved").get("message", "")
    is_alone = len(workload["spec"]["podSets"]) == 1
    needs = f"the {'driver' if is_alone else 'gang'} needs {describe(app.total or kueue.size_of(workload))}"
    is_held = re.search(r"Queue \S+ is (inactive|stopped)", said)
    remedy = "check the stopPolicy and the flavors of that queue." if is_held else _wait_longer(app)
    return f"{queue}: {needs}" + (said and f"; {wording.why_not_admitted(said)}"), remedy
