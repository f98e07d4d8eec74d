"""The routes that change something. Each needs a person who may edit the DAG, and a request from our own pages."""

import json
from typing import Annotated, Any, Protocol

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel, Field, StringConstraints

from pipeline.errors import InputError
from pipeline.masking import mask_document

# A form or an image on another site cannot send a header, and a script there may only with this server's consent.
OWN_PAGE_HEADER = "X-Nightbench-Action"

_LONGEST_TEXT = 2000
Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=_LONGEST_TEXT, pattern=r"^[^\x00]*$")]


class Scheduler(Protocol):
    """What the pages need of the Airflow that serves them."""

    def editor(self, request: Request) -> str | None:
        """The name of whoever sent the request, if they may edit the nightly DAG."""

    def audit(self, request: Request, action: str, details: str) -> None:
        """Add to Airflow's audit log that this person took this action. The store keeps only who decided last."""

    def rerun(self, request: Request, cases: list[str]) -> str:
        """Start a night of these cases, and return a sentence that says where to follow it."""

    def tune(self, request: Request, case: str, executor: str) -> str:
        """Start a tuning, likewise."""


class AboutIncident(BaseModel):
    incident: int = Field(ge=1, le=2**31 - 1)
    why: Text = ""


class AboutRun(BaseModel):
    run: Text
    why: Text = ""


class AboutCases(BaseModel):
    cases: list[Text] = Field(min_length=1)


class AboutCase(BaseModel):
    case: Text
    executor: Text


class Done(BaseModel):
    message: str = ""  # with none, the page is loaded again to show what changed


def refuse_other_sites(request: Request) -> None:
    """The browser sends Airflow's cookie whoever asks, so the cookie does not show that the person meant it."""
    # Browsers say this over HTTPS and on localhost. It also stops the sites that Airflow's CORS settings let through.
    origin = request.headers.get("Sec-Fetch-Site", "same-origin")
    if origin != "same-origin" or OWN_PAGE_HEADER not in request.headers:
        raise HTTPException(403, "Actions are taken only from nightbench's own pages.")


def routes(scheduler: Scheduler) -> APIRouter:
    def editor(request: Request) -> str:
        if name := scheduler.editor(request):
            return name
        raise HTTPException(403, "This needs Airflow's permission to edit the nightly DAG.")

    router = APIRouter(prefix="/actions", dependencies=[Depends(refuse_other_sites), Depends(editor)])
    person: Any = Depends(editor)

    def done(request: Request, about: BaseModel) -> Done:
        action = request.url.path.rpartition("/")[2]
        scheduler.audit(request, action, json.dumps(mask_document(about.model_dump())))
        return Done()

    # The logic is imported at the first action, as it brings pandas, which no page needs.
    @router.post("/acknowledge")
    def acknowledge(about: AboutIncident, request: Request, who: str = person) -> Done:
        from pipeline.incidents import lifecycle

        lifecycle.acknowledge(about.incident, who, about.why or None)
        return done(request, about)

    @router.post("/accept")
    def accept(about: AboutIncident, request: Request, who: str = person) -> Done:
        from pipeline.incidents import lifecycle

        lifecycle.accept(about.incident, who, _required(about.why))
        return done(request, about)

    @router.post("/exclude")
    def exclude(about: AboutRun, request: Request, who: str = person) -> Done:
        from pipeline.history import revising

        revising.exclude(about.run, who, _required(about.why))
        return done(request, about)

    @router.post("/include")
    def include(about: AboutRun, request: Request) -> Done:
        from pipeline.history import revising

        revising.exclude(about.run, None, None)
        return done(request, about)

    @router.post("/rerun")
    def rerun(about: AboutCases, request: Request) -> Done:
        return Done(message=scheduler.rerun(request, about.cases))

    @router.post("/tune")
    def tune(about: AboutCase, request: Request) -> Done:
        return Done(message=scheduler.tune(request, about.case, about.executor))

    return router


def _required(why: str) -> str:
    if not why:
        raise InputError("Give a reason. It is kept with your name.")
    return why
