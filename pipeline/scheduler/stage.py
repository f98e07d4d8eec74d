"""The one operator: it calls a function, and gives it the task's means of talking to the other tasks."""

import json
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any

from airflow.sdk import BaseOperator, BaseOperatorLink, Context, conf
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowRuntimeError
from airflow.sdk.execution_time import comms, task_runner
from pydantic import BaseModel
from pydantic_core import to_json

from pipeline.errors import InputError, SetupError, nearest
from pipeline.scheduler import placement, store
from pipeline.suite import Case, Executor, Suite

RETRIES = 2


class FinalFailure(AirflowFailException):
    """The task fails, and trying again would change nothing."""


class ResultPage(BaseOperatorLink):
    name = "Result page"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        base = conf.get("api", "base_url", fallback="") or ""
        return f"{base.rstrip('/')}{placement.MOUNT}/{operator.page}"


class Stage(BaseOperator):
    """It has no template fields, so no name or form value is ever taken for Jinja."""

    operator_extra_links = (ResultPage(),)

    def __init__(self, *, work: Callable[["Stage"], Any], suite: Suite, on: Executor | None, **options: Any) -> None:
        super().__init__(**options)
        self.work, self.suite, self.on, self.page = work, suite, on, ""

    def execute(self, context: Context) -> Any:
        self.ti, self.dag_run, self._form = context["ti"], context["dag_run"], context["params"]
        try:
            if not self.on:
                store.find()
            return self.work(self)
        except (SetupError, OSError, AirflowException, AirflowRuntimeError):
            raise  # Airflow tries again, unless it is FinalFailure or a skip
        except InputError as error:
            raise FinalFailure(str(error)) from None
        except Exception as error:
            raise FinalFailure(f"{type(error).__name__}: {error}") from error

    def on_kill(self) -> None:
        raise SystemExit("stopped")  # unwinding ends the launches and frees the lease

    def form(self) -> dict[str, Any]:
        """Airflow has checked the types, but takes any name."""
        known = list(self.dag.params)
        for name in sorted((self.dag_run.conf or {}).keys() - known):
            raise InputError(f"there is no parameter {name!r}; {nearest(name, known)}")
        return dict(self._form)

    @property
    def started_at(self) -> datetime:
        """Of the DAG run. Clearing a task of a finished run starts that run anew."""
        return self.dag_run.start_date or self.dag_run.run_after

    @property
    def last_try(self) -> bool:
        return self.ti.try_number > self.ti.max_tries

    def deadline(self, executor: Executor) -> datetime:
        return self.started_at + timedelta(seconds=executor.window)

    def send(self, value: object) -> None:
        """As JSON text: XCom's own encoding cannot hold a NaN, or the NUL in a crashed program's log."""
        self.ti.xcom_push("document", to_json(_without_cases(value), inf_nan_mode="strings").decode())

    def receive(self, task_id: str) -> Any:
        """What that task sent, if anything. Its cases are taken from this machine's copy of the suite."""

        def with_case(fields: dict) -> object:
            return self.suite.case(*fields["$case"]) if fields.keys() == {"$case"} else fields

        text = self.ti.xcom_pull(task_id, key="document")
        return json.loads(text, object_hook=with_case) if isinstance(text, str) else None

    def states(self, task_ids: list[str] | None = None) -> dict[str, str | None]:
        run = self.dag_run.run_id
        return self.ti.get_task_states(self.dag_id, task_ids=task_ids, run_ids=[run]).get(run, {})

    def skip(self, task_ids: Iterable[str]) -> None:
        """The message behind ShortCircuitOperator, whose own way of sending it also ends the task, in green."""
        if tasks := list(task_ids):
            task_runner.SUPERVISOR_COMMS.send(comms.SkipDownstreamTasks(tasks=[*tasks]))


def stage(
    task_id: str, work: Callable[[Stage], Any], suite: Suite, on: Executor | None = None, **options: Any
) -> Stage:
    """With `on`, a GPU stage on that executor; without, a task on the control queue, which may use the store."""
    place = {"queue": on.queue, "pool": placement.pool(on)} if on else {}
    return Stage(task_id=task_id, work=work, suite=suite, on=on, **place, **options)


def _without_cases(value: object) -> object:
    """A case goes by name: its paths are one machine's, and its variables may be secrets, which XCom would show."""
    if isinstance(value, Case):
        return {"$case": [value.name, value.executor.name]}
    if isinstance(value, BaseModel):
        return {name: _without_cases(field) for name, field in value}
    return [_without_cases(each) for each in value] if isinstance(value, list) else value
