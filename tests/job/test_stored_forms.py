"""A task can be deferred, and a job can run, across an upgrade. So what any release stored stays readable."""

import json
import os
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

import pytest

from airflow_provider_sparkgang import SparkGangSensor, SparkGangSubmitOperator
from airflow_provider_sparkgang.common import labels
from airflow_provider_sparkgang.in_driver import last_reading, work
from airflow_provider_sparkgang.job.identity import TaskIdentity
from tests.support import stored_forms
from tests.support.dag_runs import run_task
from tests.support.polling import eventually

FOLDER = Path(__file__).parents[1] / "data" / "stored"
RELEASES = sorted(FOLDER.glob("*[0-9].json"))
KINDS = {"volcano": SparkGangSubmitOperator, "yunikorn": SparkGangSubmitOperator, "sensor": SparkGangSensor}

WRITTEN_FOR_RELEASE_0_1 = {".annotations.sparkgang/spec", ".annotations.sparkgang/spec: str"}

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)


def shape(value, path=""):
    """Each key with the type of its value, also inside JSON that is kept as text."""
    if isinstance(value, str) and value.startswith("{") and not path.endswith(labels.EXECUTOR):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        return {each for key, inner in value.items() for each in shape(inner, f"{path}.{key}")} | {path}
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return {path} if value is None else {path, f"{path}: {kind}"}


def test_what_a_task_stores_has_every_key_that_users_read_and_holds_no_secret(space):
    secrets = {"application_args": ["--password", "hush-1"], "env_vars": {"API_TOKEN": "hush-2"}}
    today = stored_forms.record(space, **secrets)
    if release := os.environ.get("SPARKGANG_FREEZE"):
        (FOLDER / f"{release}.json").write_text(json.dumps(today, indent=1) + "\n")

    assert "hush-" not in json.dumps(today)
    assert RELEASES
    for file in RELEASES:
        for name, stored in json.loads(file.read_text()).items():
            assert shape(stored["xcom"]) - shape(today[name]["xcom"]) == set()
            assert shape(stored["driver"]) - shape(today[name]["driver"]) <= WRITTEN_FOR_RELEASE_0_1


def thawed(release, name, space):
    text = release.read_text().replace("KUBECONFIG", space.kubeconfig).replace("NAMESPACE", space.namespace)
    return json.loads(text)[name]


def resumed(kind, step):
    class Resumed(kind):
        def execute(self, context):
            return step(self, context)

    return Resumed


@each_release
@pytest.mark.parametrize("name", KINDS)
def test_a_stored_event_gives_the_stored_xcom(space, release, name):
    stored = thawed(release, name, space)
    kind = resumed(
        KINDS[name], lambda task, context: getattr(task, stored["method"])(context, stored["event"])
    )

    task = run_task(space, kind, application="any")

    key = "failure" if name == "yunikorn" else "return_value"
    expected, found = dict(stored["xcom"][key]), task.xcom[key]
    usage = dict(expected.pop("usage", None) or {})  # which has gained keys and sentences since
    for sentence in usage.pop("not_measured", ()):
        assert sentence in found["usage"]["not_measured"]
    for role in usage.keys() & {"driver", "executor"}:
        assert usage.pop(role).items() <= found["usage"][role].items()
    assert usage.items() <= (found.get("usage") or {}).items()
    assert expected.items() <= found.items()


@each_release
@pytest.mark.parametrize("name", KINDS)
def test_a_stored_trigger_follows_a_driver_with_the_stored_marks_to_its_end(space, release, name):

    stored = thawed(release, name, space)
    path, arguments = stored["trigger"]
    state = arguments["ticket"]
    app = state.get("subject") or state["wait"]["app"]
    env = [{"name": "SANDBOX_WORK_SECONDS", "value": "0"}]
    spec = {"restartPolicy": "Never", "schedulerName": app["scheduler"], "nodeName": "node-1"}
    spec["containers"] = [{"name": "spark-kubernetes-driver", "image": "any", "env": env}]
    driver = space.create("pods", "", metadata={"name": app["driver"], **stored["driver"]}, spec=spec)
    app["driver_uid"] = driver["metadata"]["uid"]
    for key in ("deadline", "queue_deadline"):
        state[key] = state[key] and 1e10
    eventually(lambda: space.drivers()[0]["status"]["phase"] == "Succeeded")
    [found] = space.command("sweep")[1]["jobs"]
    assert found["application_id"] == app["application_id"]
    assert space.hook().status(found["application_id"], namespace=space.namespace)["state"] == "succeeded"

    def defer(task, _):
        task.defer(trigger=resolve_name(path)(**arguments), method_name=stored["method"])

    task = run_task(space, resumed(KINDS[name], defer), application="any")

    assert task.result["driver_pod"] == app["driver"]


@each_release
def test_a_retry_after_an_upgrade_looks_for_the_label_that_its_predecessor_wrote(release):
    driver = json.loads(release.read_text())["volcano"]["driver"]

    owner = TaskIdentity(**json.loads(driver["annotations"][labels.IDS]))

    assert owner.task_key == driver["labels"][labels.TASK_KEY]


def test_every_mark_keeps_its_name():
    """Also those that only some jobs get, which the stored runs lack."""
    names = {value for key, value in vars(labels).items() if key.isupper() and isinstance(value, str)}
    of_0_1 = ("map-index", "detached", "verdict", "log-cursor")
    of_0_2 = ("skipped-checks", "masked", "too-little-memory", "usage", "priority", "liveness-check")
    of_0_3 = (
        *("swept-at", "shared-by", "work", "starting", "waiting-since", "min-executors", "certain-secrets"),
        *("released", "run-unknown", "shared-driver", "waits-for", "has-turn", "last-reading", "serving"),
    )
    names |= {last_reading.ANNOTATION, work.SERVING, work.WANTED, work.STATE}
    assert {f"sparkgang/{name}" for name in (*of_0_1, *of_0_2, *of_0_3)} <= names
    assert {f"{prefix}.sparkgang/" for prefix in ("log", "done", "work", "state")} <= names
