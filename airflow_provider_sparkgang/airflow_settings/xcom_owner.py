"""How Airflow's database ties an XCom to its task instance: from 3.4 on by the try, and before by its ids."""

from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from sqlalchemy import and_

IS_THE_TRY = hasattr(XComModel, "task_instance_id")
_IDS = ("dag_id", "run_id", "task_id", "map_index")

#: The columns of an XCom, and those of the task instance that owns it, whose values are equal.
XCOM_OWNER = [getattr(XComModel, name) for name in (("task_instance_id",) if IS_THE_TRY else _IDS)]
OWNER = [getattr(TaskInstance, name) for name in (("id",) if IS_THE_TRY else _IDS)]
#: The condition for a join.
IS_OWNER = and_(*(xcom == task for xcom, task in zip(XCOM_OWNER, OWNER, strict=True)))
