"""What the tasks of `nightbench_nightly` do: each receives documents, calls its stage, and sends on what it returns.

Each imports its stage when it runs, so that parsing stays quick.

`measure`, `load` and `verdict` usually serve one case. With a `[checkout]`, each executor has a further three, whose
subject is that executor. They serve the cases that tonight's commit has, and that the DAG was not built with.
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
from pipeline.scheduler.placement import added_key, case_key, key, key_on
from pipeline.scheduler.stage import FinalFailure, Stage
from pipeline.states import Placement
from pipeline.suite import Case, Executor

if TYPE_CHECKING:
    from pipeline.incidents.verdicts import Verdict
    from pipeline.stages.documents import NightPlan, PlannedJob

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
        cases = suite.select(task.lines("cases"), task.lines("tags"))
        if conf.get("core", "executor").partition(",")[0].endswith("LocalExecutor"):
            placement.check_one_machine(cases)
        options = NightOptions(trial=form["trial"], profile=form["profile"], tune=form["tune"])
        night = planning.plan(suite, cases, planning.run_id(task.started_at, task.dag_run.run_id), options, tip)
    except (InputError, SetupError) as error:
        if isinstance(error, InputError) or task.last_try:
            task.skip(task.states().keys() - {"watcher"})
        raise
    task.page = page_names.run(night.run)
    added = sorted(night.placements - task.suite.placed().keys()) if tip else []
    _send_plan(task, night, added)
    # The run's own tasks are asked for, as it may have been made from an earlier version of the suite.
    all_keys = {name.removeprefix("measure.") for name in task.states() if name.startswith("measure.")}
    idle = all_keys - {key_of(case, added) for case in night.placements}
    task.skip(f"{group}.{name}" for group in ("measure", "load", "verdict") for name in idle)


def _send_plan(task: Stage, night: "NightPlan", added: list[Placement]) -> None:
    """Every task reads the plan. Baselines are large, so they go apart, to the one task that needs them."""
    by_task = defaultdict(list)
    for job in night.jobs:
        by_task[key_of(job.key.placement, added)].append(job)
    for name, jobs in by_task.items():
        if any(job.baselines for job in jobs):
            task.send(jobs, key=f"jobs.{name}")
    if night.tip:
        task.send([job.but(baselines=[]) for job in night.jobs if job.key.placement in added], key="added")
    task.send(night.but(jobs=[job.but(baselines=[]) for job in night.jobs]))


def key_of(case: Placement, added: list[Placement]) -> str:
    """The key of the tasks that serve a case tonight."""
    name, executor = case
    return added_key(executor) if case in added else key_on(name, executor)


def added_cases(task: Stage, night: "NightPlan") -> list[Placement]:
    """The planned cases that tonight's commit has, and that the suite in the folder lacks."""
    from pipeline.stages.documents import PlannedJob

    jobs = task.receive("plan", list[PlannedJob], key="added") if night.tip else None
    return [job.key.placement for job in jobs or []]


def received_plan(task: Stage, with_suite: bool = True) -> "NightPlan":
    """The night's plan. The task is skipped if there is none.

    With a `[checkout]`, the task's suite is from here on the one of tonight's commit. Restoring that takes a moment,
    which a task that reads no suite can save.
    """
    from pipeline.stages.documents import NightPlan

    night = task.receive("plan", NightPlan)
    if night is None:
        raise AirflowSkipException("no night was planned")
    task.page = page_names.run(night.run)
    if task.on and task.started_at - night.started_at > LATEST_REPEAT:
        raise InputError("this night is over a day old, and today's software is not its own: trigger a new run")
    if with_suite:
        task.use_suite_at(night.tip)
    return night.but(started_at=task.started_at)  # so a task that was cleared gets a new window


def _its_jobs(task: Stage, subject: Case | Executor, night: "NightPlan") -> list["PlannedJob"]:
    """The night's jobs that this task serves. The task is skipped if there are none."""
    added, its_key = added_cases(task, night), _key(subject)
    jobs = [job for job in night.jobs if key_of(job.key.placement, added) == its_key]
    if not jobs:
        task.page = ""
        raise AirflowSkipException("this was not planned")
    if isinstance(subject, Case):
        task.page = page_names.run(night.run, subject.name)
    return jobs


def _key(subject: Case | Executor) -> str:
    return case_key(subject) if isinstance(subject, Case) else added_key(subject.name)


def measure(subject: Case | Executor, task: Stage) -> None:
    from pipeline.stages import measuring
    from pipeline.stages.documents import PlannedJob

    night = received_plan(task)
    jobs = _its_jobs(task, subject, night)
    with_baselines = task.receive("plan", list[PlannedJob], key=f"jobs.{_key(subject)}") or jobs
    executor = task.suite.executors[jobs[0].executor]
    if isinstance(subject, Case):  # the other cases stay in the plan, so that they can compile along with this one
        others = [job for job in night.jobs if job not in jobs]
        measured = measuring.measure(task.suite, night.but(jobs=with_baselines + others), executor, only=subject)
    else:
        measured = measuring.measure(task.suite, night.but(jobs=with_baselines), executor)
    results = task.send_each(measured)

    faults = [result for result in results if result.state not in (State.OK, State.UNSUPPORTED)]
    message = "; ".join(f"{result.case} ({result.variant}) is {result.state}: {result.reason}" for result in faults)
    # What fails before it has a GPU is the machine or the building of an environment, and not the workload.
    never_had_a_gpu = all(result.state is State.FAILED and not result.gpu_seconds for result in results)
    if never_had_a_gpu and not task.last_try:
        raise SetupError(message)
    if any((result.case, executor.name) not in night.muted for result in faults):
        raise FinalFailure(message)


def load(subject: Case | Executor, task: Stage) -> None:
    from pipeline.stages import loading

    _its_jobs(task, subject, received_plan(task, with_suite=False))
    loading.load(task.receive(f"measure.{_key(subject)}", list[Result]) or [])


def validate(task: Stage) -> None:
    from pipeline.stages import validation

    run = received_plan(task).run  # first, as it may change the task's suite
    suspects = validation.find_suspects(task.suite, run)
    task.send(suspects)
    needed = {key(suspect.case.executor.name) for suspect in suspects}
    follow_ups = [name for name in task.dag.task_ids if name.startswith(("confirm.", "explain."))]
    task.skip(name for name in follow_ups if name.partition(".")[2] not in needed)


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


def verdict(subject: Case | Executor, task: Stage) -> None:
    its_cases = {job.key.placement for job in _its_jobs(task, subject, received_plan(task, with_suite=False))}
    all_lines = task.receive("validate_final", list[VerdictLine]) or []
    lines = [line for line in all_lines if (line.case, line.executor) in its_cases]
    if not lines:
        raise AirflowSkipException("this was not planned")
    text = "\n".join(line.text for line in lines)
    if any(line.red for line in lines):
        raise FinalFailure(text)
    log.info("%s", text)


def notify(task: Stage) -> None:
    from pipeline.stages import notifying

    run = received_plan(task).run  # first, as it may change the task's suite
    notifying.notify(task.suite, run)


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
