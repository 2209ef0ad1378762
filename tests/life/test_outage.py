"""A trigger that lost sight of the cluster has no verdict on the job."""

import math

from airflow_provider_sparkgang import SparkGangSubmitOperator
from tests.support.dag_runs import run_task
from tests.support.fault_proxy import Answer, FaultProxy
from tests.support.sandbox_scenes import eventually


def test_a_job_that_succeeded_while_the_trigger_could_not_see_it_is_not_run_again(space, monkeypatch):
    events = []

    class CutOffWhileDeferred(SparkGangSubmitOperator):
        def defer(self, **arguments):
            monkeypatch.setenv("AIRFLOW__SPARKGANG__API_PATIENCE", "1")
            proxy.inject(Answer(503), times=math.inf)
            super().defer(**arguments)

        def execute_complete(self, context, event):
            events.append(event["finding"]["code"])
            eventually(lambda: space.drivers()[0]["status"]["phase"] == "Succeeded")
            monkeypatch.delenv("AIRFLOW__SPARKGANG__API_PATIENCE")
            proxy.heal()
            return super().execute_complete(context, event)

    with FaultProxy(space) as proxy:
        job = space.job(scheduler="volcano", config_file=proxy.kubeconfig, retries=1)
        task = run_task(space, CutOffWhileDeferred, **job)

    assert events == ["ClusterUnreachable"]
    assert (task.state, task.tries) == ("success", 1)
    space.assert_released()
