"""Our sizes and objects against those that real Spark made."""

import json
import re

import pytest

from airflow_provider_sparkgang.spark import properties
from airflow_provider_sparkgang.spark.executor import executor_pod
from airflow_provider_sparkgang.spark.names import Names
from airflow_provider_sparkgang.spark.sizing import initial_executors, size_job
from airflow_provider_sparkgang.values.resources import pod_resources
from tests.spark.jobs import TOKEN, K, job, objects, recording, refusal

CASES = recording("sizing-cases")
SUBMISSIONS = recording("spark-submit-objects")
SETTINGS = ("application", "java_class", "conf", "driver_pod_template", "executor_pod_template")

#: What the API server adds to an object that it stores.
DEFAULTS = {
    "clusterIPs": ["None"],
    "defaultMode": 420,
    "dnsPolicy": "ClusterFirst",
    "enableServiceLinks": True,
    "finalizers": ["kubernetes.io/pvc-protection"],
    "imagePullPolicy": "Always",
    "internalTrafficPolicy": "Cluster",
    "ipFamilies": ["IPv4"],
    "ipFamilyPolicy": "SingleStack",
    "policyTypes": ["Ingress"],
    "preemptionPolicy": "PreemptLowerPriority",
    "priority": 0,
    "protocol": "TCP",
    "resources": {},
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "serviceAccount": "default",
    "serviceAccountName": "default",
    "sessionAffinity": "None",
    "terminationGracePeriodSeconds": 30,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "type": "ClusterIP",
    "volumeMode": "Filesystem",
}


def settings_of(case):
    return {name: case.get(name) for name in SETTINGS}


def sizes(pod):
    return {side: pod_resources(pod["spec"], side) for side in ("requests", "limits")}


@pytest.mark.parametrize("case", [c for c in CASES if "error" not in c["expect"]], ids=lambda c: c["id"])
def test_sizes_are_those_of_the_pods_that_spark_created(case):
    built = job(**settings_of(case), spark_version=case["spark_version"])
    sizing, expected = size_job(built), case["expect"]
    assert sizing.executors == initial_executors(built.conf) == expected["executors"]
    pods = {"driver": objects(built).pod, "executor": executor_pod(built, Names.of(built, TOKEN))}
    for role in pods.keys() & expected.keys():
        size = getattr(sizing, role)
        assert {"requests": size.requests, "limits": size.limits} == expected[role] == sizes(pods[role])


@pytest.mark.parametrize("case", [c for c in CASES if "error" in c["expect"]], ids=lambda c: c["id"])
def test_what_spark_refused_or_died_of_is_refused_by_the_name_of_a_setting(case):
    message = refusal(**settings_of(case), spark_version=case["spark_version"])
    assert any(key in message for key in case["conf"])


def is_token_mount(item):
    return isinstance(item, dict) and item.get("name", "").startswith("kube-api-access")


def comparable(value):
    """Without generated names, and without what the API server or the owner's UID decide."""
    if isinstance(value, str):
        value = re.sub(r"(my|sizing)(-[0-9a-f]{16})?-(?=driver|policy)", "PREFIX-", value)
        return re.sub(r"[0-9a-f]{32}|[0-9a-f]{16}|[0-9a-f]{8}-[0-9a-f-]{27}", "RANDOM", value)
    if isinstance(value, list):
        return [comparable(item) for item in value if not is_token_mount(item)]
    if not isinstance(value, dict):
        return value
    if "spark.properties" in value:
        conf = properties.load(value["spark.properties"])
        assert conf.pop("spark.app.submitTime").isdigit()
        conf.pop(f"{K}driver.podTemplateFile", None)
        value = value | {"spark.properties": conf}
    if "podspec-configmap-key" in value:
        return json.loads(value["podspec-configmap-key"])
    kept = {
        key: item
        for key, item in value.items()
        if key not in ("uid", "ownerReferences", "tolerations") and DEFAULTS.get(key, ...) != item
    }
    return {key: comparable(item) for key, item in kept.items() if key != "volumeMounts" or comparable(item)}


@pytest.mark.parametrize("version", SUBMISSIONS)
@pytest.mark.parametrize("kind", ["minimal", "rich"])
def test_the_drivers_objects_equal_those_of_spark_submit(version, kind):
    case, recorded = SUBMISSIONS[version][kind]["case"], SUBMISSIONS[version][kind]["objects"]
    common = {
        f"{K}submission.waitAppCompletion": "false",
        f"{K}allocation.batch.size": "100",
        "spark.ui.enabled": "false",
    }
    built = job(
        **settings_of(case),
        name="sizing",
        image="spark:test",
        namespace=recorded[0]["metadata"]["namespace"],
        spark_version=version,
        defaults=common,
        environ={"SPARK_USER": "root"},
    )
    made = objects(built)

    def by_name(manifests):
        return {(each["kind"], each["metadata"]["name"]): each for each in map(comparable, manifests)}

    assert by_name([made.pod, *made.dependents]) == by_name(recorded)
    assert made.dependents[-1]["metadata"]["name"] == Names.of(built, TOKEN).config_map
    assert not any("ownerReferences" in each["metadata"] for each in made.dependents)
