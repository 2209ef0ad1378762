"""Airflow's settings, the choice of unit tests, and the fixtures that many folders share."""

import atexit
import os
import shutil
import tempfile

import pytest

# Airflow reads its settings when it is first imported, so they are fixed here, before any test module.
_home = tempfile.mkdtemp(prefix="sparkgang-airflow-")
_creator = os.getpid()
os.environ["AIRFLOW_HOME"] = _home
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "false"
# A test that names no cluster must not reach the developer's own.
os.environ["KUBECONFIG"] = f"{_home}/no-kubeconfig"
for _name in ("AIRFLOW_CONFIG", "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", "KUBERNETES_SERVICE_HOST"):
    os.environ.pop(_name, None)


@atexit.register
def _remove_home():
    if os.getpid() == _creator:  # Airflow forks, and its children run the exit handlers too
        shutil.rmtree(_home, ignore_errors=True)


def pytest_addoption(parser):
    parser.addoption("--write-docs", action="store_true", help="rewrite the examples in docs/failures.md")


#: A test that has none of these fixtures and markers is a unit test.
_NEEDS = {"sparkgang_sandbox", "own_sandbox", "real_spark", "real_airflow", "airflow_db", "slow"}


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if _NEEDS.isdisjoint([*item.fixturenames, *(mark.name for mark in item.iter_markers())]):
            item.add_marker("unit")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Keeps unit tests quick. It is no fixture, so that it also covers fixtures of a wider scope."""

    def refuse(*_):
        pytest.fail(f"A unit test starts no cluster, JVM or database. Say what it needs: {sorted(_NEEDS)}")

    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("unit"):
            patch.setattr("airflow_provider_sparkgang.sandbox.programs.install", refuse)
            patch.setattr("airflow_provider_sparkgang.sandbox.programs.java", refuse)
            patch.setattr("tests.support.dag_runs.database", refuse)
            # Child processes then cannot find or install the sandbox's programs.
            patch.setenv("SPARKGANG_SANDBOX_CACHE", f"{os.devnull}/a-unit-test-starts-no-sandbox")
        return (yield)


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """Airflow's masker lasts as long as its process. That is one task in Airflow, and many tests here."""
    from airflow.sdk._shared.secrets_masker import _secrets_masker

    from airflow_provider_sparkgang.airflow_settings import airflow_masker

    masker = _secrets_masker()
    monkeypatch.setattr(masker, "patterns", set(masker.patterns))
    monkeypatch.setattr(masker, "replacer", masker.replacer)
    monkeypatch.setattr(airflow_masker, "guessed", set(airflow_masker.guessed))


@pytest.fixture
def space(sparkgang_sandbox, sparkgang_namespace):
    from tests.support.spaces import Space

    return Space(sparkgang_sandbox, sparkgang_namespace)


@pytest.fixture(params=["volcano", "yunikorn"])
def scheduler(request):
    return request.param


@pytest.fixture
def proxy(space):
    from tests.support.fault_proxy import FaultProxy

    with FaultProxy(space) as running:
        yield running
