"""What the pages get from Airflow's API server: who is logged in, what they may do, and new runs."""

from typing import Any

from airflow.api.common.trigger_dag import trigger_dag
from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.base_auth_manager import ResourceMethod
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.configuration import conf
from airflow.exceptions import DagNotFound, ParamValidationError
from airflow.models import DagModel, Log
from airflow.utils.session import create_session
from airflow.utils.types import DagRunTriggeredByType
from fastapi import Depends, FastAPI, HTTPException, Request, Response, status
from fastapi.responses import RedirectResponse

from pipeline import page_names
from pipeline.errors import InputError
from pipeline.scheduler import connection, placement
from pipeline.web import create_app
from pipeline.web.app import refusal


class AirflowScheduler:
    """Airflow's side of `web.actions.Scheduler`."""

    def editor(self, request: Request) -> str | None:
        return request.state.person.get_name() if _may(request, "PUT", placement.NIGHTLY) else None

    def audit(self, request: Request, action: str, details: str) -> None:
        who = request.state.person.get_name()
        with create_session() as session:
            session.add(Log(event=f"nightbench_{action}", owner=who, extra=details, dag_id=placement.NIGHTLY))

    def rerun(self, request: Request, cases: list[str]) -> str:
        return _start(request, placement.NIGHTLY, {"cases": cases})

    def tune(self, request: Request, case: str, executor: str) -> str:
        return _start(request, placement.TUNE, {"case": case, "executor": executor})


def pages_behind_login() -> FastAPI:
    def remember_person(request: Request, user: GetUserDep) -> None:
        request.state.person = user

    app = create_app([Depends(remember_person), Depends(connection.find_store)], AirflowScheduler())
    for not_logged_in in (status.HTTP_401_UNAUTHORIZED, status.HTTP_403_FORBIDDEN):
        app.exception_handler(not_logged_in)(_send_to_login)
    return app


def _send_to_login(request: Request, error: HTTPException) -> Response:
    """A person who followed a link goes to the same page in Airflow's frame, which has them log in first."""
    is_in_frame = request.headers.get("Sec-Fetch-Dest") == "iframe"
    if request.method == "GET" and "text/html" in request.headers.get("Accept", "") and not is_in_frame:
        page = request.url.path.rpartition("/")[2] + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(page_names.in_frame(conf.get("api", "base_url", fallback="") or "", page))
    is_logged_in = hasattr(request.state, "person")
    detail = error.detail if is_logged_in else "Load Airflow's page again, and log in."
    return refusal(request, error.status_code, "Your login has ended", detail)


def _may(request: Request, method: ResourceMethod, dag: str, entity: DagAccessEntity | None = None) -> bool:
    details = DagDetails(id=dag, team_name=DagModel.get_team_name(dag))
    user = request.state.person
    return get_auth_manager().is_authorized_dag(method=method, access_entity=entity, details=details, user=user)


def _start(request: Request, dag: str, form: dict[str, Any]) -> str:
    """Start a run in the person's name, as Airflow's own form would."""
    if not (_may(request, "PUT", dag) and _may(request, "POST", dag, DagAccessEntity.RUN)):
        raise HTTPException(status.HTTP_403_FORBIDDEN, f"This needs Airflow's permission to edit and run {dag}.")
    try:
        run = trigger_dag(
            dag,
            conf=form,
            triggered_by=DagRunTriggeredByType.UI,
            triggering_user_name=request.state.person.get_name(),
            replace_microseconds=False,  # or two runs of one second would have the same id
        )
    except DagNotFound:
        raise InputError(f"This Airflow has no DAG {dag}.") from None
    except ParamValidationError as error:
        raise InputError(str(error).partition("\n")[0]) from None  # the rest is the form's whole schema
    assert run
    model = DagModel.get_current(dag)
    if model and model.is_paused:
        return f"{run.run_id} will start once the DAG {dag} is no longer paused."
    return f"Started {run.run_id}. Follow it in the DAG {dag}."
