"""Finds a loss that began while a series' first level was still being estimated.

The other tests compare recent nights with the level. A level that rests on a night or two would walk up to a loss
before they could prove it, and the loss would then be taken for noise. So the nights of a new series are also compared
with each other, by the two-sample t-test for a single change point:

    t(k) = (mean of the later nights - mean of the first k) / (pooled s.d. * sqrt(1 / k + 1 / later nights))

The pooled s.d. is taken about the two means, so it does not include the step. While the best split is plausible, the
reference is held at the first k nights. Once it is proven, the loss is counted from there.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.evidence import Evidence
from pipeline.detect.robust import median_of_three, winsorized_mean
from pipeline.detect.state import NIGHTS_AGO, SeriesState
from pipeline.detect.tonight import Tonight


@dataclass(frozen=True)
class EarlyLoss:
    """Everything is zero or false where no loss is plausible. The two means are residuals."""

    plausible: np.ndarray
    proven: np.ndarray
    before: np.ndarray  # the mean of the level's first nights
    after: np.ndarray  # the mean of the nights since
    nights: np.ndarray  # how many those are


def find_early_loss(state: SeriesState, evidence: Evidence, tonight: Tonight) -> EarlyLoss:
    """Test each new series for a loss among its own nights. Tonight is already in the window of `state`."""
    size = len(state)
    found = EarlyLoss(np.zeros(size, bool), np.zeros(size, bool), *np.zeros((3, size), np.float32))
    # A later level needs no such test: the noise is known by then, so the other tests are quick enough.
    is_first_level = state.level_age == state.nights
    series = np.flatnonzero(is_first_level & (state.nights > 1) & (state.nights <= c.WINDOW))
    if not series.size:
        return found
    sd, min_effect = tonight.noise.run_sd, tonight.thresholds.min_effect
    nights, rough_size = _best_split(state.window[:, series], state.level_age[series], sd[series])
    # For speed, the robust test runs only where the plain means come near. In the first nights, `sd` may hold the step.
    rough_error = sd[series] * np.sqrt(1 / nights + 1 / (state.nights[series] - nights))
    clear_of_noise = c.EARLY_SCREEN_ERRORS * rough_error * (state.nights[series] > c.DOUBTFUL_LEARNING_NIGHTS)
    is_large = rough_size > np.maximum(c.NEAR_MIN_EFFECT * min_effect[series], clear_of_noise)
    series, nights = series[is_large], nights[is_large]
    if not series.size:
        return found

    window, age, sd, min_effect = state.window[:, series], state.level_age[series], sd[series], min_effect[series]
    is_after = nights > NIGHTS_AGO
    is_before = ~is_after & (age > NIGHTS_AGO)
    before, after = winsorized_mean(window, is_before, sd), winsorized_mean(window, is_after, sd)
    loss = after - before

    # Slow spikes are clipped. Fast ones are not, since the first nights may have been just such spikes.
    offsets = np.minimum(window - after * is_after - before * is_before, c.WANDER_CLIP_SDS * sd)
    sum_of_squares = (offsets**2).sum(axis=0)
    degrees_of_freedom = age - 2
    error_in_sds = np.sqrt(1 / nights + 1 / (age - nights))
    launch_error = tonight.noise.launch_error[series]

    # Most nights on each side must be nearer to their own mean, tonight among them, or it is only a second mode. Where
    # the old level rests on no more than a pair of nights, no later night may go back to it.
    has_moved = is_after & (window > before + loss / 2)
    needed_share = np.where(age - nights < c.PROOF_NIGHTS, 1, c.DRIFT_MAJORITY)
    has_lasted = has_moved[0] & (has_moved.sum(axis=0) >= needed_share * nights)
    has_stayed = is_before & (window < before + loss / 2)
    has_lasted &= has_stayed.sum(axis=0) >= c.DRIFT_MAJORITY * (age - nights)
    # The prior counts as one night here, so that even a second night can be judged.
    sd_with_prior = np.sqrt((sum_of_squares + c.PRIOR_NIGHT_SD**2 + launch_error) / (degrees_of_freedom + 1))
    plausible = has_lasted & (loss > np.maximum(min_effect, c.SUSPECT_SDS * sd_with_prior * error_in_sds))

    if not plausible.any():
        return found

    from scipy.special import stdtrit  # It is slow to import, and most nights end above.

    # Proof takes Student's exact quantile and no prior, so that a steady series proves a loss within days.
    degrees_of_freedom = np.maximum(degrees_of_freedom, 1)
    pooled_sd = np.sqrt(sum_of_squares / degrees_of_freedom)
    pooled_sd = np.maximum(pooled_sd, np.maximum(np.sqrt(launch_error), c.LEAST_NIGHT_SD))
    tests = np.where(evidence.has_launches[series], tonight.thresholds.tests[series], c.SMALLEST_SUITE)
    critical_value = -stdtrit(degrees_of_freedom, c.FALSE_ALARMS_A_NIGHT / tests)
    standard_error = pooled_sd * error_in_sds
    # Real levels wander a little, and many nights would prove that. So the loss must also clearly matter.
    threshold = np.maximum(critical_value * standard_error, min_effect + standard_error)
    proven = plausible & (nights >= c.PROOF_NIGHTS) & (loss > threshold)

    found.plausible[series], found.proven[series] = plausible, proven
    found.before[series], found.after[series] = before * plausible, after * plausible
    found.nights[series] = nights * plausible
    return found


def _best_split(window: np.ndarray, age: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of later nights at which t(k) is greatest, and the difference of the two means there."""
    rows = max(int(age.max()), c.PROOF_NIGHTS)
    # A slow spike must not draw the split to itself.
    ceiling = np.maximum(median_of_three(window), 0) + c.WANDER_CLIP_SDS * sd
    sums = np.minimum(window[:rows], ceiling).cumsum(axis=0)  # row i has the sum of the newest i + 1 nights

    last_row = age.astype(int) - 1
    first_nights = np.minimum(np.arange(1, c.EARLY_NIGHTS + 1)[:, None], last_row)  # k; (EARLY_NIGHTS, S)
    later_nights = age - first_nights
    later_sum = np.take_along_axis(sums, last_row - first_nights, axis=0)
    total = np.take_along_axis(sums, last_row[None], axis=0)
    difference = later_sum / later_nights - (total - later_sum) / first_nights

    best = (difference / np.sqrt(1 / later_nights + 1 / first_nights)).argmax(axis=0)
    columns = np.arange(len(age))
    return later_nights[best, columns], difference[best, columns]
