"""A seeded year of live nights on recorded GPU noise: false incidents, and whether `detectable` is true.

    python benchmarks/detection_alarms.py LAUNCHES.csv PAIRED.csv

LAUNCHES.csv (workload, launch, step, ms) gives each kind of case its launch-to-launch noise. PAIRED.csv (launch,
pinned, side, step, ms, canary_ms, device_ms) gives that noise its shape, and its tie to the host loop and the device.
The host's slow spells are not recorded but modelled: see `Suite.next_night`.
"""

import argparse
import sys
from collections import Counter
from dataclasses import fields

import numpy as np
import pandas as pd

from pipeline.cli.common import print_table
from pipeline.detect import CONFIRM_LAUNCHES, Evidence, SeriesState, judge, summarize

METRICS = np.array(["throughput", "step_time", "device_time", "peak_memory", "setup_time"])
FLOORS = [0, 0, 0, 2**26, 2]
STEP_TIME = slice(1, None, len(METRICS))
FIRST_LAUNCHES = 3
WARM_UP = 10  # steps
TRIED = 0.05  # the share of cases that get a trial drop each night

SPELL_CHANCE = 1 / 20  # that a slow spell begins on an ordinary night
SPELL_NIGHTS = (2, 14)
SPELL_RATIO = (1.03, 2)  # of the host loop
SPELL_NOISE = 1.5  # Launches vary this many times more in a spell.
SHARE_BY_SPELL = 0.15  # the relative s.d. of a case's host share from one spell to the next
SHARE_BY_NIGHT = 0.07  # and from night to night within a spell

MOST_FALSE_A_MONTH = 1 / 3
MOST_UNDECIDED_NIGHTS = 1 / 200
LEAST_CAUGHT = 0.95


def recorded(launches_file, paired_file):
    """Return each workload's s.d. between launches; and launches as deviations of log wall, host and device time."""
    steps = pd.read_csv(launches_file).query(f"step >= {WARM_UP}")
    sizes = np.log(steps.groupby(["workload", "launch"])["ms"].median()).groupby("workload").std().to_numpy()
    steps = pd.read_csv(paired_file).query(f"step >= {WARM_UP}")
    logs = np.log(steps.groupby(["pinned", "launch", "side"])[["ms", "canary_ms", "device_ms"]].median())
    return sizes, (logs - logs.groupby("pinned").transform("mean")).to_numpy()


def summarize_rows(launches):
    """Return `summarize` of each row. Three launches are never winsorized, so numpy can do those at once."""
    if launches.shape[1] == FIRST_LAUNCHES:
        logs = np.log(launches)
        return np.median(launches, axis=1), (logs - logs[:, :1]).std(axis=1, ddof=1)
    return np.transpose([summarize(row) for row in launches.tolist()])


class Suite:
    """Cases that never change. `shared` of a launch's variance is the night's, which no rerun averages out.

    Cases with `probes` report their host loop and device time, and their host has slow spells.
    """

    def __init__(self, sizes, pool, cases, shared, probes, seed):
        self.pool, self.shared, self.probes = pool, shared, probes
        self.random = np.random.default_rng(seed)
        self.scale = np.resize(sizes, cases) / pool[:, 0].std()
        recorded_slope = np.polyfit(pool[:, 1], pool[:, 0], 1)[0]
        self.usual_share = self.spell_share = np.minimum(self.scale * recorded_slope, 1)
        self.spell_nights_left, self.host_ratio = 0, 1.0

    def next_night(self):
        """Draw the night's own noise, and the state of the host. In a spell, a share of each step slows as it does."""
        self.night_noise = self.random.multivariate_normal(np.zeros(3), np.cov(self.pool.T))
        self.spell_nights_left -= 1
        if self.spell_nights_left <= 0:
            self.host_ratio = 1.0
            if self.probes and self.random.random() < SPELL_CHANCE:
                self.spell_nights_left = self.random.integers(*SPELL_NIGHTS, endpoint=True)
                self.host_ratio = self.random.uniform(*SPELL_RATIO)
                self.spell_share = self.usual_share * self.random.lognormal(0, SHARE_BY_SPELL, len(self.scale))
        share = np.minimum(self.spell_share * self.random.lognormal(0, SHARE_BY_NIGHT, len(self.scale)), 1)
        self.slowdown = np.log1p(share * (self.host_ratio - 1))

    def measure(self, cases, launches, drop):
        """Return the evidence of these cases, whose step times are longer by `drop`."""
        own_noise = self.pool[self.random.integers(len(self.pool), size=(len(cases), launches))]
        if self.host_ratio > 1:
            own_noise = own_noise * SPELL_NOISE
        noise = own_noise * np.sqrt(1 - self.shared) + self.night_noise * np.sqrt(self.shared)
        wall, host, device = np.exp(np.moveaxis(noise, -1, 0))  # each (cases, launches)
        wall = wall ** self.scale[cases, None] * np.exp(self.slowdown[cases, None])
        host = host * self.host_ratio
        stalls = np.exp(self.random.exponential(0.003, wall.shape))
        by_metric = [1 / (wall * stalls), wall * (1 + drop[cases, None]), device / 150, 0 * wall + 2**32, 7 * host]
        value, spread = summarize_rows(np.stack(by_metric, axis=1).reshape(-1, launches))

        def probe(times, metrics):
            given = np.isin(METRICS, metrics) & self.probes
            return np.where(given, np.median(times, axis=1)[:, None], np.nan).ravel()

        return Evidence(
            value,
            higher_is_better=np.tile(METRICS == "throughput", len(cases)),
            min_change=0.02,
            spread=spread,
            launches=launches,
            floor=np.tile(FLOORS, len(cases)),
            case=np.repeat(cases, len(METRICS)),
            host_loop=probe(host / 1000, ["throughput", "step_time", "setup_time"]),
            device_time=probe(device / 150, ["throughput", "step_time"]),
        )

    def night(self, state, drop):
        """Measure, rerun the suspects, and judge. Return the judgement, the next state and the number of reruns."""
        evidence = self.measure(np.arange(len(drop)), FIRST_LAUNCHES, drop)
        judgement, after = judge(state, evidence)
        suspects = np.unique(evidence.case[judgement.suspect])
        if len(suspects):
            rows, again = np.isin(evidence.case, suspects), self.measure(suspects, CONFIRM_LAUNCHES, drop)
            again.is_rerun[:], again.first_value = True, evidence.value[rows]
            for field in fields(Evidence):
                getattr(evidence, field.name)[rows] = getattr(again, field.name)
            judgement, after = judge(state, evidence)
        return judgement, after, len(suspects)


