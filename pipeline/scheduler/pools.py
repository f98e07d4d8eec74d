"""One pool for each executor, with a slot for each GPU. A task whose pool is missing never starts."""

import json
import os
import subprocess
import sys
from pathlib import Path

from pipeline.errors import SetupError
from pipeline.scheduler import placement, settings
from pipeline.suite import Executor, Suite


def wanted_pools(suite: Suite, undeclared: int = 1) -> dict[str, int]:
    """Slots by pool. An executor that does not declare its GPUs is taken to have `undeclared`."""
    return {placement.pool(executor): _size(executor, undeclared) for executor in placement.executors_of(suite.cases)}


def _size(executor: Executor, undeclared: int) -> int:
    if executor.gpus is None and not executor.on_cluster:  # this machine's GPUs say nothing of a cluster's
        return max(undeclared, 1)
    return executor.gpus or 1


def missing_pools(suite: Suite) -> list[str] | None:
    """In the Airflow that `up` runs, else in the one that this shell is set up for. None where there is neither."""
    if running := settings.running():
        from pipeline.scheduler.api import Api  # httpx is slow to import, and `doctor` seldom needs it

        present = Api(running.url).pools()
    elif _another_airflow():
        present = _listed()
    else:
        return None
    return [name for name in wanted_pools(suite) if name not in present]


def airflow_executors() -> str | None:
    """The `[core] executor` of the Airflow that this shell is set up for, if there is one."""
    return _ask_airflow("config", "get-value", "core", "executor") if _another_airflow() else None


def _another_airflow() -> bool:
    config = os.environ.get("AIRFLOW_CONFIG") or Path(os.environ.get("AIRFLOW_HOME") or "~/airflow", "airflow.cfg")
    named = any(name.startswith("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN") for name in os.environ)
    return named or Path(config).expanduser().exists()


def _listed() -> dict[str, int]:
    rows = json.loads(_ask_airflow("pools", "list", "--output", "json"))
    return {row["pool"]: int(row["slots"]) for row in rows}


def _ask_airflow(*arguments: str) -> str:
    done = subprocess.run([sys.executable, "-Pm", "airflow", *arguments], capture_output=True, text=True)
    if done.returncode:
        said = (done.stdout + done.stderr).strip().rpartition("\n")[2]
        raise SetupError(f"`airflow {' '.join(arguments[:2])}` failed: {said}")
    return done.stdout.splitlines()[-1]  # its log comes first
