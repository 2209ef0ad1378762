"""Our labels and annotations on cluster objects. Later releases must go on reading every one of them."""

from typing import Literal

from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.common.resources import Manifest

#: Who waits for a driver: nobody yet, since some of its objects may be missing; a worker; a trigger; or
#: nobody any more, since Airflow has its outcome.
HandoffPhase = Literal["launching", "worker", "trigger", "reported"]

PREFIX = "sparkgang/"
#: The ConfigMap in which the quota gate keeps its line.
LEDGER = "sparkgang-ledger"

# Labels. These five are for people, and are shortened where they must be.
INSTALLATION = "sparkgang/installation"
DAG_ID = "sparkgang/dag-id"
TASK_ID = "sparkgang/task-id"
RUN_ID = "sparkgang/run-id"
MAP_INDEX = "sparkgang/map-index"
#: The same for all tries of one task instance.
TASK_KEY = "sparkgang/task"
#: The try that may delete the job. A later try that adopts the driver writes these two as annotations,
#: since Spark's Service selects the driver by all of its labels.
TRY_NUMBER = "sparkgang/try"
TRY_ID = "sparkgang/owner"
#: One attempt to run the job. Every pod and group of that attempt has it, and nothing else ever does.
ATTEMPT_ID = "sparkgang/gang"
DETACHED = "sparkgang/detached"
#: On a driver: when a task's sweep last came by, in seconds since the epoch.
SWEPT_AT = "sparkgang/swept-at"

#: On a shared gang's objects, which have no task's id: the same for all gangs of one DAG run.
SHARED_BY = "sparkgang/shared-by"
#: On the ConfigMap of a task's work: its shared gang's ``TASK_KEY``. ``in_driver/work.py`` has the rest.
WORK = "sparkgang/work"
#: On the ConfigMap that a worker holds while it starts a shared gang.
STARTING = "sparkgang/starting"
#: On the pods that are created together with ``early_executors``: when their try began to wait, in seconds
#: since the epoch.
WAITING_SINCE = "sparkgang/waiting-since"

# Annotations, on the driver unless it says otherwise.
#: JSON: the full ids that the labels shorten.
IDS = "sparkgang/ids"
#: A digest of what the user gave, with its version. It tells whether a later try wants the same job.
DIGEST = "sparkgang/digest"
#: A ``HandoffPhase``.
HANDOFF_PHASE = "sparkgang/custody"
#: JSON: what the watch expects of the gang.
EXPECTED = "sparkgang/expected"
#: The task's ``min_executors``, if it gives one. Any other job can work with one executor.
MIN_EXECUTORS = "sparkgang/min-executors"
#: JSON: an executor pod without its secrets, for dry runs.
EXECUTOR = "sparkgang/executor"
#: JSON: the job's ``skip_checks``, if it has any.
SKIPPED_CHECKS = "sparkgang/skipped-checks"
#: JSON: where in conf, variables and arguments Airflow's secrets stand, so that any process can mask them.
MASKED = "sparkgang/masked"
#: JSON: those of these places that a result is checked against, each with the name of its setting.
CERTAIN_SECRETS = "sparkgang/certain-secrets"
#: Seconds since the epoch at which queue_timeout passes.
DEADLINE = "sparkgang/deadline"
#: JSON: moments that a watch saw, in seconds since the epoch.
SEEN = "sparkgang/seen"
#: JSON: the failure that a watch decided on.
FAILURE = "sparkgang/verdict"
#: JSON: by setting, the MiB with which earlier tries ran out of memory.
TOO_LITTLE = "sparkgang/too-little-memory"
#: JSON: how far the driver's log has been copied.
LOG_CURSOR = "sparkgang/log-cursor"
#: JSON: the port of the Spark UI, and the terms of each role's memory.
USAGE_SETTINGS = "sparkgang/usage-settings"
#: JSON: what a watch has measured so far.
USAGE = "sparkgang/usage"
#: A sweep has deleted the group, the Secret and all else that a finished driver can do without.
RELEASED = "sparkgang/released"
#: JSON: by the id of the driver's try, since when sweeps have found its DAG run unknown to Airflow.
RUN_UNKNOWN = "sparkgang/run-unknown"

#: With a work's name, on a shared driver: how far that work's lines have been copied.
WORK_LOG_CURSOR = "log.sparkgang/"
#: With a digest of a task's name, on a shared driver: when that task was done with its run's gangs.
TASK_DONE = "done.sparkgang/"
#: On a work's ConfigMap, beside ``IDS`` and ``DIGEST``. JSON: the gang that it was sent to.
SHARED_DRIVER = "sparkgang/shared-driver"

#: On a gang's own objects: the value of their PriorityClass, for those who may not read the classes.
PRIORITY = "sparkgang/priority"
#: On an early gang's Lease: the nodes on which it waits for room, and whether later gangs should stay away.
WAITS_FOR = "sparkgang/waits-for"
HAS_TURN = "sparkgang/has-turn"
#: A label on the ledger: when all waiters were last asked for a sign of life, in seconds since the epoch.
LIVENESS_CHECK = "sparkgang/liveness-check"

#: Karpenter and the cluster autoscaler would otherwise move a driver, which ends its job.
DO_NOT_EVICT = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}


def whose(obj: Manifest, otherwise: str) -> str:
    """The Airflow task that an object belongs to, as Airflow's UI names it."""
    labels = pods.labels(obj)
    if DAG_ID not in labels:
        return otherwise
    if SHARED_BY in labels:
        return f"{labels[DAG_ID]} (shared gang)"
    index = labels.get(MAP_INDEX, "")
    return f"{labels[DAG_ID]}.{labels.get(TASK_ID)}" + (f"[{index}]" if index else "")


def current(obj: Manifest, key: str) -> str | None:
    """``TRY_ID`` or ``TRY_NUMBER``, after any adoption."""
    return pods.annotations(obj).get(key) or pods.labels(obj).get(key)


def attempt_id(obj: Manifest) -> str:
    return pods.labels(obj)[ATTEMPT_ID]


def phase(driver: Manifest) -> str | None:
    return pods.annotations(driver).get(HANDOFF_PHASE)


def variables(driver: Manifest) -> dict[str, str]:
    """The values of the driver's variables, under the names that ``MASKED`` has for those places."""
    stated = pods.spark_container(driver).get("env") or ()
    return {f"env.{each.get('name')}": each["value"] for each in stated if "value" in each}
