from types import SimpleNamespace

from airflow_provider_sparkgang.job.state import WaitUntil, read_state
from airflow_provider_sparkgang.runners import stored_wait
from tests.support.pages import BEGAN, SOURCE, wait_state


def test_the_xcom_does_not_name_the_dag_that_a_gang_gave_way_to():
    xcoms = {}
    ti = SimpleNamespace(try_number=1, xcom_push=lambda key, value: xcoms.update({key: value}))
    pause = WaitUntil(BEGAN, "it gives way to payroll.wages", withdrawn=wait_state().app)

    stored_wait.push(ti, SOURCE.target, wait_state(wait=pause))

    assert read_state(xcoms["sparkgang_wait"]["ticket"]).wait.not_before == BEGAN
    assert "payroll" not in str(xcoms)
