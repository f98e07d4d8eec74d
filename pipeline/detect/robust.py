"""Robust estimates of location. `nights` has shape (N, S), and the mask `used` picks each series' own rows."""

import numpy as np


def median(nights: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Return the median of each column's used rows."""
    ordered = np.sort(np.where(used, nights, np.inf), axis=0)
    count = used.sum(axis=0)
    columns = np.arange(ordered.shape[1])
    return (ordered[(count - 1) // 2, columns] + ordered[count // 2, columns]) / 2


def winsorized_mean(nights: np.ndarray, used: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Return the mean of each column's used rows, after clipping them to within `sd` of their median.

    This is one step of Huber's M-estimator. It ignores spikes as the median does, and is steadier when the noise has
    two modes.
    """
    middle = median(nights, used)
    clipped_offsets = np.clip(nights - middle, -sd, sd)
    return middle + (clipped_offsets * used).sum(axis=0) / used.sum(axis=0)


def median_of_three(nights: np.ndarray) -> np.ndarray:
    """Return the median of each column's first three rows, with no sorting."""
    first, second, third = nights[:3]
    return np.clip(first, np.minimum(second, third), np.maximum(second, third))
