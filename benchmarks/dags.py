"""Times each of the four DAGs from its trigger to its end, under `nightbench up`, for a small suite and a large one.

    python benchmarks/dags.py    # 1 and 100 cases, or see --cases

The cases take no time, so this is what Airflow and the stages cost. CPU time is that of all Airflow's processes, the
tasks and Postgres together.
"""

import argparse
import contextlib
import os
import socket
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from pipeline.cli.common import print_table
from pipeline.scheduler import placement, services, settings
from pipeline.scheduler.api import Api

SUITE = """
schedule = "0 0 29 2 *"
[executors.local]
gpus = 0
[cases.work]
workload = "bench.py:work"
interval = "20%"
min_change = "20%"
params = {{ workers = 1 }}
tune = {{ workers = [1, 2] }}
matrix = {{ number = {numbers} }}
"""
BENCH = "import time\ndef work(number, workers):\n    return lambda: time.sleep(0.01 / workers)\n"
FORMS: dict[str, dict[str, Any]] = {
    placement.NIGHTLY: {},
    placement.COMPARE: {"case": "work[number=0]", "b": ["workers=2"]},
    placement.TUNE: {"case": "work[number=0]"},
    placement.WATCHDOG: {},
}
_PAGE = 100  # the most tasks that Airflow lists at once


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    task_seconds: dict[str, float]  # the median of each group of tasks


def cpu_seconds(pid: int) -> float:
    """Of a process and its descendants, with those that have ended."""
    total = 0.0
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def time_dag(api: Api, pid: int, dag: str) -> Timing:
    started, cpu_before = time.monotonic(), cpu_seconds(pid)
    api.send("POST", f"dags/{dag}/dagRuns", dag_run_id="timed", logical_date=None, conf=FORMS[dag])
    run = f"dags/{dag}/dagRuns/timed"
    while (state := api.get(run)["state"]) not in ("success", "failed"):
        time.sleep(0.5)
    seconds, cpu = time.monotonic() - started, cpu_seconds(pid) - cpu_before
    assert state == "success", f"{dag} failed"

    durations = defaultdict(list)
    for offset in range(0, api.get(f"{run}/taskInstances", limit=1)["total_entries"], _PAGE):
        for task in api.get(f"{run}/taskInstances", limit=_PAGE, offset=offset)["task_instances"]:
            if task["state"] == "success":
                durations[task["task_id"].partition(".")[0]].append(task["duration"])
    return Timing(seconds, cpu, {group: statistics.median(each) for group, each in durations.items()})


def time_all(cases: int) -> dict[str, Timing]:
    with tempfile.TemporaryDirectory() as name, socket.socket() as probe:
        suite = Path(name, "suite/nightbench.toml")
        suite.parent.mkdir()
        suite.write_text(SUITE.format(numbers=list(range(cases))))
        suite.with_name("bench.py").write_text(BENCH)
        os.environ |= {"NIGHTBENCH_SUITE": str(suite), "NIGHTBENCH_HOME": f"{name}/home"}
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        try:
            up = services.detach(["up", "--foreground", "--port", str(port)])
            return {dag: time_dag(Api(up.url), up.pid, dag) for dag in FORMS}
        finally:
            services.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, nargs="+", default=[1, 100])
    for variable in ("NIGHTBENCH_DATABASE_URL", settings.BROKER, settings.METADATA):
        os.environ.pop(variable, None)
    os.environ["NIGHTBENCH_LONG_LAUNCH"] = "0"
    rows = []
    for cases in parser.parse_args().cases:
        for dag, timing in time_all(cases).items():
            tasks = ", ".join(f"{group} {seconds:.1f}" for group, seconds in timing.task_seconds.items())
            rows.append([dag, str(cases), f"{timing.seconds:.0f}", f"{timing.cpu_seconds:.0f}", tasks])
    print_table(["DAG", ">cases", ">seconds", ">CPU seconds", "median seconds of its tasks"], rows)


if __name__ == "__main__":
    main()
