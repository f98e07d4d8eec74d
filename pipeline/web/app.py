"""The pages as a web application."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import psycopg2
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

from pipeline import page_names
from pipeline.errors import InputError, SetupError
from pipeline.masking import mask_text
from pipeline.store import Database, connect
from pipeline.web import actions, pages
from pipeline.web.site import Site, assets, problem_page

# No other site may put a page in a frame, where it could trick a person into pressing a button.
_HEADERS = {"Content-Security-Policy": "frame-ancestors 'self'", "Cache-Control": "no-store"}


class _SharedConnection:
    """One connection, kept between requests: a new one costs more than a page does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closing = ExitStack()
        self._db: Database | None = None

    @contextmanager
    def borrow(self) -> Iterator[Database]:
        with self._lock:
            if not (self._db and self._db.answers()):
                self._closing.close()
                self._db = self._closing.enter_context(connect())
            yield self._db


def build(dependencies: Sequence[Any], scheduler: actions.Scheduler | None) -> FastAPI:
    app = FastAPI(dependencies=list(dependencies), openapi_url=None)
    connection = _SharedConnection()
    if scheduler:
        app.include_router(actions.routes(scheduler))

    @app.get("/")
    def overview(request: Request) -> Response:
        return page(page_names.OVERVIEW, request)

    @app.get("/{file}")
    def page(file: str, request: Request) -> Response:
        if file in assets():
            return FileResponse(assets()[file])
        query = {name: value.replace("\0", "") for name, value in request.query_params.items()}  # Postgres has no NUL
        may_act = bool(scheduler and scheduler.editor(request))
        with connection.borrow() as db:
            html = pages.render(Site(db, query, may_act), file)
        if html is None:
            detail = "Nothing is stored by that name. A tuning that was started by hand is stored once it has ended."
            return refusal(request, 404, "No such page", detail)
        return HTMLResponse(html, headers=_HEADERS)

    @app.exception_handler(InputError)
    def wrong_input(request: Request, error: Exception) -> Response:
        return refusal(request, 400, "That cannot be done", str(error))

    @app.exception_handler(SetupError)
    @app.exception_handler(psycopg2.OperationalError)
    def store_is_away(request: Request, error: Exception) -> Response:
        return refusal(request, 503, "The results cannot be read", str(error))

    return app


def refusal(request: Request, status: int, title: str, detail: str) -> Response:
    """A page for a person, or for an action the JSON that its form shows."""
    if request.method == "GET":
        return HTMLResponse(problem_page(title, detail), status, _HEADERS)
    return JSONResponse({"detail": mask_text(detail)}, status)
