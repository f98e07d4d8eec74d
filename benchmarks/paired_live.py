"""Whole nights of `nightbench run` on a git repository, with an innocent commit or a planted loss before each.

    paired_live.py bert 0 0 3               on a GPU: a first night, two innocent commits, and a loss of 3%
    paired_live.py python_work 0 3 --busy   on a CPU whose every core another process keeps busy
    paired_live.py gpt2 plain               on a GPU: fused attention gives way to plain attention

The workloads are those of paired_workloads.py. Each night prints one line of JSON.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from record_pairs import busy_host

HERE = Path(__file__).resolve().parent
SUITE = '[cases.{workload}]\nworkload = "bench.py:train"\ntune = false\n'
BENCH = """import json

from paired_workloads import {workload}


def train():
    with open("config.json") as file:
        return {workload}(**json.load(file))
"""
SHOWN = ("state", "reason", "evidence", "ratio", "ratio_low", "ratio_high", "steps_in_a_row", "hardware")


def commit(repository, subject):
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
    subprocess.run(["git", "add", "--all"], cwd=repository, check=True)
    subprocess.run(["git", *identity, "commit", "--quiet", "--message", subject], cwd=repository, check=True)


def create(repository, workload):
    subprocess.run(["git", "init", "--quiet", repository], check=True)
    for name in ("measuring_workloads.py", "paired_workloads.py"):
        shutil.copy(HERE / name, repository)
    (repository / "nightbench.toml").write_text(SUITE.format(workload=workload))
    (repository / "bench.py").write_text(BENCH.format(workload=workload))
    (repository / "config.json").write_text("{}")
    commit(repository, "Start")


def change(repository, what):
    """Commit a comment for "0", plain attention for "plain", and otherwise a loss of that many percent."""
    if what == "0":
        with (repository / "bench.py").open("a") as file:
            file.write("# A comment.\n")
        (repository / "config.json").write_text("{}")
        commit(repository, "Add a comment")
    else:
        config = {"attention": "eager"} if what == "plain" else {"slower": float(what) / 100}
        (repository / "config.json").write_text(json.dumps(config))
        commit(repository, "Change the configuration")


def nightbench(repository, *arguments):
    argv = [sys.executable, "-m", "pipeline", *arguments, "--json"]
    return json.loads(subprocess.run(argv, cwd=repository, stdout=subprocess.PIPE).stdout)


def night(repository, what):
    started = time.monotonic()
    verdicts = nightbench(repository, "run")
    seconds = round(time.monotonic() - started)
    [case] = verdicts["cases"]
    query = f"SELECT stage, round(hours * 3600) AS seconds FROM gpu_hours WHERE run = '{verdicts['run']}'"
    line = {"change": what, "seconds": seconds, "gpu_seconds": nightbench(repository, "sql", query)["rows"]}
    line |= {name: case[name] for name in SHOWN} | {"metrics": case["metrics"]}
    print(json.dumps(line | {"incidents": [incident["summary"] for incident in verdicts["incidents"]]}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload")
    parser.add_argument("changes", nargs="*")
    parser.add_argument("--busy", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, busy_host(os.cpu_count() if options.busy else 0):
        os.environ["NIGHTBENCH_HOME"] = f"{folder}/home"
        repository = Path(folder, "repository")
        create(repository, options.workload)
        night(repository, "first")
        for what in options.changes:
            change(repository, what)
            night(repository, what)


if __name__ == "__main__":
    main()
