"""The second stage of one night's test: whether a suspect's second measurement proves a loss."""

from typing import NamedTuple

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.evidence import Evidence
from pipeline.detect.state import SeriesState
from pipeline.detect.tonight import Tonight


class Confirmation(NamedTuple):
    """Where neither is set, the series was cleared or was not measured again."""

    proven: np.ndarray
    undecided: np.ndarray  # both measurements show a large loss, which is still not proven


def confirm(state: SeriesState, evidence: Evidence, tonight: Tonight) -> Confirmation:
    """Decide each second measurement, against last night's `state`."""
    if not evidence.is_rerun.any():
        return Confirmation(proven=evidence.is_rerun, undecided=evidence.is_rerun)
    thresholds, excess = tonight.thresholds, tonight.machine.excess
    # The host loop is the second measurement's, so a slow one is no excuse for the first.
    first_residual = evidence.sign * np.log(evidence.first_value) - tonight.level - np.minimum(tonight.host.effect, 0)
    smaller_residual = np.fmin(first_residual, tonight.residual)
    # The first measurement need only lean the same way: another metric may have been the reason for the rerun.
    slow_twice = evidence.is_rerun & (smaller_residual > np.minimum(thresholds.suspect / 2, thresholds.min_effect))

    proven = slow_twice & ((excess > thresholds.confirm) | _has_witness(state, evidence, tonight))
    large_excess = excess > np.maximum(c.BLATANT_LOSS / 2, thresholds.usual_confirm)
    large_residual = tonight.residual > np.maximum(c.BLATANT_LOSS, thresholds.critical_value * tonight.noise.total_sd)
    large_twice = (large_excess | large_residual) & (smaller_residual > thresholds.usual_confirm)
    return Confirmation(proven=proven, undecided=slow_twice & ~proven & large_twice)


def _has_witness(state: SeriesState, evidence: Evidence, tonight: Tonight) -> np.ndarray:
    """Find the losses that are backed by evidence which host noise cannot sway: an A/B ratio, or device time."""
    thresholds = tonight.thresholds
    standard_error = np.log(evidence.control_high / evidence.control_low) / c.INTERVAL_WIDTH_SDS
    control_threshold = np.maximum(thresholds.min_effect, thresholds.critical_value * standard_error)
    by_control = np.log(evidence.control) > control_threshold

    device_rise = np.log(evidence.device_time) - state.usual_device
    by_device = (state.usual_device != 0) & (device_rise > thresholds.suspect + thresholds.min_effect)

    # Once a series is regressed, a witness would only repeat the loss that is known.
    return (by_control | by_device) & (state.loss == 0) & (tonight.residual > thresholds.min_effect)
