"""Times every command from start to exit, on a small input and on ten times the usual size.

    python benchmarks/commands.py [--release PYTHON] [--quick] [--cpu]

`--release` names the interpreter of an environment that has an earlier nightbench. It runs each command right after
this one, in a project and a store of its own. Only `worker` is left out, since it never exits.

The goals are 0.3 s for `--help`, and no command slower than in the release.
"""

import argparse
import json
import logging
import os
import random
import resource
import shlex
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from pipeline import paths
from pipeline.cli.common import print_table
from pipeline.formatting import count
from pipeline.progress import track

REPEATS = 3  # of a command that changes nothing; the median counts


class Size(NamedTuple):
    cases: int  # in the suite and in the history, where each has three metrics
    nights: int
    measured: int  # the cases that `run`, `measure` and `compare` take; their steps take no time
    commits: int  # that `bisect` searches
    kernels: int  # in each trace


# A usual suite has about 20 cases.
SMALL = Size(cases=1, nights=20, measured=1, commits=2, kernels=1_000)
LARGE = Size(cases=200, nights=365, measured=10, commits=100, kernels=100_000)


class Step(NamedTuple):
    """One command. They run in order, and each finds the store as the earlier ones left it."""

    name: str
    arguments: str = ""  # empty where the name is the whole command
    statuses: tuple[int, ...] = (0,)  # those with which it has done its work
    repeats: int = REPEATS
    is_slow: bool = False  # it measures, or starts Airflow
    before: str = ""  # a shell command that sets it up
    home: str = "home"


_ANY_VERDICT = (0, 1, 3)  # An instant step is noisy, so any verdict may come of it.
_ONCE_AND_SLOW = {"repeats": 1, "is_slow": True}
STEPS = [
    Step("--help"),
    Step("init", "init starter", before="rm -rf starter"),
    Step("import, creating the database", "import history.csv", repeats=1),
    Step("import, with nothing new", "import history.csv"),
    Step("import --dry-run", "import history.csv --dry-run"),
    Step("run, the first night", "run --case 'instant*' --case metrics", _ANY_VERDICT, **_ONCE_AND_SLOW),
    Step("run, with nothing changed", "run --case 'instant*' --no-tune", _ANY_VERDICT, **_ONCE_AND_SLOW),
    Step("run --dry-run"),
    Step("measure", "measure --case 'instant*' --out results", **_ONCE_AND_SLOW),
    Step("import, of those results", "import results", **_ONCE_AND_SLOW),
    Step("compare, one case", "compare sleeping -a revision=good", (1,), **_ONCE_AND_SLOW),
    Step("compare, all", "compare 'instant*' -a revision=good --fail-above 50%", _ANY_VERDICT, **_ONCE_AND_SLOW),
    Step("bisect", "bisect sleeping good main", **_ONCE_AND_SLOW),
    Step("tune", "tune sleeping --out tuning --trials 6", **_ONCE_AND_SLOW),
    Step("tune --mode costmodel", "tune sleeping --out tuning --mode costmodel", is_slow=True),
    Step("profile", "profile torch", **_ONCE_AND_SLOW),
    Step("diff", "diff before.json after.json"),
    Step("doctor"),
    Step("incidents"),
    Step("sql", "sql 'SELECT * FROM incidents'"),
    Step("report"),
    Step("backtest, of the store", "backtest"),
    Step("backtest, of a file", "backtest history.csv"),
    Step("export, as CSV", "export --out export.csv"),
    Step("export, as JSON Lines", "export --out export.jsonl"),
    Step("import, of that export", "import export.jsonl", repeats=1, home="imported"),
    Step("incidents acknowledge", "incidents acknowledge 1", repeats=1),
    Step("incidents accept", "incidents accept 1 --why fine", repeats=1),
    Step("run, with a metric gone", "run --case metrics", (0, 3), before="echo 'a 5' >metrics.txt", **_ONCE_AND_SLOW),
    Step("incidents accept-missing", "incidents accept-missing metrics --why gone", **_ONCE_AND_SLOW),
    Step("exclude", "exclude {run}", repeats=1),
    Step("database backup", "database backup backup.dump"),
    Step("database restore", "database restore backup.dump", repeats=1, home="restored"),
    Step("database schema"),
    Step("database reader"),
    Step("demo", **_ONCE_AND_SLOW),
    Step("up", "up --port {port}", **_ONCE_AND_SLOW),
    Step("down", **_ONCE_AND_SLOW),
]

