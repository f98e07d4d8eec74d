"""Finds a step among the last few nights, by a Bayes factor.

Residuals are in units of the series' s.d. Let x[0] be tonight's, x[1] last night's, and so on for R = STEP_NIGHTS
nights. Their noise has the density f, a kernel estimate from the older nights of the window, so that a series' own
spikes and second mode count as noise. The level is known only to within an offset u.

    no step:                       L0       = mean over u of  prod(all i) f(x[i] - u)
    a step of size d, k nights ago: L1(k, d) = prod(i <= k) f(x[i] - d)  *  mean over u of  prod(i > k) f(x[i] - u)

    odds = mean over d of  sum over k of  L1(k, d) / L0

The means are taken on small grids. Each night's likelihood ratio is capped, so no two nights can prove a step.
"""

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.robust import median_of_three
from pipeline.detect.state import NIGHTS_AGO, SeriesState

_SIZE_GRID = np.array(c.STEP_SIZE_GRID_SDS, np.float32)[:, None]  # (D, 1)
_LEVEL_GRID = np.array(c.LEVEL_GRID_SDS, np.float32)[:, None]  # (U, 1)
_NO_OFFSET = c.LEVEL_GRID_SDS.index(0)
_FAR_AWAY = 1e4  # A residual that adds nothing to the density. It stands for the nights before a series' first.


def find_step(state: SeriesState, sd: np.ndarray, min_effect: np.ndarray) -> np.ndarray:
    """Return the size of each proven step, or zero. Tonight is already in the window of `state`."""
    guess = median_of_three(state.window)
    series = _candidates(state, guess, sd, min_effect)

    step = np.zeros_like(sd)
    if series.size:
        sd = sd[series]
        log_odds, size = _bayes_factor(state[series], sd, guess[series] / sd, min_effect[series] / sd)
        raises_reference = (size <= 0) & (state.loss[series] <= 0)
        needed = np.where(raises_reference, c.GAIN_LOG_ODDS, c.LOSS_LOG_ODDS)
        step[series] = size * sd * (log_odds > needed)
    return step


def _candidates(state: SeriesState, guess: np.ndarray, sd: np.ndarray, min_effect: np.ndarray) -> np.ndarray:
    """Return the positions of the few series for which the odds are worth computing."""
    is_large = np.abs(guess) > np.maximum(c.NEAR_MIN_EFFECT * min_effect, c.SMALLEST_STEP_SDS * sd)
    series = np.flatnonzero(is_large & (state.level_age > c.PROOF_NIGHTS))
    towards_guess = state.window[: c.STEP_NIGHTS, series] / sd[series] * np.sign(guess[series])
    support = np.clip(towards_guess, 0, c.SCREEN_CLIP_SDS).sum(axis=0)
    return series[(support > c.SCREEN_SUM_SDS) & (state.nights[series] > c.STEP_NIGHTS)]


def _bayes_factor(
    state: SeriesState, sd: np.ndarray, guess: np.ndarray, min_effect: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log odds of a step near `guess` against none, and the posterior mean of its size, in s.d."""
    recent, past = np.split(state.window / sd, [c.STEP_NIGHTS])  # (R, S) and (W - R, S)
    past[state.nights <= NIGHTS_AGO[c.STEP_NIGHTS :]] = _FAR_AWAY
    past_nights = np.minimum(state.nights, c.WINDOW) - c.STEP_NIGHTS

    level_sd = np.sqrt(c.LEVEL_WANDER_SDS**2 + 1 / np.minimum(state.level_age, c.SETTLING_NIGHTS))
    offsets = _LEVEL_GRID * level_sd  # (U, S)
    sizes = guess + _SIZE_GRID  # (D, S)

    # The log likelihood of each recent night.
    unmoved = _log_density(recent[:, None] - offsets, past, past_nights)  # (R, U, S)
    moved = _log_density(recent[:, None] - sizes, past, past_nights)  # (R, D, S)
    moved = np.minimum(moved, unmoved[:, [_NO_OFFSET]] + c.MOST_LOG_ODDS_A_NIGHT)

    # From here on, the first axis is the onset k.
    all_unmoved = unmoved.sum(axis=0)  # (U, S)
    before_onset = np.exp(all_unmoved - unmoved.cumsum(axis=0)).mean(axis=1, keepdims=True)  # (R, 1, S)
    since_onset = np.exp(moved.cumsum(axis=0))  # (R, D, S)
    ratio = since_onset * before_onset / np.exp(all_unmoved).mean(axis=0)

    size_matters = np.abs(sizes) >= np.maximum(min_effect, c.SMALLEST_STEP_SDS)
    level_is_older = state.level_age > NIGHTS_AGO[: c.STEP_NIGHTS, None] + 1
    ratio *= size_matters & level_is_older
    odds_by_size = ratio.sum(axis=0) + 1e-20  # (D, S); never zero
    return np.log(odds_by_size.mean(axis=0)), (odds_by_size * sizes).sum(axis=0) / odds_by_size.sum(axis=0)


def _log_density(x: np.ndarray, past: np.ndarray, past_nights: np.ndarray) -> np.ndarray:
    """Return log f(x): the series' own noise, smoothed, with a bell for what it has yet to show and a tail for spikes.

    `x` has shape (..., S) and `past` (W - R, S). The tail makes f improper, which a ratio of likelihoods tolerates.
    """
    distances = (x[..., None, :] - past) / c.KERNEL_BANDWIDTH_SDS
    own_noise = _student(distances).sum(axis=-2) / c.KERNEL_BANDWIDTH_SDS
    mixture = (own_noise + c.DENSITY_PRIOR_NIGHTS * _student(x)) / (past_nights + c.DENSITY_PRIOR_NIGHTS)
    return np.log(mixture + c.SPIKE_DENSITY / (1 + np.abs(x)))


def _student(x: np.ndarray) -> np.ndarray:
    """Return Student's density with five degrees of freedom. Multiplying is much faster than a power of three."""
    root = 1 / (1 + x * x / c.KERNEL_DEGREES_OF_FREEDOM)
    return c.KERNEL_PEAK * root * root * root
