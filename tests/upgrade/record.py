"""Record the upgrade test's fixtures by running real nights with a released nightbench.

    python tests/upgrade/record.py CHECKOUT tests/upgrade/0.1.0

CHECKOUT is a checkout of the release, after `make install`. The second folder holds the suite in `suite/`, as it stands
on the last night, and receives everything else. Never record a release's fixtures again to make a test pass: they
stand for what its users have stored.
"""

import argparse
import json
import os
import shutil
import subprocess
import venv
from datetime import UTC, datetime, timedelta
from pathlib import Path

# Paths and names end up in the fixtures, so none of them is this machine's.
WORK = Path("/tmp/example")
SUITE = WORK / "perf"
HARDWARE = "Example CPU"
PERSON = "example-user"

# This starts the command of release 0.1.0 under those names.
START = f"""
import socket
socket.gethostname = lambda: "example-host"
from pipeline.measure import gpus
gpus._processor = lambda: {HARDWARE!r}
from pipeline.cli import main
main()
"""

# Each edit is a file, its text before the slow-down, and its text after.
SLOWER_INFER = ("infer.py", "LATENCY_MS = 10", "LATENCY_MS = 20")
SLOWER_TRAIN = ("bench.py", "LOADING_SECONDS = 0.02", "LOADING_SECONDS = 0.12")

VIEWS = ["runs", "history", "verdicts", "incidents", "incident_metrics", "tunings", "tuning_trials", "launches"]


class Release:
    """The released command, run from a copy of its code in the neutral folder."""

    def __init__(self, checkout):
        self.python = checkout.absolute() / ".venv/bin/python"
        shutil.copytree(checkout, WORK / "nightbench", ignore=shutil.ignore_patterns(".*", "tests", "benchmarks"))
        self.variables = {
            "PATH": os.defpath,
            "PYTHONPATH": str(WORK / "nightbench"),
            "NIGHTBENCH_HOME": str(WORK / "home"),
            "NIGHTBENCH_CACHE": str(WORK / "cache"),
        }

    def run(self, *arguments, status=0):
        print("nightbench", *arguments, flush=True)
        command = [self.python, "-c", START, *arguments]
        done = subprocess.run(command, cwd=SUITE, env=self.variables, stdout=subprocess.PIPE, text=True)
        if done.returncode != status:
            raise SystemExit(f"it exited with {done.returncode}, and not with {status}:\n{done.stdout}")
        return done.stdout

    def night(self, *options, status=0):
        return json.loads(self.run("run", "--json", *options, status=status))

    def measure(self, file):
        self.run("measure", "--case", "train", "--out", WORK / file.stem)
        [result] = (WORK / file.stem).glob("*.json")
        file.parent.mkdir(exist_ok=True)
        shutil.copy(result, file)


def replace(name, old, new):
    file = SUITE / name
    file.write_text(file.read_text().replace(old, new))


def write_history(file):
    """Write a week of another tool's readings of `infer`."""
    days = [datetime.now(UTC).date() - timedelta(days=ago) for ago in range(7, 0, -1)]
    latencies = [10.02, 9.97, 10.0, 10.05, 9.99, 9.96, 10.01]
    rows = [f"{day},infer,{HARDWARE},latency,{ms},ms" for day, ms in zip(days, latencies, strict=True)]
    file.write_text("\n".join(["time,case,hardware,metric,value,unit", *rows, ""]))


def run_nights(release, out):
    """Import a week, then run two good nights, an outage, a loss that is accepted, and one that stays open."""
    for name, fast, slow in (SLOWER_INFER, SLOWER_TRAIN):
        replace(name, slow, fast)
    write_history(WORK / "history.csv")
    release.run("import", WORK / "history.csv")
    release.night()
    release.night()

    (SUITE / "outage").touch()
    outage = release.night(status=3)
    (SUITE / "outage").unlink()
    release.run("exclude", outage["run"], "--by", PERSON, "--why", "the data server was down")

    replace(*SLOWER_INFER)
    [incident] = release.night(status=1)["incidents"]
    release.run("incidents", "accept", str(incident["id"]), "--by", PERSON, "--why", "the larger model is worth it")

    release.measure(out / "results/good.json")
    replace(*SLOWER_TRAIN)
    release.measure(out / "results/bad.json")
    release.night(status=1)  # It explains the loss, and promotes a tuning.
    release.night(status=1)  # The tuned variant runs for the first time.


def save(release, out):
    release.run("database", "backup", out / "store.dump")
    release.run("export", "--out", out / "export.jsonl")
    release.run("tune", "train", "--out", WORK / "tuning")
    shutil.copytree(WORK / "tuning", out / "tuning", dirs_exist_ok=True)
    columns = ", ".join(f"(SELECT json_agg(v) FROM {view} v) AS {view}" for view in VIEWS)
    (out / "views.json").write_text(release.run("sql", "--json", f"SELECT {columns}"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    out = arguments.out.absolute()

    WORK.mkdir()
    shutil.copytree(out / "suite", SUITE)
    venv.create(SUITE / ".venv", symlinks=True)
    release = Release(arguments.checkout)
    run_nights(release, out)
    save(release, out)
    shutil.rmtree(WORK)  # After a failure it stays, with its logs.


if __name__ == "__main__":
    main()
