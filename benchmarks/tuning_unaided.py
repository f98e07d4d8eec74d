"""Tune plain models that declare no knobs, and hold the result to an exhaustive search of the same knobs.

    python benchmarks/tuning_unaided.py record DIR [MODEL ...]     # on a GPU, with no database
    python benchmarks/tuning_unaided.py retune DIR MODEL           # tune again, and keep the other measurements
    python benchmarks/tuning_unaided.py report DIR                 # anywhere; it needs Optuna

`record` keeps one file for each model, and writes it after every stage. It can be stopped, and goes on where it was.
The models share their imports of torch, which no tuning's GPU time includes.

A plain model is tuned, and then every setting of its knobs is timed, in heats whose launches take turns. The fastest
of each heat go on to the next. If the winner is not the tuner's setting, the two meet in fresh launches, since the best
of many is partly lucky. The goal is to be within 3% of it, in 3 minutes.

The model `planted` is GPT-2 with its attention held to the plain back end. It is tuned as an incident would have it,
with the kernel diff against the sound model. Then a trial of every setting is recorded. `report` replays nightbench
and Optuna's TPE on those until each has won the loss back. Both pay for the start-up and the steps of their trials,
and neither pays for repeats, checks of outputs or an A/B. The goal is a quarter of TPE's GPU time.
"""

import argparse
import contextlib
import itertools
import logging
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pipeline.explain import diff_profiles
from pipeline.faults import Fault
from pipeline.formats.traces import read_trace
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure import Bench
from pipeline.measure.bench import import_frameworks, leased
from pipeline.measure.record import TRACED_STEPS, ResultBuilder
from pipeline.results import Document, Params, Result, Software
from pipeline.suite import Case, load_suite
from pipeline.suite.model import Environment
from pipeline.time_limit import TimeLimit
from pipeline.tune import Tuning
from pipeline.tune.knobs import changes, describe_setting, space_of
from pipeline.tune.launching import launch
from pipeline.tune.leads import first_settings
from pipeline.tune.outcome import MOST_WON_BACK, target_of
from pipeline.tune.outputs import Reference, output_mismatch, run_for_outputs, run_reference
from pipeline.tune.race import race
from pipeline.tune.session import TuneRequest, tune
from pipeline.tune.space import Space
from pipeline.tune.unaided import including, offered_knobs
from pipeline.workloads.params import Knob

log = logging.getLogger("benchmark")

MODELS = ("planted", "transformer", "convolutional", "loader", "speech", "satellite")
GOAL_SECONDS, GOAL_OVER_BEST, GOAL_SHARE_OF_TPE = 180, 0.03, 0.25
SEEDS = 100
HEAT_SIZE, QUALIFIERS = 10, 3
FINAL_LAUNCHES = 5  # of each of the two settings
T_95 = 2.31  # Student's t for a two-sided 95% interval, with the 8 degrees of freedom that those launches give
TRIAL_SECONDS = 0.7  # of steady steps. A replayed tuner asks for fewer.

Heat = list[tuple[Params, float]]  # settings with their step times, the fastest first. Those that failed are left out.


class EarlierTry(Document):
    tuning: Tuning
    final: Heat


class RecordedTrial(Document):
    setting: Params
    setup: float = 0  # the seconds of its launch that were not steps
    steps: list[float] = []  # none if it failed


class Recording(Document):
    """All that was measured of one model. A setting names only the knobs that it changes."""

    tuning: Tuning | None = None
    knobs: dict[str, list[Any]] = {}
    is_complete: bool = False
    earlier_tries: list[EarlierTry] = []
    # Of a plain model:
    heats: list[Heat] = []
    fastest: Params = {}
    final: Heat = []  # several launches of the fastest setting and of the tuner's, if they differ
    # Of the planted one:
    changed_operations: list[str] = []
    good_step: float | None = None
    step_to_win_back: float | None = None
    trials: list[RecordedTrial] = []


def case_of(function: str, python: str | None, **params: object) -> Case:
    """A function of `tuning_models.py`, in the built-in torch environment or else on the given interpreter."""
    environment = (
        Environment(name="given", python=Path(python).absolute()) if python else load_suite().environments["torch"]
    )
    workload, root = f"tuning_models.py:{function}", Path(__file__).parent.resolve()
    return Case(name=function, workload=workload, params=params, root=root, environment=environment)


def file_of(folder: Path, model: str) -> Path:
    return folder / f"unaided_{model}.json"


def read(path: Path) -> Recording:
    return Recording.model_validate_json(path.read_text()) if path.exists() else Recording()


