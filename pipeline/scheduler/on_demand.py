"""`nightbench_tune` and `nightbench_compare`: one case, on the executor that the form names."""

import logging
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.sdk import DAG, Param, TaskGroup

from pipeline.errors import InputError
from pipeline.masking import mask_text
from pipeline.results import Document
from pipeline.scheduler import placement
from pipeline.scheduler.stage import FinalFailure, Stage, stage
from pipeline.suite import Case, Suite, seconds
from pipeline.web import links

if TYPE_CHECKING:
    from pipeline.launchers.side import Side

D = TypeVar("D")

LAST = -(2**20)  # a priority below any case's: measuring comes first

log = logging.getLogger(__name__)


class Request(Document):
    """What both forms ask for."""

    case: Case
    budget: float  # GPU seconds


def build_tune(suite: Suite, **common: Any) -> DAG:
    form = _which_case(suite) | {
        "budget": Param("10m", "GPU time, the final checks included.", type="string"),
        "mode": Param(
            "profile", "Measure, or predict from earlier trials.", type="string", enum=["profile", "costmodel"]
        ),
        "order": Param(None, "Set by a night, whose budget then holds.", type=["string", "null"], section="Incident"),
    }
    with DAG(placement.TUNE, description="Can tuning win it back?", params=form, **common) as dag:
        searches = _on_each_executor(suite, "tune", tune)
        stage("request", request_tuning, suite) >> searches
        searches >> stage("record", record, suite, trigger_rule="none_failed_min_one_success")
    return dag


def build_compare(suite: Suite, **common: Any) -> DAG:
    side: dict[str, Any] = {"type": ["array", "null"], "items": {"type": "string", "pattern": r"^\s*([^=\s]+=.*)?$"}}
    hint = "One a line: environment=NAME, revision=REF or PARAM=VALUE. Empty: the case as it is."
    form = _which_case(suite) | {
        "a": Param([], hint, title="A", **side),
        "b": Param([], hint, title="B", **side),
        "budget": Param("5m", "The most time to spend on the GPU.", type="string"),
    }
    with DAG(placement.COMPARE, description="Is B slower than A?", params=form, **common) as dag:
        stage("request", request_comparison, suite) >> _on_each_executor(suite, "compare", compare)
    return dag


def _which_case(suite: Suite) -> dict[str, Param]:
    names = list(dict.fromkeys(case.name for case in suite.cases))
    return {
        "case": Param(type="string", enum=names),
        "executor": Param(None, "Where the case has several.", type=["string", "null"], enum=[None, *suite.executors]),
    }


def _on_each_executor(suite: Suite, group: str, work: Any) -> list[Stage]:
    """Queue and pool are fixed at parsing, so each executor has a task, and all but one are skipped."""
    with TaskGroup(group):
        return [
            stage(
                placement.key(each.name),
                work,
                suite,
                on=each,
                task_display_name=f"{group} on {each.name}",
                priority_weight=LAST,
            )
            for each in placement.executors_of(suite.cases)
        ]


def _read_request(task: Stage, group: str) -> Request:
    """Read the form's case and budget, and skip the group's tasks on the other executors."""
    form = task.form()
    case = task.suite.case(form["case"], form["executor"])
    try:
        budget = seconds(form["budget"])
    except ValueError as error:
        raise InputError(f"budget: {error}") from None
    task.page = links.case(case.name)
    task.skip(f"{group}.{placement.key(name)}" for name in task.suite.executors if name != case.executor.name)
    return Request(case=case, budget=budget)


def _received(task: Stage, task_id: str, shape: type[D]) -> D:
    document = task.receive(task_id, shape)
    if document is None:
        raise InputError(f"the task {task_id} has sent nothing; clear it too")
    return document


def request_tuning(task: Stage) -> None:
    from pipeline.incidents import variants
    from pipeline.stages import ordering
    from pipeline.stages.documents import deadline
    from pipeline.tune.session import tunable

    asked, form = _read_request(task, "tune"), task.form()
    case = asked.case
    if not tunable(case):
        raise InputError(f"case: {case.name} has nothing to tune")
    if form["order"]:
        request = ordering.request_for(task.suite, form["order"])
        if request.case != case:
            raise InputError(f"order: {form['order']} is for {request.case.name} on {request.case.executor.name}")
    else:
        end = deadline(task.started_at, case.executor)
        request = variants.request(task.suite, case, budget=asked.budget, mode=form["mode"], deadline=end)
    task.send(request)


def tune(task: Stage) -> None:
    from pipeline.stages import tuning
    from pipeline.tune.session import TuneRequest

    request = _received(task, "request", TuneRequest)
    task.page = links.tuning(request.id)
    task.send(tuning.tune(task.suite, request))


def record(task: Stage) -> None:
    from pipeline.incidents import variants
    from pipeline.tune import Tuning
    from pipeline.tune.session import TuneRequest

    executor = _received(task, "request", TuneRequest).case.executor
    tuning = _received(task, f"tune.{placement.key(executor.name)}", Tuning)
    variants.record(tuning)
    task.page = links.tuning(tuning.id)
    if not tuning.predictions and not any(trial.throughput for trial in tuning.trials):
        raise FinalFailure(tuning.reason)
    log.info("%s", tuning.reason)


def request_comparison(task: Stage) -> None:
    request = _read_request(task, "compare")
    _sides(task, request.case)  # a wrong one fails here, and not once it has a GPU
    task.send(request)


def compare(task: Stage) -> None:
    from pipeline import measure
    from pipeline.measure.comparison_text import markdown
    from pipeline.stages.documents import deadline

    request = _received(task, "request", Request)
    case = request.case
    task.page = links.case(case.name)
    a, b = _sides(task, case)
    end = deadline(task.started_at, case.executor)
    comparison = measure.compare(a, b, budget=request.budget, threshold=case.min_change, deadline=end)
    report = mask_text(markdown(comparison, task.lines("a"), task.lines("b")))
    log.info("%s", report)
    task.ti.xcom_push("report", report)
    if comparison.verdict == "slower":
        raise FinalFailure("B is slower than A")
    if comparison.verdict == "undecided":
        raise FinalFailure(f"undecided: {comparison.reason}")


def _sides(task: Stage, case: Case) -> "list[Side]":
    from pipeline.measure.comparison_text import read_side

    return [read_side(task.suite, case, task.lines(field)) for field in ("a", "b")]
