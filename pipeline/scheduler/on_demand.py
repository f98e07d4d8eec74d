"""`nightbench_tune` and `nightbench_compare`: one case, on the executor that the form names."""

import logging
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, Param, TaskGroup

from pipeline.errors import InputError
from pipeline.scheduler import placement
from pipeline.scheduler.stage import FinalFailure, Stage, stage
from pipeline.suite import Case, Suite, seconds
from pipeline.web import links

if TYPE_CHECKING:
    from pipeline.launchers.side import Side

LAST = -(2**20)  # a priority below any case's: measuring comes first

log = logging.getLogger(__name__)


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


def _choose(task: Stage, group: str) -> tuple[Case, float]:
    """The form's case and budget."""
    form = task.form()
    case = task.suite.case(form["case"], form["executor"])
    try:
        budget = seconds(form["budget"])
    except ValueError as error:
        raise InputError(f"budget: {error}") from None
    task.page = links.case(case.name)
    task.skip(f"{group}.{placement.key(name)}" for name in task.suite.executors if name != case.executor.name)
    return case, budget


def request_tuning(task: Stage) -> None:
    from pipeline.incidents import variants
    from pipeline.tune import session

    (case, budget), form = _choose(task, "tune"), task.form()
    if not session.tunable(case):
        raise InputError(f"case: {case.name} has nothing to tune")
    if form["order"]:
        request = variants.ordered_request(task.suite, form["order"])
        if request.case != case:
            raise InputError(f"order: {form['order']} is for {request.case.name} on {request.case.executor.name}")
    else:
        deadline = task.deadline(case.executor)
        request = variants.request(task.suite, case, budget=budget, mode=form["mode"], deadline=deadline)
    task.send(request)


def tune(task: Stage) -> None:
    from pipeline.stages import artifacts
    from pipeline.tune import session

    request = session.TuneRequest.model_validate(task.receive("request"))
    task.page = links.tuning(request.id)
    task.send(artifacts.keep(task.suite, session.tune(request)))


def record(task: Stage) -> None:
    from pipeline.incidents import variants
    from pipeline.tune import Tuning

    executor = task.receive("request")["case"].executor
    tuning = Tuning.model_validate(task.receive(f"tune.{placement.key(executor.name)}"))
    variants.record(tuning)
    task.page = links.tuning(tuning.id)
    if not tuning.predictions and not any(trial.throughput for trial in tuning.trials):
        raise FinalFailure(tuning.reason)
    log.info("%s", tuning.reason)


def request_comparison(task: Stage) -> None:
    case, budget = _choose(task, "compare")
    _sides(task, case)  # a wrong one fails here, and not once it has a GPU
    task.send([case, budget])


def compare(task: Stage) -> None:
    from pipeline import measure
    from pipeline.measure.comparison_text import markdown

    case, budget = task.receive("request")
    task.page = links.case(case.name)
    (a, a_words), (b, b_words) = _sides(task, case)
    found = measure.compare(a, b, budget=budget, threshold=case.min_change, deadline=task.deadline(case.executor))
    report = markdown(found, a_words, b_words)
    log.info("%s", report)
    task.ti.xcom_push("report", report)
    if found.verdict in ("slower", "undecided"):
        raise FinalFailure(report.partition("\n")[0].replace("**", ""))


def _sides(task: Stage, case: Case) -> "list[tuple[Side, list[str]]]":
    from pipeline.measure.comparison_text import read_side

    typed = [[line.strip() for line in task.form()[side] or [] if line.strip()] for side in "ab"]
    return [(read_side(task.suite, case, words), words) for words in typed]
