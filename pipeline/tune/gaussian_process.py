"""A Bayesian model of one quantity over a space of settings: Gaussian process regression with an ANOVA kernel.

The model. A trial of setting x observes

    y = m + f(x) + [made today] g(x) + e,        e ~ Normal(0, noise^2)

where f and g are independent Gaussian processes with mean 0. The covariance of f is

    k_f(x, x') = 1 + (prod_k (1 + c s_k^2 r_k(x_k, x'_k)) - 1) / c

Multiplied out, that is a constant, a main effect of variance s_k^2 for each knob k, an interaction of variance
c s_j^2 s_k^2 for each pair, and so on. So knobs interact only as far as each matters alone. For one knob,

    r_k = 2 ([x_k = x'_k] - 1 / n_k)                 if its n_k values have no order
    r_k = SLOPE (u u' + b_k matern32(|u - u'|))      if they have; u is the value's rank, scaled to [-1, 1]

g is the drift since earlier tunings, in which most knobs act as they did and a few may not:

    k_g(x, x') = d_0^2 + sum_k d_k^2 [x_k = x'_k]

Inference. The hyperparameters (s, c, b, d and the noise) have log-normal priors, with the medians in `constants.py`.
They are integrated out by resample-move sequential Monte Carlo, in which each particle is one set of them. A
right-censored observation, such as the memory of a trial that ran out of it, is imputed by Gibbs sampling.

Array shapes are written with P particles, K knobs, N observations and M settings to predict.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from pipeline.tune import constants
from pipeline.tune.constants import PARTICLES, Prior
from pipeline.tune.space import Point, Space

_HUGE = 1e18  # larger than any squared norm of whitened values


class Observation(NamedTuple):
    point: Point
    value: float
    earlier: bool = False  # made by an earlier tuning, since when any knob's effect may have changed
    censored: bool = False  # the quantity is only known to lie above `value`


class Posterior(NamedTuple):
    """The posterior predictive distribution of M settings: an equal mixture of one normal for each particle."""

    means: np.ndarray  # (P, M)
    deviations: np.ndarray  # (P, M)

    @property
    def mean(self) -> np.ndarray:
        return self.means.mean(axis=0)

    @property
    def deviation(self) -> np.ndarray:
        """By the law of total variance."""
        return np.sqrt(self.means.var(axis=0) + (self.deviations**2).mean(axis=0))

    def chance_below(self, limit: float) -> np.ndarray:
        """The mixture's cumulative distribution function, for each setting."""
        return ndtr((limit - self.means) / self.deviations).mean(axis=0)


class _Hyperparameters(NamedTuple):
    """Those of every particle. The trailing axes of length 1 broadcast over a matrix of settings."""

    coupling: np.ndarray  # c, (P, 1, 1)
    effect_variances: np.ndarray  # s_k^2, (K, P, 1, 1)
    bends: np.ndarray  # b_k, (K, P, 1, 1)
    drift_variances: np.ndarray  # d_k^2, (P, K)
    common_drift_variance: np.ndarray  # d_0^2, (P, 1, 1)
    noise: np.ndarray  # (P, 1, 1)

    @classmethod
    def of(cls, particles: np.ndarray, prior: Prior) -> Self:
        """Transform particles of shape (P, 3, K + 2), whose coordinates are standard normal under the prior.

        The three rows are for effects, bends and drifts. Each has a column for every knob, and then two columns
        for what all knobs share.
        """
        effects, bends, drifts = particles.transpose(1, 2, 0)[..., None, None]
        own_effects, shared_effect = effects[:-2], effects[-2]
        return cls(
            coupling=constants.COUPLING * np.exp(effects[-1]),
            effect_variances=(prior.effect * np.exp(own_effects + shared_effect / 2)) ** 2,
            bends=constants.BEND * np.exp(bends[:-2]),
            drift_variances=((constants.DRIFT * np.exp(constants.DRIFT_LOG_SPREAD * drifts[:-2, :, 0, 0])) ** 2).T,
            common_drift_variance=(constants.DRIFT * np.exp(drifts[-1])) ** 2,
            noise=prior.noise * np.exp(constants.NOISE_LOG_SPREAD * bends[-1]),
        )


