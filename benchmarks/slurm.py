"""What nightbench adds to a Slurm job. The goal is under 3 s.

A measurement is timed from its submission until its result is back. Two things are taken off: the time that the same
measurement takes with no Slurm, and the time that Slurm takes for an empty job, which is mostly its queue.

    python benchmarks/slurm.py                       on the tests' own cluster, as root
    python benchmarks/slurm.py --partition NAME      on yours; NIGHTBENCH_HOME must be shared with its nodes
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from pipeline import paths
from pipeline.executors import dispatch, slurm
from pipeline.measure import Job
from pipeline.results import State, new_id
from pipeline.suite import Case, Executor

GOAL = 3.0  # seconds
ROUNDS = 10


def measurement_seconds(case: Case) -> float:
    started = time.perf_counter()
    [result] = dispatch.measure_all([Job(case)], run="benchmark", launches=1)
    if result.state is not State.OK:
        sys.exit(result.reason)
    return time.perf_counter() - started


def empty_job_seconds(case: Case) -> float:
    name, started = new_id(), time.perf_counter()
    slurm.submit(name, slurm.resources(case, 60), ["true"], cwd=case.root, log=Path(os.devnull), variables={})
    while not slurm.status(name).has_ended:
        time.sleep(0.05)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--partition")
    partition = parser.parse_args().partition
    with contextlib.ExitStack() as stack:
        if not partition:
            sys.path.insert(0, str(Path(__file__).parents[1]))
            from tests.executors.cluster import running_cluster

            os.environ["NIGHTBENCH_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
            os.environ.update(stack.enter_context(running_cluster()).variables)
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=paths.home())))
        here = Case(name="empty", command=["true"], gpus=0, root=root)
        on_slurm = here.but(executor=Executor(slurm={"partition": partition or "main"}))
        measurement_seconds(here)  # the first pays for imports, which every job pays for again
        rounds = [
            (measurement_seconds(on_slurm), measurement_seconds(here), empty_job_seconds(on_slurm))
            for _ in range(ROUNDS)
        ]

    whole, measuring, empty = map(statistics.median, zip(*rounds, strict=True))
    added = whole - measuring - empty
    print(f"medians of {ROUNDS}: as a job {whole:.2f} s, with no Slurm {measuring:.2f} s, an empty job {empty:.2f} s")
    print(f"nightbench adds {added:.2f} s; the goal is under {GOAL:g} s")
    sys.exit(added >= GOAL)


if __name__ == "__main__":
    main()
