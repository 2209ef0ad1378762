"""How Airflow's database tells task instances apart, which changed in 3.4.

From 3.4 on, each try is a row of its own and owns its XComs. A row lies in a *region*, which is a loop or the
expansion of a mapped task, and its ``map_index`` is its place there: in a loop, the iteration.
"""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from airflow.models.taskinstance import TaskInstance
from sqlalchemy import select

_HAS_REGIONS = hasattr(TaskInstance, "region_id")
_IDS = ("dag_id", "run_id", "task_id", "map_index")


@dataclass(frozen=True, order=True)
class Iteration:
    #: From 1.
    number: int
    #: What selects the task instance in Airflow's UI.
    region_id: str
    region_index: int


@dataclass(frozen=True)
class TaskKey:
    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1
    iteration: Iteration | None = None

    @property
    def name(self) -> str:
        return f"{self.dag_id}.{self.task_id}" + f"[{self.map_index}]" * (self.map_index >= 0)

    @property
    def path(self) -> str:
        """Of its Spark tab in Airflow's UI, from the base URL."""
        dag, run, task = (quote(each, safe="") for each in (self.dag_id, self.run_id, self.task_id))
        mapped = f"/mapped/{self.map_index}" * (self.map_index >= 0)
        path = f"dags/{dag}/runs/{run}/tasks/{task}{mapped}/plugin/sparkgang"
        if self.iteration:
            path += f"?region_id={self.iteration.region_id}&region_index={self.iteration.region_index}"
        return path


def select_tasks(*columns: Any) -> Any:
    """Returns a query for the latest tries. Each row has these columns, and what ``key_of`` needs."""
    ids = (getattr(TaskInstance, name).label(name) for name in _IDS)
    query = select(*ids, *columns).select_from(TaskInstance)
    if not _HAS_REGIONS:
        return query
    from airflow.models.dynamic_region import DynamicRegion as Region

    query = query.add_columns(TaskInstance.region_id, Region.node_id, Region.parent_region_index)
    return query.outerjoin(Region, Region.id == TaskInstance.region_id)


def key_of(row: Any) -> TaskKey:
    ids, index = (row.dag_id, row.run_id, row.task_id), row.map_index
    if not _HAS_REGIONS or row.node_id is None:
        return TaskKey(*ids, index)
    is_mapped = row.node_id == row.task_id
    if not is_mapped:
        return TaskKey(*ids, -1, Iteration(index, str(row.region_id), index))
    if row.parent_region_index is None:
        return TaskKey(*ids, index)
    return TaskKey(*ids, index, Iteration(row.parent_region_index, str(row.region_id), index))
