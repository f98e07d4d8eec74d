"""All the DAGs of a suite. Building them reads the suite file and nothing else."""

import logging
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, get_parsing_context

from pipeline.errors import InputError
from pipeline.scheduler import nightly, on_demand, placement, watchdog
from pipeline.scheduler.stage import RETRIES
from pipeline.suite import Suite, load_suite

WRAPPING_UP = timedelta(hours=2)  # for the stages that need no GPU, after the longest window

log = logging.getLogger(__name__)


def build_dags(suite_file: Path | str | None = None, control_queue: str = placement.CONTROL) -> dict[str, DAG]:
    """Build the four DAGs, by id, for a DAG file's `globals()`.

    A suite that is wrong gives only the watchdog, which reports it. Raising would stop that DAG with the others.
    """
    common: dict[str, Any] = {
        "catchup": False,
        # A backfill would file today's software under old nights, and its timekeepers would take every slot.
        "allowed_run_types": ["scheduled", "manual", "operator_triggered"],
        "tags": ["nightbench"],
        "default_args": {"owner": "nightbench", "queue": control_queue, "retries": RETRIES, "weight_rule": "absolute"},
        "auto_register": False,  # or Airflow would also find a DAG whose building failed halfway
    }
    try:
        dags = _dags_of(load_suite(Path(suite_file) if suite_file else None), common)
    except InputError as error:
        log.error("%s", error)
        dags = [watchdog.build_without_suite(str(error), dagrun_timeout=WRAPPING_UP, **common)]
    return {dag.dag_id: dag for dag in dags}


def _dags_of(suite: Suite, common: dict[str, Any]) -> list[DAG]:
    placement.check_schedule(suite)
    longest_window = timedelta(seconds=max(executor.window for executor in suite.executors.values()))
    common = common | {"dagrun_timeout": longest_window + WRAPPING_UP}
    return [
        nightly.build(suite, get_parsing_context().task_id, **common),
        on_demand.build_tune(suite, **common),
        on_demand.build_compare(suite, **common),
        watchdog.build(suite, **common),
    ]
