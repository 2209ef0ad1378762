"""Airflow reads its settings when it is first imported, so they are fixed here, before any test module."""

import atexit
import os
import shutil
import tempfile

import pytest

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


@pytest.fixture
def space(sparkgang_sandbox, sparkgang_namespace):
    from tests.support.spaces import Space

    return Space(sparkgang_sandbox, sparkgang_namespace)


@pytest.fixture(params=["volcano", "yunikorn"])
def scheduler(request):
    return request.param
