"""What the tasks of `nightbench_nightly` do: each receives documents, calls its stage, and sends on what it returns.

Each imports its stage when it runs, so that parsing stays quick.
"""

import logging
from collections import defaultdict
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import conf
from airflow.sdk.exceptions import AirflowSkipException

from pipeline import page_names
from pipeline.errors import FINE, InputError, SetupError
from pipeline.formatting import count
from pipeline.results import Document, Result, State
from pipeline.scheduler import placement
from pipeline.scheduler.placement import case_key, key, key_on
from pipeline.scheduler.stage import FinalFailure, Stage
from pipeline.suite import Case, Executor

if TYPE_CHECKING:
    from pipeline.incidents.verdicts import Verdict
    from pipeline.stages.documents import NightPlan

LATEST_REPEAT = timedelta(days=1)
_LONGEST_REASON = 300  # characters of it in a task's log; the dashboard has the rest

log = logging.getLogger(__name__)


class VerdictLine(Document):
    """What a `verdict` task shows of one variant."""

    case: str
    executor: str
    red: bool
    text: str


def plan(task: Stage) -> None:
    from pipeline.stages import checking_out, planning
    from pipeline.stages.documents import NightOptions

    try:
        form = task.form()
        tip = checking_out.fetch_tip(task.suite)
        suite = checking_out.suite_at(task.suite, tip)
        cases = suite.select(task.lines("cases"))
        if conf.get("core", "executor").partition(",")[0].endswith("LocalExecutor"):
            placement.check_one_machine(cases)
        options = NightOptions(trial=form["trial"], profile=form["profile"], tune=form["tune"])
        night = planning.plan(suite, cases, planning.run_id(task.started_at, task.dag_run.run_id), options, tip)
    except (InputError, SetupError) as error:
        if isinstance(error, InputError) or task.last_try:
            task.skip(task.states().keys() - {"watcher"})
        raise
    task.page = page_names.run(night.run)
    _send_plan(task, night)
    left_out = [key_on(*names) for names in task.suite.placed().keys() - night.placements]
    task.skip(f"{group}.{name}" for group in ("measure", "load", "verdict") for name in left_out)


def _send_plan(task: Stage, night: "NightPlan") -> None:
    """Every task reads the plan. Baselines are large, so each case's go apart, to the one task that needs them."""
    by_case = defaultdict(list)
    for job in night.jobs:
        by_case[job.key.placement].append(job)
    for names, jobs in by_case.items():
        if any(job.baselines for job in jobs):
            task.send(jobs, key=_jobs_key(*names))
    task.send(night.but(jobs=[job.but(baselines=[]) for job in night.jobs]))


def _jobs_key(case_name: str, executor: str) -> str:
    return f"jobs.{key_on(case_name, executor)}"


def received_plan(task: Stage, case: Case | None = None) -> "NightPlan":
    """The night's plan. The task is skipped if there is none, or if its case is not in it.

    With a `[checkout]`, the task's suite is from here on the one of tonight's commit.
    """
    from pipeline.stages.documents import NightPlan

    night = task.receive("plan", NightPlan)
    if night is None or (case and (case.name, case.executor.name) not in night.placements):
        raise AirflowSkipException("this was not planned")
    task.page = page_names.run(night.run, case.name if case else "")
    if task.on and task.started_at - night.started_at > LATEST_REPEAT:
        raise InputError("this night is over a day old, and today's software is not its own: trigger a new run")
    if night.tip:
        from pipeline.stages import checking_out

        task.suite = checking_out.suite_at(task.suite, night.tip)
    return night.but(started_at=task.started_at)  # so a task that was cleared gets a new window


def measure(case: Case, task: Stage) -> None:
    from pipeline.stages import measuring
    from pipeline.stages.documents import PlannedJob

    night = received_plan(task, case)
    if with_baselines := task.receive("plan", list[PlannedJob], key=_jobs_key(case.name, case.executor.name)):
        night = night.but(jobs=with_baselines)
    results = task.send_each(measuring.measure(task.suite, night, case.executor, only=case))

    faults = [result for result in results if result.state not in (State.OK, State.UNSUPPORTED)]
    message = "; ".join(f"{case.name} ({result.variant}) is {result.state}: {result.reason}" for result in faults)
    # What fails before it has a GPU is the machine or the building of an environment, and not the workload.
    never_had_a_gpu = all(result.state is State.FAILED and not result.gpu_seconds for result in results)
    if never_had_a_gpu and not task.last_try:
        raise SetupError(message)
    if faults and (case.name, case.executor.name) not in night.muted:
        raise FinalFailure(message)


