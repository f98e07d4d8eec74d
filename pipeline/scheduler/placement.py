"""Where and when a task runs, and what it is called."""

import hashlib
import re
from collections.abc import Iterable

from croniter import croniter

from pipeline.errors import InputError
from pipeline.executors import slurm
from pipeline.results import LOCAL
from pipeline.suite import Case, Executor, Suite

NIGHTLY, TUNE, COMPARE, WATCHDOG = (f"nightbench_{name}" for name in ("nightly", "tune", "compare", "watchdog"))
CONTROL = "control"  # the queue of the tasks that need the database


def key(*names: str) -> str:
    """Names as part of a task's id: readable, and different for different names."""
    plain = [re.sub(r"[^A-Za-z0-9_]+", "_", name)[:60] for name in names]
    if plain != list(names):
        plain = [*(name.strip("_") for name in plain), "", hashlib.sha256(repr(names).encode()).hexdigest()[:8]]
    return "-".join(plain)


def key_on(case: str, executor: str) -> str:
    return key(case) if executor == LOCAL else key(case, executor)


def case_key(case: Case) -> str:
    return key_on(case.name, case.executor.name)


def added_key(executor: str) -> str:
    """The key of the tasks that serve whichever cases tonight's commit has added on an executor."""
    return f"{key(executor)}--added"


def pool(executor: Executor) -> str:
    return f"nightbench_{key(executor.name)}"


def slots(case: Case) -> int:
    """Never more than the pool has, or the task would wait for ever. The lease on the host has the last word."""
    if case.executor.on_slurm:
        return slurm.slots(case)
    whole = case.executor.gpus or 1
    return whole if case.exclusive or not case.gpus else min(case.gpus, whole)


def executors_of(cases: Iterable[Case]) -> list[Executor]:
    return list({case.executor.name: case.executor for case in cases}.values())


def check_schedule(suite: Suite) -> None:
    if not croniter.is_valid(suite.schedule):
        raise InputError(f'schedule: {suite.schedule!r} is not a cron expression; write it like "0 2 * * *"')


def check_one_machine(cases: Iterable[Case]) -> None:
    """LocalExecutor ignores queues, and would file this machine's numbers under the names of others."""
    queues = {executor.queue: executor.name for executor in executors_of(cases) if not executor.on_cluster}
    if len(queues) > 1:
        raise InputError(
            f"the executors {' and '.join(queues.values())} have different queues, but LocalExecutor would run them "
            "all here; use Celery (NIGHTBENCH_BROKER_URL), or give them one queue if this machine is all of them"
        )
