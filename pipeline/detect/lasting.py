"""Changes that show over several nights. They are judged on raw costs, so nothing can explain them away."""

import numpy as np

from pipeline.detect.memory import WINDOW, SeriesState
from pipeline.detect.window import AGO, SETTLING, centre

RECENT = 5  # a step is looked for among this many nights
NIGHT_WORTH = 1.8  # the most log-odds that one night can add: spikes come in pairs, so two must not be enough
LOSS_ODDS = 4  # the log-odds that prove a step: three clear nights, or more doubtful ones
GAIN_ODDS = 7.5  # five clear nights, since a reference raised in error makes every later night a regression
SMALLEST_STEP = 1.5  # in s.d. of the noise; less is left to the test for drift
WANDER = 0.3  # in s.d.: real levels are never quite still
DRIFT_SPANS = (12, 36)
DRIFT_ERRORS = 5.5  # standard errors; many, because neighbouring nights are not independent

_SIZES = np.linspace(-2, 2, 9, dtype=np.float32)[:, None]
_LEVELS = np.array([[-1.2], [0], [1.2]], np.float32)


def step(memory: SeriesState, noise: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The size of a proven step among the recent nights, or zero."""
    found = np.zeros_like(noise)
    a, b, c = memory.window[:3]
    guess = np.clip(a, np.minimum(b, c), np.maximum(b, c))
    series = np.flatnonzero((np.abs(guess) > np.maximum(0.75 * least, SMALLEST_STEP * noise)) & (memory.age > 3))
    lean = np.clip(memory.window[:RECENT, series] / noise[series] * np.sign(guess[series]), 0, 3)
    series = series[(lean.sum(axis=0) > 7) & (memory.nights[series] > RECENT)]  # the rest could never reach the odds
    if series.size:
        unit = noise[series]
        odds, size = _weigh(memory[series], unit, guess[series] / unit, least[series] / unit)
        needed = np.where((size > 0) | (memory.loss[series] > 0), LOSS_ODDS, GAIN_ODDS)
        found[series] = size * unit * (odds > needed)
    return found


def _weigh(
    memory: SeriesState, unit: np.ndarray, guess: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds of a step against none, over every onset and the sizes near `guess`; and its expected size."""
    recent, past = np.split(memory.window / unit, [RECENT])
    past[memory.nights <= AGO[RECENT:]] = 1e4  # nights before the first: too far away to count
    count = np.minimum(memory.nights, WINDOW) - RECENT

    def log_density(x: np.ndarray) -> np.ndarray:
        """The series' own noise, smoothed, with a bell for what it has yet to show and a tail for spikes."""
        own = _bell((x[..., None, :] - past) / 0.5).sum(axis=-2) / 0.5
        return np.log((own + 5 * _bell(x)) / (count + 5) + 0.01 / (1 + np.abs(x)))

    # The axes are: how far back, the level or size tried, series.
    sizes, levels = guess + _SIZES, _LEVELS * np.sqrt(WANDER**2 + 1 / np.minimum(memory.age, SETTLING))
    still, moved = log_density(recent[:, None] - levels), log_density(recent[:, None] - sizes)
    moved = np.minimum(moved, still[:, 1:2] + NIGHT_WORTH)
    before = np.exp(still.sum(axis=0) - still.cumsum(axis=0)).mean(axis=1, keepdims=True)
    weight = np.exp(moved.cumsum(axis=0)) * before / np.exp(still.sum(axis=0)).mean(axis=0)
    weight *= (np.abs(sizes) >= np.maximum(least, SMALLEST_STEP)) & (memory.age > AGO[:RECENT, None] + 1)
    weight = weight.sum(axis=0) + 1e-20
    return np.log(weight.mean(axis=0)), (weight * sizes).sum(axis=0) / weight.sum(axis=0)


def _bell(x: np.ndarray) -> np.ndarray:
    """Student's density with five degrees of freedom."""
    root = 1 / (1 + x * x / 5)
    return 0.38 * root * root * root


def drift(memory: SeriesState, noise: np.ndarray, least: np.ndarray) -> np.ndarray:
    """How far a series has crept from its level, or zero."""
    found = np.zeros_like(noise)
    for span in DRIFT_SPANS:
        bar = np.maximum(least, DRIFT_ERRORS * noise * standard_error(span, np.maximum(memory.age - span / 2, 1)))
        nights, mean = memory.window[:span], memory.window[:span].mean(axis=0)
        series = np.flatnonzero((np.abs(mean) > bar / 1.5) & (memory.age > span) & (found == 0))
        # Most nights must have moved, or it is only a second mode that came up more often than usual.
        onward = nights[:, series] * np.sign(mean[series])
        series = series[(onward > np.maximum(bar, np.abs(mean))[series] / 2).mean(axis=0) >= 0.7]
        if series.size:
            whole, late = (
                centre(nights[:last, series], np.ones((last, 1), bool), noise[series]) for last in (span, span // 2)
            )
            side = np.sign(mean[series])
            found[series] = late * (np.minimum(whole * side, late * side) > bar[series])
    return found


def standard_error(nights: np.ndarray | int, age: np.ndarray) -> np.ndarray:
    """Of the mean of some nights against a level known for `age` nights, in s.d. of the noise."""
    return np.sqrt(1 / nights + 1 / np.minimum(age, SETTLING))


def wandering_error(memory: SeriesState, nights: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The standard error of a change over the last `nights`, given how the series wandered before them."""
    before = (np.minimum(nights, WINDOW - RECENT) <= AGO) & (memory.nights > AGO)
    offsets = np.clip(memory.window - centre(memory.window, before, noise), -3 * noise, 3 * noise) / noise
    wander = np.clip((offsets**2 * before).sum(axis=0) / before.sum(axis=0) - 1, 0, 1)
    return noise * np.sqrt(standard_error(nights, np.maximum(memory.age - nights, 1)) ** 2 + wander)


def locate(memory: SeriesState, size: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many nights a change of about this size has lasted, and its size over those nights."""
    votes = np.clip(memory.window / size, -0.5, 1) - 0.5
    nights = np.where(memory.age - 1 > AGO, votes.cumsum(axis=0), -np.inf).argmax(axis=0) + 1
    return nights, centre(memory.window, nights > AGO, noise)
