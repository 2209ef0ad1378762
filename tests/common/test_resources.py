import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_provider_sparkgang.common import resources
from airflow_provider_sparkgang.common.resources import GIB, MIB


@pytest.mark.parametrize(
    ("name", "quantity", "amount"),
    [
        ("cpu", "500m", 500),
        ("cpu", 2, 2000),
        ("cpu", 0.1, 100),
        ("limits.cpu", " .5 ", 500),
        ("cpu", "1n", 1),
        ("memory", "1.5Gi", 1536 * MIB),
        ("memory", "1G", 10**9),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1500m", 2),
        ("nvidia.com/gpu", "1", 1),
    ],
)
def test_a_quantity_is_read_exactly_and_rounded_up(name, quantity, amount):
    assert resources.parse_quantity(name, quantity) == amount


@pytest.mark.parametrize("quantity", ["", "4g", "4GB", "4 Gi", "-1", "1e3Gi", "nan", "1e999999", "٤"])
def test_what_is_no_quantity_is_named(quantity):
    with pytest.raises(ValueError, match=f"{quantity!r} is not a Kubernetes quantity"):
        resources.parse_quantity("memory", quantity)


@given(st.sampled_from(["cpu", "memory", "pods"]), st.integers(0, 10**6), st.sampled_from([1, 1000, MIB]))
def test_a_formatted_quantity_reads_back_the_same(name, number, unit):
    assert resources.parse_quantity(name, resources.format_quantity(name, number * unit)) == number * unit


def test_manifests_get_the_shortest_spelling():
    amounts = {"cpu": 1500, "limits.cpu": 2000, "memory": 2 * GIB, "requests.storage": 1433 * MIB}
    assert list(resources.to_quantities(amounts).values()) == ["1500m", "2", "2Gi", "1433Mi"]


def test_amounts_that_a_message_compares_have_one_unit_and_stay_different():
    amounts = [4 * GIB, 4 * GIB + 1, 10**9]
    assert [resources.exactly("memory", each) for each in amounts] == ["4096Mi", "4096.01Mi", "953.68Mi"]


@pytest.mark.parametrize(("amount", "cores"), [(1, "0.001"), (300, "0.3"), (2000, "2"), (48001, "48.001")])
def test_cpu_that_a_message_compares_is_in_cores_and_still_a_quantity(amount, cores):
    assert resources.exactly("requests.cpu", amount) == cores
    assert resources.named_amount("cpu", amount) == f"{cores} cores"
    assert resources.parse_quantity("cpu", cores) == amount


def test_a_description_starts_with_cores_and_memory():
    amounts = {"amd.com/gpu": 1, "memory": 4299 * MIB, "cpu": 1000}
    assert resources.describe(amounts) == "1 core, 4.2 GiB, 1 amd.com/gpu"
    assert resources.describe(amounts, exact=True) == "1 core, 4299Mi, 1 amd.com/gpu"
    assert resources.describe({}) == "nothing"
    assert [resources.describe({"memory": size}) for size in (0, 3 * 2**20)] == ["0 GiB", "3Mi"]


def test_a_resource_that_a_limit_omits_is_unlimited():
    need = {"cpu": 3, "memory": 2, "pods": 1, "nvidia.com/gpu": 1}
    assert resources.exceeding(need, {"cpu": 2, "memory": 2, "nvidia.com/gpu": 0}) == [
        "cpu",
        "nvidia.com/gpu",
    ]


def container(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


SIDECAR = container(2, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        pytest.param({"containers": [container(1), container(2), {}]}, 3, id="containers add up"),
        pytest.param({"containers": [{"resources": {"limits": {"cpu": 4}}}]}, 4, id="a limit is the default"),
        pytest.param({"initContainers": [container(3), container(2)]}, 3, id="the largest init container"),
        pytest.param({"initContainers": [SIDECAR]}, 3, id="a native sidecar stays"),
        pytest.param({"initContainers": [SIDECAR, container(4)]}, 6, id="an init container after a sidecar"),
        pytest.param({"initContainers": [container(4), SIDECAR]}, 4, id="an init container before a sidecar"),
        pytest.param({"resources": {"requests": {"cpu": 5}}, "overhead": {"cpu": 1}}, 6, id="pod level"),
    ],
)
def test_what_a_pod_requests(spec, cores):
    assert resources.pod_resources({"containers": [container(1)], **spec}) == {"cpu": cores * 1000}


def test_overhead_is_added_only_to_limits_that_are_set():
    spec = {"containers": [{"resources": {"limits": {"cpu": 1}}}], "overhead": {"cpu": "250m", "memory": 1}}
    assert resources.pod_resources(spec, "limits") == {"cpu": 1250}
