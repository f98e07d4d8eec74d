"""False incidents of the paired test and the history detector together, on the nights of paired_nights.py.

    paired_with_history.py [--cases 200] [--nights 365]

Every case has an innocent commit each night. It takes turns with its baseline, and history then judges the same night
less the cost that the pairs cleared, with a rerun of each suspect. A case has one series, its speed.
"""

import argparse
import random
from pathlib import Path

import numpy as np
from paired_nights import QUARTER, host_slowness, measured_alone
from paired_replay import MIN_CHANGE, ReplayedCase, read_recordings

from pipeline.cli.common import print_table
from pipeline.detect import CONFIRM_LAUNCHES, Evidence, SeriesState, judge, summarize
from pipeline.results import Answer


def take_turns(cases, recording, slowness):
    """Return each case's test of one night."""
    return [case.night(recording, 0, slowness=factor)[0] for case, factor in zip(cases, slowness, strict=True)]


def judge_by_history(state, tests, launches, host_loops):
    """Judge one night in its two stages. `launches` has a row for each case, whose last ten are for a rerun."""
    cleared_cost = [max(test.change.log_ratio, 0) if test.answer is Answer.CLEARED else 0 for test in tests]
    launches = launches / np.exp(cleared_cost)[:, None]
    firsts = [row[:-CONFIRM_LAUNCHES][: len(test.tonight)] for row, test in zip(launches, tests, strict=True)]

    def evidence(is_rerun):
        chosen = [launches[case, -CONFIRM_LAUNCHES:] if again else firsts[case] for case, again in enumerate(is_rerun)]
        value, spread = np.array([summarize(row.tolist()) for row in chosen]).T
        return Evidence(
            value,
            higher_is_better=False,
            min_change=MIN_CHANGE,
            spread=spread,
            launches=[len(row) for row in chosen],
            host_loop=host_loops,
            repeatable=True,
            is_rerun=is_rerun,
            first_value=np.where(is_rerun, [np.median(row) for row in firsts], np.nan),
        )

    suspects = judge(state, evidence(np.zeros(len(tests), bool)))[0].suspect
    judgement, state = judge(state, evidence(suspects))
    return judgement, suspects, state


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    generator = random.Random(options.seed)
    quiet, _ = read_recordings(Path(__file__).resolve().parent / "recordings/pairs_bert_h100.jsonl")
    hosts = [host_slowness(generator, options.nights) for _ in range(options.cases)]
    alone = measured_alone(quiet, hosts, np.random.default_rng(options.seed))

    cases = [ReplayedCase(generator, own_interpreters=False) for _ in hosts]
    state = SeriesState.blank(options.cases)
    counts = dict.fromkeys(["false incidents of pairs", "false incidents of history", "cases measured again"], 0)
    for night, slowness in enumerate(zip(*hosts, strict=True)):
        tests = take_turns(cases, quiet, slowness)
        judgement, suspects, state = judge_by_history(
            state, tests, alone["launches"][night], alone["host_loops"][night]
        )
        counts["false incidents of pairs"] += sum(test.answer is Answer.SLOWER for test in tests)
        counts["false incidents of history"] += judgement.opened.sum()
        counts["cases measured again"] += suspects.sum()

    case_nights = options.cases * options.nights
    rows = [(name, str(count), f"{count * QUARTER / case_nights:.1f}") for name, count in counts.items()]
    print_table(["", f">in {case_nights:,} nights", ">a quarter, 200 cases"], rows)


if __name__ == "__main__":
    main()
