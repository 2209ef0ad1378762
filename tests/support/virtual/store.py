"""The objects of the in-memory API server: versions, admission, deletion and garbage collection.

A stored object never changes. Each write makes a new one, which shares what is the same.
"""

import itertools
import operator
import re
import time
from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

from kubernetes.utils import parse_quantity

from tests.support.virtual.clock import EPOCH

NAMESPACE = "spark"
KINDS = {
    "pods": ("Pod", "v1"),
    "configmaps": ("ConfigMap", "v1"),
    "services": ("Service", "v1"),
    "secrets": ("Secret", "v1"),
    "persistentvolumeclaims": ("PersistentVolumeClaim", "v1"),
    "events": ("Event", "v1"),
    "nodes": ("Node", "v1"),
    "resourcequotas": ("ResourceQuota", "v1"),
    "leases": ("Lease", "coordination.k8s.io/v1"),
    "networkpolicies": ("NetworkPolicy", "networking.k8s.io/v1"),
    "priorityclasses": ("PriorityClass", "scheduling.k8s.io/v1"),
    "podgroups": ("PodGroup", "scheduling.volcano.sh/v1beta1"),
    "queues": ("Queue", "scheduling.volcano.sh/v1beta1"),
}
_COUNTED = ("pods", "configmaps")
_COLLECTOR_SECONDS = 0.3
_QUOTA_SECONDS = 0.5
_EVENT_SECONDS = 3600


class StatusError(Exception):
    def __init__(self, code, reason, message):
        super().__init__(message)
        self.code = code
        failure = {"status": "Failure", "message": message, "reason": reason, "code": code}
        self.status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, **failure}


class Change(NamedTuple):
    version: int
    at: float
    #: Either is None if the object was created or removed.
    old: dict | None
    new: dict | None


def qualified(resource):
    group = KINDS[resource][1].rpartition("/")[0]
    return f"{resource}.{group}" if group else resource


