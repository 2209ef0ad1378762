"""Gangs that compete for nodes, under the real kube-scheduler and simulated Volcano. Spark is a stand-in.

The benchmark `early-gangs` has whole crowds and streams, and `make test` runs it at a tiny size.
"""

import asyncio

from airflow_provider_sparkgang.common import pods
from airflow_provider_sparkgang.job.state import Failed, Succeeded
from tests.support import crowd, scheduler_pods
from tests.support.fault_jobs import Transcript, driver_name, until


def test_without_them_the_drivers_fill_the_nodes_and_starve(space):
    (first, second), seen = crowd.run(space, [1, 1], {"startSeconds": 5}, nodes=[1, 1], startup_timeout=5)

    assert list(seen.started.values()) == [0, 0]
    failure = first if isinstance(first, Failed) else second
    assert failure.finding.code == "ExecutorsStarved"
    assert "Insufficient cpu" in failure.finding.message


def test_a_small_job_leaves_its_gap_to_a_large_gang_that_waits_in_another_namespace(space):
    """Each namespace has an account of its own, with the shipped RBAC."""
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{space.namespace}/leases"
    log = Transcript()

    def is_collecting():
        return any(each["metadata"]["annotations"]["sparkgang/waits-for"] for each in space.api.list(leases))

    async def all_jobs(submit, seen):
        running = asyncio.create_task(submit(0, {"workSeconds": "forever"}, num_executors=1))
        await until(lambda: seen.started)
        first = driver_name(space)
        large = asyncio.create_task(submit(0, {"workSeconds": 1}, num_executors=1, executor_cores=4))
        await until(is_collecting)
        small = asyncio.create_task(submit(1, {"workSeconds": 1}, log, num_executors=1))
        await until(lambda: small.done() or any("which is ahead" in line for line in log.said))
        space.sandbox.finish(space.namespace, first, 0)
        return await asyncio.gather(running, large, small)

    endings, seen = crowd.on_nodes(space, [5], {"early_executors": True}, all_jobs)

    assert all(isinstance(each, Succeeded) for each in endings), endings
    assert list(seen.started) == [each.state.app.driver for each in endings]
    assert f"for dag.job in the namespace {space.namespace}, which is ahead" in "\n".join(log.said)


def test_volcano_places_no_pod_while_the_queue_has_room_and_no_node_has_it_for_an_executor(space):
    """Each of four nodes has one core free, and the gang needs three: one and two."""

    def is_refused():
        gang = space.list("pods", "sparkgang/gang")
        assert not any(map(pods.is_bound, gang))
        phases = [group.get("status", {}).get("phase") for group in space.list("podgroups", "sparkgang/gang")]
        judged = [pod for pod in gang if pods.condition(pod, "PodScheduled")]
        return phases == ["Inqueue"] and len(judged) == 2

    async def all_jobs(submit, _seen):
        for number in range(4):
            other = scheduler_pods.pod(
                f"other-{number}", "volcano", {}, "2", nodeName=f"{space.namespace}-{number}"
            )
            space.api.create(space.path("pods"), other)
        job = asyncio.create_task(submit(0, {"workSeconds": 1}, num_executors=1, executor_cores=2))
        await until(is_refused)
        space.api.delete(space.path("pods", "other-0"))
        return await job

    ending, seen = crowd.on_nodes(space, [3] * 4, {"early_executors": True, "scheduler": "volcano"}, all_jobs)

    assert isinstance(ending, Succeeded), ending
    assert list(seen.started.values()) == [1]
