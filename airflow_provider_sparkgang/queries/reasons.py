"""Why a job waits, for a reader who may not know what other DAGs there are. Pure.

A task's log names those who are in its way. These reasons do not.
"""

import re

from airflow_provider_sparkgang.job.state import WaitUntil
from airflow_provider_sparkgang.watch.status import JobStatus

#: Kubernetes names the pods that have a volume, if they are in the same namespace.
_VOLUME_USERS = re.compile(r"(?<=already used by )pod\(s\) .*")
#: Of a gang with early executors, which lets another go first.
_GANG_AHEAD = re.compile(r"(?<=waiting for ).*(?=, which is ahead)")


def of_status(status: JobStatus) -> str:
    """Returns an empty string for a job that runs."""
    if status.state == "running":
        return ""
    reason = status.waiting.text if status.waiting else status.reason
    return _VOLUME_USERS.sub("another pod", reason)


def of_pause(pause: WaitUntil) -> str:
    if pause.withdrawn:  # the stored reason says to whom it gave way, or who held its queue
        return "its gang is withdrawn before it has started, and will queue again. The task's log says why"
    return _GANG_AHEAD.sub("another gang", pause.reason)
