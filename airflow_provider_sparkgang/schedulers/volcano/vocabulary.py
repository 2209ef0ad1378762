"""Volcano's own names."""

from airflow_provider_sparkgang.kube.kinds import Kind

POD_GROUP = Kind("PodGroup", "scheduling.volcano.sh/v1beta1")
QUEUE = Kind("Queue", "scheduling.volcano.sh/v1beta1")

#: The only thing that binds a pod to a group.
GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"
