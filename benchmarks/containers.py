"""What a container adds to a step and to a launch. The goals are under 0.5% and under 1 s.

The same Python runs inside and outside. Steps are timed in launches that take turns, as in an A/B. A launch's figure is
its lowest decile. Each launch has a layout in memory with a speed of its own, so the interval is over pairs of
launches. A launch is timed from its start until its processes, and its container, are gone.

    python -m benchmarks.containers                      on a Podman and an image of the tests' own, as root
    python -m benchmarks.containers --image NAME         on yours; --python is then its twin outside
"""

import argparse
import contextlib
import math
import os
import statistics
import tempfile
import time
from pathlib import Path

from scipy import stats

from pipeline.cli.common import print_table
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure import open_bench
from pipeline.suite import Case, Environment
from pipeline.time_limit import TimeLimit
from tests.containers import podman

WORKLOADS = """
import hashlib, os, time

def compute():
    block = bytes(2**16)
    return lambda: [hashlib.sha3_256(block).digest() for _ in range(5)] and None

def wait_for_a_device():
    def step():
        for _ in range(20):
            os.getppid()  # A container's filter sees every system call.
        end = time.perf_counter() + 0.005
        while time.perf_counter() < end:
            pass
    return step
"""
TURNS, STEPS_A_TURN = 60, 4


@contextlib.contextmanager
def own_image(folder):
    os.environ.update(podman.settings(folder))
    podman.build_base(folder / "base")
    try:
        yield podman.BASE
    finally:
        podman.remove_all(folder)


def step_overhead(bench, outside, inside, pairs):
    """The mean share that the container adds to a step, and the half width of its 95% interval."""
    log_ratios = []
    for _ in range(pairs):
        with bench.launch(outside, TimeLimit()) as plain, bench.launch(inside, TimeLimit()) as boxed:
            seconds = {plain: [], boxed: []}
            for launch in seconds:
                launch.same_core = True
                launch.steps(5)
            for turn in range(TURNS):
                for launch in (plain, boxed) if turn % 2 else (boxed, plain):
                    seconds[launch] += launch.steps(STEPS_A_TURN)
        for launch in seconds:
            launch.server.release()
        # What a container costs is in every step, and what the machine's other work costs is not.
        undisturbed = {launch: statistics.quantiles(steps, n=10)[0] for launch, steps in seconds.items()}
        log_ratios.append(math.log(undisturbed[boxed] / undisturbed[plain]))
    return math.expm1(statistics.fmean(log_ratios)), stats.t.ppf(0.975, pairs - 1) * stats.sem(log_ratios)


def launch_seconds(bench, plan):
    started = time.perf_counter()
    with bench.launch(plan, TimeLimit()) as launch:
        launch.steps()
    if launch.server:
        launch.server.close()  # A real framework's server would stay, and its next launch would need no container.
    return time.perf_counter() - started


def launch_overhead(bench, outside, inside, pairs):
    return statistics.median(launch_seconds(bench, inside) - launch_seconds(bench, outside) for _ in range(pairs))


def rows_for(folder, outside, inside, pairs):
    def sides(**keys):
        cases = [Case(name="overhead", root=folder, environment=each, gpus=0, **keys) for each in (outside, inside)]
        return [PreparedSide.make(Side(case), None, TimeLimit()) for case in cases]

    function, command = sides(workload="workloads.py:compute"), sides(command=["{python}", "-V"])
    waiting = sides(workload="workloads.py:wait_for_a_device")
    with open_bench(function[0].side.case) as bench:
        for label, plans in (("a step that computes", function), ("a 5 ms step with 20 system calls", waiting)):
            share, error = step_overhead(bench, *plans, pairs)
            yield [label, f"{share:+.3%} ± {error:.3%}", "0.5%"]
        for label, plans in (("a function's launch", function), ("a command's launch", command)):
            yield [label, f"{launch_overhead(bench, *plans, pairs):.2f} s", "1 s"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image")
    parser.add_argument("--runtime", default="podman")
    parser.add_argument("--python", type=Path)
    parser.add_argument("--pairs", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        project = Path(scratch, "project")
        project.mkdir()
        (project / "workloads.py").write_text(WORKLOADS)
        os.environ["NIGHTBENCH_HOME"] = f"{scratch}/home"
        image = options.image or stack.enter_context(own_image(Path(scratch)))
        outside, inside = Environment(python=options.python), Environment(image=image, runtime=options.runtime)
        rows = list(rows_for(project, outside, inside, options.pairs))
    print_table(["a container adds to", ">measured", ">goal"], rows)


if __name__ == "__main__":
    main()
