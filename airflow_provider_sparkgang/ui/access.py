"""What a user may see. Airflow's auth manager decides, and may ask its database or a server for that."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.models.dag import DagModel
from airflow.utils.session import create_session
from sqlalchemy import select


@dataclass(frozen=True)
class Visible:
    dag_ids: Collection[str]
    #: The name of a pod that belongs to no known task may still be that of a DAG. So only someone who
    #: may read every DAG sees such names.
    other_pods: bool

    def has(self, dag_id: str | None) -> bool:
        """None stands for a pod that is of no DAG of this Airflow."""
        return self.other_pods if dag_id is None else dag_id in self.dag_ids


def may_read(user: Any, dag_id: str | None) -> bool:
    """The task instances and XComs of this DAG, or with None, of any."""
    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id) if dag_id else None)
    return all(
        get_auth_manager().is_authorized_dag(method="GET", access_entity=entity, details=details, user=user)
        for entity in (DagAccessEntity.TASK_INSTANCE, DagAccessEntity.XCOM)
    )


def readable(user: Any, dag_ids: set[str]) -> set[str]:
    listed = get_auth_manager().get_authorized_dag_ids(user=user)
    return {dag_id for dag_id in dag_ids & listed if may_read(user, dag_id)}


def visible(user: Any, dag_ids: set[str]) -> Visible:
    listed = get_auth_manager().get_authorized_dag_ids(user=user)
    with create_session(scoped=False) as session:
        every_dag = set(session.scalars(select(DagModel.dag_id)))
    # Airflow lists neither a DAG whose bundle is gone, nor one that was deleted while its job ran.
    own = {
        dag_id
        for dag_id in dag_ids
        if (dag_id in listed or dag_id not in every_dag) and may_read(user, dag_id)
    }
    return Visible(own, own == dag_ids and all(may_read(user, each) for each in every_dag - listed))