def load(case: Case, task: Stage) -> None:
    from pipeline.stages import loading

    received_plan(task, case)
    loading.load(task.receive(f"measure.{case_key(case)}", list[Result]) or [])


def validate(task: Stage) -> None:
    from pipeline.stages import validation

    suspects = validation.find_suspects(task.suite, received_plan(task).run)
    task.send(suspects)
    spared = task.suite.executors.keys() - {suspect.case.executor.name for suspect in suspects}
    task.skip(f"{group}.{key(name)}" for group in ("confirm", "explain") for name in spared)


def confirm(executor: Executor, task: Stage) -> None:
    from pipeline.stages import confirming
    from pipeline.stages.documents import Suspect

    night = received_plan(task)
    suspects = task.receive("validate", list[Suspect]) or []
    task.send_each(confirming.confirm(task.suite, night, executor, suspects))


def explain(executor: Executor, task: Stage) -> None:
    from pipeline.stages import explaining
    from pipeline.stages.documents import Investigation

    night = received_plan(task)
    confirmed = task.receive(f"confirm.{key(executor.name)}", list[Investigation]) or []
    task.send_each(explaining.explain(task.suite, night, executor, confirmed))


def validate_final(task: Stage) -> None:
    from pipeline.incidents.verdicts import verdicts
    from pipeline.stages import validation
    from pipeline.stages.documents import Investigation

    run = received_plan(task).run
    # Either stage may have been cut short, so each suspect is taken from the last one that reached it.
    latest = {}
    for group in ("confirm", "explain"):
        for executor in task.suite.executors:
            for investigation in task.receive(f"{group}.{key(executor)}", list[Investigation]) or []:
                latest[investigation.suspect.key] = investigation
    validation.conclude(task.suite, run, list(latest.values()))

    final = verdicts(run)
    # A night of nothing but unsupported cases has no answer, although none of them is to blame.
    all_red = final.status != FINE and all(case.status == FINE for case in final.cases)
    task.send([_line(case, red=all_red or case.status != FINE) for case in final.cases])


def _line(case: "Verdict", red: bool) -> VerdictLine:
    parts = [f"{case.case} ({case.variant}): {case.state}"]
    if reason := case.reason.partition("\n")[0][:_LONGEST_REASON]:
        parts.append(reason)
    if case.steps_in_a_row:
        parts.append(f"{count(case.steps_in_a_row, 'step')} in a row")
    parts += [f"incident {number}" for number in case.incidents]
    return VerdictLine(case=case.case, executor=case.executor, red=red, text="; ".join(parts))


def verdict(case: Case, task: Stage) -> None:
    received_plan(task, case)
    all_lines = task.receive("validate_final", list[VerdictLine]) or []
    lines = [line for line in all_lines if (line.case, line.executor) == (case.name, case.executor.name)]
    if not lines:
        raise AirflowSkipException("this was not planned")
    text = "\n".join(line.text for line in lines)
    if any(line.red for line in lines):
        raise FinalFailure(text)
    log.info("%s", text)


def notify(task: Stage) -> None:
    from pipeline.stages import notifying

    notifying.notify(task.suite, received_plan(task).run)


def order_tuning(task: Stage) -> list[dict[str, Any]]:
    """Return the arguments of Airflow's trigger operator for each tuning."""
    from pipeline.stages import ordering

    night = received_plan(task)
    if not night.options.tune:
        return []
    triggers = []
    for order in ordering.order(task.suite, night.run):
        case = ordering.request_for(task.suite, order).case
        form = {"case": case.name, "executor": case.executor.name, "order": order}
        # The night's name is in the id, as an order that never ran comes again.
        triggers.append({"trigger_run_id": f"{order}-{night.run}", "conf": form})
    return triggers


def watcher(task: Stage) -> None:
    from pipeline.stages.documents import NightPlan

    if night := task.receive("plan", NightPlan):
        task.page = page_names.run(night.run)
    failed = sorted(name for name, state in task.states().items() if state == "failed")
    raise FinalFailure(f"failed so far: {', '.join(failed)}")
