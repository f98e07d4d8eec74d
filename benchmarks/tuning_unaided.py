"""Tune plain models that declare no knobs, and hold the result to an exhaustive search of the same knobs.

    python benchmarks/tuning_unaided.py record DIR [MODEL ...]     # on a GPU, with no database
    python benchmarks/tuning_unaided.py report DIR                 # anywhere

`record` writes a model's tuning, and then a grid of all its settings in the form that `tuning.py` reads. It keeps what
DIR already holds, so it can be stopped and run again. The goal is a setting within 3% of the grid's best, in 3 minutes.

The model `planted` is GPT-2 with its attention held to the plain back end. Its kernel diff against the sound model is
recorded too. `report` replays nightbench and Optuna's TPE on its grid until each has won the loss back, to within 3% of
the sound model's step. Both pay for the default's trial first. The goal is a quarter of TPE's GPU time.
"""

import argparse
import csv
import itertools
import json
import logging
import statistics
from collections.abc import Callable
from pathlib import Path

from pipeline.explain import diff_profiles
from pipeline.faults import Fault
from pipeline.launchers.side import Side
from pipeline.measure import Bench, measure, open_bench
from pipeline.measure.record import ResultBuilder
from pipeline.results import Params, Software, new_id
from pipeline.suite import Case, load_suite
from pipeline.suite.model import Environment
from pipeline.tune import Tuning
from pipeline.tune.knobs import changes, describe_setting, space_of
from pipeline.tune.launching import launch
from pipeline.tune.leads import first_settings
from pipeline.tune.outputs import Reference, output_mismatch, run_for_outputs, run_reference
from pipeline.tune.session import TuneRequest, tune
from pipeline.tune.space import Space
from pipeline.tune.unaided import including, offered_knobs
from pipeline.workloads.params import Knob

MODELS = ("convolutional", "transformer", "loader", "planted")
BUDGET = 180  # GPU seconds
SHARE_OF_TPE = 0.25
SEEDS = 100


def case_of(function: str, python: str | None, **params: object) -> Case:
    """A function of `tuning_models.py`, in the built-in torch environment or else on the given interpreter."""
    environment = (
        Environment(name="given", python=Path(python).absolute()) if python else load_suite().environments["torch"]
    )
    workload, root = f"tuning_models.py:{function}", Path(__file__).parent.resolve()
    return Case(name=function, workload=workload, params=params, root=root, environment=environment)


def record(folder: Path, model: str, python: str | None, tiny: bool) -> None:
    planted = model == "planted"
    case = case_of("gpt2", python, tiny=tiny, planted=True) if planted else case_of(model, python, tiny=tiny)
    incident_file, tuning_file = folder / "unaided_incident.json", folder / f"unaided_{model}.json"
    if planted and not incident_file.exists():
        incident_file.write_text(json.dumps(measure_incident(case)))
    if not tuning_file.exists():
        operations = json.loads(incident_file.read_text())["changed_operations"] if planted else []
        tuning = tune(TuneRequest(case=case, budget=BUDGET, changed_operations=operations))
        if not tuning.has_answer:
            raise SystemExit(f"{model}: {tuning.reason}")
        # The names of this host and of its files would say nothing to a reader of the recording.
        trials = [trial.but(log="") for trial in tuning.trials]
        hardware, software = tuning.hardware.but(host=""), Software(packages=tuning.software.packages)
        tuning_file.write_text(tuning.but(trials=trials, hardware=hardware, software=software).model_dump_json())
    grid_file = tuning_file.with_suffix(".csv")
    if not grid_file.exists():  # Only a whole grid gets that name, as a part of one would flatter the tuner.
        part = tuning_file.with_suffix(".part")
        record_grid(case, part, Tuning.model_validate_json(tuning_file.read_text()))
        part.rename(grid_file)


def measure_incident(case: Case) -> dict[str, object]:
    """What a night would know of the planted change."""
    sides = (case.with_params({"planted": False}), case)
    good, bad = (measure(each, run=new_id(), launches=1, trace=True) for each in sides)
    if not good.profile or not bad.profile:
        raise SystemExit(f"no profile: {good.reason}; {bad.reason}")
    operations = diff_profiles(good.profile, bad.profile).changed_operations
    return {"good_step_time": good.value("step_time"), "changed_operations": operations}


def record_grid(case: Case, path: Path, tuning: Tuning) -> None:
    """Time every setting of the tuning's knobs that the file lacks, the default first."""
    knobs_file = path.with_suffix(".knobs")
    with open_bench(case) as bench, path.open("a", newline="", buffering=1) as file:
        reference = run_reference(bench, bench.limit, ResultBuilder(Side(case)))
        if not knobs_file.exists():
            # A knob near its threshold is offered by one profile and not by the next, so the grid has those of both.
            offered = including(offered_knobs(reference.survey), [trial.params for trial in tuning.trials])
            space = space_of(case, len(bench.lease.cards), reference.params, reference.has_outputs, offered)
            knobs_file.write_text(json.dumps({knob.name: knob.values for knob in space.knobs}))
        knobs = json.loads(knobs_file.read_text())
        done = {tuple(row[: len(knobs)]) for row in csv.reader(path.read_text().splitlines())}
        writer = csv.writer(file, lineterminator="\n")
        if not done:
            writer.writerow([*knobs, "peak_gib", "setup_s", "step_ms"])
        settings = [dict(zip(knobs, values, strict=True)) for values in itertools.product(*knobs.values())]
        for setting in sorted(settings, key=lambda setting: len(changes(setting, tuning.default))):
            if (cells := cells_of(setting, knobs)) not in done:
                writer.writerow([*cells, *measure_setting(bench, reference, setting)])


