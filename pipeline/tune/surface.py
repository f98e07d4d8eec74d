"""A Bayesian model of one quantity over a space: a Gaussian process with main effects and interactions.

Each knob has an effect of its own size, and knobs interact in proportion to the product of their sizes. Those
sizes are unknown, so a population of guesses at them is kept and moved towards what the trials support
(sequential Monte Carlo). It knows nothing of a knob but whether its values are numbers.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from pipeline.tune.space import Point, Space

GUESSES = 32
SWEEPS = 12  # over the bounded observations
MOVES = 3  # for each new observation
COUPLING = 0.6  # the typical variance of two knobs' interaction, over the product of their own variances
SLOPE, BEND = 2.25, 0.2  # the variance of a numeric knob's slope over any other knob's, and of its bend over that
CHANGE = 0.06  # the typical change in a knob's effect since an earlier tuning; a few are ten times that


class Prior(NamedTuple):
    effect: float  # the typical size of one knob's effect
    noise: float
    level: float | None = None  # where the quantity lies, give or take 1; by default at its first observation


class Observation(NamedTuple):
    point: Point
    value: float
    earlier: bool = False  # made by an earlier tuning, since when any knob's effect may have changed
    at_least: bool = False  # the quantity is only known to lie above `value`


class Belief(NamedTuple):
    """A normal distribution for each guess (rows) and setting (columns)."""

    means: np.ndarray
    deviations: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.means.mean(axis=0)

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self.means.var(axis=0) + (self.deviations**2).mean(axis=0))

    def below(self, limit: float) -> np.ndarray:
        """The chance that each setting lies below the limit."""
        return ndtr((limit - self.means) / self.deviations).mean(axis=0)


class Surface:
    def __init__(self, space: Space, prior: Prior, rng: np.random.Generator) -> None:
        self._space, self._prior, self._rng = space, prior, rng
        # Standard normal under the prior: each knob's effect, bend and change, then columns for what all knobs share.
        self._guesses = rng.standard_normal((GUESSES, 3, len(space.shape) + 2))
        self._fitness = np.zeros(GUESSES)
        self._count = 0

    def fit(self, observations: list[Observation]) -> "Surface":
        """Cheap when the observations are those of the last call and a few more."""
        points, values, self._earlier, bounded = map(np.array, zip(*observations, strict=True))
        news, self._count = abs(len(points) - self._count), len(points)
        self._points, self._level = points, values[0] if self._prior.level is None else self._prior.level
        self._values = np.tile(values - self._level, (GUESSES, 1)).astype(float)
        gram = self._gram(self._guesses)
        if bounded.any():
            self._draw_above(bounded, gram)

        fitness = self._log_likelihood(gram)
        weights = np.exp(fitness - self._fitness - (fitness - self._fitness).max()).cumsum()
        kept = np.searchsorted(weights / weights[-1], (np.arange(GUESSES) + self._rng.random()) / GUESSES)
        self._guesses, self._values, self._fitness, gram = (
            a[kept] for a in (self._guesses, self._values, fitness, gram)
        )
        for _ in range(MOVES * min(news, 8)):
            self._move(gram)
        self._whiten = np.linalg.inv(np.linalg.cholesky(gram))
        return self

    def predict(self, points: np.ndarray) -> Belief:
        """What a trial of each setting would show today, its noise included."""
        rows = points[:, None]
        across = self._kernel(self._guesses, rows, self._points[None], ~self._earlier) @ self._whiten.mT
        means = (across @ (self._whiten @ self._values[..., None]))[..., 0]
        explained = np.einsum("gpo,gpo->gp", across, across)
        left = self._kernel(self._guesses, rows, rows, np.array(True))[..., 0] - explained
        return Belief(self._level + means, np.sqrt(np.maximum(left, 0) + self._prior.noise**2))

    def _draw_above(self, bounded: np.ndarray, gram: np.ndarray) -> None:
        """Give each bounded observation a value above its bound that suits the others (Gibbs sampling)."""
        precision, limits = np.linalg.inv(gram), self._values[0].copy()
        for i in np.tile(np.flatnonzero(bounded), SWEEPS):
            deviation = precision[:, i, i] ** -0.5
            mean = self._values[:, i] - (precision[:, i] * self._values).sum(axis=1) * deviation**2
            log_chance = log_ndtr((mean - limits[i]) / deviation) - self._rng.exponential(size=GUESSES)
            self._values[:, i] = mean - deviation * ndtri_exp(log_chance)

    def _move(self, gram: np.ndarray) -> None:
        """One Metropolis step. A rotation towards fresh noise keeps the prior, so the likelihood alone decides."""
        shape = self._guesses.shape
        turn = self._rng.uniform(0, 1.5, shape) * (self._rng.random(shape) < 0.3)
        moved = np.cos(turn) * self._guesses + np.sin(turn) * self._rng.standard_normal(shape)
        fitness = self._log_likelihood(moved_gram := self._gram(moved))
        taken = fitness - self._fitness > -self._rng.exponential(size=GUESSES)
        self._guesses[taken], self._fitness[taken], gram[taken] = moved[taken], fitness[taken], moved_gram[taken]

    def _log_likelihood(self, gram: np.ndarray) -> np.ndarray:
        # Bordered with the values, the factor's last row is the whitened values: numpy has no triangular solve.
        n = self._count
        bordered = np.full((GUESSES, n + 1, n + 1), 1e18)
        bordered[:, :n, :n], bordered[:, n, :n] = gram, self._values
        root = np.linalg.cholesky(bordered)
        return -0.5 * (root[:, n, :n] ** 2).sum(axis=1) - np.log(root.diagonal(axis1=1, axis2=2)[:, :n]).sum(axis=1)

    def _gram(self, guesses: np.ndarray) -> np.ndarray:
        noise = self._prior.noise * np.exp(0.6 * guesses[:, 1, -1, None, None])
        today = ~self._earlier[:, None] & ~self._earlier
        gram = self._kernel(guesses, self._points[:, None], self._points[None], today)
        return gram + np.eye(self._count) * (noise**2 + 1e-10 * gram)  # the last keeps a wild guess solvable

    def _kernel(self, guesses: np.ndarray, a: np.ndarray, b: np.ndarray, today: np.ndarray) -> np.ndarray:
        """The covariance of settings `a` and `b` under each guess. `today` marks the pairs that share any change."""
        effects, bends, changes = guesses.transpose(1, 2, 0)[..., None, None]
        coupling = COUPLING * np.exp(effects[-1])
        sizes = coupling * (self._prior.effect * np.exp(effects[:-2] + effects[-2] / 2)) ** 2
        same = a == b
        product = np.ones((GUESSES, *same.shape[:2]))
        for k, (count, ordered) in enumerate(zip(self._space.shape, self._space.ordered, strict=True)):
            if ordered:  # a slope, and a smooth bend
                x, y = 2 * a[..., k] / (count - 1) - 1, 2 * b[..., k] / (count - 1) - 1
                gap = 1.7 * abs(x - y)
                alike = SLOPE * (x * y + BEND * np.exp(bends[k]) * ((1 + gap) * np.exp(-gap)))
            else:
                alike = 2 * (same[..., k] - 1 / count)
            product *= 1 + sizes[k] * alike
        covariance = 1 + (product - 1) / coupling
        if self._earlier.any():  # most knobs act as they did, and a few may not
            variances = (CHANGE * np.exp(1.2 * changes[:-2, :, 0, 0])) ** 2
            overall = (CHANGE * np.exp(changes[-1])) ** 2
            covariance += (np.tensordot(variances, same, (0, 2)) + overall) * today
        return covariance
