"""What a pod's JSON says about where the pod is in its life."""

from datetime import datetime

from airflow_provider_sparkgang.common.resources import Manifest

APPLICATION_LABEL = "spark-app-selector"
ROLE_LABEL = "spark-role"
EXECUTOR_LABEL = "spark-exec-id"


def name(obj: Manifest) -> str:
    return str(obj["metadata"]["name"])


def uid(obj: Manifest) -> str:
    return str(obj["metadata"].get("uid", ""))


def labels(obj: Manifest) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("labels") or {}


def annotations(obj: Manifest) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("annotations") or {}


def owners(obj: Manifest) -> list[str]:
    return [owner["uid"] for owner in obj["metadata"].get("ownerReferences") or ()]


def owned_by(pod: Manifest) -> Manifest:
    """The metadata with which an object is deleted when this pod is."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name(pod), "uid": uid(pod), "controller": True}
    return {"ownerReferences": [owner]}


def role(pod: Manifest) -> str | None:
    return labels(pod).get(ROLE_LABEL)


def executor_number(pod_name: str) -> int:
    """Spark ends an executor's name with its id. Any other name gives 0."""
    number = pod_name.rpartition("-")[2]
    return int(number) if number.isdecimal() and len(number) < 12 else 0


def epoch(timestamp: str | None) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else None


def created_at(obj: Manifest) -> float:
    return epoch(obj["metadata"].get("creationTimestamp")) or 0


def is_deleting(obj: Manifest) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def phase(obj: Manifest) -> str:
    return str((obj.get("status") or {}).get("phase", ""))


def is_finished(pod: Manifest) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def is_live(pod: Manifest) -> bool:
    return not is_finished(pod) and not is_deleting(pod)


def bound_at(pod: Manifest) -> float:
    """For a pod that has a node."""
    return epoch(condition(pod, "PodScheduled").get("lastTransitionTime")) or created_at(pod)


def is_bound(pod: Manifest) -> bool:
    return bool(pod["spec"].get("nodeName"))


def condition(pod: Manifest, kind: str) -> Manifest:
    conditions = (pod.get("status") or {}).get("conditions") or ()
    return next((found for found in conditions if found["type"] == kind), {})


def spark_container(pod: Manifest) -> Manifest:
    """A template can rename it and a webhook can put others after it, but its arguments give it away."""
    containers: list[Manifest] = pod["spec"]["containers"]
    for container in containers:
        if container.get("name") == f"spark-kubernetes-{role(pod)}":
            return container
    return next((each for each in containers if (each.get("args") or [None])[0] == role(pod)), containers[-1])


def spark_state(pod: Manifest, state: str) -> Manifest | None:
    """The details of ``running``, ``waiting`` or ``terminated``, if Spark's container is in that state."""
    wanted = spark_container(pod)["name"]
    for status in (pod.get("status") or {}).get("containerStatuses") or ():
        if status["name"] == wanted:
            details: Manifest | None = (status.get("state") or {}).get(state)
            return details
    return None


def has_started(pod: Manifest) -> bool:
    return spark_state(pod, "running") is not None or spark_state(pod, "terminated") is not None


def has_ended(pod: Manifest) -> bool:
    """A sidecar keeps the pod Running after Spark has exited."""
    return is_finished(pod) or spark_state(pod, "terminated") is not None


def is_running(pod: Manifest) -> bool:
    return has_started(pod) and not has_ended(pod)


def has_running_container(pod: Manifest) -> bool:
    statuses = (pod.get("status") or {}).get("containerStatuses") or ()
    return any("terminated" not in (each.get("state") or {}) for each in statuses)


def obstacles(pod: Manifest) -> list[tuple[str, str]]:
    """The reason and message of each container that waits for more than its turn."""
    status = pod.get("status") or {}
    statuses = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    waits = [(each.get("state") or {}).get("waiting") or {} for each in statuses]
    return [
        (wait["reason"], wait.get("message", ""))
        for wait in waits
        if wait.get("reason") not in (None, "ContainerCreating", "PodInitializing")
    ]
