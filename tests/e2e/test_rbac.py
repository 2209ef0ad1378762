"""What the docs say of the manifests in docs/rbac, asked of a real API server that has them applied.

The jobs in airflow_components/ run with exactly the workers' and the triggerer's rights.
"""

import uuid

import pytest
import yaml

from tests.support.polling import eventually
from tests.support.spaces import RBAC

WORKER, TRIGGERER, PAGES = "airflow-worker", "airflow-triggerer", "airflow-api-server"
READS = ("get", "list", "watch")
WRITES = ("create", "update", "patch", "delete", "deletecollection")
VOLCANO, KUEUE = "scheduling.volcano.sh", "kueue.x-k8s.io"
LEDGER = "sparkgang-ledger"


class Installation:
    """The files as a user applies them, in namespaces of this test's own."""

    def __init__(self, sandbox, *files):
        self._api, suffix = sandbox.api, uuid.uuid4().hex[:8]
        self.spark, self._airflow = sandbox.create_namespace(f"rbac-{suffix}"), f"airflow-{suffix}"
        self.rules = []
        for file in files:
            text = (RBAC / f"{file}.yaml").read_text()
            text = text.replace("namespace: spark", f"namespace: {self.spark}")
            text = text.replace("namespace: airflow", f"namespace: {self._airflow}")
            for document in yaml.safe_load_all(text):
                self._apply(document, suffix)

    def _apply(self, document, suffix):
        for named in (document["metadata"], document.get("roleRef", {"name": ""})):
            named["name"] += f"-{suffix}"
        home = f"/namespaces/{self.spark}" if "namespace" in document["metadata"] else ""
        self._api.create(f"/apis/rbac.authorization.k8s.io/v1{home}/{document['kind'].lower()}s", document)
        self.rules += document.get("rules", [])

    def may(self, account, verb, resource, group="", name="", *, everywhere=False):
        resource, _, subresource = resource.partition("/")
        attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        attributes |= {"name": name, "namespace": "" if everywhere else self.spark}
        spec = {"user": f"system:serviceaccount:{self._airflow}:{account}", "resourceAttributes": attributes}
        review = self._api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return review["status"]["allowed"]

    def verbs(self, account, *what, **where):
        return {verb for verb in (*READS, *WRITES) if self.may(account, verb, *what, **where)}

    def rights(self, account, **where):
        """Of all that the files grant to anyone, what this account may do."""
        granted = {
            (verb, resource, group, name)
            for rule in self.rules
            for verb in rule["verbs"]
            for resource in rule["resources"]
            for group in rule["apiGroups"]
            for name in rule.get("resourceNames", [""])
        }
        return {right for right in granted if self.may(account, *right, **where)}


@pytest.fixture(scope="module")
def everything(sparkgang_sandbox):
    installed = Installation(sparkgang_sandbox, "required", "optional", "kueue", "ui")
    # The authorizer's caches fill in order, so it knows all once it knows the last Role and ClusterRole.
    eventually(lambda: installed.may(PAGES, "get", "pods") and installed.may(PAGES, "get", "queues", VOLCANO))
    return installed


def test_the_workers_get_secrets_and_nobody_else_does(everything):
    assert everything.verbs(WORKER, "secrets") == {"get", "create", "patch", "delete"}
    assert everything.verbs(WORKER, "secrets", everywhere=True) == set()
    assert everything.verbs(TRIGGERER, "secrets") == set()
    assert everything.verbs(PAGES, "secrets") == set()


def test_the_triggerer_creates_only_pods_and_leases_and_changes_only_them_groups_and_the_ledger(everything):
    rights = everything.rights(TRIGGERER)

    assert {resource for verb, resource, *_ in rights if verb == "create"} == {"pods", "leases"}
    patched = {(resource, name) for verb, resource, _, name in rights if verb == "patch"}
    assert patched == {("pods", ""), ("leases", ""), ("podgroups", ""), ("configmaps", LEDGER)}
    assert everything.verbs(TRIGGERER, "configmaps", name="a-drivers-conf") == {"get"}
    assert not everything.may(TRIGGERER, "list", "nodes", everywhere=True)


def test_early_gangs_can_form_one_line_and_nobody_reads_the_pods_of_other_namespaces(everything):
    for account in (WORKER, TRIGGERER):
        leases = account, "leases", "coordination.k8s.io"
        assert everything.verbs(*leases) == {"create", "list", "patch", "deletecollection"}
        assert everything.verbs(*leases, everywhere=True) == {"list"}
        assert everything.verbs(account, "pods", everywhere=True) == set()


def test_the_triggerer_can_watch_and_release_a_gang_of_each_scheduler(everything):
    for resource, group in (("pods", ""), ("podgroups", VOLCANO), ("workloads", KUEUE)):
        assert everything.verbs(TRIGGERER, resource, group) >= {*READS, "delete"}
    assert everything.may(TRIGGERER, "get", "pods/proxy")


def test_the_workers_can_do_all_that_the_triggerer_does_since_they_may_have_to_wait_themselves(everything):
    for everywhere in (False, True):
        assert everything.rights(TRIGGERER, everywhere=everywhere) < everything.rights(
            WORKER, everywhere=everywhere
        )


def test_the_pages_only_read_and_outside_the_namespace_so_does_everyone(everything):
    elsewhere = [everything.rights(account, everywhere=True) for account in (WORKER, TRIGGERER)]

    for rights in (everything.rights(PAGES), *elsewhere):
        assert {verb for verb, *_ in rights} == {"get", "list"}


def test_the_workers_credentials_have_all_that_the_pages_are_given(everything):
    for everywhere in (False, True):
        assert everything.rights(PAGES, everywhere=everywhere) <= everything.rights(
            WORKER, everywhere=everywhere
        )


def test_the_required_rights_stay_in_the_namespace_and_include_no_secret(sparkgang_sandbox):
    required = Installation(sparkgang_sandbox, "required")
    eventually(lambda: required.may(TRIGGERER, "get", "pods"))

    for account in (WORKER, TRIGGERER):
        assert required.rights(account)
        assert required.rights(account, everywhere=True) == set()
        assert required.verbs(account, "secrets") == set()
