"""The thresholds that one night is held to.

The test has two stages. A first measurement above a low threshold makes the series a suspect, and it is measured
again. Only the second stage has to hold the suite's rate of false alarms, which it does by Bonferroni's correction.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect import machine
from pipeline.detect.evidence import Evidence
from pipeline.detect.noise import Noise
from pipeline.detect.state import SeriesState


@dataclass(frozen=True)
class Thresholds:
    """All are costs, except `tests` and `critical_value`."""

    min_effect: np.ndarray  # the smallest change that anybody cares about
    tests: np.ndarray  # how many series share the suite's rate of false alarms
    critical_value: np.ndarray  # the number of standard errors that holds the suite's rate of false alarms
    suspect: np.ndarray  # a first measurement beyond this is a suspect
    usual_confirm: np.ndarray  # a second measurement beyond this would be proof on a usual night
    confirm: np.ndarray  # the same for tonight, whose launches may disagree more than usual
    detectable: np.ndarray  # a loss of this size passes both stages at least 95 times in 100


def for_tonight(
    state: SeriesState, evidence: Evidence, noise: Noise, host_sd: np.ndarray, min_effect: np.ndarray
) -> Thresholds:
    """Set each series' thresholds from last night's `state`."""
    tests = np.maximum(np.maximum(state.suite_size, evidence.suite_size), c.SMALLEST_SUITE)
    z_critical = _bonferroni_quantile(tests)
    t_critical = _student_quantile(z_critical, noise.nights + c.PRIOR_DEGREES_OF_FREEDOM)

    # No variance covers a second mode, whether of nights or of launches, so proof must also lie beyond those.
    beyond_night_mode = state.slow_mode + c.MODE_MARGIN_SDS * np.minimum(state.robust_sd, np.sqrt(noise.second))
    usual_launch_variance = noise.launch_error * noise.launches
    beyond_launch_mode = c.LAUNCH_MODE_SPREADS * np.sqrt(usual_launch_variance)
    lowest = np.maximum(np.maximum(min_effect, beyond_night_mode), beyond_launch_mode)

    def confirm_threshold(launch_variance: np.ndarray, extra_variance: np.ndarray | float) -> np.ndarray:
        """Return the lower threshold of a t-test with the prior, and of a z-test without it for blatant losses."""
        cautious = t_critical * np.sqrt(noise.second + noise.prior + extra_variance)
        # Until there are nights to go by, a night may be off by as much as a launch: its launches share one host.
        measured_variance = np.maximum(noise.second, launch_variance / noise.nights)
        blatant = np.maximum(c.BLATANT_LOSS, z_critical * np.sqrt(measured_variance + extra_variance))
        return np.maximum(lowest, np.minimum(blatant, cautious))

    usual_confirm = confirm_threshold(usual_launch_variance, 0)
    # A rerun has more launches than all of a new series' nights, and may show that their spread was an underestimate.
    launch_variance = np.maximum(usual_launch_variance, evidence.launch_variance * evidence.is_rerun)
    confirm = confirm_threshold(launch_variance, noise.extra_tonight)
    confirm = np.maximum(confirm, c.DISTURBANCE_SDS * np.sqrt(noise.disturbance))

    low_share, high_share = c.SUSPECT_SHARE_OF_CONFIRM
    suspect = np.clip(c.SUSPECT_SDS * np.sqrt(noise.first), low_share * usual_confirm, high_share * usual_confirm)
    suspect = np.maximum(suspect, c.NEAR_MIN_EFFECT * min_effect)
    detectable = _with_host(_detectable(state, noise, suspect, usual_confirm), noise, host_sd)
    return Thresholds(min_effect, tests, t_critical, suspect, usual_confirm, confirm, detectable)


def _detectable(state: SeriesState, noise: Noise, suspect: np.ndarray, confirm: np.ndarray) -> np.ndarray:
    """Return the minimum detectable effect: the smallest loss that clears each hurdle about 99 times in 100."""
    becomes_suspect = suspect + c.FIRST_POWER_SDS * np.sqrt(noise.first + noise.prior)
    is_confirmed = confirm + c.SECOND_POWER_SDS * np.sqrt(noise.second + noise.prior)
    shows_on_fast_night = confirm / (1 + machine.fast_night_share(state)) + c.FIRST_POWER_SDS * noise.total_sd
    return np.maximum(np.maximum(becomes_suspect, is_confirmed), shows_on_fast_night)


def _with_host(detectable: np.ndarray, noise: Noise, host_sd: np.ndarray) -> np.ndarray:
    """Widen the detectable change by the most of a loss that `host.explain` may put down to the host."""
    if not host_sd.any():
        return detectable
    scaled = detectable * np.sqrt(1 + (host_sd / noise.total_sd) ** 2)
    bounded = detectable + (c.HOST_LEEWAY_SDS + c.FIRST_POWER_SDS) * host_sd
    return np.minimum(scaled, bounded)


def _bonferroni_quantile(tests: np.ndarray) -> np.ndarray:
    """Return the Gaussian quantile whose upper tail is p = FALSE_ALARMS_A_NIGHT / tests.

    The tail's asymptotic form gives z^2 = L - log(2 * pi * L), with L = 2 * log(1 / p).
    """
    twice_log = 2 * np.log(tests / c.FALSE_ALARMS_A_NIGHT)
    return np.sqrt(twice_log - np.log(2 * np.pi * twice_log))


def _student_quantile(z: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Widen a Gaussian quantile for an estimated variance, by the first term of the Cornish-Fisher expansion."""
    return z * (1 + (z**2 + 1) / (4 * degrees_of_freedom))
