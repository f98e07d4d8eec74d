"""CPU time to analyse a year of a large suite, beside Apache Otava on the same numbers.

    uv venv /tmp/otava && uv pip install --python /tmp/otava apache-otava==0.8.0
    python benchmarks/detection_speed.py /tmp/otava/bin/python

Otava pins its own numpy, hence its own environment. It takes series one by one, so it is timed on a sample and scaled.
It analyses each series once, whole; nightbench judges every night in turn.
"""

import argparse
import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import scipy.special  # noqa: F401 (The detector imports it late, and neither side's imports are timed.)

from pipeline.cli.common import print_table
from pipeline.detect import Evidence, SeriesState, replay
from pipeline.history.backtest import backtest

GOAL = 20
OTAVA = """
import json, sys, time
from otava.series import Metric, Series
histories, start = json.load(sys.stdin), time.process_time()
found = 0
for values in histories:
    series = Series("case", None, list(range(len(values))), {"time": Metric(-1, 1.0)}, {"time": values}, {})
    found += len(series.analyze().change_points_by_time)
print(time.process_time() - start, found)
"""


def histories(series, nights):
    """Noise of 0.3 to 4%, a spike every 50 nights, and a 15% step in half of the series."""
    random = np.random.default_rng(1)
    logs = random.normal(size=(nights, series)) * np.exp(random.uniform(np.log(0.003), np.log(0.04), series))
    logs += random.exponential(0.1, logs.shape) * (random.random(logs.shape) < 0.02)
    logs += 0.15 * (np.arange(nights)[:, None] >= random.integers(20, 2 * nights, series))
    return np.exp(logs)


def detector(values):
    series = np.arange(values.shape[1])
    nights = ((series, Evidence(row, False, 0.02)) for row in values)
    return sum(int((one.opened | one.worsened).sum()) for _, one in replay(SeriesState.blank(len(series)), nights))


def as_table(values):
    nights, series = values.shape
    times = pd.date_range("2026-01-01", periods=nights, tz="UTC").repeat(series)
    table = pd.DataFrame({"time": times, "case": np.tile(np.arange(series), nights), "value": values.ravel()})
    table = table.assign(hardware="H200", metric="step_time", unit="s", better="lower")
    return table.astype(dict.fromkeys(["case", "hardware", "metric", "unit", "better"], "category"))


def timed(work, given):
    start = time.process_time()
    found = work(given)
    return time.process_time() - start, found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("otava", help="a Python that has apache-otava")
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--sample", type=int, default=500)
    args = parser.parse_args()
    values = histories(args.series, args.nights)
    sample = values.T[: args.sample].tolist()
    reply = subprocess.check_output([args.otava, "-c", OTAVA], input=json.dumps(sample), text=True)
    peer, peer_found = (float(word) * args.series / len(sample) for word in reply.split())
    results = {
        f"Otava, scaled from {len(sample)} series": (peer, peer_found),
        "nightbench, the detector": timed(detector, values),
        "nightbench, table to reports": timed(lambda table: len(backtest(table).regressions), as_table(values)),
    }
    rows = [(name, f"{cpu:.1f}", f"{peer / cpu:.1f}", f"{found:,.0f}") for name, (cpu, found) in results.items()]
    title = f"{args.series:,} series, {args.nights} nights. Goal: {GOAL} times"
    print_table(["", ">CPU seconds", ">times Otava's speed", ">changes found"], rows, title)
    sys.exit(0 if peer / results["nightbench, the detector"][0] >= GOAL else 1)


if __name__ == "__main__":
    main()
