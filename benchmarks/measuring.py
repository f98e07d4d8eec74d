"""How often nightbench's intervals and verdicts are right, and at what cost, beside two peers.

    measuring.py replay FILE...     from GPU recordings
    measuring.py live               on this machine's CPU
    measuring.py overhead           what nightbench adds to a step and to a launch

A recording is a CSV file with the columns launch, step and ms; `workload` if it holds several, and `side` if two
launches took turns. The peers get the best test there is for them: N processes a side, Welch's t-test at 5%.
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from pipeline.cli.common import print_table
from pipeline.launchers.side import Side
from pipeline.launchers.warmup import next_block, warmup_steps
from pipeline.measure import compare, measure, open_bench, stopping
from pipeline.measure.comparing import single_question
from pipeline.measure.evidence import Evidence, MeasuredPair
from pipeline.measure.turns import ratio_of_turns
from pipeline.results import SPEED, Result
from pipeline.results.comparison import VERDICTS as VERDICT_OF_ANSWER
from pipeline.suite import Case, Environment, Executor

HERE = Path(__file__).resolve().parent
PLANTED = 0.03
PEERS = {"fixed": "fixed loop", "timer": "torch.utils.benchmark"}
# A variable that only B has gives it an interpreter of its own, as another environment would.
SIDES = {"one interpreter": {}, "an interpreter each": {"SIDE": "b"}}
COVERAGE = ["", ">trials", ">95% interval covers", ">its half-width", ">seconds"]
VERDICTS = ["", ">trials", ">identical called different", ">3% found", ">seconds for 3%"]


def case(function="python_work"):
    workload = f"measuring_workloads.py:{function}"
    return Case(name=function, workload=workload, root=HERE, executor=Executor(gpus=0))


def share(flags):
    return f"{statistics.fmean(flags):.0%}"


def coverage_row(name, trials):
    """Each trial is the log of an estimate, a half-width and seconds. The truth is the mean of them all."""
    logs, widths, seconds = np.array(trials).T
    covered = abs(logs - logs.mean()) <= widths
    return [name, len(trials), share(covered), f"{np.median(widths):.1%}", f"{seconds.mean():.1f}"]


def peer_trial(peer, samples, seconds):
    """What one process claims: the loop its mean and the Timer its median, with the standard error of each."""
    middle, factor = (statistics.fmean(samples), 1) if peer == "fixed" else (statistics.median(samples), 1.25)
    return math.log(middle), 1.96 * factor * statistics.stdev(samples) / math.sqrt(len(samples)) / middle, seconds


def peer_verdict_row(name, trials, draws=1000):
    """With the fewest processes a side that find the planted change 9 times in 10."""
    logs, _, seconds = np.array(trials).T
    generator, processes = np.random.default_rng(0), 2
    found = [False]
    while np.mean(found) < 0.9 and processes < 2000:
        processes += 1 + processes // 20
        a, b = generator.choice(logs, (2, draws, processes))
        tested = stats.ttest_ind(b + math.log1p(PLANTED), a, axis=1, equal_var=False)
        found = (tested.pvalue < 0.05) & (tested.statistic > 0)
    false = stats.ttest_ind(a, b, axis=1, equal_var=False).pvalue < 0.05
    return [f"{name}, {processes} a side", draws, share(false), share(found), f"{2 * processes * seconds.mean():.0f}"]


def verdict_row(identical, slowed, name="nightbench"):
    """Each trial is a verdict and seconds."""
    false = share([verdict in ("slower", "faster") for verdict, _ in identical])
    found = share([verdict == "slower" for verdict, _ in slowed])
    return [name, len(slowed), false, found, f"{statistics.fmean(seconds for _, seconds in slowed):.0f}"]


def replay_measure(launches, options):
    rule = stopping.StoppingRule(0.01, 1.0)
    while not rule.stop(math.inf):
        recorded, taken = random.choice(launches), 3
        while taken < len(recorded) and (more := next_block(recorded[:taken], rule.seconds())):
            taken += more
        steady = recorded[warmup_steps(recorded[:taken]) : taken]
        cost = options.setup + sum(recorded[:taken]) + (0 if rule.costs else options.imports)
        rule.add(statistics.fmean(steady), steady, cost)
    return statistics.fmean(rule.logs), rule.width, sum(rule.costs)


def replay_compare(pairs, slower, options):
    terms, measured, blank = single_question(0.02), [], Result(case="replayed")
    evidence, seconds = Evidence(terms), options.imports
    while not evidence.is_finished and seconds < options.budget:
        a, b = random.sample(random.choice(pairs), 2)
        warm = min(max(warmup_steps(a), warmup_steps(b), 3), len(a) // 2)
        steps = min(len(a), len(b))
        speed = ratio_of_turns(a[warm:steps], [sample * (1 + slower) for sample in b[warm:steps]])
        measured.append(MeasuredPair(blank, blank, speed))
        evidence = Evidence(terms, measured)
        seconds += 2 * options.setup + sum(a) + sum(b)
    return VERDICT_OF_ANSWER[evidence.changes()[SPEED].answer], seconds


def replay_peer(peer, recorded, options):
    """A recording shorter than the peer's loop stands for the whole of it."""
    pace = statistics.median(recorded)
    warm, steps = (10, 100) if peer == "fixed" else (4, max(round(1 / pace), 2))
    log, width, _ = peer_trial(peer, timed := recorded[warm : warm + steps], 0)
    seconds = options.imports + options.setup + recorded[0] + (warm + steps) * pace
    return log, width * math.sqrt(len(timed) / steps), seconds


