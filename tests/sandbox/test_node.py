import random
from datetime import datetime
from uuid import uuid4

import pytest

from airflow_provider_sparkgang.sandbox.admin import Refused
from airflow_provider_sparkgang.sandbox.node.logs import Log
from tests.support.sandbox_scenes import Scene, eventually


@pytest.fixture
def scene(sparkgang_sandbox, sparkgang_namespace):
    return Scene(sparkgang_sandbox, sparkgang_namespace)


def conditions(pod):
    return {condition["type"]: condition["status"] for condition in pod["status"]["conditions"]}


def test_a_pod_is_ready_after_its_init_containers_and_ends_when_told(scene):
    init = [{"name": "once", "image": "any"}, {"name": "stays", "image": "any", "restartPolicy": "Always"}]
    scene.pod("a", initContainers=init)
    pod = scene.phase("a", "Running")
    assert set(conditions(pod).values()) == {"True"}
    assert {"PodScheduled", "Initialized", "Ready"} <= conditions(pod).keys()
    assert [[*status["state"]] for status in pod["status"]["initContainerStatuses"]] == [
        ["terminated"],
        ["running"],
    ]
    scene.sandbox.finish(scene.namespace, "a", 3)
    assert conditions(scene.phase("a", "Failed"))["Ready"] == "False"
    assert scene.state("a", "terminated")["exitCode"] == 3


def test_a_failed_init_container_fails_the_pod(scene):
    scene.pod(
        "a",
        initContainers=[{"name": "i", "image": "any", "env": [{"name": "SANDBOX_EXIT_CODE", "value": "2"}]}],
    )
    assert conditions(scene.phase("a", "Failed"))["Initialized"] == "False"
    assert scene.state("a", "waiting")["reason"] == "PodInitializing"


def test_a_sidecar_keeps_the_pod_running(scene):
    scene.driver(script={"waitForExecutors": 0}, sidecars=[{"name": "proxy", "image": "any"}])
    assert scene.state("driver", "terminated")["reason"] == "Completed"
    assert scene.get("driver")["status"]["phase"] == "Running"


def test_a_pod_waits_for_its_volume_and_then_for_its_secret(scene):
    variable = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "login", "key": "key"}}}
    container = {"env": [variable], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    scene.pod("a", container, volumes=[{"name": "v", "configMap": {"name": "late"}}])
    (message,) = eventually(lambda: scene.events("FailedMount"))
    assert message == 'MountVolume.SetUp failed for volume "v" : configmap "late" not found'
    assert scene.state("a", "waiting") == {"reason": "ContainerCreating"}
    with pytest.raises(Refused, match=r"400.*is waiting to start: ContainerCreating"):
        scene.log("a")
    scene.create("configmaps", "late")
    unconfigured = {"reason": "CreateContainerConfigError", "message": 'secret "login" not found'}
    eventually(lambda: scene.state("a", "waiting") == unconfigured)
    scene.create("secrets", "login", stringData={"key": "x"})
    scene.phase("a", "Running")


def test_a_missing_image_backs_off_until_the_pod_is_deleted(scene):
    scene.pod("a", {"image": "acme/missing:1"})
    eventually(lambda: scene.state("a", "waiting")["reason"] == "ImagePullBackOff")
    assert "Error: ErrImagePull" in scene.events("Failed")
    scene.api.delete(f"{scene.core}/pods/a")
    eventually(lambda: not scene.get("a"))


@pytest.mark.parametrize(("stop_seconds", "grace", "code"), [(0, 60, 143), (600, 1, 137)])
def test_a_deleted_pod_gets_its_grace_period_and_no_more(scene, stop_seconds, grace, code):
    scene.driver(script={"workSeconds": "forever", "stopSeconds": stop_seconds})
    eventually(lambda: scene.executors("Running"))
    path = f"{scene.core}/pods/driver"
    scene.api.patch(path, {"metadata": {"finalizers": ["example.com/hold"]}})
    scene.api.delete(path, gracePeriodSeconds=grace)
    assert scene.state("driver", "terminated")["exitCode"] == code
    scene.api.patch(path, {"metadata": {"finalizers": None}})
    eventually(lambda: not scene.api.list(f"{scene.core}/pods"))


def test_pods_go_with_their_node(scene):
    name = f"node-{uuid4().hex[:8]}"
    scene.pod("a", nodeSelector={"pool": name}, tolerations=[{"key": name, "operator": "Exists"}])
    scene.sandbox.add_node(name, 1, "1Gi", {"pool": name}, [{"key": name, "effect": "NoSchedule"}])
    assert scene.phase("a", "Running")["spec"]["nodeName"] == name
    scene.sandbox.remove_node(name)
    eventually(lambda: not scene.get("a"))


def test_logs_are_followed_to_the_end_and_can_be_cut(scene):
    scene.driver(script={"logLines": 30, "workSeconds": 1.5, "log": "the end ✓"})
    scene.phase("driver", "Running", "Succeeded")
    followed = scene.log("driver", follow=True)
    assert [line for line in followed.splitlines() if line.startswith("line")] == [
        f"line {n}" for n in range(1, 31)
    ]
    assert scene.log("driver", container="main") == followed
    assert scene.log("driver", tailLines=1) == "the end ✓\n"
    assert scene.log("driver", limitBytes=20) == followed[:20]
    stamped = scene.log("driver", timestamps=True).splitlines()
    stamps = [line.split()[0] for line in stamped]
    assert stamps == sorted(set(stamps))
    assert {len(stamp.partition(".")[2]) for stamp in stamps} == {len("123456789Z")}
    second = stamps[-1][:19]
    later = scene.log("driver", timestamps=True, sinceTime=f"{second}Z").splitlines()
    assert later == [line for line in stamped if line >= second] != stamped


async def test_a_log_is_entered_at_the_right_line(tmp_path):
    draw, log = random.Random(1), Log(tmp_path, "a")
    for _ in range(60):
        log.write("x" * draw.choice([0, 1, 80, 5000]))
    lines = (tmp_path / "a.log").read_bytes().splitlines(keepends=True)
    for index, line in enumerate(lines):
        since = int(datetime.fromisoformat(f"{line[:19].decode()}Z").timestamp()) * 10**9 + int(line[20:29])
        tail = draw.randrange(70)
        chunks = [chunk async for chunk in log.read(log.position(tail=tail, since=since), follow=False)]
        assert b"".join(chunks) == b"".join(lines[max(index, len(lines) - tail) :])
