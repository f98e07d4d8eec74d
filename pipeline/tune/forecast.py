"""The cost model on its own: rank settings from stored trials, with no GPU."""

import math

import numpy as np

from pipeline.formatting import count, percent, quantity
from pipeline.results import Params
from pipeline.suite import Case
from pipeline.tune.constants import CLIMBS, FOLDS, LIKELY_TO_WORK, Z_95
from pipeline.tune.documents import Mode, Prediction, Trial, Tuning
from pipeline.tune.knobs import changes, describe_setting, space_of
from pipeline.tune.model import Model
from pipeline.tune.space import Space
from pipeline.tune.unaided import in_terms_of, including, is_unaided

_SEED = 0  # The same trials always give the same ranking.


def predict(blank: Tuning, case: Case, history: list[Trial]) -> Tuning:
    """Fill in a tuning of mode `costmodel`."""
    declared = case.target.effective_params(case.params)
    space = _space_of_trials(case, declared, history)
    history = in_terms_of({knob.name: declared.get(knob.name) for knob in space.knobs}, history)
    tuning = blank.but(mode=Mode.COSTMODEL, cv_error=cross_validated_error(space, history))
    if tuning.cv_error is None:
        return tuning.but(reason=f"Nothing was predicted: that takes timed trials of {FOLDS} settings. Tune it first.")
    predictions = forecast(space, history, case.tune_limits.get("peak_memory"))
    if not predictions:
        return tuning.but(reason="Nothing was predicted: no setting is likely to run within the limits.")

    fastest = predictions[0]
    setting = describe_setting(changes(fastest.params, declared))
    error = percent(tuning.cv_error, signed=False)
    reason = (
        f"{setting} should be fastest, at {quantity(fastest.step_time, 's')} a step. "
        f"From {count(len(history), 'trial')}, the cross-validated error is {error}. Nothing is promoted unmeasured."
    )
    return tuning.but(predictions=predictions, best=fastest.params, reason=reason)


def forecast(space: Space, trials: list[Trial], memory: float | None, most: int = 10) -> list[Prediction]:
    """The fastest settings that are likely to work, by hill climbing on the model's mean."""
    rng = np.random.default_rng(_SEED)
    model = Model(space, [], memory, rng)
    model.learn(trials)
    best = model.fastest(most)
    for _ in range(CLIMBS):
        points = np.array(list(dict.fromkeys(best + space.sample(rng, near=best))))
        points = points[model.chance_to_work(points) >= LIKELY_TO_WORK]
        log_time = model.log_time(points) if len(points) else None
        if not log_time:
            return []
        order = np.argsort(log_time.mean)[:most]
        means, deviations = log_time.mean[order], log_time.deviation[order]
        best = list(map(tuple, points[order].tolist()))

    log_memory = model.log_memory(np.array(best))
    return [
        Prediction(
            params=space.params(point),
            step_time=model.items * math.exp(mean),
            low=model.items * math.exp(mean - Z_95 * deviation),
            high=model.items * math.exp(mean + Z_95 * deviation),
            peak_memory=math.exp(log_memory.mean[index]) if log_memory else None,
        )
        for index, (point, mean, deviation) in enumerate(zip(best, means, deviations, strict=True))
    ]


def cross_validated_error(space: Space, trials: list[Trial]) -> float | None:
    """The median relative error in the step time of settings that the model was not shown. None with too few."""
    timed = {point: trial for trial in trials if trial.throughput and (point := space.point(trial.params))}
    if len(timed) < FOLDS:
        return None
    rng = np.random.default_rng(_SEED)
    errors: list[float] = []
    for fold in range(FOLDS):
        held_out = list(timed)[fold::FOLDS]
        model = Model(space, [], None, rng)
        model.learn([trial for point, trial in timed.items() if point not in held_out])
        if log_time := model.log_time(np.array(held_out)):
            predicted_over_measured = np.exp(log_time.mean) * [timed[point].throughput for point in held_out]
            errors += list(abs(predicted_over_measured - 1))
    return float(np.median(errors))


def _space_of_trials(case: Case, declared: Params, trials: list[Trial]) -> Space:
    """A built-in has other knobs on a GPU than on a CPU, so take the space that most of the trials were made in."""
    if is_unaided(case):
        return space_of(case, case.gpus, declared, offered=including([], [trial.params for trial in trials]))
    default = {name: values[0] for name, values in (case.tune or {}).items()} | declared

    def trials_in(space: Space) -> int:
        names = {knob.name for knob in space.knobs}
        return sum(trial.params.keys() == names for trial in trials)

    return max((space_of(case, gpus, default) for gpus in (case.gpus, 0)), key=trials_in)
