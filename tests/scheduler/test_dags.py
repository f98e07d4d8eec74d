"""The DAGs as Airflow parses them, and the rules that need no scheduler."""

import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from pipeline.errors import InputError
from pipeline.results import now
from pipeline.scheduler import missing_pools, placement, wanted_pools
from pipeline.scheduler.executor_monitor import ExecutorMonitor
from pipeline.suite import Executor, load_suite
from tests.scheduler.stack import clean_environment, free_port

SUITE = """
schedule = "30 1 * * *"
timezone = "Europe/Berlin"

[executors.h100]
queue = "hopper"
gpus = 8

[executors.a10]
queue = "ampere"
gpus = 1

[cases.both]
workload = "torch.train_step"
executor = ["h100", "a10"]
gpus = 4
priority = 7

[cases."odd {{ name }}"]
workload = "bench.py:train"
executor = "h100"
exclusive = true
matrix = { size = ["a b", "a_b"] }
"""

COMPANY_FILE = '''
"""nightbench's Airflow DAGs."""
from pipeline.scheduler.dags import build_dags
globals().update(build_dags({suite!r}, control_queue="ours"))
'''

DESCRIBE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

connections = []
sys.addaudithook(lambda event, arguments: event == "socket.connect" and connections.append(str(arguments)))
before = set(sys.modules)
bag = DagBag(sys.argv[1])
imported = sorted(set(sys.modules) - before)
for dag in bag.dags.values():
    DagSerialization.from_dict(DagSerialization.to_dict(dag))
nightly = bag.dags["nightbench_nightly"]
tasks = {
    task.task_id: [task.queue, task.pool, task.pool_slots, task.priority_weight, sorted(task.upstream_task_ids)]
    for task in nightly.tasks
}
schedule = [nightly.timetable.expression, str(nightly.timetable.timezone), nightly.catchup]
schedule.append(sorted(kind.value for kind in nightly.allowed_run_types))
print(json.dumps({"dags": sorted(bag.dags), "tasks": tasks, "schedule": schedule, "touched": imported + connections}))
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    file = tmp_path_factory.mktemp("suite") / "nightbench.toml"
    file.write_text(SUITE)
    return load_suite(file)


@pytest.fixture(scope="module")
def parsed(suite):
    folder = suite.path.parent
    (folder / "ours.py").write_text(COMPANY_FILE.format(suite=str(suite.path)))
    environment = clean_environment(AIRFLOW_HOME=folder / "airflow", NIGHTBENCH_HOME=folder / "home")
    done = subprocess.run([sys.executable, "-c", DESCRIBE, folder / "ours.py"], env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return json.loads(done.stdout.splitlines()[-1])


def test_a_small_file_gives_all_the_dags_on_the_suites_schedule(parsed):
    assert parsed["dags"] == ["nightbench_compare", "nightbench_nightly", "nightbench_tune", "nightbench_watchdog"]
    assert parsed["schedule"] == ["30 1 * * *", "Europe/Berlin", False, ["manual", "operator_triggered", "scheduled"]]


def test_gpu_stages_go_to_their_executors_and_the_rest_to_control(parsed, suite):
    tasks = parsed["tasks"]
    assert tasks["measure.both-h100"] == ["hopper", "nightbench_h100", 4, 7, ["plan"]]
    assert tasks["measure.both-a10"][:3] == ["ampere", "nightbench_a10", 1]  # four slots would never be free
    assert [task[2] for name, task in tasks.items() if name.startswith("measure.odd")] == [8, 8]
    on_gpus = {name for name, task in tasks.items() if task[0] != "ours"}
    assert on_gpus == {name for name in tasks if name.startswith(("measure.", "confirm.", "explain."))}
    assert tasks["validate_final"][-1] == ["explain.a10", "explain.h100"]
    assert wanted_pools(suite) == {"nightbench_h100": 8, "nightbench_a10": 1}


def test_parsing_touches_no_database_and_imports_nothing_heavy(parsed, suite):
    heavy = ("torch", "paddle", "vllm", "great_expectations", "scipy", "pipeline.store", "pipeline.measure", "(")
    assert "pipeline.suite" in parsed["touched"]
    assert [name for name in parsed["touched"] if name.startswith(heavy)] == []
    assert not (suite.path.parent / "home").exists()


def test_tasks_called_directly():
    """Importing Airflow here would take over the logging of every other test."""
    argv = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("called_directly.py")]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_different_names_never_share_a_task():
    names = [("a-b",), ("a", "b"), ("a_b",), ("a b",), ("a", "", "b"), ("x" * 300,), ("x" * 301,), ("é",), ("ü",)]
    assert len({placement.key(*name) for name in names}) == len(names)


def test_one_machine_does_not_stand_in_for_two(suite, nightbench):
    with pytest.raises(InputError, match="different queues"):
        placement.check_one_machine(suite.cases)
    reply = nightbench("up", "--suite", suite.path, "--port", free_port())
    assert (reply.status, "h100 and a10" in reply.err) == (2, True)


@pytest.mark.parametrize(
    ("text", "broker", "arguments", "said"),
    [
        (SUITE.replace("30 1 * * *", "nightly"), "", ["up"], "'nightly' is not a cron expression"),
        (SUITE, "", ["worker", "--executor", "h100"], "set NIGHTBENCH_BROKER_URL"),
        (SUITE, "redis://127.0.0.1:{port}", ["worker", "--executor", "h10"], "did you mean"),
        (SUITE.replace("ampere", "hopper"), "redis://127.0.0.1:{port}", ["worker", "--executor", "a10"], "h100 uses"),
    ],
    ids=["schedule", "no broker", "unknown executor", "shared queue"],
)
def test_a_wrong_set_up_starts_nothing(nightbench, tmp_path, monkeypatch, text, broker, arguments, said):
    (tmp_path / "nightbench.toml").write_text(text)
    monkeypatch.setenv("NIGHTBENCH_BROKER_URL", broker.format(port=free_port()))
    reply = nightbench(*arguments)
    assert (reply.status, said in reply.err) == (2, True), reply.err


def test_with_no_airflow_no_pool_is_missing(suite, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "none"))
    assert missing_pools(suite) is None


@pytest.mark.parametrize(
    ("early", "late", "minutes", "why"),
    [
        (["queued", "scheduled"], ["queued", "scheduled"], 6, "no worker"),
        (["queued", "scheduled"], ["failed", "queued"], 6, "no worker"),
        (["queued", "scheduled"], ["queued", "scheduled"], 4, None),
        (["queued", "scheduled"], ["success", "queued"], 6, None),
        (["queued", "queued"], ["running", "queued"], 6, None),
        (["scheduled"], ["scheduled"], 59, None),
        (["scheduled"], ["scheduled"], 61, "is the pool nightbench_local missing"),
        (["running", "scheduled"], ["running", "scheduled"], 61, "out of time"),
    ],
)
def test_when_an_executor_is_given_up(early, late, minutes, why):
    start = now()
    monitor = ExecutorMonitor(Executor(), deadline=start + timedelta(hours=1), patience=300)
    assert monitor.why_give_up(early, start) is None
    said = monitor.why_give_up(late, start + timedelta(minutes=minutes))
    assert why in said if why else said is None
