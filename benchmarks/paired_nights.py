"""Errors and GPU time of nights that take turns with a baseline, replayed from GPU recordings, beside three peers.

    paired_nights.py [--release PYTHON_WITH_0.1.0] [--otava PYTHON_WITH_OTAVA]

Every case is eager BERT-base with a new commit each night. Each has a host of its own, which spends about a fifth of
its nights in spells of three to seven days in which it is 20 to 60% slower.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from paired_replay import ReplayedCase, read_recordings

from pipeline.cli.common import print_table
from pipeline.detect.paired import FOLLOW_UP_NIGHTS, Answer

HERE = Path(__file__).resolve().parent
LOSSES = [0.03, 0.05, 0.08, 0.12, 0.2, 0.3, 0.45, 0.7]
QUARTER = 200 * 91  # The nights of 200 cases in three months.
SPELL_CHANCE = 0.05  # That a spell begins on a usual night.
LAUNCHES_ALONE = 15  # Five for a first measurement, and ten for its rerun.


def host_slowness(generator, nights):
    factors = []
    while len(factors) < nights:
        in_spell = generator.random() < SPELL_CHANCE
        factors += [generator.uniform(1.2, 1.6)] * generator.randint(3, 7) if in_spell else [1.0]
    return factors[:nights]


def smallest_caught(shares):
    caught = [loss for loss, share in zip(LOSSES, shares, strict=True) if share >= 0.9]
    return f"{caught[0]:.0%}" if caught else f"over {LOSSES[-1]:.0%}"


def trial(case):
    """Return a copy of the case, so that a planted loss leaves no trace in its noise."""
    return ReplayedCase(case.random, case.own_interpreters, case.freaks, case.noise)


def nights_until_reported(case, recording, losses, same_software):
    for night, loss in enumerate(losses, 1):
        test, _ = case.night(recording, loss, same_software and night > 1)
        if test.answer is Answer.SLOWER:
            return night
        if same_software and (test.is_resolved or night > FOLLOW_UP_NIGHTS):
            break
    return float("inf")


def our_row(name, recording, hosts, generator, **kind):
    """Return one row for each of the two tables."""
    cases, seconds, false, inconclusive = [ReplayedCase(generator, **kind) for _ in hosts], [], 0, 0
    for case, host in zip(cases, hosts, strict=True):
        for slowness in host:
            test, spent = case.night(recording, 0, slowness=slowness)
            seconds.append(spent)
            false += test.answer is Answer.SLOWER
            inconclusive += test.is_suspicious

    def share_caught(loss):
        tests = [
            trial(case).night(recording, loss, slowness=host[-1])[0] for case, host in zip(cases, hosts, strict=True)
        ]
        return statistics.fmean(test.answer is Answer.SLOWER for test in tests)

    def share_reported(losses, same_software=False):
        nights = [nights_until_reported(trial(case), recording, losses, same_software) for case in cases]
        return f"{statistics.fmean(night <= len(losses) for night in nights):.0%}"

    caught = [share_caught(loss) for loss in LOSSES]
    drift = [1.003**night - 1 for night in range(1, 14)]  # It totals just under 4% on the last of these nights.
    first = [name, smallest_caught(caught), f"{caught[0]:.0%}", f"{false * QUARTER / len(seconds):.1f}"]
    second = [name, len(seconds), false, inconclusive, f"{statistics.fmean(seconds):.0f}"]
    return first, [*second, share_reported([0.02] * 5), share_reported([0.02] * 5, True), share_reported(drift)]


def measured_alone(recording, hosts, generator):
    """Return each launch's step time and each night's host loop. A night is as fast as a recorded round was."""
    slowness = np.array(hosts).T
    steps = np.array(recording.step_ms)
    levels = steps.mean(axis=1)
    deviations = (steps / levels[:, None]).ravel() ** np.sqrt(1.5)  # Three launches understate their spread.
    rounds = generator.integers(len(levels), size=slowness.shape)
    launches = (slowness * levels[rounds])[..., None] * generator.choice(deviations, (*slowness.shape, LAUNCHES_ALONE))
    return {"launches": launches, "host_loops": slowness * np.array(recording.host_loop_ms)[rounds]}


def peer_row(name, peer, python, file, case_nights):
    found = json.loads(subprocess.check_output([python, HERE / "paired_peers.py", peer, file]))
    false = found["false"] * QUARTER / case_nights
    return [name, smallest_caught(found["caught"]), f"{found['caught'][0]:.0%}", f"{false:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--release", help="an interpreter that has nightbench 0.1.0")
    parser.add_argument("--otava", help="an interpreter that has apache-otava")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    generator = random.Random(options.seed)
    quiet, busy = read_recordings(HERE / "recordings/pairs_bert_h100.jsonl")
    hosts = [host_slowness(generator, options.nights) for _ in range(options.cases)]
    # The busy host needs ten times the pairs, so it gets fewer nights. It is already slow, and has no spells.
    steady_hosts = [[1.0] * (options.nights // 18)] * options.cases

    ours = [
        our_row("nightbench, new interpreters on each side", quiet, hosts, generator),
        our_row("the same, with freak layouts", quiet, hosts, generator, freaks=True),
        our_row("nightbench, one interpreter for both", quiet, hosts, generator, own_interpreters=False),
        our_row("busy host, new interpreters on each side", busy, steady_hosts, generator),
        our_row("busy host, one interpreter for both", busy, steady_hosts, generator, own_interpreters=False),
    ]
    peers = [
        ("nightbench 0.1.0", "release", options.release),
        ("TorchBench's 7% rule", "torchbench", sys.executable),
        ("Apache Otava", "otava", options.otava),
    ]
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, losses=LOSSES, **measured_alone(quiet, hosts, np.random.default_rng(options.seed)))
        case_nights = options.cases * options.nights
        theirs = [peer_row(name, peer, python, file.name, case_nights) for name, peer, python in peers if python]

    columns = ["", ">first night, 9 in 10", ">3% on its first night", ">false incidents a quarter, 200 cases"]
    print_table(columns, [first for first, _ in ours] + theirs)
    columns = ["", ">nights", ">false", ">inconclusive", ">GPU seconds to clear"]
    columns += [">2% in 5 nights", ">the same, with no further commit", ">0.3% a night by 4%"]
    print_table(columns, [second for _, second in ours])


if __name__ == "__main__":
    main()
