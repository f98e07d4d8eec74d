"""The cost model on its own: rank settings from stored trials, with no GPU."""

import math

import numpy as np

from pipeline.formatting import count, percent, quantity
from pipeline.suite import Case
from pipeline.tune.documents import Prediction, Trial, Tuning
from pipeline.tune.knobs import changes, space_of
from pipeline.tune.model import Model
from pipeline.tune.outcome import spelled
from pipeline.tune.space import Point, Space
from pipeline.workloads.catalog import BUILTINS

FOLDS = 5  # also the fewest timed settings that it predicts from
CLIMBS = 8  # rounds of looking near the best predictions so far, in a space too large to list


def predicted(blank: Tuning, case: Case, history: list[Trial]) -> Tuning:
    """A tuning of mode `costmodel`."""
    declared = BUILTINS[case.workload or ""].defaults(case.params) if case.builtin else case.params
    usual = {name: values[0] for name, values in (case.tune or {}).items()} | declared
    # The trials may come from a machine with GPUs or from one without, and a built-in's knobs differ.
    spaces = [space_of(case, gpus, usual) for gpus in (case.gpus, 0)]
    space = max(spaces, key=lambda space: sum(t.params.keys() == {k.name for k in space.knobs} for t in history))
    tuning = blank.but(mode="costmodel", cv_error=cross_validated_error(space, history))
    if tuning.cv_error is None:
        return tuning.but(reason=f"Nothing was predicted: that takes timed trials of {FOLDS} settings. Tune it first.")
    predictions = forecast(space, history, case.tune_limits.get("peak_memory"))
    if not predictions:
        return tuning.but(reason="Nothing was predicted: no setting is likely to run within the limits.")
    first, error = predictions[0], percent(tuning.cv_error, signed=False)
    reason = (
        f"{spelled(changes(first.params, declared))} should be fastest, at {quantity(first.step_time, 's')} a step. "
        f"From {count(len(history), 'trial')}, the cross-validated error is {error}. Nothing is promoted unmeasured."
    )
    return tuning.but(predictions=predictions, best=first.params, reason=reason)


def forecast(space: Space, trials: list[Trial], memory: float | None, most: int = 10) -> list[Prediction]:
    """The fastest settings that are likely to work."""
    rng = np.random.default_rng(0)
    model = Model(space, [], memory, rng)
    model.learn(trials)
    best: list[Point] = model.fastest(most)
    for _ in range(CLIMBS):
        points = np.array(list(dict.fromkeys(best + space.sample(rng, best))))
        points = points[model.chance_to_work(points) >= 0.5]
        if not len(points) or not (time := model.time(points)):
            return []
        order = np.argsort(time.mean)[:most]
        means, deviations = time.mean[order], time.deviation[order]
        best = list(map(tuple, points[order].tolist()))
    sizes = model.memory(np.array(best))
    return [
        Prediction(
            params=space.params(point),
            step_time=model.items * math.exp(mean),
            low=model.items * math.exp(mean - 1.96 * deviation),
            high=model.items * math.exp(mean + 1.96 * deviation),
            peak_memory=math.exp(sizes.mean[i]) if sizes else None,
        )
        for i, (point, mean, deviation) in enumerate(zip(best, means, deviations, strict=True))
    ]


def cross_validated_error(space: Space, trials: list[Trial]) -> float | None:
    """The median relative error in the step time of settings that the model was not shown. None with too few."""
    timed = {point: trial for trial in trials if trial.throughput and (point := space.point(trial.params))}
    if len(timed) < FOLDS:
        return None
    rng = np.random.default_rng(0)
    errors: list[float] = []
    for fold in range(FOLDS):
        hidden = list(timed)[fold::FOLDS]
        model = Model(space, [], None, rng)
        model.learn([trial for point, trial in timed.items() if point not in hidden])
        if time := model.time(np.array(hidden)):
            errors += list(abs(np.exp(time.mean) * [timed[point].throughput for point in hidden] - 1))
    return float(np.median(errors))
