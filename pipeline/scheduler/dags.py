"""All the DAGs of a suite. Building them reads the suite file and nothing else."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, get_parsing_context

from pipeline import page_names
from pipeline.scheduler import nightly, on_demand, placement
from pipeline.scheduler.stage import RETRIES, Stage, stage
from pipeline.suite import Suite, load_suite

WRAPPING_UP = timedelta(hours=2)  # for the stages that need no GPU, after the longest window


def build_dags(suite_file: Path | str | None = None, control_queue: str = placement.CONTROL) -> dict[str, DAG]:
    """Build the four DAGs, by id, for a DAG file's `globals()`."""
    suite = load_suite(Path(suite_file) if suite_file else None)
    longest_window = timedelta(seconds=max(executor.window for executor in suite.executors.values()))
    common: dict[str, Any] = {
        "catchup": False,
        # A backfill would file today's software under old nights, and its timekeepers would take every slot.
        "allowed_run_types": ["scheduled", "manual", "operator_triggered"],
        "tags": ["nightbench"],
        "dagrun_timeout": longest_window + WRAPPING_UP,
        "default_args": {"owner": "nightbench", "queue": control_queue, "retries": RETRIES, "weight_rule": "absolute"},
    }
    dags = [
        nightly.build(suite, get_parsing_context().task_id, **common),
        on_demand.build_tune(suite, **common),
        on_demand.build_compare(suite, **common),
        _watchdog(suite, **common),
    ]
    return {dag.dag_id: dag for dag in dags}


def _watchdog(suite: Suite, **common: Any) -> DAG:
    def notify(task: Stage) -> None:
        from pipeline.stages import notifying

        task.page = page_names.OVERVIEW
        notifying.notify(task.suite)

    description = "Tells of a night that did not come, and sends what could not be delivered."
    with DAG(placement.WATCHDOG, description=description, schedule="@hourly", max_active_runs=1, **common) as dag:
        stage("notify", notify, suite)
    return dag
