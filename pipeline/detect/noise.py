"""The variance components of a series, and how they are learned.

Two estimates are kept. The running mean of r^2 includes the spikes, clipped, and one night is judged by it. The robust
s.d. leaves them out, and a run of nights is judged by that.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect import machine
from pipeline.detect.evidence import Evidence
from pipeline.detect.probe import Probe
from pipeline.detect.robust import median
from pipeline.detect.state import NIGHTS_AGO, SeriesState


@dataclass(frozen=True)
class Noise:
    """What to expect of tonight's residual if nothing has changed."""

    nights: np.ndarray  # N: how many nights the estimates rest on

    # Variances.
    launch: np.ndarray  # s^2 on a usual night
    launch_error: np.ndarray  # s^2 / n on a usual night, but no more than the nights leave room for
    launches: np.ndarray  # that n
    prior: np.ndarray  # what N nights cannot have shown yet; it is added to `first` and `second`, and fades as 1 / N
    first: np.ndarray  # of a first measurement, once the machine's jitter is taken out
    second: np.ndarray  # the same for a second measurement, which has more launches
    disturbance: np.ndarray  # of tonight's median, where the launches disagree far more than usual
    extra_tonight: np.ndarray  # what tonight's launches add to `second`

    # Standard deviations.
    total_sd: np.ndarray  # of a residual, with the machine's jitter and the prior
    run_sd: np.ndarray  # by which a run of nights is judged


def estimate(state: SeriesState, evidence: Evidence, probe: Probe, min_effect: np.ndarray) -> Noise:
    """Estimate the noise from last night's `state` and the spread of tonight's launches."""
    nights = np.clip(state.nights, 1, c.HORIZON)
    tonight_variance = evidence.launch_variance
    tonight_launches = evidence.launches.astype(np.float32)
    knows_launches = state.launches > 0
    launch_variance = np.where(knows_launches, state.launch_variance, tonight_variance)
    launches = np.where(knows_launches, state.launches, tonight_launches)

    # Steady nights overrule both the prior and launches that always differ in the same way, as after a cold start.
    variance_bound = _variance_bound(state, evidence)
    launch_error = np.minimum(launch_variance / launches, variance_bound)

    is_counted = (evidence.spread == 0) & (launch_variance == 0)  # as memory is, rather than timed
    prior_sd = c.PRIOR_NIGHT_SD / np.where(is_counted, c.COUNTED_PRIOR_DIVISOR, np.float32(1))
    prior = (np.minimum(prior_sd**2, variance_bound) + c.PRIOR_LAUNCH_ERRORS * launch_error) / nights

    # Var(r - gamma * m) = Var(r) - gamma * (2 * Cov(m, r) - gamma * Var(m))
    gamma = machine.slope(state) * ~probe.is_unusual
    explained = gamma * (2 * state.machine_covariance - gamma * state.machine_variance)
    first = np.maximum(state.residual_variance - explained, state.residual_variance * c.LEAST_UNEXPLAINED_SHARE)

    # More launches shrink their own error only, and not what the whole night shares.
    averaged_out = launch_error * (1 - launches / c.CONFIRM_LAUNCHES)
    second = first - np.clip(averaged_out, 0, first * c.MOST_LAUNCH_SHARE)

    # Launches that disagree more than usual show a disturbed night, whose median is probably off too.
    surplus = np.maximum(tonight_variance - c.DISTURBED_VARIANCE_RATIO * launch_variance, 0)
    disturbance = surplus * c.DISTURBANCE_SHARE
    uncovered_error = tonight_variance / tonight_launches - second - prior * c.PRIOR_SHARE_FOR_LAUNCHES

    sd_by_nights = state.robust_sd + c.PRIOR_NIGHT_SD / (nights + 1)
    sd_by_launches = np.sqrt(disturbance + launch_error / np.sqrt(nights))
    return Noise(
        nights=nights,
        launch=launch_variance,
        launch_error=launch_error,
        launches=launches,
        prior=prior,
        first=first,
        second=second,
        disturbance=disturbance,
        extra_tonight=np.maximum(disturbance, uncovered_error),
        total_sd=np.sqrt(state.residual_variance + prior),
        run_sd=np.maximum(np.maximum(sd_by_nights, sd_by_launches), min_effect / c.MIN_EFFECT_SDS),
    )


def _variance_bound(state: SeriesState, evidence: Evidence) -> np.ndarray:
    """Return the chi-squared upper confidence bound of Var(r). It is infinite for new series and for bare numbers."""
    has_launches = evidence.has_launches
    if not has_launches.any():
        return np.full(len(state), np.inf, np.float32)
    degrees_of_freedom = np.minimum(state.steady_nights, c.HORIZON).astype(int)
    factor = _bound_factors()[np.maximum(degrees_of_freedom, 1) - 1]
    bound = factor * np.maximum(state.residual_variance, c.LEAST_NIGHT_SD**2)
    return np.where(has_launches & (degrees_of_freedom > 0), bound, np.inf)


