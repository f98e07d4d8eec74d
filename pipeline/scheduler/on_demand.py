"""`nightbench_tune` and `nightbench_compare`: one case, on the executor that the form names."""

import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Param, TaskGroup

from pipeline.errors import InputError
from pipeline.scheduler import placement
from pipeline.scheduler.stage import Red, Stage, stage
from pipeline.suite import Case, Suite, seconds
from pipeline.web import links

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
    from pipeline.night import tuning, variants

    (case, budget), form = _choose(task, "tune"), task.form()
    if not tuning.tunable(case):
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
    from pipeline.night import artifacts, tuning

    request = tuning.TuneRequest.model_validate(task.receive("request"))
    task.page = links.tuning(request.id)
    task.send(artifacts.keep(task.suite, tuning.tune(request)))


def record(task: Stage) -> None:
    from pipeline.night import variants
    from pipeline.tune import Tuning

    executor = task.receive("request")["case"].executor
    tuning = Tuning.model_validate(task.receive(f"tune.{placement.key(executor.name)}"))
    variants.record(tuning)
    task.page = links.tuning(tuning.id)
    if not tuning.predictions and not any(trial.throughput for trial in tuning.trials):
        raise Red(tuning.reason)
    log.info("%s", tuning.reason)


def request_comparison(task: Stage) -> None:
    task.send(list(_choose(task, "compare")))


def compare(task: Stage) -> None:
    """Runs `nightbench compare`, so that a side means the same here as there. Each form value is one argument."""
    from pipeline.measure.limits import Limit
    from pipeline.measure.process import Process

    (case, budget), form = task.receive("request"), task.form()
    task.page = links.case(case.name)
    options = [("--budget", str(budget)), ("--executor", case.executor.name), ("--suite", str(task.suite.path or ""))]
    options += [(f"-{side}", line.strip()) for side in "ab" for line in form[side] or []]
    words = [word for option in options if option[1] for word in option]
    argv = [sys.executable, "-Pm", "pipeline", "compare", *words, "--", case.name]
    with tempfile.TemporaryFile() as output:
        process = Process.spawn(argv, variables=os.environ, cwd=Path.cwd(), stdout=output)
        status = process.wait(Limit.at(task.deadline(case.executor)))
        output.seek(0)
        report = output.read().decode()
    log.info("%s\n%s", process.log, report)
    task.ti.xcom_push("report", report)
    if status:
        raise Red(report.partition("\n")[0].replace("**", "") or process.log.strip().rpartition("\n")[2])