def merged(obj, patch):
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    result = dict(obj) if isinstance(obj, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


@cache
def amount(quantity):
    return float(parse_quantity(quantity))


def requests(pod):
    total = Counter()
    for container in pod["spec"]["containers"]:
        total.update({name: amount(each) for name, each in container["resources"]["requests"].items()})
    return total


def is_finished(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def name_of(obj):
    return obj["metadata"]["name"]


def labels_of(obj):
    return obj["metadata"].get("labels", {})


def owned_by(pod):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": pod["metadata"]["uid"]}
    return [{**owner, "controller": True}]


@cache
def selector(labels, fields):
    """A test of an object."""
    tests, bounds = [], []
    for term in re.findall(r"(?:[^,(]|\([^)]*\))+", labels):
        if match := re.fullmatch(r"\s*(\S+) (in|notin) \((.*)\)", term):
            tests.append((match[1], {each.strip() for each in match[3].split(",")}, match[2] == "in"))
        elif match := re.fullmatch(r"(.*)([<>])(\d+)", term):
            bounds.append((match[1], operator.gt if match[2] == ">" else operator.lt, int(match[3])))
        elif match := re.fullmatch(r"(.*?)(!=|==?)(.*)", term):
            tests.append((match[1], {match[3]}, match[2] != "!="))
        else:
            tests.append((term.lstrip("!"), {None}, term.startswith("!")))
    paths = [re.fullmatch(r"(.*?)(!=|==?)(.*)", term).groups() for term in fields.split(",") if term]

    def field(obj, path):
        for key in path.split("."):
            obj = obj.get(key) or {}
        return obj or ""

    return lambda obj: (
        all((labels_of(obj).get(key) in values) == wanted for key, values, wanted in tests)
        and all(compare(int(labels_of(obj).get(key, bound)), bound) for key, compare, bound in bounds)
        and all((field(obj, path) == value) == (sign != "!=") for path, sign, value in paths)
    )


class Store:
    """It has one namespace."""

    def __init__(self, clock, skew=0):
        #: `skew` is by how many seconds the cluster's clocks are ahead of Airflow's.
        self.clock, self.skew = clock, skew
        self.version = 1000
        self.objects = {resource: {} for resource in KINDS}
        self.changes = defaultdict(list)
        #: By resource: functions of a `Change`.
        self.listeners = defaultdict(list)
        #: Functions of a pod that is to be created and of whether that is a dry run. They may raise.
        self.webhooks = []
        #: Functions of the resource, the object and who asks, called before a deletion.
        self.on_delete = []
        #: Each pod that a quota refused: when, and the message.
        self.over_quota = []
        self._numbers = itertools.count(1)

    def timestamp(self, offset=0):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(EPOCH + self.clock.now + self.skew + offset))

    def all(self, resource):
        return list(self.objects[resource].values())

    def get(self, resource, name):
        if name not in self.objects[resource]:
            raise StatusError(404, "NotFound", f'{qualified(resource)} "{name}" not found')
        return self.objects[resource][name]

    def latest(self, resource, obj):
        """None if it is gone."""
        found = self.objects[resource].get(name_of(obj))
        return found if found and found["metadata"]["uid"] == obj["metadata"]["uid"] else None

    def create(self, resource, obj, *, dry_run=False):
        number, (kind, api_version) = next(self._numbers), KINDS[resource]
        metadata = {
            "name": f"{obj['metadata'].get('generateName')}{number:05x}",
            **({} if resource in ("nodes", "queues", "priorityclasses") else {"namespace": NAMESPACE}),
            **obj["metadata"],
            "uid": f"00000000-0000-4000-8000-{number:012x}",
            "creationTimestamp": self.timestamp(),
        }
        obj = {**obj, "kind": kind, "apiVersion": api_version, "metadata": metadata}
        if resource == "podgroups":
            obj["spec"] = {"queue": "default", **obj["spec"]}
        if resource == "pods":
            obj["spec"] = {"schedulerName": "default-scheduler", **obj["spec"]}
            obj["status"] = {"phase": "Pending"}
            obj["spec"]["priority"] = self._priority(obj)
            if dry_run:  # only preflight looks for the token that admission mounts
                token = {"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
                obj["spec"]["containers"] = [
                    each | {"volumeMounts": [*each.get("volumeMounts", ()), token]}
                    for each in obj["spec"]["containers"]
                ]
            for webhook in self.webhooks:
                webhook(obj, dry_run)
        if resource in _COUNTED:
            self._charge(resource, obj, dry_run)
        if name_of(obj) in self.objects[resource]:
            raise StatusError(409, "AlreadyExists", f'{qualified(resource)} "{name_of(obj)}" already exists')
        return obj if dry_run else self._write(resource, None, obj)

    def patch(self, resource, name, patch):
        old = self.get(resource, name)
        new = merged(old, _as_merge_patch(old, patch) if isinstance(patch, list) else patch)
        _check_size(new)
        if new["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"]:
            advice = "please apply your changes to the latest version and try again"
            raise _conflict(resource, name, f"the object has been modified; {advice}")
        if (uid := new["metadata"]["uid"]) != old["metadata"]["uid"]:
            problem = f'metadata.uid: Invalid value: "{uid}": field is immutable'
            raise StatusError(422, "Invalid", f'{old["kind"]} "{name}" is invalid: {problem}')
        return old if new == old else self._write(resource, old, new)

    def update(self, resource, obj, patch):
        """As a controller does it: to this very object, if it is still there."""
        return self.latest(resource, obj) and self.patch(resource, name_of(obj), patch)

    def delete(self, resource, name, by, *, preconditions=None, grace=None):
        obj = self.get(resource, name)
        for key, title in (("uid", "UID"), ("resourceVersion", "ResourceVersion")):
            if (wanted := (preconditions or {}).get(key)) not in (None, actual := obj["metadata"][key]):
                problem = f"{title} in precondition: {wanted}, {title} in object meta: {actual}"
                raise _conflict(resource, name, f"Precondition failed: {problem}")
        for listener in self.on_delete:
            listener(resource, obj, by)
        if resource == "pods":
            grace = (30 if grace is None else grace) * ("nodeName" in obj["spec"] and not is_finished(obj))
            if "deletionTimestamp" not in obj["metadata"]:
                deleting = {"deletionTimestamp": self.timestamp(grace), "deletionGracePeriodSeconds": grace}
                obj = self.patch(resource, name, {"metadata": deleting})
            if grace:
                return obj
        return self._write(resource, obj, None)

    def discard(self, resource, obj, by, **options):
        if self.latest(resource, obj):
            self.delete(resource, name_of(obj), by, **options)

    def event(self, about, reason, message, kind="Normal"):
        involved = {"kind": about["kind"], "name": name_of(about), "uid": about["metadata"]["uid"]}
        event = {"type": kind, "reason": reason, "message": message, "lastTimestamp": self.timestamp()}
        metadata = {"generateName": f"{name_of(about)}."}
        stored = self.create("events", {"metadata": metadata, "involvedObject": involved, **event})
        self.clock.after(_EVENT_SECONDS, self.discard, "events", stored, "etcd")

    def add_quota(self, hard):
        """Of `pods`, `count/pods`, `configmaps`, `requests.cpu` and `requests.memory`."""
        self.create("resourcequotas", {"metadata": {"name": "team"}, "spec": {"hard": hard}})
        self._recount()

    def _write(self, resource, old, new):
        self.version += 1
        last = new or old
        last = {**last, "metadata": {**last["metadata"], "resourceVersion": str(self.version)}}
        if new:
            self.objects[resource][name_of(last)] = last
        else:
            del self.objects[resource][name_of(last)]
        change = Change(self.version, self.clock.now, old if new else last, new and last)
        self.changes[resource].append(change)
        for listener in list(self.listeners[resource]):
            listener(change)
        if last["metadata"].get("ownerReferences") if new else resource == "pods":
            self.clock.after(_COLLECTOR_SECONDS, self._collect)
        frees_quota = (
            not new if resource == "configmaps" else resource == "pods" and (not new or is_finished(new))
        )
        if frees_quota and self.objects["resourcequotas"]:
            self.clock.after(_QUOTA_SECONDS, self._recount)
        return last

    def _collect(self):
        present = {pod["metadata"]["uid"] for pod in self.all("pods")}
        for resource in KINDS:
            for obj in self.all(resource) if resource != "events" else ():
                owners = {each["uid"] for each in obj["metadata"].get("ownerReferences", ())}
                if owners and not owners & present and "deletionTimestamp" not in obj["metadata"]:
                    self.discard(resource, obj, "garbage collector")

    def _priority(self, pod):
        name, refused = pod["spec"].get("priorityClassName"), f'pods "{name_of(pod)}" is forbidden: '
        if name and name not in self.objects["priorityclasses"]:
            raise StatusError(403, "Forbidden", f"{refused}no PriorityClass with name {name} was found")
        value = self.objects["priorityclasses"][name]["value"] if name else 0
        if (stated := pod["spec"].get("priority", value)) != value:
            problem = (
                f"the integer value of priority ({stated}) must not be provided in pod spec; priority "
                f"admission controller computed {value} from the given PriorityClass name"
            )
            raise StatusError(403, "Forbidden", refused + problem)
        return value

    def _charge(self, resource, obj, dry_run):
        for quota in self.all("resourcequotas"):
            hard, cost = quota["spec"]["hard"], _cost([obj])
            used = {name: amount(each) for name, each in quota["status"]["used"].items()}
            charged = [name for name in sorted(hard) if cost[name]]
            if over := [name for name in charged if used[name] + cost[name] > amount(hard[name])]:
                requested, taken, limited = (
                    ",".join(f"{name}={each[name]}" for name in over)
                    for each in (_quantities(cost, hard), quota["status"]["used"], hard)
                )
                numbers = f"requested: {requested}, used: {taken}, limited: {limited}"
                message = (
                    f'{resource} "{name_of(obj)}" is forbidden: exceeded quota: {name_of(quota)}, {numbers}'
                )
                self.over_quota += [] if dry_run else [(self.clock.now, message)]
                raise StatusError(403, "Forbidden", message)
            if charged and not dry_run:
                cost.update(used)
                self.update("resourcequotas", quota, {"status": {"used": _quantities(cost, hard)}})

    def _recount(self):
        cost = _cost(obj for resource in _COUNTED for obj in self.all(resource))
        for quota in self.all("resourcequotas"):
            hard = quota["spec"]["hard"]
            self.update("resourcequotas", quota, {"status": {"hard": hard, "used": _quantities(cost, hard)}})


def _as_merge_patch(old, operations):
    """RFC 6902, for values that are text."""
    patch = {}
    for each in operations:
        *parents, key = (part.replace("~1", "/") for part in each["path"].split("/")[1:])
        stored, changes = old, patch
        for parent in parents:
            stored, changes = stored.get(parent, {}), changes.setdefault(parent, {})
        is_missing = key not in stored and each["op"] != "add"
        if is_missing or (each["op"] == "test" and stored[key] != each["value"]):
            raise StatusError(
                422, "Invalid", "the server rejected our request due to an error in our request"
            )
        changes[key] = each.get("value")
    return patch


def _check_size(obj):
    if sum(map(len, obj.get("data", {}).values())) > 2**20:
        problem = "[]: Too long: may not be more than 1048576 bytes"
        raise StatusError(422, "Invalid", f'ConfigMap "{name_of(obj)}" is invalid: {problem}')


def _cost(objects):
    cost = Counter()
    for obj in objects:
        cost.update(["count/pods" if obj["kind"] == "Pod" else "configmaps"])
        if obj["kind"] == "Pod" and not is_finished(obj):
            cost.update({"pods": 1, **{f"requests.{name}": each for name, each in requests(obj).items()}})
    return cost


def _quantities(amounts, names):
    return {name: f"{amounts[name]:.3f}".removesuffix(".000") for name in names}


def _conflict(resource, name, problem):
    return StatusError(
        409, "Conflict", f'Operation cannot be fulfilled on {qualified(resource)} "{name}": {problem}'
    )
