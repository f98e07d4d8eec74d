"""Record pairs of identical launches of eager BERT-base that take turns on a GPU, for paired_nights.py to replay.

    record_pairs.py OUT.jsonl --python PYTHON_WITH_TORCH --seconds 480

Each round gives each side a new interpreter and takes three pairs of launches from those two. In every third round,
other processes keep most of the host's cores busy. Each line of the output is one pair.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from pipeline.launchers.servers import Servers
from pipeline.measure import open_bench
from pipeline.suite import Case, Environment

PAIRS_A_ROUND = 3
ROUNDS_IMPORTED_AT_ONCE = 7
SECONDS_IN_TURNS = 3.0
STEPS_ALONE = 12


@contextlib.contextmanager
def busy_host(processes):
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: sorted(range(10**6))"]) for _ in range(processes)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def with_new_interpreter(bench, stack):
    servers = stack.enter_context(Servers())
    recipe, _ = bench.plan.how_to_start(bench.lease.cores, bench.lease.variables)
    servers.get(recipe, bench.limit)
    return replace(bench, servers=servers)


def timed_turn(launch, steps):
    """The milliseconds of a mean step. Where steps overlap, a first one fills the pipeline and does not count."""
    launch.pause(False)
    samples = launch.steps(steps + launch.overlaps)[-steps:]
    launch.pause()
    return round(1000 * statistics.fmean(samples), 3)


def record_pair(benches, also_alone):
    def start(bench):
        launch = stack.enter_context(bench.start({}))
        launch.same_core = True
        launch.steps(3)
        launch.pause()
        return launch

    started = time.monotonic()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(2) as threads:
        launches = list(threads.map(start, benches))
        steps = max(1, *(launch.fewest_steps() - 1 for launch in launches))
        turns, turns_began = ([], []), time.monotonic()
        while time.monotonic() - turns_began < SECONDS_IN_TURNS:
            for side in (0, 1, 1, 0):
                turns[side].append(timed_turn(launches[side], steps))
        turns_ended = time.monotonic()
        alone = [timed_turn(launch, STEPS_ALONE) for launch in launches] if also_alone else []
        alone_ended, host_loops = time.monotonic(), []
        for launch in launches:
            launch.pause(False)
            host_loops.append(round(1000 * launch.finish().value("host_loop"), 4))
    return {
        "steps_a_turn": steps,
        "turn_seconds": round(turns_ended - turns_began, 2),
        "other_seconds": round(turns_began - started + time.monotonic() - alone_ended, 2),
        "host_loop_ms": host_loops,
        "alone_ms": alone,
        "a_ms": turns[0],
        "b_ms": turns[1],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--python", type=Path)
    parser.add_argument("--seconds", type=float, default=480)
    parser.add_argument("--function", default="bert")
    options = parser.parse_args()
    workload, environment = f"measuring_workloads.py:{options.function}", Environment(python=options.python)
    case = Case(name="pairs", workload=workload, root=Path(__file__).resolve().parent, environment=environment)
    end, round_number = time.monotonic() + options.seconds, 0
    with open_bench(case) as bench, options.out.open("w") as out:
        while time.monotonic() < end - 30:
            with contextlib.ExitStack() as stack, ThreadPoolExecutor(os.cpu_count()) as threads:
                sides = range(2 * ROUNDS_IMPORTED_AT_ONCE)
                fresh = list(threads.map(lambda _: with_new_interpreter(bench, stack), sides))
                while fresh and time.monotonic() < end:
                    benches, busy = [fresh.pop(), fresh.pop()], round_number % 3 == 2
                    with busy_host(os.cpu_count() - 2 if busy else 0):
                        for number in range(PAIRS_A_ROUND):
                            pair = record_pair(benches, also_alone=number == 0)
                            print(json.dumps({"round": round_number, "busy": busy} | pair), file=out, flush=True)
                    round_number += 1


if __name__ == "__main__":
    main()