class GaussianProcess:
    """The particles are kept from one fit to the next, so a fit with a few more observations is cheap."""

    def __init__(self, space: Space, prior: Prior, rng: np.random.Generator) -> None:
        self._space, self._prior, self._rng = space, prior, rng
        self._particles = rng.standard_normal((PARTICLES, 3, len(space.shape) + 2))
        self._log_likelihoods = np.zeros(PARTICLES)  # of the observations of the last fit
        self._count = 0

    def fit(self, observations: list[Observation]) -> Self:
        """Move the particles to the posterior given all these observations: impute, resample, then move."""
        new_count = abs(len(observations) - self._count)
        self._count = len(observations)
        self._points = np.array([each.point for each in observations])  # (N, K)
        self._earlier = np.array([each.earlier for each in observations])  # (N,)
        values = np.array([each.value for each in observations])
        censored = np.array([each.censored for each in observations])
        self._level = values[0] if self._prior.level is None else self._prior.level
        # (P, N), as each particle imputes the censored values for itself.
        self._residuals = np.tile(values - self._level, (PARTICLES, 1)).astype(float)
        self._gram = self._gram_of(self._particles)  # (P, N, N)

        if censored.any():
            self._impute(censored)
        self._resample()
        for _ in range(constants.MOVES_PER_OBSERVATION * min(new_count, constants.MOST_NEW_OBSERVATIONS)):
            self._move()
        self._inverse_cholesky = np.linalg.inv(np.linalg.cholesky(self._gram))
        return self

    def predict(self, points: np.ndarray) -> Posterior:
        """What a trial of each of the (M, K) points would show today.

        With the Gram matrix L L^T and v = L^-1 k(X, x), the mean is m + v^T L^-1 (y - m), and the variance is
        k(x, x) - v^T v + noise^2. The noise is taken at its prior median.
        """
        hyperparameters = _Hyperparameters.of(self._particles, self._prior)
        rows = points[:, None]
        cross_covariance = self._covariance(hyperparameters, rows, self._points[None], ~self._earlier)  # (P, M, N)
        prior_variances = self._covariance(hyperparameters, rows, rows, np.array(True))[..., 0]  # (P, M)

        whitened_cross = cross_covariance @ self._inverse_cholesky.mT
        whitened_residuals = self._inverse_cholesky @ self._residuals[..., None]  # (P, N, 1)
        means = (whitened_cross @ whitened_residuals)[..., 0]
        variances = prior_variances - np.einsum("pmn,pmn->pm", whitened_cross, whitened_cross)
        return Posterior(self._level + means, np.sqrt(np.maximum(variances, 0) + self._prior.noise**2))

    def _impute(self, censored: np.ndarray) -> None:
        """Gibbs sampling: draw each censored value from its normal given all others, truncated below at its bound."""
        precision = np.linalg.inv(self._gram)
        bounds = self._residuals[0].copy()
        for i in np.tile(np.flatnonzero(censored), constants.GIBBS_SWEEPS):
            deviation = precision[:, i, i] ** -0.5
            mean = self._residuals[:, i] - (precision[:, i] * self._residuals).sum(axis=1) * deviation**2
            # Inverse transform sampling, in logarithms because the bound can lie far out in the tail.
            log_tail = log_ndtr((mean - bounds[i]) / deviation) + self._log_uniform()
            self._residuals[:, i] = mean - deviation * ndtri_exp(log_tail)

    def _resample(self) -> None:
        """Systematic resampling. A particle's weight is its likelihood now, over its likelihood at the last fit."""
        log_likelihoods = self._log_marginal_likelihood(self._gram)
        log_weights = log_likelihoods - self._log_likelihoods
        cumulative = np.exp(log_weights - log_weights.max()).cumsum()
        positions = (np.arange(PARTICLES) + self._rng.random()) / PARTICLES
        kept = np.searchsorted(cumulative / cumulative[-1], positions)
        self._particles = self._particles[kept]
        self._residuals = self._residuals[kept]
        self._log_likelihoods = log_likelihoods[kept]
        self._gram = self._gram[kept]

    def _move(self) -> None:
        """One Metropolis step, with a preconditioned Crank-Nicolson proposal on some of the coordinates.

        A rotation towards fresh noise leaves the standard normal prior as it is, so the likelihood ratio alone
        decides whether a proposal is accepted.
        """
        shape = self._particles.shape
        angles = self._rng.uniform(0, constants.LARGEST_ANGLE, shape)
        angles *= self._rng.random(shape) < constants.MOVED_SHARE
        proposals = np.cos(angles) * self._particles + np.sin(angles) * self._rng.standard_normal(shape)
        gram = self._gram_of(proposals)
        log_likelihoods = self._log_marginal_likelihood(gram)
        accepted = log_likelihoods - self._log_likelihoods > self._log_uniform()
        self._particles[accepted] = proposals[accepted]
        self._log_likelihoods[accepted] = log_likelihoods[accepted]
        self._gram[accepted] = gram[accepted]

    def _log_uniform(self) -> np.ndarray:
        """The logarithm of a uniform draw, for each particle."""
        return -self._rng.exponential(size=PARTICLES)

    def _log_marginal_likelihood(self, gram: np.ndarray) -> np.ndarray:
        """-|L^-1 (y - m)|^2 / 2 - sum(log diag L) for each particle, up to a constant."""
        # numpy has no batched triangular solve. But if the matrix is bordered with the residuals, the last row of
        # its Cholesky factor is L^-1 (y - m).
        n = self._count
        bordered = np.full((PARTICLES, n + 1, n + 1), _HUGE)
        bordered[:, :n, :n] = gram
        bordered[:, n, :n] = self._residuals
        factor = np.linalg.cholesky(bordered)
        whitened_residuals = factor[:, n, :n]
        diagonal = factor.diagonal(axis1=1, axis2=2)[:, :n]
        return -0.5 * (whitened_residuals**2).sum(axis=1) - np.log(diagonal).sum(axis=1)

    def _gram_of(self, particles: np.ndarray) -> np.ndarray:
        """The covariance of the observations, noise included: (P, N, N)."""
        hyperparameters = _Hyperparameters.of(particles, self._prior)
        both_today = ~self._earlier[:, None] & ~self._earlier
        covariance = self._covariance(hyperparameters, self._points[:, None], self._points[None], both_today)
        return covariance + np.eye(self._count) * (hyperparameters.noise**2 + constants.JITTER * covariance)

    def _covariance(
        self, hyperparameters: _Hyperparameters, a: np.ndarray, b: np.ndarray, both_today: np.ndarray
    ) -> np.ndarray:
        """k_f + [both today] k_g, of shape (P, rows, columns). `a` and `b` broadcast to (rows, columns, K)."""
        same_value = a == b
        coupling = hyperparameters.coupling
        product = np.ones((PARTICLES, *same_value.shape[:2]))
        for k, (count, ordered) in enumerate(zip(self._space.shape, self._space.ordered, strict=True)):
            if ordered:
                similarity = _ordered_kernel(a[..., k], b[..., k], count, hyperparameters.bends[k])
            else:
                similarity = 2 * (same_value[..., k] - 1 / count)
            product *= 1 + coupling * hyperparameters.effect_variances[k] * similarity
        covariance = 1 + (product - 1) / coupling

        if self._earlier.any():  # With no earlier tuning, there is nothing to have drifted from.
            drift = np.tensordot(hyperparameters.drift_variances, same_value, (1, 2))
            covariance += (drift + hyperparameters.common_drift_variance) * both_today
        return covariance


def _ordered_kernel(a: np.ndarray, b: np.ndarray, count: int, bend: np.ndarray) -> np.ndarray:
    """r_k for the ranks `a` and `b` among `count` values: a linear kernel for the slope, and Matern 3/2 for a bend."""
    u = 2 * a / (count - 1) - 1
    v = 2 * b / (count - 1) - 1
    distance = constants.INVERSE_LENGTH_SCALE * abs(u - v)
    matern = (1 + distance) * np.exp(-distance)
    return constants.SLOPE * (u * v + bend * matern)
