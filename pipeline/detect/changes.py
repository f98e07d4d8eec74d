"""Decides which levels have changed tonight, by how much, and since when.

A change is sudden when launches prove it: a confirmed loss, a loss undone, or a few clear nights of gain. It is lasting
when the step test or the drift test finds it. Those two see the residuals before any excuse by the machine's jitter.
"""

from typing import NamedTuple

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.drift import find_drift
from pipeline.detect.evidence import Evidence
from pipeline.detect.levels import standard_error
from pipeline.detect.robust import winsorized_mean
from pipeline.detect.state import NIGHTS_AGO, SeriesState
from pipeline.detect.steps import find_step
from pipeline.detect.tonight import Tonight


class Change(NamedTuple):
    """Both are zero for most series."""

    size: np.ndarray  # positive for a loss
    nights: np.ndarray  # how long it has lasted, tonight included


def find_change(state: SeriesState, evidence: Evidence, tonight: Tonight, proven_loss: np.ndarray) -> Change:
    """Return each series' change of level. Tonight is already in the window of `state`."""
    sd, min_effect = tonight.noise.run_sd, tonight.thresholds.min_effect
    is_sudden = proven_loss | (evidence.has_launches & (_is_undone(state, tonight) | _is_clear_gain(state, tonight)))
    step = find_step(state, sd, min_effect)
    lasting = np.where(step != 0, step, find_drift(state, sd, min_effect))
    size = np.where(is_sudden, _sudden_size(tonight), lasting)

    nights = np.zeros_like(size)
    series = np.flatnonzero(size)
    if series.size:
        guess, is_sudden = size[series], is_sudden[series]
        located = _locate(state[series], guess, sd[series])
        stands = _stands(state, evidence, tonight, series, guess, located)
        # A sudden change needs no earlier nights, but takes its size from them where they show it too.
        earlier_nights_agree = stands & (located.nights > 1) & (located.size / guess > c.AGREEING_SHARE)
        sudden_size = np.where(earlier_nights_agree, located.size, guess)
        size[series] = np.where(is_sudden, sudden_size, located.size * stands)
        nights[series] = located.nights * (is_sudden | stands)
    return Change(size, nights)


def _is_undone(state: SeriesState, tonight: Tonight) -> np.ndarray:
    """Find the regressed series that clearly won back at least half of their loss tonight."""
    needed = np.maximum(state.loss / 2, c.UNDONE_SDS * tonight.noise.total_sd)
    return (state.loss > 0) & (np.maximum(tonight.residual, tonight.machine.excess) < -needed)


def _is_clear_gain(state: SeriesState, tonight: Tonight) -> np.ndarray:
    """Find the series whose last nights were all clearly fast. It takes more nights than a quiet weekend has."""
    beyond_fast_mode = state.fast_mode - c.MODE_MARGIN_SDS * tonight.noise.run_sd
    threshold = np.minimum(-tonight.thresholds.confirm, beyond_fast_mode)
    slowest = state.window[: c.PROOF_NIGHTS].max(axis=0)
    return (slowest < threshold) & (state.level_age > c.PROOF_NIGHTS)


def _sudden_size(tonight: Tonight) -> np.ndarray:
    """Return tonight's residual, less the machine's jitter where the rest is proof enough by itself."""
    excess = tonight.machine.excess
    is_excused = (excess > tonight.thresholds.confirm) & (excess < tonight.residual)
    return np.where(is_excused, excess, tonight.residual)


def _locate(state: SeriesState, guess: np.ndarray, sd: np.ndarray) -> Change:
    """Estimate the onset of a change of about the size `guess`, and then its size over the nights since.

    A night votes for the change by how far it lies beyond half of it. The onset is where the cumulative sum of the
    votes (a CUSUM, run backwards from tonight) is greatest.
    """
    votes = np.clip(state.window / guess, *c.ONSET_VOTE_RANGE) - 0.5  # (W, S)
    leaves_a_night_before = state.level_age - 1 > NIGHTS_AGO
    nights = np.where(leaves_a_night_before, votes.cumsum(axis=0), -np.inf).argmax(axis=0) + 1
    return Change(winsorized_mean(state.window, nights > NIGHTS_AGO, sd), nights)


def _stands(
    state: SeriesState, evidence: Evidence, tonight: Tonight, series: np.ndarray, guess: np.ndarray, located: Change
) -> np.ndarray:
    """Check the changes that were `located` for the positions `series`, as the nights since their onset show them."""
    sd, direction = tonight.noise.run_sd[series], np.sign(guess)
    # Series with launches can afford the suite's full standard of proof, because their large losses never wait for it.
    strict = tonight.thresholds.critical_value[series] * _error_with_wander(state[series], located.nights, sd)
    strict += np.clip(
        c.LASTING_MACHINE_SHARE * tonight.machine.effect[series] * direction, 0, c.MOST_LASTING_MACHINE_SDS * sd
    )
    threshold = np.maximum(tonight.thresholds.min_effect[series], evidence.has_launches[series] * strict)

    # A second measurement that is nearer to the old level clears a suspect, whatever the nights before it said.
    rerun_agrees = ~evidence.is_rerun[series] | (tonight.residual[series] / guess > 0.5)
    return (located.size * direction > threshold) & rerun_agrees


def _error_with_wander(state: SeriesState, nights: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Return the standard error of a change over the last `nights`, allowing for autocorrelation.

    `sd` comes from successive differences, so it misses slow wander. The earlier nights' variance beyond sd^2 is taken
    for wander, up to as much again, and no number of nights averages it out.
    """
    is_earlier = (np.minimum(nights, c.WINDOW - c.STEP_NIGHTS) <= NIGHTS_AGO) & (state.nights > NIGHTS_AGO)
    offsets = state.window - winsorized_mean(state.window, is_earlier, sd)
    z_scores = np.clip(offsets, -c.WANDER_CLIP_SDS * sd, c.WANDER_CLIP_SDS * sd) / sd
    wander = np.clip((z_scores**2 * is_earlier).sum(axis=0) / is_earlier.sum(axis=0) - 1, 0, 1)
    level_age_at_onset = np.maximum(state.level_age - nights, 1)
    return sd * np.sqrt(standard_error(nights, level_age_at_onset) ** 2 + wander)
