"""Time `nightbench import` on a CSV history and on a tenth of it, beside a bare load of the same rows.

    python benchmarks/importing.py [--rows 1000000] [--series 1000] [--own-times]

The peer is pandas' `read_csv` and a COPY into one table with a primary key: it checks and judges nothing.
The goal is a million rows in under 20 s and 1 GB, growing linearly.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline import paths
from pipeline.cli.common import print_table
from pipeline.store import connect, embedded


def write_history(path: Path, rows: int, series: int, own_times: bool) -> None:
    """One series in twenty gets 10% slower half way through."""
    night, case = np.divmod(np.arange(rows), series)
    slower = (case % 20 == 0) & (night > night[-1] / 2)
    seconds = (night - night[-1]) * 86400 + case * own_times
    pd.DataFrame(
        {
            "time": np.datetime_as_string(np.datetime64("2026-01-01T02:00:00") + seconds, timezone="UTC"),
            "case": pd.Series(case).map("model-{}".format),
            "hardware": "NVIDIA H200",
            "metric": "step_time",
            "value": (np.random.default_rng(0).normal(1, 0.005, rows) * (20 + case) * (1 + 0.1 * slower)).round(4),
            "unit": "ms",
        }
    ).to_csv(path, index=False)


def ours(path: Path, url: str) -> tuple[float, float, float]:
    """Wall seconds, the command's own CPU seconds, and its peak megabytes."""
    argv, started = [sys.executable, "-m", "pipeline", "import", path], time.perf_counter()
    command = subprocess.Popen(argv, env=os.environ | {"NIGHTBENCH_DATABASE_URL": url}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    if status:
        sys.exit("the import failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def bare_load(path: Path, url: str) -> float:
    with connect(url) as db, db.connection.cursor() as cursor:
        db.execute(
            "CREATE TABLE bare (time timestamptz, name text, hardware text, metric text, value float8, unit text,"
            " PRIMARY KEY (name, hardware, metric, time))"
        )
        started = time.perf_counter()
        rows = pd.read_csv(path).to_csv(index=False, header=False)
        cursor.copy_expert("COPY bare FROM STDIN (FORMAT csv)", io.StringIO(rows))
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--own-times", action="store_true", help="no two rows share a time")
    options = parser.parse_args()
    table = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NIGHTBENCH_HOME"] = str(paths.cache() / "benchmark-home")  # its server outlives this block
        server = embedded.url()
        for rows in (options.rows // 10, options.rows):
            path, url = Path(folder, "history.csv"), f"{server.rpartition('/')[0]}/rows_{rows}"
            write_history(path, rows, options.series, options.own_times)
            with connect(server, migrate=False) as admin:
                admin.execute(f"DROP DATABASE IF EXISTS rows_{rows}")
                admin.execute(f"CREATE DATABASE rows_{rows}")
            wall, cpu, megabytes = ours(path, url)
            with connect(url) as db:
                assert db.column("SELECT count(*) FROM judgement") == [rows]
            peer = bare_load(path, url)
            with connect(server, migrate=False) as admin:
                admin.execute(f"DROP DATABASE rows_{rows}")
            figures = (wall, cpu, 1e6 * wall / rows, peer, wall / peer)
            table.append([f"{rows:,}", f"{megabytes:.0f}", *(f"{figure:.1f}" for figure in figures)])
    print_table([">rows", ">peak MB", ">seconds", ">CPU s", ">µs a row", ">bare load s", ">ratio"], table)


if __name__ == "__main__":
    main()
