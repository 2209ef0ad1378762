"""Volcano's own names."""

from airflow_provider_sparkgang.common.resources import Manifest, Resources, parse
from airflow_provider_sparkgang.kube.kinds import Kind

POD_GROUP = Kind("PodGroup", "scheduling.volcano.sh/v1beta1")
QUEUE = Kind("Queue", "scheduling.volcano.sh/v1beta1")

#: The only thing that binds a pod to a group.
GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"


def amounts(obj: Manifest | None, field: str, part: str = "spec") -> Resources:
    """Of a group or a queue. The CRDs let a negative amount in, which anyone may have written."""
    written = ((obj or {}).get(part) or {}).get(field) or {}
    return parse({name: amount for name, amount in written.items() if not str(amount).startswith("-")})
