"""A real Airflow whose suite follows a branch, and whose folder falls behind that branch and then breaks."""

import json
from pathlib import Path

import pytest

from pipeline.scheduler.placement import TUNE, WATCHDOG
from pipeline.store import connect
from tests.scheduler.stack import Airflow, Run, clean_environment, command, free_port, wait_for
from tests.stages.test_checkout import BENCH, commit, git

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

SUITE = """
schedule = "0 0 29 2 *"
notify = "json://127.0.0.1:1/${HOOK}"
[checkout]
branch = "main"
[cases.old]
workload = "bench.py:train"
"""
NEW_CASE = """
[cases.new]
workload = "bench.py:train"
min_change = "30%"  # tests share their machine
interval = "50%"
tags = ["fresh"]
params = { workers = 1 }
tune = { workers = [1, 4] }
"""
IMPATIENT = {"AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY": 1, "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": 10}


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, server):
    folder = tmp_path_factory.mktemp("checkout")
    upstream = folder / "upstream"
    git(folder, "init", "--initial-branch=main", upstream)
    (upstream / "nightbench.toml").write_text(SUITE)
    (upstream / "bench.py").write_text(BENCH)
    commit(upstream, "Start", 0.01)
    git(folder, "clone", upstream, "clone")

    with connect(server, migrate=False) as admin:
        admin.execute("CREATE DATABASE checkout")
    database = f"{server.rpartition('/')[0]}/checkout"
    environment = clean_environment(NIGHTBENCH_HOME=folder / "home", NIGHTBENCH_DATABASE_URL=database, **IMPATIENT)
    try:
        started = command("up", "--port", free_port(), "--json", environment=environment, cwd=folder / "clone")
        assert started.returncode == 0, started.stderr
        said = json.loads(started.stdout)
        yield Airflow(said["airflow"], json.loads(Path(said["password_file"]).read_text())["admin"], database, folder)
    finally:
        command("down", environment=environment, cwd=folder / "clone")


def test_a_case_that_only_the_branch_has_is_measured_explained_and_tuned(airflow):
    upstream = airflow.folder / "upstream"
    (upstream / "nightbench.toml").write_text(SUITE + NEW_CASE)
    first = commit(upstream, "Add a case", 0.01)
    night = airflow.trigger(tags=["fresh"])
    assert night.end() == "success", night.having("failed")
    assert night.outcomes() == {("new", "default"): "learning"}

    slow = commit(upstream, "Wait longer", 0.03)
    night = airflow.trigger(cases=["new"])
    assert (night.end(), night.having("failed")) == ("failed", {"verdict.local--added", "watcher"})
    assert airflow.rows("SELECT commit FROM verdicts ORDER BY time") == [(first,), (slow,)]
    assert airflow.rows("SELECT explanation #>> '{culprit,commit}' FROM incidents") == [(slow,)]
    assert Run(airflow, airflow.runs(TUNE)[0]).end() == "success"
    assert airflow.rows("SELECT case_name, best FROM tunings") == [("new", {"workers": 4})]


def test_the_watchdog_outlasts_a_broken_suite_and_tells_its_last_targets(airflow):
    assert airflow.trigger(WATCHDOG).end() == "success"
    assert "127.0.0.1" not in str(airflow.api.get("variables"))
    (airflow.folder / "clone/nightbench.toml").write_text("[oops")
    wait_for(lambda: "Expected ']'" in airflow.api.get(f"dags/{WATCHDOG}")["description"])

    assert airflow.trigger(WATCHDOG).end() == "failed"
    [(body,)] = airflow.rows("SELECT body FROM delivery JOIN message ON key = message WHERE title ~ 'mended'")
    assert "Expected ']'" in body
