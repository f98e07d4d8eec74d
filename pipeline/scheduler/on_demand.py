"""`nightbench_tune` and `nightbench_compare`: one case, on the executor that the form names."""

import logging
import re
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.sdk import DAG, TaskGroup

from pipeline import page_names
from pipeline.errors import InputError
from pipeline.masking import mask_text
from pipeline.results import Comparison, Document, Result
from pipeline.results.software import Snapshot
from pipeline.scheduler import forms, placement
from pipeline.scheduler.stage import FinalFailure, Stage, stage
from pipeline.suite import Case, Suite, seconds

if TYPE_CHECKING:
    from pipeline.launchers.side import Side
    from pipeline.store.comparisons import Checked
    from pipeline.tune.session import TuneRequest

D = TypeVar("D")

LAST = -(2**20)  # a priority below any case's: measuring comes first

log = logging.getLogger(__name__)


class Request(Document):
    """What both forms ask for."""

    case: Case
    budget: float  # GPU seconds
    comparison: str = ""  # the id under which a comparison is stored


def build_tune(suite: Suite, **common: Any) -> DAG:
    with DAG(placement.TUNE, description="Can tuning win it back?", params=forms.tune_form(suite), **common) as dag:
        searches = _on_each_executor(suite, "tune", tune)
        stage("request", request_tuning, suite) >> searches
        searches >> stage("record", record_tuning, suite, trigger_rule="none_failed_min_one_success")
    return dag


def build_compare(suite: Suite, **common: Any) -> DAG:
    with DAG(placement.COMPARE, description="Is B slower than A?", params=forms.compare_form(suite), **common) as dag:
        comparisons = _on_each_executor(suite, "compare", compare)
        stage("request", request_comparison, suite) >> comparisons
        # A comparison's task fails when B is slower, and that is the answer most worth keeping.
        comparisons >> stage("record", record_comparison, suite, trigger_rule="all_done")
    return dag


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
    its_executors = [case.executor.name for case in task.suite.select([form["case"]])]
    case = task.suite.case(form["case"], form["executor"] or its_executors[0])
    try:
        budget = seconds(form["budget"])
    except ValueError as error:
        raise InputError(f"budget: {error}") from None
    its_task = f"{group}.{placement.key(case.executor.name)}"
    if its_task not in task.dag.task_ids:
        raise InputError(f"executor: the suite that Airflow has read has no case on {case.executor.name}")
    task.skip(name for name in task.dag.task_ids if name.startswith(f"{group}.") and name != its_task)
    return Request(case=case, budget=budget)


def _received(task: Stage, task_id: str, shape: type[D]) -> D:
    document = task.receive(task_id, shape)
    if document is None:
        raise InputError(f"the task {task_id} has sent nothing; clear it too")
    return document


def request_tuning(task: Stage) -> None:
    """With a `[checkout]`, a tuning is of the branch, since that is what the nights will run its winner with."""
    from pipeline.incidents import variants
    from pipeline.stages import checking_out, ordering
    from pipeline.stages.documents import deadline
    from pipeline.tune.session import tunable

    tip = checking_out.fetch_tip(task.suite)
    task.suite = checking_out.suite_at(task.suite, tip)
    asked, form = _read_request(task, "tune"), task.form()
    case = asked.case
    if form["order"]:
        request = ordering.request_for(task.suite, form["order"])
        if request.case != case:
            raise InputError(f"order: {form['order']} is for {request.case.name} on {request.case.executor.name}")
    elif not tunable(case):
        raise InputError(f"case: {case.name} has nothing to tune")
    else:
        commit, end = tip.commit if tip else None, deadline(task.started_at, case.executor)
        request = variants.request(
            task.suite, case, revision=commit, budget=asked.budget, mode=form["mode"], deadline=end
        )
    task.page = page_names.tuning(request.id)
    if tip:
        task.send(tip, key="tip")
    task.send(request)


def _tune_request(task: Stage) -> "TuneRequest":
    from pipeline.tune.session import TuneRequest

    task.use_suite_at(task.receive("request", Snapshot, key="tip"))
    return _received(task, "request", TuneRequest)


