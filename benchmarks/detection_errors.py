"""Errors of the backtest on regressions that are planted in the noise of real GPU benchmark histories.

    python benchmarks/detection_errors.py atom.js cudajl.js metaljl.js --seeds 1 2 3

Each file is a `data.js` of github-action-benchmark, or a CSV with the columns series, timestamp (Unix seconds), value
and lower_is_better (1 or 0). docs/detection.md says where the histories are published, and gives the rules. The order
of the files decides which random numbers each stretch gets.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.cli.common import print_table
from pipeline.history.backtest import backtest

UNSCORED_NIGHTS = 20  # at the start of a case, in which nothing is planted
STEP_DEADLINE = 5  # A step must be reported within this many nights, its first included.
RAMP_NIGHTS = 20
RAMP_DEADLINE = 24
SHORTEST_STRETCH = 60  # nights, before its ends are trimmed
SMOOTHING = 9  # the nights of the running median that stands for a stretch's level
TRIMMED = SMOOTHING // 2  # nights at each end of a stretch, where that median says nothing


class Kind(StrEnum):
    CLEAN = auto()
    STEP = auto()
    GAIN_THEN_STEP = auto()
    TWO_STEPS = auto()
    RAMP = auto()


@dataclass(frozen=True)
class Stretch:
    """Consecutive nights of one real series with no visible change of level."""

    source: str
    costs: np.ndarray  # logs, signed so that more is worse, less their median


@dataclass
class Case:
    """A stretch with changes planted in it."""

    source: str
    kind: Kind
    costs: np.ndarray
    due: list[range] = field(default_factory=list)  # for each regression, the nights on which a report is right
    is_rate: bool = False


def read_history(path: Path) -> pd.DataFrame:
    """Return a table with the columns series, timestamp, value and lower_is_better."""
    if path.suffix != ".js":
        return pd.read_csv(path)
    suites = json.loads(path.read_text().partition("=")[2].rstrip().removesuffix(";"))["entries"]
    rows = [
        (bench["name"], run["date"] // 1000, bench["value"], not bench["unit"].endswith("/s"))
        for runs in suites.values()
        for run in runs
        for bench in run["benches"]
    ]
    return pd.DataFrame(rows, columns=["series", "timestamp", "value", "lower_is_better"])


def noise_of(costs: np.ndarray) -> float:
    """Estimate the s.d. from the median of successive differences, or from their s.d. if most are zero."""
    differences = np.diff(costs)
    sd_of_differences = 1.4826 * np.median(np.abs(differences))
    if sd_of_differences == 0:
        sd_of_differences = differences.std()
    return sd_of_differences / np.sqrt(2)


def is_level(costs: np.ndarray, running_median: np.ndarray) -> bool:
    """Say whether the running median stays put, and no three nights in a row lie well to one side of it."""
    wander = np.ptp(running_median)
    if wander > 0.1:
        return False
    noise = noise_of(costs)
    if not 0 < noise <= 0.05 or wander > max(0.01, 2 * noise):
        return False
    offsets = costs[TRIMMED:-TRIMMED] - np.median(running_median)
    far = np.sign(offsets) * (np.abs(offsets) >= max(0.015, 4 * noise))
    return not (np.abs(far[:-2] + far[1:-1] + far[2:]) == 3).any()


def longest_level_stretch(costs: np.ndarray) -> np.ndarray | None:
    """Search every fourth length and every second start, longest and earliest first."""
    running_median = pd.Series(costs).rolling(SMOOTHING).median().dropna().to_numpy()
    for length in range(len(costs), SHORTEST_STRETCH - 1, -4):
        for start in range(0, len(costs) - length + 1, 2):
            end = start + length
            if is_level(costs[start:end], running_median[start : end - SMOOTHING + 1]):
                return costs[start + TRIMMED : end - TRIMMED]
    return None


def stretches_of(path: Path) -> Iterator[Stretch]:
    history = read_history(path).query("value > 0").sort_values("timestamp", kind="stable")
    for _, rows in history.groupby("series"):
        costs = np.log(rows["value"].to_numpy()) * np.where(rows["lower_is_better"], 1, -1)
        if (stretch := longest_level_stretch(costs)) is not None:
            yield Stretch(path.name.partition(".")[0], stretch - np.median(stretch))


def plant(stretch: Stretch, kind: Kind, random: np.random.Generator) -> Case:
    case, nights = Case(stretch.source, kind, stretch.costs.copy()), len(stretch.costs)
    smallest_step = max(0.025, 2.5 * noise_of(stretch.costs))

    def draw_size() -> float:
        return smallest_step * 4 ** random.random()

    if kind is Kind.RAMP:
        onset = random.integers(UNSCORED_NIGHTS + 2, nights - RAMP_DEADLINE)
        progress = np.clip((np.arange(nights) - onset + 1) / RAMP_NIGHTS, 0, 1)
        case.costs += 2 * draw_size() * progress
        case.due.append(range(onset, onset + RAMP_DEADLINE))
    elif kind is not Kind.CLEAN:
        last_onset = random.integers(UNSCORED_NIGHTS + 14, nights - STEP_DEADLINE)
        onsets = [last_onset]
        if kind is Kind.TWO_STEPS:
            onsets = [last_onset - random.integers(9, 14), last_onset]
        elif kind is Kind.GAIN_THEN_STEP:
            gain_onset = last_onset - random.integers(10, 20)
            case.costs[gain_onset:] -= random.uniform(0.1, 0.3)
        for onset in onsets:
            case.costs[onset:] += draw_size()
            case.due.append(range(onset, onset + STEP_DEADLINE))
    case.is_rate = random.random() < 0.5
    return case


def draw_cases(stretches: list[Stretch], seed: int) -> list[Case]:
    """Use each stretch twice for each kind of case."""
    random = np.random.default_rng(seed)
    kinds = [*Kind, *Kind]
    return [plant(stretch, kinds[at], random) for stretch in stretches for at in random.permutation(len(kinds))]


def reports_of(cases: list[Case]) -> dict[int, dict[int, int]]:
    """Run the backtest. Return, by case, the night of each reported regression and the onset that it names."""
    start = pd.Timestamp("2026-01-01", tz="UTC")
    lengths = [len(case.costs) for case in cases]
    is_rate = np.repeat([case.is_rate for case in cases], lengths)
    costs = np.concatenate([case.costs for case in cases])
    readings = pd.DataFrame(
        {
            "time": start + pd.to_timedelta(np.concatenate([np.arange(length) for length in lengths]), unit="D"),
            "case": np.repeat(np.arange(len(cases)), lengths).astype(str),
            "hardware": "GPU",
            "metric": np.where(is_rate, "throughput", "step_time"),
            "unit": np.where(is_rate, "items/s", "s"),
            "better": np.where(is_rate, "higher", "lower"),
            "value": np.exp(np.where(is_rate, -costs, costs)),
        }
    )
    reports = defaultdict(dict)
    for report in backtest(readings).regressions:
        reports[int(report.case)][(report.reported_at - start).days] = (report.onset - start).days
    return reports


def score(case: Case, onset_by_night: dict[int, int]) -> Counter:
    """Count one case's missed and false reports, and the delays and right onsets of its steps."""
    tally = Counter(planted=len(case.due), early=sum(night < UNSCORED_NIGHTS for night in onset_by_night))
    unexplained = {night for night in onset_by_night if night >= UNSCORED_NIGHTS}
    missed = []
    for due in case.due:
        in_time = unexplained.intersection(due)
        if not in_time:
            missed.append(due)
        elif case.kind is Kind.RAMP:
            unexplained -= in_time  # A ramp may be reported again as it worsens.
        else:
            night = min(in_time)
            unexplained.remove(night)
            tally.update(steps=1, delay=night - due.start, right_onsets=abs(onset_by_night[night] - due.start) <= 1)
    for due in missed:  # A late report is one error, not a miss and a false report.
        unexplained.discard(min((night for night in unexplained if night >= due.stop), default=None))
    errors = len(missed) + len(unexplained)
    tally.update({"missed": len(missed), "false": len(unexplained), "errors": errors, case.source: errors})
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("histories", nargs="+", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    stretches = [stretch for path in args.histories for stretch in stretches_of(path)]
    if not stretches:
        parser.error(f"no series has {SHORTEST_STRETCH} nights in a row at one level")
    sources = Counter(stretch.source for stretch in stretches)

    rows = []
    for seed in args.seeds:
        cases = draw_cases(stretches, seed)
        reports = reports_of(cases)
        tally = sum((score(case, reports[number]) for number, case in enumerate(cases)), Counter())
        counts = [tally[name] for name in ("planted", "errors", "missed", "false", "early")]
        steps = max(tally["steps"], 1)
        by_source = " ".join(str(tally[source]) for source in sources)
        rows.append((seed, *counts, f"{tally['delay'] / steps:.2f}", f"{tally['right_onsets'] / steps:.0%}", by_source))
    columns = [">seed", ">planted", ">errors", ">missed", ">false", ">unscored", ">delay", ">onset", "by file"]
    print_table(columns, rows, "Stretches: " + ", ".join(f"{count} of {name}" for name, count in sources.items()))


if __name__ == "__main__":
    main()
