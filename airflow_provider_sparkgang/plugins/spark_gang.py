"""The plugin. Every task's process loads it, so the pages are imported at their first request."""

import asyncio
from importlib import import_module
from typing import Any, ClassVar
from urllib.parse import quote

from airflow_provider_sparkgang.version_compat import AirflowPlugin

#: One colour for both themes, and for the dark entry of the page that is open.
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="#e8702a" '
    'stroke-width="2" stroke-linecap="round"><path d="M3 3h18v6H3zM3 14h13M3 19h8"/></svg>'
)
#: Relative to the UI's base URL, which may have a path. Airflow 3.1 does not escape what it fills in, and in
#: a query the + of a run's id would become a space.
_VIEWS = [
    {
        "name": "Spark",
        "href": "sparkgang/dags/{DAG_ID}/tasks/{TASK_ID}/{MAP_INDEX}/runs/{RUN_ID}",
        "destination": "task_instance",
        "url_route": "sparkgang",
    },
    {
        # The navigation has room for about ten letters.
        "name": "Spark",
        "href": "sparkgang/queues",
        "destination": "nav",
        "url_route": "sparkgang-queues",
        "nav_top_level": True,
        "icon": f"data:image/svg+xml,{quote(_ICON)}",
    },
]


class _Pages:
    _app: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if self._app is None:
            self._app = (await asyncio.to_thread(import_module, "airflow_provider_sparkgang.ui.routes")).app
        await self._app(scope, receive, send)


class SparkGangPlugin(AirflowPlugin):
    name = "sparkgang"
    external_views: ClassVar[list[Any]] = _VIEWS  # type: ignore[misc]
    fastapi_apps: ClassVar[list[Any]] = [  # type: ignore[misc]
        {"name": "Spark pages", "url_prefix": "/sparkgang", "app": _Pages()}
    ]
