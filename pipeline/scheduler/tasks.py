"""What the tasks of `nightbench_nightly` do. Each imports its stage when it runs, so that parsing stays quick."""

import hashlib
import logging
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from airflow.sdk import conf
from airflow.sdk.exceptions import AirflowSkipException

from pipeline.errors import InputError, SetupError
from pipeline.results import Result
from pipeline.scheduler import placement
from pipeline.scheduler.placement import case_key, key, key_on
from pipeline.scheduler.stage import FinalFailure, Stage
from pipeline.suite import Case, Executor
from pipeline.web import links

LATEST_REPEAT = timedelta(days=1)

log = logging.getLogger(__name__)


def plan(task: Stage) -> None:
    from pipeline.stages import planning

    run = f"{task.started_at:%Y%m%d-%H%M%S}-{hashlib.sha256(task.dag_run.run_id.encode()).hexdigest()[:4]}"
    try:
        form = task.form()
        cases = task.suite.select([line.strip() for line in form["cases"] or [] if line.strip()])
        if conf.get("core", "executor").partition(",")[0].endswith("LocalExecutor"):
            placement.check_one_machine(cases)
        made = planning.plan(task.suite, cases, run, form["trial"])
    except (InputError, SetupError) as error:
        if isinstance(error, InputError) or task.last_try:
            task.skip(task.states().keys() - {"watcher"})
        raise
    variants = defaultdict(list)
    for job in made.jobs:
        variants[key_on(job.case, job.executor)].append(job.tuned)
    task.page = links.run(run)
    task.send({"run": run, "started_at": made.started_at, "variants": variants, "form": form})
    left_out = {case_key(case) for case in task.suite.cases} - variants.keys()
    task.skip(f"{group}.{name}" for group in ("measure", "load", "verdict") for name in left_out)


def _night(task: Stage, case: Case | None = None) -> dict[str, Any]:
    night = task.receive("plan")
    if not night or (case and case_key(case) not in night["variants"]):
        raise AirflowSkipException("this was not planned")
    task.page = links.case(case.name) if case else links.run(night["run"])
    if task.on and task.started_at - datetime.fromisoformat(night["started_at"]) > LATEST_REPEAT:
        raise InputError("this night is over a day old, and today's software is not its own: trigger a new run")
    return night


def measure(case: Case, task: Stage) -> None:
    from pipeline.measure import Job, measure_all
    from pipeline.stages import artifacts

    night, results = _night(task, case), []
    jobs = [Job(case, tuned) for tuned in night["variants"][case_key(case)]]
    deadline = task.deadline(case.executor)
    for result in measure_all(jobs, run=night["run"], deadline=deadline, trace=night["form"]["profile"]):
        results.append(artifacts.keep(task.suite, result))
        task.send(results)
    artifacts.expire_here(task.suite)

    faults = [result for result in results if result.state not in ("ok", "unsupported")]
    said = "; ".join(f"{case.name} ({result.variant}) is {result.state}: {result.reason}" for result in faults)
    # What fails before it has a GPU is the machine or the building of an environment, and not the workload.
    if not task.last_try and all(r.state == "failed" and not r.gpu_seconds for r in results):
        raise SetupError(said)
    if faults and not case.muted(task.started_at.date()):
        raise FinalFailure(said)


def load(case: Case, task: Stage) -> None:
    from pipeline.stages import validation

    _night(task, case)
    validation.load(map(Result.model_validate, task.receive(f"measure.{case_key(case)}") or []))


def validate(task: Stage) -> None:
    from pipeline.stages import artifacts, validation

    run = _night(task)["run"]
    suspects = validation.validate(task.suite, run)
    if not suspects:
        artifacts.close(task.suite, run)  # the Data Docs are on this worker
    task.send(suspects)
    spared = task.suite.executors.keys() - {suspect.case.executor.name for suspect in suspects}
    task.skip(f"{group}.{key(name)}" for group in ("confirm", "explain") for name in spared)


def confirm(executor: Executor, task: Stage) -> None:
    from pipeline.incidents.suspects import Suspect
    from pipeline.stages import artifacts, confirming

    _night(task)
    suspects, findings = map(Suspect.model_validate, task.receive("validate") or []), []
    here = [suspect for suspect in suspects if suspect.case.executor.name == executor.name]
    for finding in confirming.confirm(here, task.deadline(executor)):
        findings.append(artifacts.keep(task.suite, finding))
        task.send(findings)


def explain(executor: Executor, task: Stage) -> None:
    from pipeline.incidents.suspects import Investigation
    from pipeline.stages import artifacts, confirming

    _night(task)
    findings = [Investigation.model_validate(each) for each in task.receive(f"confirm.{key(executor.name)}") or []]
    task.send([artifacts.keep(task.suite, each) for each in confirming.explain(findings, task.deadline(executor))])


def validate_final(task: Stage) -> None:
    from pipeline.incidents.suspects import Investigation
    from pipeline.incidents.verdicts import verdicts
    from pipeline.stages import artifacts, validation

    run = _night(task)["run"]
    findings: list[dict] = []
    for name in map(key, task.suite.executors):
        findings += task.receive(f"explain.{name}") or task.receive(f"confirm.{name}") or []
    validation.validate(task.suite, run, [Investigation.model_validate(finding) for finding in findings])
    artifacts.close(task.suite, run)

    final, by_case = verdicts(run), defaultdict(list)
    nothing_measured = final.status and not any(case.status for case in final.cases)  # all are unsupported
    for case in final.cases:
        notes = [case.reason.partition("\n")[0][:300], *(f"incident {number}" for number in case.incidents)]
        said = "; ".join(filter(None, [f"{case.case} ({case.variant}): {case.state}", *notes]))
        by_case[key_on(case.case, case.executor)].append([case.status or nothing_measured, said, case.incidents])
    task.send(by_case)


def verdict(case: Case, task: Stage) -> None:
    variants = (task.receive("validate_final") or {}).get(case_key(case))
    if not variants:
        raise AirflowSkipException("this was not planned")
    statuses, lines, incidents = zip(*variants, strict=True)
    task.page = links.incident(incidents[0][0]) if incidents[0] else links.case(case.name)
    if any(statuses):
        raise FinalFailure("\n".join(lines))
    log.info("%s", "\n".join(lines))


def notify(task: Stage) -> None:
    from pipeline.stages import notifying

    notifying.notify(task.suite, _night(task)["run"])


def order_tuning(task: Stage) -> list[dict[str, Any]]:
    from pipeline.incidents import variants

    night, orders = _night(task), []
    for order in variants.order(task.suite, night["run"]) if night["form"]["tune"] else []:
        case = variants.ordered_request(task.suite, order).case
        # With the night's name in it, as an order that never ran comes again.
        asked = {"case": case.name, "executor": case.executor.name, "order": order}
        orders.append({"trigger_run_id": f"{order}-{night['run']}", "conf": asked})
    return orders


def watcher(task: Stage) -> None:
    if night := task.receive("plan"):
        task.page = links.run(night["run"])
    failed = sorted(name for name, state in task.states().items() if state == "failed")
    raise FinalFailure(f"failed so far: {', '.join(failed)}")
