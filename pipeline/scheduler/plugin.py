"""Puts the pages into Airflow's UI, behind its login."""

from functools import cache
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from pipeline.page_names import MOUNT, PLUGIN


@cache
def _pages() -> Any:
    from pipeline.scheduler.actions import pages_behind_login

    return pages_behind_login()


class LazyPages:
    """Made at the first request: every task loads the plugins, and only the API server needs the pages."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await _pages()(scope, receive, send)


class Plugin(AirflowPlugin):
    name = PLUGIN
    fastapi_apps = [{"name": PLUGIN, "app": LazyPages(), "url_prefix": MOUNT}]
    # The link is relative, so that it also holds where Airflow is served under a path.
    external_views = [{"name": PLUGIN, "href": f".{MOUNT}/", "destination": "nav", "url_route": PLUGIN}]
