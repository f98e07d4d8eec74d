"""How often a loss in a series' first nights is never reported, and how often a new series is reported falsely.

    python benchmarks/detection_early.py

The noise is Gaussian. Each row is a number of one-case suites, followed for 60 nights, with reruns of suspects.
"""

import argparse

import numpy as np

from pipeline.cli.common import print_table
from pipeline.detect import CONFIRM_LAUNCHES, Evidence, SeriesState, judge

NIGHTS = 60
FIRST_LAUNCHES = 3
# The s.d. between nights, the s.d. between launches (None for one number a night), the loss, and its first night.
ROWS = [
    (0.002, 0.002, 0.08, 2),
    (0.002, None, 0.08, 2),
    *(
        (night_sd, launch_sd, loss, first_night)
        for night_sd, launch_sd in ((0.02, None), (0.02, 0.02), (0.01, 0.02))
        for loss, first_night in ((0.12, 2), (0.05, 5), (0, 1))
    ),
]


def measure(costs, launch_sd, launches, random):
    """Return the `value`, `spread` and `launches` of one measurement of each series."""
    if launch_sd is None:
        return np.exp(costs), np.nan, 1
    logs = costs + random.normal(0, launch_sd, (launches, len(costs)))
    return np.exp(np.median(logs, axis=0)), logs.std(axis=0, ddof=1), launches


def first_reports(night_sd, launch_sd, loss, first_night, series, random):
    """Return the night on which each series first opened, or NaN."""
    state, reported = SeriesState.blank(series), np.full(series, np.nan)
    alone = {"higher_is_better": False, "min_change": 0.02, "group": np.arange(series), "suite": 1}
    for night in range(1, NIGHTS + 1):
        costs = random.normal(0, night_sd, series) + np.log1p(loss) * (night >= first_night)
        value, spread, launches = measure(costs, launch_sd, FIRST_LAUNCHES, random)
        judgement, after = judge(state, Evidence(value, spread=spread, launches=launches, **alone))
        opened = judgement.opened
        if launch_sd is not None and (suspect := judgement.suspect).any():
            again, spread, launches = measure(costs, launch_sd, CONFIRM_LAUNCHES, random)
            rerun = Evidence(again, spread=spread, launches=launches, is_rerun=True, first_value=value, **alone)
            judgement, after[suspect] = judge(state[suspect], rerun[suspect])
            opened[suspect] = judgement.opened
        reported[opened & np.isnan(reported)] = night
        state = after
    return reported


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    rows = []
    for night_sd, launch_sd, loss, first_night in ROWS:
        reported = first_reports(night_sd, launch_sd, loss, first_night, args.series, np.random.default_rng(args.seed))
        nights = reported[reported >= first_night]
        launches = "none" if launch_sd is None else f"{launch_sd:.1%}"
        planted = f"{loss:.0%} from night {first_night}" if loss else "none"
        typical_night = f"{np.median(nights):.0f}" if loss and nights.size else ""
        rows.append((f"{night_sd:.1%}", launches, planted, f"{nights.size / args.series:.1%}", typical_night))
    columns = [">night s.d.", ">launch s.d.", "loss", ">reported", ">median night"]
    print_table(columns, rows, f"{args.series:,} series a row, {NIGHTS} nights")


if __name__ == "__main__":
    main()
