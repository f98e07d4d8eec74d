"""Moves each series' level, and keeps account of its loss. The functions change the `state` that they are given.

The reference is the level less the loss. So a loss moves the level and leaves the reference, and a gain moves both.
"""

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.robust import winsorized_mean
from pipeline.detect.state import NIGHTS_AGO, SeriesState
from pipeline.detect.tonight import Tonight


def standard_error(nights: np.ndarray | int, level_age: np.ndarray) -> np.ndarray:
    """Return the standard error, in s.d., of the mean of some nights against a level of this age."""
    return np.sqrt(1 / nights + 1 / np.minimum(level_age, c.SETTLING_NIGHTS))


def apply_change(state: SeriesState, size: np.ndarray, nights: np.ndarray, tonight: Tonight) -> np.ndarray:
    """Start a new level where there is a change of `size` that has lasted `nights`. Return which series recovered."""
    old_loss = state.loss.copy()
    new_loss = old_loss + size
    recovered = (old_loss > 0) & (size <= 0) & (new_loss < _recovery_margin(old_loss, size, tonight))
    series = np.flatnonzero((size != 0) | recovered)
    if series.size:
        _return_brief_losses_to_noise(state, np.flatnonzero(recovered), nights)
        state.level_age[series] = nights[series]
        _move_level(state, series, np.where(recovered, -old_loss, size)[series])
        state.loss_age = np.where((old_loss == 0) & (size > 0), nights, state.loss_age)
        state.loss = np.where(recovered, 0, np.maximum(new_loss, 0))
        state.level_age[recovered] = c.SETTLED_AGE  # The old reference is the level again, and is not estimated anew.
    return recovered


def refine(state: SeriesState, sd: np.ndarray, undecided: np.ndarray) -> None:
    """Estimate each level that is still new from its nights so far, except on a night that may hold a large loss."""
    series = np.flatnonzero((state.level_age > 1) & (state.level_age <= c.SETTLED_AGE) & ~undecided)
    if not series.size:
        return
    age, nights_ago = state.level_age[series], NIGHTS_AGO[: c.SETTLED_AGE]
    # The newest nights may be the start of a step, so they are left out as soon as there are enough others.
    follows_a_change = state.nights[series] > age
    enough = np.where(follows_a_change, c.STEP_NIGHTS, c.PROOF_NIGHTS)
    left_out = np.clip(age - enough, 0, c.PROOF_NIGHTS)
    used = (nights_ago >= left_out) & (nights_ago < age)
    correct(state, series, winsorized_mean(state.window[: c.SETTLED_AGE, series], used, sd[series]))


def correct(state: SeriesState, series: np.ndarray, by: np.ndarray) -> None:
    """Correct the estimate of the present level. A regressed series keeps its reference, and stays regressed."""
    _move_level(state, series, by)
    loss = state.loss[series]
    state.loss[series] = np.where(loss > 0, np.maximum(loss + by, np.finfo(np.float32).tiny), 0)


def _move_level(state: SeriesState, series: np.ndarray, by: np.ndarray) -> None:
    """Move the present level. Its nights keep their costs, so their residuals move the other way."""
    age = state.level_age[series]
    nights_ago = NIGHTS_AGO[: int(age.max(initial=0))]
    state.window[: len(nights_ago), series] -= (age > nights_ago) * by.astype(np.float32)
    state.level[series] += by


def _recovery_margin(loss: np.ndarray, size: np.ndarray, tonight: Tonight) -> np.ndarray:
    """Return the remaining loss below which a series has recovered.

    After a change for the better, it must be within the noise and most of the way back. With no change, only a better
    estimate of the level can show that the loss was too small to matter.
    """
    min_effect = tonight.thresholds.min_effect
    within_noise = np.maximum(c.RECOVERY_SDS * tonight.noise.total_sd, tonight.thresholds.confirm)
    after_change = np.maximum(min_effect, np.minimum(within_noise, loss / 2))
    return np.where(size < 0, after_change, c.NEAR_MIN_EFFECT * min_effect)


def _return_brief_losses_to_noise(state: SeriesState, recovered: np.ndarray, nights_back: np.ndarray) -> None:
    """Put a loss that passed within days back into the window. If it keeps coming, it is learned as a second mode."""
    lasted = state.loss_age[recovered] - nights_back[recovered]
    brief = recovered[lasted <= c.STEP_NIGHTS]
    during_loss = (nights_back[brief] <= NIGHTS_AGO) & (state.loss_age[brief] > NIGHTS_AGO)
    state.window[:, brief] += during_loss * state.loss[brief]