def tune(task: Stage) -> None:
    from pipeline.stages import tuning

    request = _tune_request(task)
    task.page = page_names.tuning(request.id)
    task.send(tuning.tune(task.suite, request))


def record_tuning(task: Stage) -> None:
    from pipeline.incidents import variants
    from pipeline.tune import Tuning

    executor = _tune_request(task).case.executor
    tuning = _received(task, f"tune.{placement.key(executor.name)}", Tuning)
    variants.record(tuning)
    task.page = page_names.tuning(tuning.id)
    if not tuning.has_answer:
        raise FinalFailure(tuning.reason)
    log.info("%s", tuning.reason)


def request_comparison(task: Stage) -> None:
    from pipeline.stages.planning import run_id
    from pipeline.store import comparisons, connect

    asked = _read_request(task, "compare")
    _sides(task, asked.case)  # a wrong one fails here, and not once it has a GPU
    listed = comparisons.ListedComparison(
        id=run_id(task.started_at, task.dag_run.run_id),
        started_at=task.started_at,
        started_by=task.dag_run.triggering_user_name,
        case_name=asked.case.name,
        executor=asked.case.executor.name,
        side_a=_words(task, "a"),
        side_b=_words(task, "b"),
    )
    with connect() as db:
        comparisons.start(db, listed)
    task.page = page_names.comparison(listed.id)
    task.send(asked.but(comparison=listed.id))


def compare(task: Stage) -> None:
    from pipeline.executors import dispatch
    from pipeline.measure import pull_request, pull_request_report
    from pipeline.stages.documents import deadline
    from pipeline.store.comparisons import Checked

    request = _received(task, "request", Request)
    case = request.case
    task.page = page_names.comparison(request.comparison)
    a, b = _sides(task, case)
    end = deadline(task.started_at, case.executor)
    found = dispatch.compare(a, b, budget=request.budget, threshold=case.min_change, deadline=end)
    check = pull_request.judge(found, a, b)
    report = pull_request_report.report([check], _words(task, "a"), _words(task, "b"))
    log.info("%s", report)
    task.ti.xcom_push("report", mask_text(report))
    checked = Checked(comparison=found, status=check.status, failures=check.failures, notes=check.notes)
    task.send(checked)
    _fail_unless_passed(checked)


def record_comparison(task: Stage) -> None:
    """Store the outcome. A run takes its colour from its last task, so this one fails as the comparison's did."""
    from pipeline.store import comparisons, connect
    from pipeline.store.comparisons import Checked

    request = task.receive("request", Request)
    if request is None:
        raise FinalFailure("nothing was compared; the log of the task `request` says why")
    task.page = page_names.comparison(request.comparison)
    measuring_task = f"compare.{placement.key(request.case.executor.name)}"
    checked = task.receive(measuring_task, Checked)
    if checked is None:
        blank = Result(case=request.case.name, executor=request.case.executor.name)
        why = f"the task `{measuring_task}` ended with no answer, and its log says why"
        checked = Checked(comparison=Comparison(verdict="undecided", reason=why, a=blank, b=blank), status="undecided")
    with connect() as db:
        comparisons.finish(db, request.comparison, checked)
    _fail_unless_passed(checked)


def _fail_unless_passed(checked: "Checked") -> None:
    if checked.comparison.verdict == "slower":
        raise FinalFailure("B is slower than A")
    if checked.failures:
        raise FinalFailure(f"B fails: {'; '.join(checked.failures)}")
    if checked.status != "passed":
        raise FinalFailure(f"{checked.status}: {checked.comparison.reason}")


def _words(task: Stage, side: str) -> list[str]:
    """A side's lines as the command line has them. People also write "workers = 4", as in the suite file."""
    return [re.sub(r"\s*=\s*", "=", line, count=1) for line in task.lines(side)]


def _sides(task: Stage, case: Case) -> "tuple[Side, Side]":
    from pipeline.measure.comparison_text import read_sides

    return read_sides(task.suite, case, _words(task, "a"), _words(task, "b"))