def simulate(suite, nights):
    """Return counts of what happened, and each case's last `detectable` on an ordinary night."""
    cases = len(suite.scale)
    state, tally, detectable, usual_detectable = SeriesState.blank(cases * len(METRICS)), Counter(), None, None

    def cases_with(flags):
        return flags.reshape(cases, -1).any(axis=1).sum()

    for _ in range(nights):
        last_ratio = suite.host_ratio
        suite.next_night()
        if detectable is not None:  # On a side branch, some step times grow by what their series said last night.
            tried = suite.random.random(cases) < TRIED
            trial = suite.night(state, detectable * tried)[0]
            host = "new spell" if suite.host_ratio not in (1, last_ratio) else "same host"
            tally[host, "drops"] += tried.sum()
            tally[host, "caught"] += (trial.opened | trial.worsened)[STEP_TIME][tried].sum()
        judgement, state, reruns = suite.night(state, np.zeros(cases))
        detectable = judgement.detectable[STEP_TIME]
        if suite.host_ratio == 1 or usual_detectable is None:
            usual_detectable = detectable
        tally.update(
            false=cases_with(judgement.opened | judgement.worsened),
            gains=cases_with(judgement.improved),
            undecided=int(judgement.undecided.any()),
            reruns=reruns,
            slow=int(suite.host_ratio > 1),
        )
    return tally, usual_detectable


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("launches")
    parser.add_argument("paired")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(1, 11), help="a new suite for each")
    args = parser.parse_args()
    sizes, pool = recorded(args.launches, args.paired)
    nights = args.nights * len(args.seeds)

    columns, met = {}, True
    for shared, probes in ((0.25, True), (0.5, True), (0.25, False), (0.5, False)):
        years = [simulate(Suite(sizes, pool, args.cases, shared, probes, seed), args.nights) for seed in args.seeds]
        tally = sum((tally for tally, _ in years), Counter())
        detectable = np.array([last for _, last in years])
        caught = {
            host: tally[host, "caught"] / tally[host, "drops"]
            for host in ("same host", "new spell")
            if tally[host, "drops"]
        }
        met &= tally["false"] * 30 / nights <= MOST_FALSE_A_MONTH
        met &= tally["undecided"] / nights < MOST_UNDECIDED_NIGHTS
        met &= caught["same host"] >= LEAST_CAUGHT
        columns[f">{shared:.0%} shared, {'probes' if probes else 'no probes'}"] = {
            "nights in a slow spell": tally["slow"],
            "false incidents": tally["false"],
            "false gains": tally["gains"],
            "nights with an inconclusive case": tally["undecided"],
            "cases rerun": f"{tally['reruns'] / nights / args.cases:.1%}",
            **{f"detectable drops caught, {host}": f"{share:.1%}" for host, share in caught.items()},
            **{
                f"detectable at {sizes[kind]:.1%} noise": f"{np.median(detectable[:, kind :: len(sizes)]):.1%}"
                for kind in np.argsort(sizes)
            },
        }
    table = pd.DataFrame(columns).fillna("")
    print_table(["", *columns], table.itertuples(), f"{args.cases} cases, {nights:,} nights")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