SUITE = """
[cases.model]
workload = "bench.py:instant"
matrix.n = {cases}

[cases.instant]
workload = "bench.py:instant"
matrix.n = {measured}

[cases.sleeping]
workload = "bench.py:sleeping"
params.n = 1
tune.n = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
min_change = "10%"

[cases.metrics]
command = ["cat", "metrics.txt"]
pattern = 'a (?P<a_ms>\\d+)|b (?P<b_ms>\\d+)'

[cases.torch]
workload = "torch.pretrain"
params.size = "tiny"
"""
BENCH = """
import time

def instant(n):
    return lambda: n

def sleeping(n):
    return lambda: time.sleep({seconds} / n) or 1
"""


class Project:
    """A repository with a suite, a history and two traces, and the nightbench that works on it."""

    def __init__(self, folder: Path, python: str, size: Size) -> None:
        self.folder, self.python = folder / "project", python
        self.folder.mkdir(parents=True)
        self._write_repository(size)
        (self.folder / "history.csv").write_text("".join(_history(size)))
        (self.folder / "before.json").write_text(_trace(size.kernels, micros=10))
        (self.folder / "after.json").write_text(_trace(size.kernels, micros=12))

    def _write_repository(self, size: Size) -> None:
        suite = SUITE.format(cases=list(range(size.cases)), measured=list(range(size.measured)))
        (self.folder / "nightbench.toml").write_text(suite)
        (self.folder / "metrics.txt").write_text("a 5\nb 7\n")
        (self.folder / ".gitignore").write_text("*\n!*.py\n!*.toml\n!*.txt\n")
        self.shell("git init --initial-branch main && git config user.name test && git config user.email test@invalid")
        for number in range(size.commits + 1):
            is_slower = number > size.commits // 2
            (self.folder / "bench.py").write_text(BENCH.format(seconds=0.02 if is_slower else 0.01) + f"# {number}\n")
            self.shell(f"git add --all && git commit --message {number}")
        self.shell(f"git tag good main~{size.commits}")

    def shell(self, command: str) -> None:
        subprocess.run(command, shell=True, cwd=self.folder, check=True, capture_output=True)

    def nightbench(self, arguments: str, home: str = "home") -> subprocess.CompletedProcess[str]:
        # Both sides get compiled modules, as installed packages have, and neither's own folder is written to.
        dropped = ("NIGHTBENCH_HOME", "NIGHTBENCH_SUITE", "NIGHTBENCH_DATABASE_URL", "PYTHONDONTWRITEBYTECODE")
        variables = {name: value for name, value in os.environ.items() if name not in dropped}
        variables["PYTHONPYCACHEPREFIX"] = str(paths.cache() / "benchmark-bytecode")
        variables["NIGHTBENCH_HOME"] = str(self.folder.parent / home)
        argv = [self.python, "-m", "pipeline", *shlex.split(arguments)]
        return subprocess.run(argv, cwd=self.folder, env=variables, capture_output=True, text=True)

    def time(self, step: Step, by_cpu: bool) -> float | None:
        """Run a step once and return its seconds, or None if it fails, as one does that this release lacks."""
        if step.before:
            self.shell(step.before)
        arguments = step.arguments or step.name
        if "{run}" in arguments:
            found = self.nightbench("sql --json 'SELECT run FROM runs ORDER BY started_at LIMIT 1'")
            arguments = arguments.format(**json.loads(found.stdout)["rows"][0])
        if "{port}" in arguments:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                arguments = arguments.format(port=probe.getsockname()[1])

        clock = _cpu_of_children if by_cpu else time.perf_counter
        started = clock()
        done = self.nightbench(arguments, step.home)
        seconds = clock() - started
        if done.returncode in step.statuses:
            return seconds
        last_line = done.stderr.strip().rpartition("\n")[2]
        print(f"{self.python}: `{arguments}` exited with {done.returncode}: {last_line}", file=sys.stderr)
        return None


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _history(size: Size) -> Iterator[str]:
    """The lines of a CSV history that ends yesterday. One case in twenty is 20% slower on its last five nights."""
    noise, today = random.Random(0), datetime.now(UTC).date()
    yield "time,case,hardware,metric,value,unit\n"
    for days_ago in range(size.nights, 0, -1):
        for case in range(size.cases):
            level = 120 if case % 20 == 0 and days_ago <= 5 else 100
            for metric in ("step_time", "latency", "first_token"):
                value = level * noise.gauss(1, 0.005)
                yield f"{today - timedelta(days=days_ago)},model[n={case}],GPU,{metric},{value:.3f},ms\n"


