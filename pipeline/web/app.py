"""The pages as a web application."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import psycopg2
from fastapi import FastAPI, Response
from fastapi.responses import FileResponse, HTMLResponse

from pipeline.errors import SetupError
from pipeline.store import Database, connect
from pipeline.store import pages as stored
from pipeline.web import links
from pipeline.web.pages import Pages, assets, problem


class _Store:
    """One connection, kept between requests: a new one costs more than a page does."""

    def __init__(self) -> None:
        self._lock, self._open = threading.Lock(), ExitStack()
        self._db: Database | None = None

    def respond(self, render: Callable[[Pages], str | None]) -> Response:
        with self._lock:
            try:
                page = render(Pages(self._connected()))
            except (SetupError, psycopg2.OperationalError) as error:
                return HTMLResponse(problem("The results cannot be read", str(error)), 503)
        return (
            HTMLResponse(page)
            if page
            else HTMLResponse(problem("No such page", "Nothing is stored by that name."), 404)
        )

    def _connected(self) -> Database:
        if not (self._db and self._db.answers()):
            self._open.close()
            self._db = self._open.enter_context(connect())
        return self._db


def build(dependencies: Sequence[Any]) -> FastAPI:
    app, store = FastAPI(dependencies=list(dependencies), openapi_url=None), _Store()

    @app.get("/")
    @app.get(f"/{links.OVERVIEW}")
    def overview(search: str = "", state: str = "") -> Response:
        return store.respond(lambda pages: pages.overview(search.replace("\0", ""), state.replace("\0", "")))

    @app.get("/{file}")
    def page(file: str, run: str = "") -> Response:
        def render(pages: Pages) -> str | None:
            if not (found := links.PAGE.fullmatch(file)) or not (names := stored.names(pages.db, found[1], found[2])):
                return None
            return (
                pages.case(names[0], run.replace("\0", "")) if found[1] == "case" else pages.of_kind(found[1])(names[0])
            )

        return FileResponse(assets()[file]) if file in assets() else store.respond(render)

    return app