class Recorder:
    """Measures one model, and writes its file after every stage."""

    def __init__(self, case: Case, path: Path, servers: Servers) -> None:
        self._case, self._path, self._servers = case, path, servers
        self._recording = read(path)
        self._is_planted = bool(case.params.get("planted"))

    def record(self, budget: float) -> None:
        if self._recording.is_complete:
            return
        tuning = self._recording.tuning or self._tune(budget)
        with self._bench() as bench:
            reference = run_reference(bench, bench.limit, ResultBuilder(Side(self._case)))
            if not self._recording.knobs:
                # A knob near its threshold is offered by one profile and not by the next, so both profiles count.
                offered = including(offered_knobs(reference.survey), [trial.params for trial in tuning.trials])
                space = space_of(self._case, len(bench.lease.cards), reference.params, reference.has_outputs, offered)
                self._save(knobs={knob.name: list(knob.values) for knob in space.knobs})
            settings = all_settings(self._recording.knobs)
            log.info("timing all %d settings", len(settings))
            if self._is_planted:
                self._record_trials(bench, settings)
            else:
                self._search_exhaustively(bench, reference, settings, tuning.tuned)
        self._save(is_complete=True)

    def retune(self, budget: float) -> None:
        """Tune again, and hold the result to the fastest setting that was recorded. The earlier try is kept."""
        recording = self._recording
        if not recording.tuning or not recording.is_complete:
            raise Fault(f"{self._path} is not a whole recording")
        tries = [*recording.earlier_tries, EarlierTry(tuning=recording.tuning, final=recording.final)]
        self._recording = recording.but(earlier_tries=tries, final=[], is_complete=False)
        tuning = self._tune(budget)
        if not self._is_planted:
            with self._bench() as bench:
                self._run_final(bench, tuning.tuned)
        self._save(is_complete=True)

    def _save(self, **fields: object) -> None:
        self._recording = self._recording.but(**fields)
        self._path.write_text(self._recording.model_dump_json())

    @contextlib.contextmanager
    def _bench(self) -> Iterator[Bench]:
        plan = PreparedSide.make(Side(self._case), None, TimeLimit())
        with leased(plan, self._servers, TimeLimit()) as bench:
            yield bench

    def _tune(self, budget: float) -> Tuning:
        request = TuneRequest(case=self._case, budget=budget)
        if self._is_planted:
            request = self._as_after_an_incident(request)
        with self._bench() as bench:
            tuning = tune(request, bench)
        log.info("%s It took %.0f GPU seconds.", tuning.reason, tuning.gpu_seconds)
        if not tuning.has_answer:
            raise Fault(tuning.reason)
        # The names of this host and of its files would say nothing to a reader of the recording.
        trials = [trial.but(log="") for trial in tuning.trials]
        hardware, software = tuning.hardware.but(host=""), Software(packages=tuning.software.packages)
        self._save(tuning=tuning.but(trials=trials, hardware=hardware, software=software))
        return tuning

    def _as_after_an_incident(self, request: TuneRequest) -> TuneRequest:
        """Add what a night would know of the planted change."""
        with self._bench() as bench:
            good, bad = (_profiled(bench, tuned) for tuned in ({"planted": False}, {}))
        operations = diff_profiles(good.profile, bad.profile).changed_operations
        log.info("a step went from %.4f s to %.4f s; changed: %s", good.mean_step, bad.mean_step, operations)
        # The change is a parameter, so there is no older software on which to try the winner.
        good, bad_throughput = good.but(software=Software()), bad.value("throughput")
        request = request.but(good=good, bad_throughput=bad_throughput, changed_operations=operations)
        if not self._recording.trials:  # Recorded trials keep the finishing line that was set on their host.
            step_to_win_back = 1 / target_of(request).throughput
            self._save(changed_operations=operations, good_step=good.mean_step, step_to_win_back=step_to_win_back)
        return request

    def _record_trials(self, bench: Bench, settings: list[Params]) -> None:
        for setting in settings[len(self._recording.trials) :]:
            self._save(trials=[*self._recording.trials, _trial_of(bench, setting)])

    def _search_exhaustively(self, bench: Bench, reference: Reference, settings: list[Params], tuned: Params) -> None:
        self._save(heats=[])
        for heat in heats(bench, settings):
            self._save(heats=[*self._recording.heats, heat])
        ranking = [setting for setting, _ in self._recording.heats[-1]]
        fastest = next(each for each in ranking if each == tuned or _gives_same_outputs(bench, reference, each))
        self._save(fastest=fastest)
        self._run_final(bench, tuned)

    def _run_final(self, bench: Bench, tuned: Params) -> None:
        if self._recording.fastest != tuned:
            self._save(final=run_heat(bench, [self._recording.fastest, tuned] * FINAL_LAUNCHES))


