"""How near nightbench comes to a plain loop of several minutes, on a real torch DataLoader that keeps up or does not.

    steady_state.py [--loop-seconds 180] [--python PYTHON_WITH_TORCH]

The step and the loader's workers sleep, so it needs little CPU, and the loops of all four cases run at the same time.
Without --python, it uses the built-in torch environment.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from pipeline.cli.common import print_table
from pipeline.formatting import percent, quantity
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure import measure
from pipeline.suite import Case, Environment, Executor, load_suite
from pipeline.time_limit import TimeLimit

HERE = Path(__file__).resolve().parent
WORKLOAD = "steady_state_workload.py"
STEP_SECONDS = 0.2
# The workers, and the seconds between two batches that they can sustain together.
LOADERS = [(2, 0.1), (2, 0.5), (16, 0.1), (16, 0.5)]


def loader_case(workers, pace, environment):
    params = {"workers": workers, "load_seconds": pace * workers, "step_seconds": STEP_SECONDS}
    return Case(
        name=f"{workers} workers, {'keeping up' if pace < STEP_SECONDS else 'starved'}",
        workload=f"{WORKLOAD}:make",
        params=params,
        root=HERE,
        environment=environment,
        executor=Executor(gpus=0),
    )


def plain_loops(cases, seconds):
    """Return each case's mean step in a loop that knows nothing of nightbench."""
    python = PreparedSide.make(Side(cases[0]), None, TimeLimit()).built.python
    loops = [
        subprocess.Popen([python, HERE / WORKLOAD, str(seconds), json.dumps(case.params)], stdout=subprocess.PIPE)
        for case in cases
    ]
    return [float(loop.communicate()[0]) for loop in loops]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--loop-seconds", type=float, default=180)
    parser.add_argument("--python", type=Path)
    options = parser.parse_args()
    environment = Environment(python=options.python) if options.python else load_suite().environments["torch"]
    cases, rows = [loader_case(workers, pace, environment) for workers, pace in LOADERS], []
    with tempfile.TemporaryDirectory() as home:
        os.environ["NIGHTBENCH_HOME"] = home
        for case, truth in zip(cases, plain_loops(cases, options.loop_seconds), strict=True):
            result = measure(case, run="benchmark")
            if result.state != "ok":
                raise SystemExit(f"{case.name}: {result.reason}")
            figures = [quantity(truth, "s"), quantity(result.mean_step, "s"), percent(result.mean_step / truth - 1)]
            launches = "long" if result.long_launches else "short"
            rows.append([case.name, *figures, launches, result.steps_in_a_row, f"{result.gpu_seconds:.0f}"])
    columns = ["", ">plain loop", ">nightbench", ">error (goal 5%)", "launches", ">steps in a row", ">seconds"]
    print_table(columns, rows)


if __name__ == "__main__":
    main()