def measure_setting(bench: Bench, reference: Reference, setting: Params) -> list[str]:
    """A grid's measurements. A setting that fails, or changes the outputs, has no step times."""
    tuned = changes(setting, reference.params)
    try:
        if reference.has_outputs and output_mismatch(reference.result, run_for_outputs(bench, tuned, bench.limit)[1]):
            return ["", "", ""]
        held_before = bench.lease.gpu_seconds
        with launch(bench, tuned, bench.limit) as running:
            setup = bench.lease.gpu_seconds - held_before
            running.run_for(bench.shortest)
            step_ms = " ".join(f"{1000 * seconds:.3f}" for seconds in running.samples)
            return [f"{running.peak_memory / 2**30:.2f}", f"{setup:.2f}", step_ms]
    except Fault as fault:
        print(f"{describe_setting(tuned)}: {fault}")
        return ["", "", ""]


def cells_of(setting: Params, knobs: dict[str, list]) -> tuple[str, ...]:
    """A setting as the grid's file has it. A knob that the setting lacks is left alone."""
    return tuple(json.dumps(setting.get(name)) for name in knobs)


def report(folder: Path) -> None:
    import tuning as replay  # It needs Optuna, which recording does not.

    print(f"{'model':15}{'settings':>9}{'GPU s':>7}{'gain':>8}{'best gain':>11}{'over the best':>15}  goal    winner")
    for model in MODELS:
        grid_file = folder / f"unaided_{model}.csv"
        if not grid_file.exists():
            print(f"{model:15} not recorded to its end")
            continue
        tuning = Tuning.model_validate_json(grid_file.with_suffix(".json").read_text())
        grid, knobs = replay.read(grid_file), json.loads(grid_file.with_suffix(".knobs").read_text())
        times = replay.Replay(grid, None).truth
        best = min(times.values())
        over = times.get(cells_of(tuning.best, knobs), float("inf")) / best
        met = over <= replay.CLOSE and tuning.gpu_seconds <= BUDGET
        best_gain = times[cells_of({}, knobs)] / best - 1
        figures = f"{len(grid):9}{tuning.gpu_seconds:7.0f}{tuning.gain or 0:8.1%}{best_gain:11.1%}{over - 1:15.1%}"
        print(f"{model:15}{figures}  {'met' if met else 'MISSED':8}{describe_setting(tuning.tuned)}")
        if model == "planted":
            report_incident(grid, knobs, json.loads((folder / "unaided_incident.json").read_text()))


def report_incident(grid: dict, knobs: dict[str, list], incident: dict) -> None:
    import tuning as replay

    replay.optuna.logging.set_verbosity(replay.optuna.logging.ERROR)
    space, default = Space([Knob(name, tuple(values)) for name, values in knobs.items()]), dict.fromkeys(knobs)
    leads = first_settings(space, default, incident["changed_operations"])
    good_enough = replay.CLOSE * incident["good_step_time"]
    if min(replay.Replay(grid, None).truth.values()) > good_enough:
        print("\nNo setting of the grid wins the planted loss back: MISSED")
        return

    def mean_cost(tuner: Callable, first: list[Params]) -> float:
        costs = []
        for seed in range(SEEDS):
            gpu = replay.Replay(grid, None)
            gpu.good_enough = good_enough
            tuner(gpu, seed, [gpu.params(cells_of(setting, knobs)) for setting in (default, *first)])
            costs.append(gpu.spent)
        return statistics.fmean(costs)

    ours, blind, tpe = mean_cost(replay.nightbench, leads), mean_cost(replay.nightbench, []), mean_cost(replay.tpe, [])
    print(f"\nMean GPU seconds to win the planted loss back, over {SEEDS} seeds")
    print(f"nightbench {ours:.1f}, without the kernel diff {blind:.1f}, TPE {tpe:.1f}")
    of_the_default = replay.Replay(grid, None)
    shared = of_the_default.run(of_the_default.default).gpu_seconds
    print(f"Each figure includes {shared:.1f} for the default's trial")
    print(f"{ours / tpe:.2f} of TPE's time: {'met' if ours <= SHARE_OF_TPE * tpe else 'MISSED'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "report"])
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}; by default all")
    parser.add_argument("--python", help="an interpreter that has torch, in place of the built-in environment")
    parser.add_argument("--tiny", action="store_true", help="tiny models, for a dry run on a CPU")
    given = parser.parse_args()
    if unknown := set(given.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}")
    if given.action == "report":
        report(given.folder)
        return
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    given.folder.mkdir(parents=True, exist_ok=True)
    for model in given.models or MODELS:
        record(given.folder, model, given.python, given.tiny)


if __name__ == "__main__":
    main()
