"""`nightbench_watchdog`: tells of a night that did not come, and sends what could not be delivered.

It is the one DAG that must outlast a mistake in the suite file, since that stops every night. So each run notes whom
the suite tells, in an Airflow Variable, and a run that finds the suite broken tells them.
"""

from functools import partial
from typing import Any

from airflow.sdk import DAG, Variable

from pipeline import page_names
from pipeline.errors import SetupError
from pipeline.scheduler import placement
from pipeline.scheduler.stage import FinalFailure, Stage, stage
from pipeline.suite import Suite

# A target's URL may hold a token. Airflow hides the value of a Variable that has "secret" in its name.
TARGETS = "nightbench_notify_secret"


def build(suite: Suite, **common: Any) -> DAG:
    description = "Tells of a night that did not come, and sends what could not be delivered."
    with DAG(placement.WATCHDOG, description=description, schedule="@hourly", max_active_runs=1, **common) as dag:
        stage("notify", notify, suite)
    return dag


def build_without_suite(error: str, **common: Any) -> DAG:
    """The watchdog of a suite from which no DAGs can be built. `error` says why."""
    description = f"No night will run until the suite is mended. {error}"
    with DAG(placement.WATCHDOG, description=description, schedule="@hourly", max_active_runs=1, **common) as dag:
        stage("notify", partial(tell_of_broken_suite, error), Suite(cases=[]))
    return dag


def notify(task: Stage) -> None:
    from pipeline.stages import notifying

    task.page = page_names.OVERVIEW
    targets = task.suite.model_dump_json(include={"path", "notify", "url", "stale_after"})
    if Variable.get(TARGETS, default=None) != targets:
        Variable.set(TARGETS, targets, description="Whom nightbench tells if its suite file breaks.")
    notifying.notify(task.suite)


def tell_of_broken_suite(error: str, task: Stage) -> None:
    """Fail, and on the last try send a message. Each try reads the suite again, so a slip while editing sends none."""
    from pipeline.stages import notifying

    if not task.last_try:
        raise SetupError(error)
    if targets := Variable.get(TARGETS, default=None, deserialize_json=True):
        notifying.tell_unreadable(Suite(**targets, cases=[]), error)
    raise FinalFailure(error)
