"""One real Airflow with the FAB auth manager. Its API server reads the cluster through a proxy."""

import json
import os
import shutil
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import urllib3

from airflow_provider_sparkgang.sandbox.local_airflow import USER, LocalAirflow
from tests.support.fault_proxy import FaultProxy
from tests.support.pages import Page
from tests.support.spaces import Space

FAB = Path(sys.prefix) / "fab"
#: Its + and its colons must survive the way from Airflow's UI to the tab.
RUN_ID = "manual__2027-01-15T08:00:00+00:00"
_UI = (
    "Website",
    "Plugins",
    "DAG Runs",
    "DAG Versions",
    "DAG Code",
    "DAG Warnings",
    "DAG Dependencies",
    "HITL Detail",
)
#: By the name of the user, what they may read.
RIGHTS = {
    "analyst": (*_UI, "DAG:sales", "Task Instances", "XComs"),
    "without_xcoms": (*_UI, "DAG:sales", "Task Instances"),
    "without_tasks": (*_UI, "DAG:sales", "XComs"),
    "without_dags": (*_UI, "Task Instances", "XComs"),
}


@dataclass
class Site:
    airflow: LocalAirflow
    space: Space
    proxy: FaultProxy
    tokens: dict = field(default_factory=dict)
    other_spaces: list = field(default_factory=list)

    def request(self, user, path, method="GET", body=None):
        headers = {"Authorization": f"Bearer {self.tokens[user]}"} if user else {}
        url = self.airflow.url + path
        return urllib3.request(method, url, headers=headers, json=body, retries=False, timeout=120)

    def log_in(self, user):
        login = {"username": user, "password": self.airflow.password}
        self.tokens[user] = self.request(None, "/auth/token", "POST", login).json()["access_token"]

    def tab(self, dag_id, task_id, index=-1, run_id=RUN_ID):
        return f"/sparkgang/dags/{dag_id}/tasks/{task_id}/{index}/runs/{quote(run_id)}"

    def read(self, user, path):
        reply = self.request(user, path)
        assert reply.status == 200, reply.data
        return Page(reply.data.decode())

    def new_space(self):
        """Returns another namespace for the tasks and the pages. Its pods are deleted after the last test."""
        space = _new_space(self.space.sandbox)
        for plural in ("roles", "rolebindings"):
            path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{{}}/{plural}"
            for each in space.api.get(path.format(self.space.namespace))["items"]:
                if each["metadata"]["name"].endswith(("-airflow", "-pages")):
                    copy = each | {"metadata": {"name": each["metadata"]["name"]}}
                    space.api.create(path.format(space.namespace), copy)
        self.other_spaces.append(space)
        return space

    def start(self, dag_id, space=None, run_id=RUN_ID):
        self.airflow.wait(lambda: self.airflow.api.knows(dag_id), f"the DAG {dag_id}")
        conf = {"namespace": (space or self.space).namespace}
        body = {"dag_run_id": run_id, "logical_date": None, "conf": conf}
        assert self.airflow.api.request("POST", f"/dags/{dag_id}/dagRuns", body)

    def visit(self, browser, path="/", user=USER):
        """Opens a path in the browser as that user, without the way through the login form."""
        browser.context.add_cookies([{"name": "_token", "value": self.tokens[user], "url": self.airflow.url}])
        browser.goto(self.airflow.url + path)

    def until_says(self, path, text, user=USER):
        self.airflow.wait(lambda: text in self.request(user, path).data.decode(), repr(text), pause=1)


def _new_space(sandbox):
    return Space(sandbox, sandbox.create_namespace(f"pages-{uuid.uuid4().hex[:8]}"))


def _connection(kubeconfig):
    return json.dumps({"conn_type": "kubernetes", "extra": {"kube_config_path": kubeconfig}})


def _add_users(site):
    site.log_in(USER)
    for name, resources in RIGHTS.items():
        actions = [{"action": {"name": "can_read"}, "resource": {"name": each}} for each in resources]
        user = dict.fromkeys(("username", "first_name", "last_name"), name) | {"roles": [{"name": name}]}
        for kind, body in (
            ("roles", {"name": name, "actions": actions}),
            ("users", user | {"email": f"{name}@example.com", "password": site.airflow.password}),
        ):
            reply = site.request(USER, f"/auth/fab/v1/{kind}", "POST", body)
            assert reply.status == 200, reply.data
        site.log_in(name)


@pytest.fixture(scope="package")
def site(tmp_path_factory, sparkgang_sandbox):
    """`payroll.wages` holds the queue, `sales.load[0]` waits for it, and `sales.refused` has failed."""
    assert (FAB / "installed").exists(), "`make test` installs the FAB auth manager."
    space = _new_space(sparkgang_sandbox)
    space.queue("volcano", cpu=3, memory="8Gi")
    env = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(FAB), os.environ.get("PYTHONPATH")])),
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        "AIRFLOW__FAB__AUTH_RATE_LIMITED": "false",
        "AIRFLOW__SPARKGANG__HISTORY_SERVER_URL": "https://history.example.com/{application_id}",
    }
    home, dags = tmp_path_factory.mktemp("airflow"), Path(__file__).with_name("dags")
    reader = SimpleNamespace(**vars(space) | {"kubeconfig": space.account("pages", "ui")})
    with (
        FaultProxy(reader) as proxy,
        LocalAirflow(home, dags, space.kubeconfig, env, components=()) as airflow,
    ):
        names = ("--username", USER, "--firstname", USER, "--lastname", USER, "--email", "admin@example.com")
        airflow.command("users", "create", "--role", "Admin", "--password", airflow.password, *names)
        airflow.start("api-server", env={"AIRFLOW_CONN_KUBERNETES_DEFAULT": _connection(proxy.kubeconfig)})
        for component in ("dag-processor", "scheduler", "triggerer"):
            airflow.start(component)
        site = Site(airflow, space, proxy)
        airflow.wait(lambda: airflow.api.knows("sales"), "the DAG that the users may read")
        _add_users(site)
        site.start("payroll")
        site.until_says(site.tab("payroll", "wages"), "with 1 executor")
        site.start("sales")
        site.until_says(site.tab("sales", "load", 0), "1st in line")
        site.until_says(site.tab("sales", "refused"), "QuotaTooSmall")
        yield site
    for each in (space, *site.other_spaces):
        each.api.delete(each.path("pods"), gracePeriodSeconds=0)


@pytest.fixture(scope="package")
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("The Spark pages were not tested in a browser, since chromium is not on the PATH.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def browser(chromium):
    """A page in Chromium. It fails the test if the Spark pages ask another host, or have an error."""
    problems = []

    def check(request):
        if "/sparkgang/" in request.frame.url and not request.url.startswith("http://127.0.0.1:"):
            problems.append(request.url)

    def check_message(said):
        # Some tests make a refresh fail.
        is_of_network = said.text.startswith("Failed to load resource")
        if said.type == "error" and "/sparkgang/" in said.location["url"] and not is_of_network:
            problems.append(said.text)

    def check_exception(error):
        if "/sparkgang/" in (error.stack or ""):
            problems.append(error.stack)

    page = chromium.new_page(color_scheme="light", timezone_id="UTC")
    page.set_default_timeout(120_000)
    page.on("request", check)
    page.on("dialog", problems.append)
    page.on("console", check_message)
    page.on("pageerror", check_exception)
    yield page
    page.close()
    assert not problems