@cache
def _bound_factors() -> np.ndarray:
    """Return what a sample variance is multiplied by for its upper bound, at 1 to HORIZON degrees of freedom."""
    from scipy.special import chdtri  # It is slow to import, and bare numbers have no use for it.

    degrees_of_freedom = np.arange(1, c.HORIZON + 1)
    return (degrees_of_freedom / chdtri(degrees_of_freedom, c.VARIANCE_BOUND_CONFIDENCE)).astype(np.float32)


def learn_moments(
    state: SeriesState, residual: np.ndarray, slowness: np.ndarray, total_sd: np.ndarray, moved: np.ndarray
) -> None:
    """Add tonight to the running means of r^2, m^2 and m * r. A night on which the level `moved` is not noise."""
    counts = ~moved & (state.nights > 1)
    state.steady_nights = (state.steady_nights + 1) * counts
    weight = counts / np.clip(state.nights - 1, 1, c.HORIZON)
    # An outlier is scaled down together with its m, which keeps their slope.
    huber_weight = 1 / np.maximum(1, np.abs(residual) / (c.RESIDUAL_CLIP_SDS * total_sd))
    residual, slowness = residual * huber_weight, slowness * huber_weight
    state.residual_variance += weight * (residual**2 - state.residual_variance)
    state.machine_variance += weight * (slowness**2 - state.machine_variance)
    state.machine_covariance += weight * (slowness * residual - state.machine_covariance)
    if moved.any():
        _unlearn_step(state, np.flatnonzero(moved))


def _unlearn_step(state: SeriesState, series: np.ndarray) -> None:
    """Scale down moments that took a step's first nights for noise. The window has the step taken out by now."""
    degrees_of_freedom = np.minimum(state.nights[series], c.WINDOW) - 1
    window_variance = (state.window[:, series] ** 2).sum(axis=0) / degrees_of_freedom
    learned_variance = state.residual_variance[series] + 1e-12  # never zero
    scale = np.minimum(1, c.VARIANCE_CAP_AFTER_MOVE * window_variance / learned_variance)
    for moment in (state.machine_variance, state.machine_covariance, state.residual_variance):
        moment[series] *= scale


def learn_launches(state: SeriesState, evidence: Evidence) -> None:
    """Add tonight to the running means of the launches' variance and number."""
    has_several = evidence.launches > 1
    if not has_several.any():
        return
    is_first = state.launches == 0
    weight = np.where(is_first, 1, 1 / np.minimum(state.nights, c.LAUNCH_HORIZON)) * has_several
    ceiling = np.where(is_first, np.inf, c.VARIANCE_CLIP * state.launch_variance + c.VARIANCE_ALLOWANCE)
    state.launch_variance += weight * (np.minimum(evidence.launch_variance, ceiling) - state.launch_variance)
    has_usual_number = is_first | ~evidence.is_rerun
    state.launches += weight * has_usual_number * (evidence.launches - state.launches)


def learn_from_window(state: SeriesState) -> None:
    """Estimate the robust s.d. and the modes again.

    Sorting is most of a night's work, and a long window changes slowly, so an old series skips most nights.
    """
    is_due = (state.nights < c.SETTLING_NIGHTS) | (state.nights.astype(int) % c.NOISE_REFRESH_NIGHTS == 0)
    series = np.flatnonzero((state.nights > 1) & is_due)
    if not series.size:
        return
    nights_ago = NIGHTS_AGO[: max(c.MODE_RECURRENCES, int(state.nights[series].max()))]
    residuals = state.window[: len(nights_ago), series]
    exists = state.nights[series] > nights_ago
    state.robust_sd[series] = _sd_of_successive_differences(residuals, exists)

    ordered = np.sort(residuals * (nights_ago >= c.MODE_DELAY_NIGHTS) * exists, axis=0)
    state.fast_mode[series] = ordered[c.MODE_RECURRENCES - 1]
    state.slow_mode[series] = ordered[-c.MODE_RECURRENCES]


def _sd_of_successive_differences(residuals: np.ndarray, exists: np.ndarray) -> np.ndarray:
    """Estimate the s.d. from the winsorized mean moving range, in which a step is only one difference of many."""
    differences, used = np.abs(np.diff(residuals, axis=0)), exists[1:]
    clipped = np.minimum(differences, c.DIFFERENCE_CLIP_MEDIANS * median(differences, used))
    return (clipped * used).sum(axis=0) / used.sum(axis=0) / c.CLIPPED_DIFFERENCE_SDS