def heats(bench: Bench, settings: list[Params]) -> Iterator[Heat]:
    """Yield each heat as it ends. Every setting is in one, and the last holds the fastest of all."""
    while True:
        settings = random.Random(0).sample(settings, len(settings))
        heat_count = math.ceil(len(settings) / HEAT_SIZE)
        qualified = []
        for index in range(heat_count):
            heat = run_heat(bench, settings[index::heat_count])
            qualified += [setting for setting, _ in heat[:QUALIFIERS]]
            yield heat
        if heat_count <= 1:
            return
        settings = qualified


def run_heat(bench: Bench, settings: list[Params]) -> Heat:
    timed = zip(settings, race(bench, settings, bench.shortest, bench.limit), strict=True)
    heat = sorted(((setting, statistics.fmean(steps)) for setting, steps in timed if steps), key=lambda row: row[1])
    log.info("in turns:%s", "".join(f"\n{1000 * step:12.3f} ms  {describe_setting(each)}" for each, step in heat))
    return heat


def all_settings(knobs: dict[str, list[Any]]) -> list[Params]:
    return [changes(dict(zip(knobs, values, strict=True)), {}) for values in itertools.product(*knobs.values())]


def _profiled(bench: Bench, tuned: Params) -> Result:
    with tempfile.TemporaryDirectory() as folder, launch(bench, tuned, bench.limit) as running:
        running.run_for(bench.shortest)
        result, trace = running.finish(), Path(folder, "trace.json")
        running.trace(TRACED_STEPS, trace)
        return result.but(profile=read_trace(trace))


def _trial_of(bench: Bench, setting: Params) -> RecordedTrial:
    began, steps = time.monotonic(), []
    try:
        with launch(bench, setting, bench.limit) as running:
            running.run_for(TRIAL_SECONDS)
            steps = [round(seconds, 6) for seconds in running.samples]
    except Fault as fault:
        log.info("%s: %s", describe_setting(setting), fault)
    return RecordedTrial(setting=setting, setup=round(time.monotonic() - began - sum(steps), 3), steps=steps)


def _gives_same_outputs(bench: Bench, reference: Reference, setting: Params) -> bool:
    if not setting or not reference.has_outputs:
        return True
    _, result = run_for_outputs(bench, setting, bench.limit)
    return output_mismatch(reference.result, result) is None


def record(folder: Path, models: list[str], python: str | None, tiny: bool, budget: float, again: bool) -> None:
    cases = {model: case_of(model, python, tiny=tiny) for model in models if model != "planted"}
    cases["planted"] = case_of("gpt2", python, tiny=tiny, planted=True)
    with Servers() as servers:
        _import_torch(cases[models[0]], servers)
        for model in models:
            log.info("== %s", model)
            try:
                recorder = Recorder(cases[model], file_of(folder, model), servers)
                (recorder.retune if again else recorder.record)(budget)
            except Exception:  # GPU time is too dear for one model's fault to cost the others their turn.
                log.exception("%s was not recorded to its end", model)
    log.info("done")


def _import_torch(case: Case, servers: Servers) -> None:
    """Start both fork servers at once. `glibc-malloc` sets variables, so its launches need a server of their own."""
    plans = [PreparedSide.make(Side(case, tuned), None, TimeLimit()) for tuned in ({}, {"glibc-malloc": "keep"})]
    with leased(plans[0], servers, TimeLimit()) as bench:
        import_frameworks(plans, bench.lease, servers, bench.limit)
        log.info("importing torch took %.1f s", bench.lease.gpu_seconds)


def report(folder: Path) -> None:
    for model in MODELS:
        recording = read(file_of(folder, model))
        if not (tuning := recording.tuning):
            print(f"{model}: not tuned\n")
            continue
        for earlier in recording.earlier_tries:
            _report_tuning(f"{model}, an earlier try", earlier.tuning)
            if model != "planted":
                _report_against_exhaustive_search(recording.but(final=earlier.final), earlier.tuning)
        _report_tuning(model, tuning)
        if not recording.is_complete:
            print("  Its recording was cut short.")
        elif model == "planted":
            _report_planted(recording, tuning)
        else:
            _report_against_exhaustive_search(recording, tuning)
        print()


def _report_tuning(title: str, tuning: Tuning) -> None:
    print(f"{title}, on {tuning.hardware.model}: {len(tuning.trials)} trials, {tuning.gpu_seconds:.0f} GPU seconds")
    print(f"  {tuning.reason} The trials took {sum(trial.gpu_seconds for trial in tuning.trials):.1f} GPU seconds.")


