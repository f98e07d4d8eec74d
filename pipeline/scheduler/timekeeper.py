"""The task that answers for cases whose own tasks never run, so that the night goes on and is still red.

It ends the wait for an executor that has no worker or no pool, and it names the cases that have no tasks at all.
"""

import time

from airflow.sdk import conf

from pipeline.results import now
from pipeline.scheduler import placement, tasks
from pipeline.scheduler.executor_monitor import ExecutorMonitor
from pipeline.scheduler.stage import FinalFailure, Stage
from pipeline.states import Placement

FINISHED = {"success", "failed", "skipped", "upstream_failed", "removed"}
# A queued task is left to Airflow's own time-out, which also takes it back from the broker.
WAITING = {None, "scheduled", "up_for_retry"}
POLL_SECONDS = 2

NOT_PARSED = "Airflow had not yet read this case from the suite when the run began; trigger a new run"
NEW_EXECUTOR = "only the branch has cases on this executor; update the folder from which Airflow reads the suite"


def watch(task: Stage) -> None:
    from pipeline.stages import planning

    night = tasks.received_plan(task)
    added = tasks.added_cases(task, night)
    keys = {case: tasks.key_of(case, added) for case in sorted(night.placements)}

    def without_tasks() -> dict[Placement, str]:
        """The planned cases that the run has no tasks for, each with the reason."""
        states = task.states()
        lacking = [case for case, key in keys.items() if states.get(f"verdict.{key}", "removed") == "removed"]
        return {case: NEW_EXECUTOR if case in added else NOT_PARSED for case in lacking}

    for case, reason in without_tasks().items():
        planning.give_up(night.run, [case], reason)

    patience = conf.getfloat("scheduler", "task_queued_timeout") / 2
    executors = placement.executors_of(task.suite.cases)
    monitors = [ExecutorMonitor(executor, night.deadline(executor), patience) for executor in executors]
    problems: dict[str, str] = {}
    next_look = 0.0
    while task.states(["validate_final"])["validate_final"] in (None, "scheduled"):
        time.sleep(POLL_SECONDS)
        if time.monotonic() < next_look:  # asking for all states is slow in a large suite
            continue
        states = task.states()
        next_look = time.monotonic() + patience / 10
        for monitor in monitors:
            if why := _give_up_if_due(task, night.run, monitor, keys, states):
                problems.setdefault(monitor.executor.name, why)

    # Airflow may have added their tasks to the run since. Then their own verdicts colour it.
    problems |= {case[0]: reason for case, reason in without_tasks().items() if case not in night.muted}
    if problems:
        raise FinalFailure("; ".join(f"{name}: {why}" for name, why in problems.items()))


def _give_up_if_due(
    task: Stage, run: str, monitor: ExecutorMonitor, keys: dict[Placement, str], states: dict[str, str | None]
) -> str | None:
    """Skip an executor's waiting tasks once its monitor says so. Returns why, if that cost any case its result."""
    from pipeline.stages import planning

    executor = monitor.executor.name
    measuring = {case: f"measure.{key}" for case, key in keys.items() if case[1] == executor}
    follow_ups = [f"{group}.{placement.key(executor)}" for group in ("confirm", "explain")]
    its_states = {task_id: states.get(task_id, "removed") for task_id in [*measuring.values(), *follow_ups]}
    why = monitor.why_give_up(list(its_states.values()), now())
    if why is None:
        return None
    lost = [case for case, task_id in measuring.items() if its_states[task_id] not in {*FINISHED, "running"}]
    if lost:
        planning.give_up(run, lost, why)
    task.skip(task_id for task_id, state in its_states.items() if state in WAITING)
    return why if lost else None
