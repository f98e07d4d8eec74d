"""Finds a change that is too small or too gradual for the step test, by a z-test of the mean of many nights."""

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.levels import standard_error
from pipeline.detect.robust import winsorized_mean
from pipeline.detect.state import SeriesState


def find_drift(state: SeriesState, sd: np.ndarray, min_effect: np.ndarray) -> np.ndarray:
    """Return how far each series has crept from its level, or zero. The shortest span that proves it gives the size."""
    drift = np.zeros_like(sd)
    for span in c.DRIFT_SPANS:
        nights = state.window[:span]
        mean = nights.mean(axis=0)
        level_age_at_midpoint = np.maximum(state.level_age - span / 2, 1)
        threshold = np.maximum(min_effect, c.DRIFT_STANDARD_ERRORS * sd * standard_error(span, level_age_at_midpoint))
        is_near = np.abs(mean) > threshold / c.DRIFT_SCREEN_DIVISOR
        series = np.flatnonzero(is_near & (state.level_age > span) & (drift == 0))

        # Most nights must have moved, or it is only a second mode that came up more often than usual.
        half_way = np.maximum(threshold, np.abs(mean))[series] / 2
        has_moved = nights[:, series] * np.sign(mean[series]) > half_way
        series = series[has_moved.mean(axis=0) >= c.DRIFT_MAJORITY]
        if not series.size:
            continue

        # The later half must agree, or the change has already passed. It is also the better guide to the present size.
        whole_span = _robust_mean(nights[:, series], sd[series])
        later_half = _robust_mean(nights[: span // 2, series], sd[series])
        direction = np.sign(mean[series])
        is_proven = np.minimum(whole_span * direction, later_half * direction) > threshold[series]
        drift[series] = later_half * is_proven
    return drift


def _robust_mean(nights: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return winsorized_mean(nights, np.ones((len(nights), 1), bool), sd)