def _report_against_exhaustive_search(recording: Recording, tuning: Tuning) -> None:
    print(f"  The fastest of all {len(all_settings(recording.knobs))} settings: {describe_setting(recording.fastest)}")
    over_best = margin = 0.0
    if recording.fastest != tuning.tuned:
        ours, best = (
            [math.log(step) for setting, step in recording.final if setting == wanted]
            for wanted in (tuning.tuned, recording.fastest)
        )
        over_best = math.expm1(statistics.fmean(ours) - statistics.fmean(best))
        margin = T_95 * math.sqrt(statistics.variance(ours) / len(ours) + statistics.variance(best) / len(best))
        print(f"  In fresh launches the tuner's setting takes {over_best:+.1%} (±{margin:.1%}) against it.")
    verdict = "met" if over_best <= GOAL_OVER_BEST and tuning.gpu_seconds <= GOAL_SECONDS else "MISSED"
    if abs(over_best - GOAL_OVER_BEST) < margin:
        verdict += ", but the interval holds both answers"
    print(f"  Within {GOAL_OVER_BEST:.0%} in {GOAL_SECONDS} s: {verdict}")


def _report_planted(recording: Recording, tuning: Tuning) -> None:
    """Replay to two finishing lines. A host that slows down between the trials can put the strict one out of reach."""
    print(
        f"  The diff points first at {recording.changed_operations[0]}. A sound step took {recording.good_step:.4f} s."
    )
    print(f"  To within min_change of the sound model, which is the goal's line ({recording.step_to_win_back:.4f} s):")
    _report_against_tpe(recording, recording.step_to_win_back)
    recovered = recording.good_step**MOST_WON_BACK * tuning.default_step_time ** (1 - MOST_WON_BACK)
    print(f"  To the line at which nightbench calls a loss recovered ({recovered:.4f} s):")
    _report_against_tpe(recording, recovered)


def _report_against_tpe(recording: Recording, good_enough: float) -> None:
    import tuning as replay  # It needs Optuna, which recording does not.

    replay.optuna.logging.set_verbosity(replay.optuna.logging.ERROR)
    knobs = recording.knobs

    def row_name(setting: Params) -> tuple[str, ...]:
        return tuple(str(setting.get(name)) for name in knobs)

    grid = {row_name(trial.setting): replay.Row(trial.steps, 0, trial.setup) for trial in recording.trials}
    winners = sum(step <= good_enough for step in replay.Replay(grid, None).truth.values())
    print(f"    {winners} of {len(grid)} recorded trials reach it.")
    if not winners:
        print("    So there is nothing to replay.")
        return

    def mean_cost(tuner: Callable, first: list[Params]) -> float:
        costs = []
        for seed in range(SEEDS):
            gpu = replay.Replay(grid, None)
            gpu.good_enough = good_enough
            tuner(gpu, seed, [gpu.params(row_name(setting)) for setting in first])
            costs.append(gpu.spent)
        return statistics.fmean(costs)

    space, default = Space([Knob(name, tuple(values)) for name, values in knobs.items()]), dict.fromkeys(knobs)
    leads = first_settings(space, default, recording.changed_operations)
    ours, tpe = mean_cost(replay.nightbench, [*leads, default]), mean_cost(replay.tpe, [])
    print(f"    Mean GPU seconds of trials, over {SEEDS} seeds: nightbench {ours:.1f}, TPE {tpe:.1f}")
    print(f"    {ours / tpe:.2f} of TPE's time: {'met' if ours <= GOAL_SHARE_OF_TPE * tpe else 'MISSED'}")
    print(f"    Without the kernel diff, nightbench takes {mean_cost(replay.nightbench, [default]):.1f}.")
    ours, tpe = mean_cost(replay.nightbench, [default, *leads]), mean_cost(replay.tpe, [default])
    print(f"    If both had to time the default first: {ours:.1f} and {tpe:.1f}, which is {ours / tpe:.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "retune", "report"])
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}; by default all")
    parser.add_argument("--python", help="an interpreter that has torch, in place of the built-in environment")
    parser.add_argument("--budget", type=float, default=GOAL_SECONDS, help="the GPU seconds of each tuning")
    parser.add_argument("--tiny", action="store_true", help="tiny models, for a dry run on a CPU")
    given = parser.parse_args()
    if unknown := set(given.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}")
    if given.action == "report":
        report(given.folder)
        return
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    given.folder.mkdir(parents=True, exist_ok=True)
    record(given.folder, given.models or list(MODELS), given.python, given.tiny, given.budget, given.action == "retune")


if __name__ == "__main__":
    main()