def _trace(kernels: int, micros: int) -> str:
    """A Chrome trace of one step, in which each operator launches one kernel."""
    events = []
    for number in range(kernels):
        start, name = 20 * number, f"op_{number % 100}"
        shared = {"ph": "X", "pid": 1, "tid": 1, "args": {"correlation": number}}
        events += [
            shared | {"cat": "cpu_op", "name": f"aten::{name}", "ts": start, "dur": 5},
            shared | {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": start + 1, "dur": 2},
            shared | {"cat": "kernel", "name": f"{name}_kernel", "ts": start + 6, "dur": micros, "pid": 0, "tid": 7},
        ]
    return json.dumps({"traceEvents": events})


def time_steps(pythons: list[str], size: Size, steps: list[Step], by_cpu: bool) -> dict[str, list[float | None]]:
    """Return each step's seconds, with one figure for each interpreter."""
    folder = Path(tempfile.mkdtemp())
    projects = [Project(folder / str(number), python, size) for number, python in enumerate(pythons)]
    seconds = {}
    try:
        for step in track(f"Commands on {count(size.cases, 'case')}", steps):
            turns = [[project.time(step, by_cpu) for project in projects] for _ in range(step.repeats)]
            seconds[step.name] = [None if None in own else statistics.median(own) for own in zip(*turns, strict=True)]
    finally:
        for project in projects:
            project.nightbench("down")
        shutil.rmtree(folder, ignore_errors=True)
    return seconds


def _cells(seconds: list[float | None]) -> list[str]:
    """Our seconds, and then the release's with the ratio of the two."""
    cells = ["failed" if figure is None else f"{figure:.2f}" for figure in seconds]
    if len(seconds) == 1:
        return cells
    ours, release = seconds
    return [*cells, f"{ours / release:.2f}" if ours and release else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--release", metavar="PYTHON", help="the interpreter of an earlier nightbench")
    parser.add_argument("--quick", action="store_true", help="leave out what measures or starts Airflow")
    parser.add_argument("--cpu", action="store_true", help="for a busy machine: CPU seconds, less those of servers")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    pythons = [sys.executable, *([str(Path(options.release).absolute())] if options.release else [])]
    steps = [step for step in STEPS if not (options.quick and step.is_slow)]

    # A first pass compiles the modules and fills the caches.
    time_steps(pythons, SMALL, [step._replace(repeats=1) for step in steps], options.cpu)
    small, large = (time_steps(pythons, size, steps, options.cpu) for size in (SMALL, LARGE))

    beside = [">release", ">ratio"] if options.release else []
    rows = [[name, *_cells(small[name]), *_cells(large[name])] for name in small]
    print_table(["CPU seconds" if options.cpu else "seconds", ">small", *beside, ">large", *beside], rows)


if __name__ == "__main__":
    main()
