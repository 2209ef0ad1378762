"""Boils a scheduler's recording, or a live run in the same form, down to what must be equal in both."""

import re
from collections import Counter, defaultdict

PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"
GROUP_NAME = "yunikorn.apache.org/task-group-name"

# Nothing reads these, and the simulated YuniKorn does not post them.
UNREAD_EVENTS = ("PodBindSuccessful", "TaskCompleted")

# What differs from run to run, or with the size of the cluster.
MASKS = (
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "<uid>"),
    (r"tg-\S+", "<placeholder>"),
    (r"to (node )?[\w-]*node[\w-]*$", r"to \1<node>"),
    (r"(available map\[)(?:ephemeral-storage:\d+ )?(memory:\d+) pods:\d+", r"\1\2"),
)


class Trace:
    """``facts`` only grows, so a live run can wait until it has caught up with a point of the recording."""

    def __init__(self, masks=()):
        self.facts = set()
        #: For each pod and PodGroup, the states that it went through. Placeholders are only counted.
        self.histories = defaultdict(list)
        self._masks = (*MASKS, *masks)
        self._names = {}
        self._counted = set()
        self._counts = Counter()
        self._events = []

    def add(self, line):
        if "refused" in line:
            self.note(f"{line['did']} refused: {line['refused']}")
        elif line.get("kind") == "Event":
            self._events.append(line["object"])
        elif "kind" in line:
            self._object(line["kind"], line["type"], line["object"])
        # An Event can overtake the object that it is about.
        events, self._events = self._events, []
        for event in events:
            self._event(event)

    def note(self, fact):
        for pattern, mask in self._masks:
            fact = re.sub(pattern, mask, fact)
        self.facts.add(fact)

    def placed(self):
        return {fact for fact in self.facts if re.search(r": (Pending on a node|Inqueue|\d+ placed)$", fact)}

    def _event(self, event):
        if event.get("reportingComponent") not in ("volcano", "yunikorn") or event["reason"] in UNREAD_EVENTS:
            return
        if name := self._names.get(event["involvedObject"]["uid"]):
            self.note(
                f"{name}: {event['type']} {event['reason']}/{event.get('action', '')}: {event['message']}"
            )
        else:
            self._events.append(event)

    def _object(self, kind, change, item):
        metadata, status = item["metadata"], item.get("status", {})
        owner = next((owner["name"] for owner in metadata.get("ownerReferences", ())), None)
        name = f"{kind} {metadata['name']}"
        if is_placeholder(item):
            name = f"placeholders of {owner}"
            self._placeholder(name, change, item)
        elif metadata["name"].startswith("podgroup-"):
            name = f"automatic PodGroup of {owner}"
            self.note(f"{name}: {sorted(item['spec']['minResources'].items())} in {item['spec']['queue']}")
        self._names[metadata["uid"]] = name
        for condition in status.get("conditions", ()):
            if kind == "PodGroup" or condition.get("reason") == "Unschedulable":
                self.note(f"{name}: {condition['type']}, {condition['reason']}: {condition.get('message')}")
        if counts := {key: status[key] for key in ("succeeded", "failed") if key in status}:
            self.note(f"{name}: {counts}")
        state = _state(change, item)
        if state and not is_placeholder(item) and self.histories[name][-1:] != [state]:
            self.histories[name].append(state)
            self.note(f"{name}: {state}")

    def _placeholder(self, name, change, pod):
        stages = {
            f"made for {pod['metadata']['annotations'][GROUP_NAME]}": True,
            "placed": "nodeName" in pod["spec"],
            f"failed with {pod['status'].get('reason')}": "reason" in pod["status"],
            "deleted": change == "DELETED",
        }
        for stage, reached in stages.items():
            if reached and (pod["metadata"]["uid"], stage) not in self._counted:
                self._counted.add((pod["metadata"]["uid"], stage))
                self._counts[name, stage] += 1
                self.note(f"{name}: {self._counts[name, stage]} {stage}")


def is_placeholder(item):
    return PLACEHOLDER in item["metadata"].get("annotations", {})


def _state(change, item):
    status = item.get("status", {})
    if change == "DELETED":
        return "deleted"
    if "deletionTimestamp" in item["metadata"] or "phase" not in status:
        return None
    reason = f" ({status['reason']}:{status['message']})" if "reason" in status else ""
    return status["phase"] + reason + (" on a node" if "nodeName" in item["spec"] else "")


_QUEUE_FIELDS = ("queuename", "status", "partition", "parent", "isLeaf", "isManaged", "sortingPolicy")
_LOAD_FIELDS = (
    "maxResource",
    "allocatedResource",
    "pendingResource",
    "maxRunningApps",
    "runningApps",
    "allocatingAcceptedApps",
)
_APPLICATION_FIELDS = ("applicationID", "queueName", "applicationState", "usedResource", "pendingResource")


def rest_essentials(body, queue):
    """Of a REST answer, what does not depend on the clock or on other queues than ``queue``."""
    if isinstance(body, list):
        return [body[0], body[-1]]  # the sandbox has one more placement rule between these
    if "queuename" in body:
        own = body["queuename"] == queue
        return {
            **{key: body.get(key) for key in _QUEUE_FIELDS + (_LOAD_FIELDS if own else ())},
            "headroom": {name: body["headroom"][name] for name in body.get("maxResource", ()) if own},
            "children": [
                rest_essentials(c, queue) for c in body.get("children", ()) if c["queuename"] == queue
            ],
        }
    if "applicationID" in body:
        return {
            **{key: body.get(key) for key in _APPLICATION_FIELDS},
            "placeholderData": sorted(body["placeholderData"], key=lambda group: group["taskGroupName"]),
            "allocations": Counter(each.get("placeholder", False) for each in body["allocations"]),
            "requests for which the queue has no room": [
                any(entry["message"] == "Not enough queue quota" for entry in each["allocationLog"])
                for each in body.get("requests", ())
            ],
        }
    return body
