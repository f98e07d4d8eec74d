"""A seeded year of live nights on recorded GPU noise: false incidents, and whether `detectable` is true.

    python benchmarks/detection_alarms.py LAUNCHES.csv PAIRED.csv

LAUNCHES.csv (workload, launch, step, ms) gives each kind of case its launch-to-launch noise. PAIRED.csv (launch,
pinned, side, step, ms, canary_ms, device_ms) gives that noise its shape, and its tie to the host loop and the device.
"""

import argparse
import sys
from collections import Counter
from dataclasses import fields

import numpy as np
import pandas as pd

from pipeline.cli.common import print_table
from pipeline.detect import CONFIRM_LAUNCHES, Evidence, SeriesState, judge, summarize

METRICS = ("throughput", "step_time", "device_time", "peak_memory", "setup_time")
FIRST_LAUNCHES = 3
WARM_UP = 10  # steps
TRIED = 0.05  # the share of cases that get a trial drop each night


def recorded(launches_file, paired_file):
    """Each workload's s.d. between launches; and launches as deviations of the logs of wall, host and device time."""
    steps = pd.read_csv(launches_file).query(f"step >= {WARM_UP}")
    sizes = np.log(steps.groupby(["workload", "launch"])["ms"].median()).groupby("workload").std().to_numpy()
    steps = pd.read_csv(paired_file).query(f"step >= {WARM_UP}")
    logs = np.log(steps.groupby(["pinned", "launch", "side"])[["ms", "canary_ms", "device_ms"]].median())
    return sizes, (logs - logs.groupby("pinned").transform("mean")).to_numpy()


class Suite:
    """Cases that never change. `shared` of a launch's variance is the night's, which no rerun averages out."""

    def __init__(self, sizes, pool, cases, shared, host_loop, seed):
        self.pool, self.shared, self.host_loop = pool, shared, host_loop
        self.feel = np.resize(sizes, cases) / pool[:, 0].std()
        self.random = np.random.default_rng(seed)

    def next_night(self):
        self.tonight = self.random.multivariate_normal(np.zeros(3), np.cov(self.pool.T))

    def measure(self, cases, launches, drop):
        own = self.pool[self.random.integers(len(self.pool), size=(len(cases), launches))]
        wall, host, device = np.moveaxis(own * np.sqrt(1 - self.shared) + self.tonight * np.sqrt(self.shared), -1, 0)
        wall = wall * self.feel[cases, None]
        stalls = self.random.exponential(0.003, wall.shape)
        logs = np.stack(
            [-wall - stalls, wall + np.log1p(drop[cases, None]), device - 5, 0 * wall + 22, host + 2], axis=1
        )
        value, spread = np.transpose([summarize(one) for one in np.exp(logs).reshape(-1, launches).tolist()])
        timed = np.tile([1, 1, np.nan, np.nan, np.nan], len(cases))
        return Evidence(
            value,
            higher_is_better=np.tile([metric == "throughput" for metric in METRICS], len(cases)),
            min_change=0.02,
            spread=spread,
            launches=launches,
            floor=np.tile([0, 0, 0, 2**26, 2], len(cases)),
            case=np.repeat(cases, len(METRICS)),
            host_loop=timed * np.repeat(np.exp(np.median(host, axis=1) - 6), len(METRICS))
            if self.host_loop
            else np.nan,
        )

    def night(self, memory, drop):
        """Measure, rerun the suspects, and judge. Returns the judgement, the memory and the number of reruns."""
        evidence = self.measure(np.arange(len(drop)), FIRST_LAUNCHES, drop)
        suspects = np.unique(evidence.case[judge(memory, evidence)[0].suspect])
        if len(suspects):
            rows, again = np.isin(evidence.case, suspects), self.measure(suspects, CONFIRM_LAUNCHES, drop)
            again.confirmed[:], again.first_value = True, evidence.value[rows]
            for field in fields(Evidence):
                getattr(evidence, field.name)[rows] = getattr(again, field.name)
        return *judge(memory, evidence), len(suspects)


def simulate(suite, nights):
    cases, step_time = len(suite.feel), slice(1, None, len(METRICS))
    memory, tally, said = SeriesState.blank(cases * len(METRICS)), Counter(), None
    for _ in range(nights):
        suite.next_night()
        if said is not None:  # a side branch, in which some step times grow by what their series said last night
            tried = suite.random.random(cases) < TRIED
            trial = suite.night(memory, said * tried)[0]
            tally.update(drops=tried.sum(), caught=(trial.opened | trial.worsened)[step_time][tried].sum())
        judgement, memory, reruns = suite.night(memory, np.zeros(cases))
        said = judgement.detectable[step_time]
        false, undecided = (
            flags.reshape(cases, -1).any(axis=1).sum() for flags in (judgement.opened, ~judgement.settled)
        )
        tally.update(false=false, undecided=undecided, reruns=reruns)
    return tally, said


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("launches")
    parser.add_argument("paired")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    sizes, pool = recorded(args.launches, args.paired)
    rows, met = [], True
    for shared, host_loop in ((0.25, True), (0.25, False), (0.5, True), (0.5, False)):
        suite = Suite(sizes, pool, args.cases, shared, host_loop, args.seed)
        tally, said = simulate(suite, args.nights)
        monthly, caught = tally["false"] * 30 / args.nights, tally["caught"] / tally["drops"]
        met &= monthly <= 1 and caught >= 0.95
        typical = " ".join(f"{np.median(said[kind :: len(sizes)]):.1%}" for kind in np.argsort(sizes))
        reruns = tally["reruns"] / args.nights / args.cases
        rows.append(
            (
                f"{shared:.0%}",
                host_loop,
                f"{monthly:.2f}",
                f"{caught:.1%}",
                f"{reruns:.1%}",
                tally["undecided"],
                typical,
            )
        )
    noise = " ".join(f"{size:.1%}" for size in np.sort(sizes))
    columns = [">shared", "host loop", ">false a month", ">caught", ">rerun", ">undecided", f"detectable at {noise}"]
    print_table(columns, rows, f"{args.cases} cases, {args.nights} nights. Goals: 1 false a month, 95% caught")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
