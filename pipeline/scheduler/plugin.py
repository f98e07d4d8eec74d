"""Puts the dashboard into Airflow's UI, behind its login."""

from functools import cache
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from pipeline.errors import InputError
from pipeline.scheduler.placement import MOUNT


@cache
def _dashboard() -> Any:
    from airflow.api_fastapi.core_api.security import requires_authenticated
    from fastapi import Depends, HTTPException

    from pipeline.scheduler import connection
    from pipeline.web import create_app

    def find_store() -> None:
        try:
            connection.find_store()
        except InputError as error:
            raise HTTPException(503, str(error)) from None

    return create_app(dependencies=[Depends(requires_authenticated()), Depends(find_store)])


class Dashboard:
    """Made at the first request: every task loads the plugins, and only the API server needs the pages."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await _dashboard()(scope, receive, send)


class Plugin(AirflowPlugin):
    name = "nightbench"
    fastapi_apps = [{"name": "nightbench", "app": Dashboard(), "url_prefix": MOUNT}]
    external_views = [{"name": "nightbench", "href": f"{MOUNT}/", "destination": "nav", "url_route": "nightbench"}]
