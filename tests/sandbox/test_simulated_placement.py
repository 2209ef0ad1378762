"""Which nodes the simulated schedulers consider for a pod."""

import pytest

from airflow_provider_sparkgang.sandbox.schedulers.nodes import Nodes

TAINT = {"key": "spot", "value": "yes", "effect": "NoSchedule"}


def one_node(**spec):
    metadata = {"name": "a", "labels": {"zone": "north", "disks": "4"}}
    return Nodes([{"metadata": metadata, "spec": spec, "status": {"allocatable": {"cpu": "2", "pods": "9"}}}])


def rule(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def requiring(*terms):
    required = {"nodeSelectorTerms": list(terms)}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}


def matching(*rules):
    return {"matchExpressions": list(rules)}


@pytest.mark.parametrize(
    ("spec", "accepted"),
    [
        ({"nodeSelector": {"zone": "north"}}, True),
        ({"nodeSelector": {"zone": "south"}}, False),
        (requiring(matching(rule("zone", "In", "south", "north"))), True),
        (requiring(matching(rule("zone", "NotIn", "north"))), False),
        (requiring(matching(rule("rack", "NotIn", "1"))), True),
        (requiring(matching(rule("zone", "Exists"), rule("rack", "Exists"))), False),
        (requiring(matching(rule("rack", "Exists")), matching(rule("rack", "DoesNotExist"))), True),
        (requiring(matching(rule("disks", "Gt", "3"), rule("disks", "Lt", "10"))), True),
        (requiring(matching(rule("zone", "Gt", "3"))), False),
        (requiring({"matchFields": [rule("metadata.name", "In", "a")]}), True),
        (requiring({}), False),
    ],
)
def test_selectors_and_required_affinity_choose_the_node(spec, accepted):
    assert one_node().accepts("a", spec) is accepted


@pytest.mark.parametrize(
    ("taint", "toleration", "accepted"),
    [
        (TAINT, TAINT, True),
        (TAINT, {"operator": "Exists"}, True),
        (TAINT, {"key": "spot", "operator": "Exists"}, True),
        (TAINT, TAINT | {"value": "no"}, False),
        (TAINT, TAINT | {"effect": "NoExecute"}, False),
        (TAINT | {"effect": "PreferNoSchedule"}, {"key": "other"}, True),
    ],
)
def test_a_taint_needs_its_toleration(taint, toleration, accepted):
    assert one_node(taints=[taint]).accepts("a", {"tolerations": [toleration]}) is accepted


def test_a_node_has_only_the_room_that_is_left_and_the_resources_that_it_names():
    nodes = one_node()
    nodes.take("a", {"cpu": 1500})

    assert nodes.find({}, {"cpu": 500}) == "a"
    assert nodes.find({}, {"cpu": 501}) is None
    assert nodes.reasons({}, {"example.com/gpu": 1}) == {"Insufficient example.com/gpu": 1}
