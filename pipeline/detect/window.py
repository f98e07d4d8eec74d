"""Robust summaries of the last nights. Arrays have a row for each night, newest first, and a column for each series."""

import numpy as np

from pipeline.detect.memory import WINDOW, SeriesState

AGO = np.arange(WINDOW)[:, None]
SETTLING = 24  # a level is estimated from this many of its first nights, and then held
UNPROVEN = 3  # the newest nights stay out of that estimate: they may be the start of a step
RECURRENT = 3  # what was seen this often in the window is a mode of the noise


def median(nights: np.ndarray, used: np.ndarray) -> np.ndarray:
    ordered, count = np.sort(np.where(used, nights, np.inf), axis=0), used.sum(axis=0)
    return np.take_along_axis(ordered, np.stack([(count - 1) // 2, count // 2]), axis=0).mean(axis=0)


def centre(nights: np.ndarray, used: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """As deaf to spikes as the median, and steadier when the noise has two modes."""
    middle = median(nights, used)
    return middle + (np.clip(nights - middle, -noise, noise) * used).sum(axis=0) / used.sum(axis=0)


def move_level(memory: SeriesState, series: np.ndarray, by: np.ndarray) -> None:
    """Move the present level. Its nights keep their costs, so their residuals move the other way."""
    memory.window[:, series] -= (memory.age[series] > AGO) * by.astype(np.float32)
    memory.level[series] += by


def settle_level(memory: SeriesState, noise: np.ndarray, doubted: np.ndarray) -> None:
    """Sharpen the estimate of each level that is still new, but not on a night that may hold a large loss."""
    series = np.flatnonzero((memory.age > 1) & (memory.age <= SETTLING + UNPROVEN) & ~doubted)
    if series.size:
        age, ago = memory.age[series], AGO[: SETTLING + UNPROVEN]
        fewest = np.where(memory.nights[series] > age, 5, 3)  # after a step, at least the nights that proved it
        used = (ago < age) & (ago >= np.clip(age - fewest, 0, UNPROVEN))
        by = centre(memory.window[: len(ago), series], used, noise[series])
        move_level(memory, series, by)
        loss = memory.loss[series]
        memory.loss[series] = np.where(loss > 0, np.maximum(loss + by, np.finfo(np.float32).tiny), 0)


def learn_noise(memory: SeriesState) -> None:
    """Sorting is most of a night's work and a long window changes slowly, so an old series skips most nights."""
    series = np.flatnonzero((memory.nights > 1) & ((memory.nights < SETTLING) | (memory.nights.astype(int) % 8 == 0)))
    if series.size:
        seen = memory.nights[series] > AGO[: max(RECURRENT, int(memory.nights[series].max()))]
        nights = memory.window[: len(seen), series]
        moves, known = np.abs(np.diff(nights, axis=0)), seen[1:]
        # Of Gaussian noise, this clipped mean is 1.1 standard deviations.
        memory.noise[series] = (
            (np.minimum(moves, 3 * median(moves, known)) * known).sum(axis=0) / known.sum(axis=0) / 1.1
        )
        # The newest nights are left out, or a step would pass for a mode by its third night.
        past = np.sort(nights * (AGO[: len(seen)] >= 2 * UNPROVEN) * seen, axis=0)
        memory.fast_mode[series], memory.slow_mode[series] = past[RECURRENT - 1], past[-RECURRENT]
