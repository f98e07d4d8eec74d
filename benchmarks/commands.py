"""Times the everyday commands, from start to exit, with suites of 1 and of 10 instant cases.

    python benchmarks/commands.py

Cold is a new NIGHTBENCH_HOME, so it includes creating the database. The floor beside them is a bare interpreter that
imports what no night can do without.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = [
    ["--help"],
    ["run"],
    ["run", "--dry-run"],
    ["measure", "--out", "results"],
    ["import", "results"],
    ["incidents"],
    ["sql", "SELECT * FROM last_night"],
    ["report"],
    ["export"],
    ["backtest"],
    ["doctor"],
]


def seconds(*argv, folder):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NIGHTBENCH_")}
    start = time.perf_counter()
    done = subprocess.run(
        argv, cwd=folder, env=environment | {"NIGHTBENCH_HOME": f"{folder}/home"}, capture_output=True
    )
    assert done.returncode == 0, done
    return time.perf_counter() - start


def column(cases):
    nightbench = Path(sys.executable).with_name("nightbench")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder, "bench.py").write_text("def instant(n):\n    return lambda: n")
        suite = f'[cases.a]\nworkload = "bench.py:instant"\nmatrix = {{ n = {list(range(cases))} }}'
        Path(folder, "nightbench.toml").write_text(suite)
        times = {"run, cold": seconds(nightbench, "run", folder=folder)}
        for words in COMMANDS:
            times[" ".join(words)] = statistics.median(seconds(nightbench, *words, folder=folder) for _ in range(3))
        floor = seconds(sys.executable, "-c", "import great_expectations", folder=folder)
        return times | {"floor: import great_expectations": floor}


if __name__ == "__main__":
    small, large = column(1), column(10)
    print(f"{'seconds':36}{'1 case':>8}{'10 cases':>10}")
    for name in small:
        print(f"{name:36}{small[name]:8.2f}{large[name]:10.2f}")