def replay(options):
    random.seed(0)
    for file in options.files:
        table = pd.read_csv(file)
        for name, rows in table.groupby("workload") if "workload" in table else [(file.stem, table)]:
            keys = [key for key in ("launch", "side") if key in rows]
            runs = {key: list(run.sort_values("step").ms / 1000) for key, run in rows.groupby(keys)}
            launches = list(runs.values())
            peers = {PEERS[peer]: [replay_peer(peer, run, options) for run in launches] for peer in PEERS}
            ours = coverage_row("nightbench", [replay_measure(launches, options) for _ in range(options.trials)])
            print_table(COVERAGE, [ours, *(coverage_row(*peer) for peer in peers.items())], f"{name}: one case")
            if "side" in rows:
                pairs = [[runs[launch, 0], runs[launch, 1]] for launch in rows.launch.unique()]
                trials = [[replay_compare(pairs, by, options) for _ in range(options.trials)] for by in (0, PLANTED)]
                lines = [verdict_row(*trials), *(peer_verdict_row(*peer) for peer in peers.items())]
                print_table(VERDICTS, lines, f"{name}: A against B")


def run_peer(python, peer):
    started = time.perf_counter()
    printed = subprocess.check_output([python, HERE / "measuring_workloads.py", peer, "python_work"])
    return peer_trial(peer, json.loads(printed), time.perf_counter() - started)


def interval_of(result):
    steady = [launch.samples[launch.warmup :] for launch in result.launches]
    logs = [math.log(statistics.fmean(samples)) for samples in steady]
    return statistics.fmean(logs), stopping.half_width(logs, list(map(stopping.error_of_mean, steady)))


def live_trial(options):
    """All take their turn in every trial, so that all meet the same machine."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["NIGHTBENCH_HOME"] = home
        started = time.perf_counter()
        trial = {"nightbench": (*interval_of(measure(case(), run="benchmark")), time.perf_counter() - started)}
        trial["fixed"] = run_peer(sys.executable, "fixed")
        if options.torch_python:
            trial["timer"] = run_peer(options.torch_python, "timer")
        for name, env in SIDES.items() if options.budget else ():
            trial[name] = [live_compare(Side(case().but(env=env), {"slower": by}), options) for by in (0.0, PLANTED)]
    return trial


def live_compare(b, options):
    started = time.perf_counter()
    return compare(Side(case()), b, budget=options.budget).verdict, time.perf_counter() - started


def live(options):
    trials = []
    with options.raw.open("w") as raw:
        for _ in range(options.trials):
            trials.append(live_trial(options))
            print(json.dumps(trials[-1]), file=raw, flush=True)
    report(trials)


def report(trials):
    column = {name: [trial[name] for trial in trials] for name in trials[0]}
    peers = [(PEERS[peer], column[peer]) for peer in PEERS if peer in column]
    print_table(COVERAGE, [coverage_row(*each) for each in [("nightbench", column["nightbench"]), *peers]], "One case")
    ours = [verdict_row(*zip(*column[name], strict=True), f"nightbench, {name}") for name in SIDES if name in column]
    if ours:
        print_table(VERDICTS, [*ours, *(peer_verdict_row(*peer) for peer in peers)], "A against B")


def overhead(options):
    """An empty step shows all that the clock adds to any step."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["NIGHTBENCH_HOME"] = home
        on_gpu = case("empty_on_gpu").but(executor=Executor(gpus=1), environment=Environment(python=options.gpu_python))
        empty, launches = on_gpu if options.gpu_python else case("empty"), []
        with open_bench(empty) as bench:
            for _ in range(11):
                started = time.perf_counter()
                with bench.start({}) as running:
                    step = statistics.fmean(running.steps(1000)[3:])
                    running.finish()
                running.server.release()
                launches.append(time.perf_counter() - started)
    rows = [
        ["a 5 ms step", f"{step * 1e6:.2f} µs, {step / 5e-3:.4%}", "0.5%"],
        ["a launch after the first", f"{statistics.median(launches[1:]):.3f} s", "1 s"],
    ]
    print_table(["nightbench adds to", ">measured", ">goal"], rows)


def main():
    warnings.filterwarnings("ignore", "Precision loss")  # a draw may hold one process several times
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("replay")
    command.set_defaults(do=replay)
    command.add_argument("files", type=Path, nargs="+")
    command.add_argument("--trials", type=int, default=400)
    command.add_argument("--budget", type=float, default=300, help="seconds for one comparison")
    command.add_argument("--imports", type=float, default=10, help="seconds that a process spends importing")
    command.add_argument("--setup", type=float, default=2, help="seconds that a launch spends building and ending")
    command = commands.add_parser("live")
    command.set_defaults(do=live)
    command.add_argument("--trials", type=int, default=4, help="rates need 100 or more")
    command.add_argument("--budget", type=float, default=30, help="seconds for one comparison; 0 leaves them out")
    command.add_argument("--torch-python", help="an interpreter that has torch, for its Timer")
    command.add_argument("--raw", type=Path, default=Path(os.devnull), help="a file for each trial's numbers")
    command = commands.add_parser("overhead")
    command.set_defaults(do=overhead)
    command.add_argument("--gpu-python", type=Path, help="an interpreter that has torch, to measure on a GPU")
    options = parser.parse_args()
    options.do(options)


if __name__ == "__main__":
    main()
