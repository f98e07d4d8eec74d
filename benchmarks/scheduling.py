"""What Airflow costs a large suite: parsing its DAGs, and the pause between one GPU task and the next.

The peer for parsing is a DAG of the same shape made of PythonOperators. The peer for the pause is the same DAG on
Airflow's default settings.
"""

import argparse
import itertools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from pipeline import paths
from pipeline.cli.common import print_table
from pipeline.scheduler import placement, services, settings
from pipeline.scheduler.api import Api

PEER = """
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG

with DAG("peer") as dag:
    plan, validate, watcher = (PythonOperator(task_id=name, python_callable=print) for name in "abc")
    for case in range({cases}):
        measure, load, verdict = (PythonOperator(task_id=f"{{name}}{{case}}", python_callable=print) for name in "xyz")
        plan >> measure >> load >> validate >> verdict >> watcher
"""

PARSE = """
import sys, time
import airflow.providers.standard.operators.python, airflow.providers.standard.operators.trigger_dagrun
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

started = time.process_time()
bag = DagBag(sys.argv[1])
parsed = time.process_time()
assert bag.dags and [DagSerialization.to_dict(dag) for dag in bag.dags.values()]
print(parsed - started, time.process_time() - parsed)
"""

DEFAULTS = {"AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "5", "AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "1"}


def parse(file: Path, folder: Path) -> list[float]:
    """CPU seconds to parse and to serialise, in a new process that has imported Airflow and nothing of ours."""
    variables = os.environ | {"AIRFLOW_HOME": str(folder / "parsing")}
    done = subprocess.run([sys.executable, "-c", PARSE, file], env=variables, capture_output=True, check=True)
    return [float(word) for word in done.stdout.splitlines()[-1].split()]


def pauses(tasks: int) -> list[float]:
    """Seconds from the end of each GPU task to the start of the next, while the rest of the suite waits."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    try:
        api = Api(services.detach(["up", "--foreground", "--port", str(port)]).url)
        runs = f"dags/{placement.NIGHTLY}/dagRuns"
        api.send("POST", runs, dag_run_id="benchmark", logical_date=None)
        wanted = {"state": "success", "pool": "nightbench_local", "order_by": "start_date"}
        for _ in range(300):
            time.sleep(2)
            if len(ended := api.get(f"{runs}/benchmark/taskInstances", **wanted)["task_instances"]) >= tasks:
                break
    finally:
        services.stop()
    return [
        (datetime.fromisoformat(later["start_date"]) - datetime.fromisoformat(earlier["end_date"])).total_seconds()
        for earlier, later in itertools.pairwise(ended)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--tasks", type=int, default=21, help="GPU tasks to wait for")
    parser.add_argument("--peer", action="store_true", help="also run Airflow on its defaults: as long again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "bench.py").write_text("import time\ndef work(number):\n    return lambda: time.sleep(0.01)\n")
        (folder / "peer.py").write_text(PEER.format(cases=options.cases))
        (folder / "nightbench.toml").write_text(
            'schedule = "0 0 29 2 *"\n[executors.local]\ngpus = 0\n[cases.work]\nworkload = "bench.py:work"\n'
            f'interval = "20%"\nmatrix = {{ number = {json.dumps(list(range(options.cases)))} }}\n'
        )
        for variable in ("NIGHTBENCH_DATABASE_URL", settings.BROKER, settings.METADATA):
            os.environ.pop(variable, None)
        os.environ |= {"NIGHTBENCH_SUITE": str(folder / "nightbench.toml"), "NIGHTBENCH_HOME": str(folder / "ours")}
        ours = [*parse(paths.shipped("dags"), folder), *summary(pauses(options.tasks))]
        peer = parse(folder / "peer.py", folder)
        if options.peer:
            os.environ |= DEFAULTS | {"NIGHTBENCH_HOME": str(folder / "peer")}
            peer += summary(pauses(options.tasks))

    names = ["parse (goal: 2 s)", "serialise", "median pause between GPU tasks (goal: 2 s)", "longest pause"]
    rows = [
        [name, f"{mine:.2f} s", theirs and f"{theirs:.2f} s", theirs and f"{mine / theirs:.2f}"]
        for name, mine, theirs in itertools.zip_longest(names, ours, peer)
    ]
    print_table([f"{options.cases} cases", ">nightbench", ">peer", ">ratio"], rows)


def summary(seconds: list[float]) -> list[float]:
    return [statistics.median(seconds), max(seconds)]


if __name__ == "__main__":
    main()
