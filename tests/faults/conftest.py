import pytest

from tests.support.fault_proxy import FaultProxy


@pytest.fixture
def proxy(space):
    with FaultProxy(space) as running:
        yield running
