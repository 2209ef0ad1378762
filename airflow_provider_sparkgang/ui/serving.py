"""What the routes of all pages share."""

from typing import Annotated, Any

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends
from fastapi.responses import HTMLResponse

from airflow_provider_sparkgang.airflow_settings.submit_context import scheduler_defaults
from airflow_provider_sparkgang.kube.api import Api
from airflow_provider_sparkgang.queries import capacity, find
from airflow_provider_sparkgang.ui import rendering
from airflow_provider_sparkgang.ui.cluster_reads import Answer, ClusterReads
from airflow_provider_sparkgang.ui.tasks import Source

User = Annotated[Any, Depends(get_user)]

reads = ClusterReads()


async def namespace_use(source: Source, namespace: str) -> Answer[capacity.NamespaceUse]:
    async def read(api: Api) -> capacity.NamespaceUse:
        return await capacity.read(api, namespace, find.hints(scheduler_defaults()))

    return await reads.get(source, namespace, read)


def html(page: str, status: int = 200) -> HTMLResponse:
    # JSON can hold half a surrogate pair, and UTF-8 cannot.
    return HTMLResponse(page.encode(errors="replace"), status, rendering.HEADERS)
