"""Ends the wait for an executor that has no worker or no pool, so that the rest of the night goes on."""

import time

from airflow.sdk import conf

from pipeline.results import now
from pipeline.scheduler import placement
from pipeline.scheduler.stage import FinalFailure, Stage
from pipeline.scheduler.vigil import Vigil
from pipeline.web import links

FINISHED = {"success", "failed", "skipped", "upstream_failed", "removed"}
# A queued task is left to Airflow's own time-out, which also takes it back from the broker.
WAITING = {None, "scheduled", "up_for_retry"}


def watch(task: Stage) -> None:
    from pipeline.stages import planning

    run = task.receive("plan")["run"]
    task.page = links.run(run)
    patience = conf.getfloat("scheduler", "task_queued_timeout") / 2
    vigils = [Vigil(each, task.deadline(each), patience) for each in placement.executors_of(task.suite.cases)]
    given_up: dict[str, str] = {}
    look_at = 0.0
    while task.states(["validate_final"])["validate_final"] in (None, "scheduled"):
        time.sleep(2)
        if time.monotonic() < look_at:
            continue
        states, look_at = task.states(), time.monotonic() + patience / 10
        for vigil in vigils:
            name = vigil.executor.name
            cases = {f"measure.{placement.case_key(c)}": c for c in task.suite.cases if c.executor.name == name}
            follow_ups = [f"{group}.{placement.key(name)}" for group in ("confirm", "explain")]
            its = {each: states.get(each, "removed") for each in [*cases, *follow_ups]}
            if not (why := vigil.why_give_up(list(its.values()), now())):
                continue
            if lost := [case for each, case in cases.items() if its[each] not in {*FINISHED, "running"}]:
                planning.give_up(run, lost, why)
                given_up.setdefault(name, why)
            task.skip(each for each, state in its.items() if state in WAITING)
    if given_up:
        raise FinalFailure("; ".join(f"{name}: {why}" for name, why in given_up.items()))
