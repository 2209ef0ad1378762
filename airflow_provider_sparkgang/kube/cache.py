"""One namespace's objects, cut down to what is read and indexed by job."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from airflow_provider_sparkgang.common import early_pods, pods
from airflow_provider_sparkgang.common.resources import Manifest
from airflow_provider_sparkgang.kube import kinds
from airflow_provider_sparkgang.kube.kinds import Kind

#: Every pod gets several of these, and none says anything that its status does not. Back ends add theirs.
ROUTINE = {"Pulling", "Pulled", "Created", "Killing"}
_METADATA = ("name", "namespace", "uid", "creationTimestamp", "deletionTimestamp")
_SPEC = (
    *("nodeName", "schedulerName", "priorityClassName", "priority", "activeDeadlineSeconds"),
    *("affinity", "imagePullSecrets", "overhead", "resources", "schedulingGates"),
)
_SHORT = 256

Listener = Callable[[Manifest], None]

_decode = msgspec.json.Decoder(Manifest).decode


class ObjectCache:
    """Holds the trimmed objects of one namespace, as JSON.

    Python's garbage collector stops the event loop for a time that grows with the number of lists and dicts,
    and passes over text. Listeners share the object that they are told of, so none may change it.
    """

    def __init__(self) -> None:
        self._objects: defaultdict[Kind, dict[str, bytes]] = defaultdict(dict)
        #: The UIDs of pods by their owner's, of Events by their object's, and of anything else by its name.
        self._index: defaultdict[Kind, dict[str, dict[str, None]]] = defaultdict(dict)
        self._listeners: dict[str, list[Listener]] = {}
        #: False for a kind whose watch is failing, and absent for one that has not been listed yet.
        self.current: dict[Kind, bool] = {}

    def all(self, kind: Kind) -> list[Manifest]:
        return list(self.each(kind))

    def each(self, kind: Kind) -> Iterator[Manifest]:
        """Returns the objects as they are now. Each is decoded when it is taken, which any thread may do."""
        return map(_decode, list(self._objects[kind].values()))

    def count(self, kind: Kind) -> int:
        return len(self._objects[kind])

    def get(self, kind: Kind, uid: str) -> Manifest | None:
        text = self._objects[kind].get(uid)
        return _decode(text) if text else None

    def under(self, kind: Kind, key: str) -> list[Manifest]:
        return [_decode(self._objects[kind][uid]) for uid in self._index[kind].get(key, ())]

    def count_under(self, kind: Kind, key: str) -> int:
        return len(self._index[kind].get(key, ()))

    def put(self, kind: Kind, obj: Manifest) -> None:
        if kind == kinds.EVENT and obj.get("reason") in ROUTINE:
            return
        obj = trim(kind, obj)
        uid = pods.uid(obj)
        self._forget(kind, uid)
        self._objects[kind][uid] = msgspec.json.encode(obj)
        for key in _keys(kind, obj):
            self._index[kind].setdefault(key, {})[uid] = None
        self._tell(kind, obj)

    def remove(self, kind: Kind, obj: Manifest) -> None:
        if self._forget(kind, pods.uid(obj)) is None:
            return
        obj = trim(kind, obj)
        obj["metadata"].setdefault("deletionTimestamp", "gone")
        self._tell(kind, obj)

    def listed(self, kind: Kind, uids: set[str]) -> None:
        for uid in self._objects[kind].keys() - uids:
            old = self._forget(kind, uid)
            if old:
                self._tell(kind, old)
        self.set_stale(kind, False)

    def set_stale(self, kind: Kind, stale: bool) -> None:
        is_current = not stale
        if self.current.get(kind) == is_current:
            return
        self.current[kind] = is_current
        everyone = {each for listeners in self._listeners.values() for each in listeners}
        for listener in everyone:
            listener({"metadata": {}})

    def drop(self, kind: Kind) -> None:
        """Forgets a kind, as if it had never been listed. No listener is told."""
        for each in (self._objects, self._index, self.current):
            each.pop(kind, None)

    def listen(self, keys: Iterable[str], listener: Listener) -> None:
        """Calls back at once with each object that concerns one of these UIDs, names or kinds.

        When a watch fails or recovers, it calls back with an empty object.
        """
        for key in keys:
            self._listeners.setdefault(key, []).append(listener)

    def stop_listening(self, keys: Iterable[str], listener: Listener) -> None:
        for key in keys:
            self._listeners[key].remove(listener)
            if not self._listeners[key]:
                del self._listeners[key]

    @contextmanager
    def listening(self, keys: Collection[str], listener: Listener) -> Iterator[None]:
        self.listen(keys, listener)
        try:
            yield
        finally:
            self.stop_listening(keys, listener)

    def _forget(self, kind: Kind, uid: str) -> Manifest | None:
        """Returns the object that was stored under this UID, if there was one."""
        old = self.get(kind, uid)
        if old is None:
            return None
        del self._objects[kind][uid]
        index = self._index[kind]
        for key in set(_keys(kind, old)):
            del index[key][uid]
            if not index[key]:
                del index[key]
        return old

    def _tell(self, kind: Kind, obj: Manifest) -> None:
        keys = {kind.name, pods.uid(obj), *_keys(kind, obj)}
        if kind == kinds.EVENT:
            about = self.get(kinds.POD, obj["about"])
            keys.update(pods.owners(about) if about else [obj["about_name"]])
        for key in keys:
            for listener in self._listeners.get(key, ()):
                listener(obj)


def _keys(kind: Kind, obj: Manifest) -> list[str]:
    if kind == kinds.POD:
        return pods.owners(obj)
    if kind == kinds.EVENT:
        return [obj["about"]]
    return [pods.name(obj)]


def trim(kind: Kind, obj: Manifest) -> Manifest:
    """Cuts an object down to what is read. Ten thousand whole pods would take several hundred megabytes."""
    if kind == kinds.POD:
        return _trim_pod(obj)
    if kind == kinds.EVENT:
        return _trim_event(obj)
    metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
    return obj | {"metadata": metadata, "kind": kind.name, "apiVersion": kind.api_version}


def _trim_event(event: Manifest) -> Manifest:
    about = event.get("involvedObject") or {}
    series = event.get("series") or {}
    at = series.get("lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime")
    return {
        **{key: event.get(key) or "" for key in ("type", "reason", "action", "message")},
        "metadata": {"uid": pods.uid(event)},
        "about": about.get("uid", ""),
        "about_name": about.get("name", ""),
        "at": pods.epoch(at) or 0,
    }


def _trim_pod(pod: Manifest) -> Manifest:
    is_driver = pods.role(pod) == "driver"
    metadata = _picked(pod["metadata"], _METADATA)
    metadata["labels"] = pods.labels(pod)
    # Each placeholder has a copy of all the task groups.
    metadata["annotations"] = {
        key: value for key, value in pods.annotations(pod).items() if is_driver or len(value) < _SHORT
    }
    metadata["ownerReferences"] = [{"uid": uid} for uid in pods.owners(pod)]
    spec = _trim_spec(pod["spec"], is_driver=is_driver)
    status = _trim_status(pod, is_driver=is_driver)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def _trim_spec(spec: Manifest, *, is_driver: bool) -> Manifest:
    kept = _picked(spec, _SPEC)
    if is_driver:
        disks = [each for each in spec.get("volumes") or () if each.get("emptyDir")]
        if disks:
            kept["volumes"] = disks
    for key in ("containers", "initContainers"):
        if spec.get(key):
            kept[key] = [_trim_container(container) for container in spec[key]]
    return kept


def _trim_status(pod: Manifest, *, is_driver: bool) -> Manifest:
    status = pod.get("status") or {}
    kept = _picked(status, ("phase", "reason", "message"))
    if is_driver:
        kept |= _picked(status, ("startTime",))
    for key in ("containerStatuses", "initContainerStatuses"):
        if status.get(key):
            kept[key] = [_picked(each, ("name", "state")) for each in status[key]]
    kept["conditions"] = [
        _picked(condition, ("type", "status", "reason", "message", "lastTransitionTime"))
        for condition in status.get("conditions") or ()
        if _is_read(condition, pod, is_driver=is_driver)
    ]
    return kept


def _is_read(condition: Manifest, pod: Manifest, *, is_driver: bool) -> bool:
    if condition["type"] == "DisruptionTarget":
        return True
    if condition["type"] == "PodScheduled":
        return is_driver or not pods.is_bound(pod) or early_pods.is_held(pod)
    return is_driver and bool(condition.get("reason"))


def _trim_container(container: Manifest) -> Manifest:
    kept = _picked(container, ("name", "image", "restartPolicy"))
    kept["resources"] = _picked(container.get("resources") or {}, ("requests", "limits"))
    if container.get("args"):
        # The first argument tells Spark's container from the others. The rest may be secrets.
        kept["args"] = container["args"][:1]
    return kept


def _picked(source: Mapping[str, Any], keys: Iterable[str]) -> Manifest:
    return {key: source[key] for key in keys if source.get(key) is not None}
