"""The one operator: it calls a function, and gives it the task's means of talking to the other tasks."""

import logging
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, TypeVar

from airflow.sdk import BaseOperator, BaseOperatorLink, Context, conf
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowRuntimeError
from airflow.sdk.execution_time import comms, task_runner

from pipeline import page_names
from pipeline.errors import InputError, SetupError, nearest
from pipeline.masking import mask_text
from pipeline.redaction import mask_logs
from pipeline.results.software import Snapshot
from pipeline.scheduler import connection, kubernetes, placement
from pipeline.stages import handover
from pipeline.suite import Case, Executor, Suite

RETRIES = 2

D = TypeVar("D")

log = logging.getLogger(__name__)


class FinalFailure(AirflowFailException):
    """The task fails, and trying again would change nothing."""

    def __init__(self, message: str) -> None:
        super().__init__(mask_text(message))


class ResultPage(BaseOperatorLink):
    name = "Result page"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        """A task that ended before it had an answer has no link, as any page would tell of some other run."""
        if not operator.page:
            return ""
        return page_names.in_frame(conf.get("api", "base_url", fallback="") or "", operator.page)


class Stage(BaseOperator):
    """It has no template fields, so no name or form value is ever taken for Jinja."""

    operator_extra_links = (ResultPage(),)

    def __init__(self, *, work: Callable[["Stage"], Any], suite: Suite, on: Executor | None, **options: Any) -> None:
        super().__init__(**options)
        self.work = work
        self.suite = suite
        self.on = on  # the executor of a GPU task
        self.page = ""  # where its Result page link leads

    def execute(self, context: Context) -> Any:
        self.ti, self.dag_run, self._form = context["ti"], context["dag_run"], context["params"]
        mask_logs()
        try:
            if not self.on:
                connection.find_store()
            elif self.on.kubernetes:
                kubernetes.require_pod(self.on)
            return self.work(self)
        except (AirflowException, AirflowRuntimeError):
            raise  # Airflow tries again, unless it is a FinalFailure or a skip
        # Airflow would log an error of ours as it is, with its causes, so it gets a masked one in its place.
        except (SetupError, OSError) as error:
            raise SetupError(mask_text(str(error))) from None  # this one is tried again
        except InputError as error:
            log.error("%s", error)
            raise FinalFailure(str(error)) from None
        except Exception as error:
            log.exception("Internal error")
            raise FinalFailure(f"{type(error).__name__}: {error}") from None

    def on_kill(self) -> None:
        raise SystemExit("stopped")  # unwinding ends the launches, frees the lease and cancels any Slurm job

    def form(self) -> dict[str, Any]:
        """The values of the run's form. Airflow has checked their types, but takes any name."""
        known = list(self.dag.params)
        for name in sorted((self.dag_run.conf or {}).keys() - known):
            raise InputError(f"there is no parameter {name!r}; {nearest(name, known)}")
        return dict(self._form)

    def use_suite_at(self, tip: Snapshot | None) -> None:
        """From here on, take the suite from that commit of a `[checkout]`, if there is one."""
        if tip:
            from pipeline.stages import checking_out

            self.suite = checking_out.suite_at_commit(self.suite, tip.commit)

    @property
    def started_at(self) -> datetime:
        """Of the DAG run. Clearing a task of a finished run starts that run anew."""
        return self.dag_run.start_date or self.dag_run.run_after

    @property
    def last_try(self) -> bool:
        return self.ti.try_number > self.ti.max_tries

    def lines(self, field: str) -> list[str]:
        """The lines of one of the form's lists that are not blank."""
        return [line.strip() for line in self.form()[field] or [] if line.strip()]

    def send(self, document: object, key: str = "document") -> None:
        """Hand a document to later tasks. It goes as text, since XCom's own encoding holds no NaN and no NUL."""
        self.ti.xcom_push(key, handover.encode(document))

    def send_each(self, documents: Iterable[D]) -> list[D]:
        """Send a list, and again each time that it grows, so that a task that is cut short loses little."""
        sent = []
        for document in documents:
            sent.append(document)
            self.send(sent)
        return sent

    def receive(self, task_id: str, shape: type[D], key: str = "document") -> D | None:
        """What that task sent under the key, if anything."""
        text = self.ti.xcom_pull(task_id, key=key)
        return handover.decode(text, shape, self.suite) if isinstance(text, str) else None

    def states(self, task_ids: list[str] | None = None) -> dict[str, str | None]:
        run = self.dag_run.run_id
        return self.ti.get_task_states(self.dag_id, task_ids=task_ids, run_ids=[run]).get(run, {})

    def skip(self, task_ids: Iterable[str]) -> None:
        """Skip other tasks. ShortCircuitOperator sends the same message, but also ends its own task, in green."""
        if tasks := list(task_ids):
            task_runner.SUPERVISOR_COMMS.send(comms.SkipDownstreamTasks(tasks=[*tasks]))


def stage(
    task_id: str, work: Callable[[Stage], Any], suite: Suite, on: Case | Executor | None = None, **options: Any
) -> Stage:
    """With `on`, a GPU stage of that case or executor; without, a task of the control queue, with the store."""
    if on is None:
        return Stage(task_id=task_id, work=work, suite=suite, on=None, **options)
    if isinstance(on, Case):
        executor, cases = on.executor, [on]
    else:
        executor, cases = on, [case for case in suite.cases if case.executor.name == on.name]
    place: dict[str, Any] = {"queue": executor.queue, "pool": placement.pool(executor)}
    # On a cluster, the task of a whole executor must have room for whichever of its cases it turns out to serve.
    if isinstance(on, Case) or executor.on_cluster:
        place["pool_slots"] = max(map(placement.slots, cases))
    if executor.kubernetes:
        gpus = max(case.gpus_to_request for case in cases)
        place |= kubernetes.task_options(executor, gpus, conf.get("core", "executor") or "")
    return Stage(task_id=task_id, work=work, suite=suite, on=executor, **place | options)
