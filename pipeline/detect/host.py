"""Whether a slow host accounts for a loss, and for how much of it: g(h) of the model.

A share p of a step waits on the host, and slows as the host's probe does. By Amdahl's law, that costs

    g(h) = log(1 + p * x),  where x = exp(h) - 1 and 0 <= p <= 1

Each series learns its own p, by a Bayesian regression through the origin of z = exp(y - mu) - 1 on x. With w for the
inverse of z's variance:

    precision = 1 / prior variance + sum of w * x^2
    p         = (prior mean / prior variance + sum of w * x * z) / precision

The sums are discounted as in a Kalman filter whose state takes a random walk: a little each night, and much more when
the host jumps, since no two slow spells are alike.

Tonight's innovation v = y - mu - g(h) has the variance R + V, where R is that of an ordinary night and V is the
uncertainty of g(h). The other tests are given r = v * sqrt(R / (R + V)), the recursive residual, whose variance is R on
any host. So a slow spell is neither a step nor noise to them, and the level stays where it was. Two bounds keep a loss
from hiding in V: the host's part stays within a few s.d. of g(h), and no work slows by much more than its host did.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.evidence import Evidence
from pipeline.detect.noise import Noise
from pipeline.detect.probe import Probe
from pipeline.detect.state import SeriesState


class Share(NamedTuple):
    """A Gaussian belief about p."""

    mean: np.ndarray
    variance: np.ndarray


class Sums(NamedTuple):
    """What past nights say about p."""

    squares: np.ndarray  # of w * x^2
    products: np.ndarray  # of w * x * z


@dataclass(frozen=True)
class HostEffect:
    """The host's part in tonight's costs. It is zero for a series with no host loop."""

    is_cause: np.ndarray  # tonight is a loss, most of which a slow host accounts for
    effect: np.ndarray  # what is taken out of tonight's cost
    shown: np.ndarray  # the part of that which past nights have shown, rather than a prior allowed
    sd: np.ndarray  # the square root of V, on a night like tonight
    sums: Sums  # with tonight added


def explain(
    state: SeriesState, evidence: Evidence, probe: Probe, raw_residual: np.ndarray, noise: Noise, min_effect: np.ndarray
) -> HostEffect:
    """Find the host's part in each `raw_residual`, y - mu, from last night's `state`."""
    if not probe.is_known.any():
        zero = np.zeros_like(raw_residual)
        return HostEffect(probe.is_known, zero, zero, zero, Sums(state.host_squares, state.host_products))

    prior = _prior(state, evidence, probe, raw_residual, noise)
    sums = _after_random_walk(Sums(state.host_squares, state.host_products), prior, probe)
    share = _posterior(sums, prior)

    x = np.expm1(probe.slowness)
    predicted = np.log1p(share.mean * x)
    gradient = x / (1 + share.mean * x)  # of g with respect to p
    host_variance = gradient**2 * share.variance + (c.HOST_MISFIT * predicted) ** 2  # V
    usual_variance = noise.total_sd**2  # R

    # The effect is whatever turns the raw residual into the recursive one, within the two bounds.
    innovation = raw_residual - predicted
    recursive_residual = innovation * np.sqrt(usual_variance / (usual_variance + host_variance))
    leeway = c.HOST_LEEWAY_SDS * np.sqrt(host_variance)
    effect = predicted + np.clip(innovation - recursive_residual, -leeway, leeway)
    effect = _between_zero_and((1 + c.HOST_MISFIT) * probe.slowness, effect)
    # When the host has just jumped, the prediction is untested. It may explain a change, but not invent one.
    effect = np.where(probe.jumped, _between_zero_and(raw_residual, effect), effect)

    # With more work on the device something else has changed, so nothing is taken on trust.
    shown_share = _posterior(sums, prior._replace(mean=np.zeros_like(x))).mean
    shown = _between_zero_and(effect, np.log1p(shown_share * x))
    device_rose = _device_rose(state, evidence, min_effect)
    effect = np.where(device_rose & (probe.slowness > 0), shown, effect)

    is_slow = (probe.slowness > 0) & (probe.is_unusual | (probe.slowness > c.PLAINLY_SLOW_HOST))
    outlier_bound = c.HOST_LEEWAY_SDS * np.sqrt(usual_variance + host_variance)
    observed = predicted + np.clip(innovation, -outlier_bound, outlier_bound)
    observed = np.clip(observed, -c.WILDEST_HOST, c.WILDEST_HOST)
    return HostEffect(
        is_cause=is_slow & ~device_rose & (raw_residual > min_effect) & (effect > raw_residual / 2),
        effect=effect,
        shown=shown,
        sd=np.sqrt(host_variance + probe.is_known * probe.jitter**2 * share.variance),
        sums=_with_night(sums, x, observed, predicted, usual_variance),
    )


def learn(state: SeriesState, evidence: Evidence, host: HostEffect, moved: np.ndarray, is_plain: np.ndarray) -> None:
    """Add tonight to what `state` knows of p and of the device. Only a plain night, with no change, teaches p."""
    teaches = is_plain & (evidence.host_loop > 0)
    state.host_squares[teaches] = host.sums.squares[teaches]
    state.host_products[teaches] = host.sums.products[teaches]
    _learn_device(state, evidence, moved)


def _prior(state: SeriesState, evidence: Evidence, probe: Probe, raw_residual: np.ndarray, noise: Noise) -> Share:
    """Return a wide prior for work that may wait on the host, and else a narrow one around zero."""
    # Launches of host-bound work disagree. This rises from 0 to 1 between 0.5 and 1.5 times HOST_BOUND_SPREAD.
    spread = np.sqrt(np.maximum(noise.launch, evidence.launch_variance))
    by_launches = np.clip(spread / c.HOST_BOUND_SPREAD - 0.5, 0, 1)
    by_nights = state.host_products > c.SHARE_SHOWN_SDS * np.sqrt(state.host_squares)
    # On a quiet host even host-bound launches agree, so a slow spell needs other signs. Device time is one, since it
    # would show any loss that is not on the host. The other is a wall time that keeps pace with the probe.
    has_device_time = (evidence.device_time > 0) & (state.usual_device != 0)
    keeps_pace = raw_residual * probe.slowness > c.KEEPS_PACE_SLOPE * probe.slowness**2
    by_tonight = probe.is_unusual & (has_device_time | keeps_pace)

    host_bound = np.maximum(by_launches, by_nights | by_tonight)
    sd = np.maximum(host_bound * c.PRIOR_SHARE_SD, c.LEAST_PRIOR_SHARE_SD)
    return Share(host_bound * c.PRIOR_SHARE, sd**2)


def _posterior(sums: Sums, prior: Share) -> Share:
    variance = 1 / (1 / prior.variance + sums.squares)
    mean = (prior.mean / prior.variance + sums.products) * variance
    return Share(np.clip(mean, 0, 1), variance)


def _after_random_walk(sums: Sums, prior: Share, probe: Probe) -> Sums:
    """Discount the sums, so that the variance of their estimate grows by that of tonight's step in the walk."""
    jump_variance = (c.SHARE_CHANGE * _posterior(sums, prior).mean) ** 2 + c.LEAST_SHARE_CHANGE**2
    # A probe can get faster by itself, as with a newer Python. Work that does not follow it has not regressed.
    jump_variance = np.where(probe.slowness < 0, c.PRIOR_SHARE_SD**2, jump_variance)
    walk_variance = c.NIGHTLY_SHARE_CHANGE**2 + probe.jumped * jump_variance
    discount = 1 / (1 + walk_variance * sums.squares)
    return Sums(sums.squares * discount, sums.products * discount)


def _with_night(
    sums: Sums, x: np.ndarray, observed: np.ndarray, predicted: np.ndarray, usual_variance: np.ndarray
) -> Sums:
    """Add a night to the regression. Its estimate is kept at 1 or less, although everyday jitter may show more."""
    # The variance of z, by the delta method. Taken at the observed value alone, it would favour the fast nights.
    larger = np.maximum(observed, predicted)
    weight = np.exp(-2 * larger) / (usual_variance + (c.HOST_MISFIT * larger) ** 2)
    squares = sums.squares + weight * x**2
    products = sums.products + weight * x * np.expm1(observed)
    return Sums(squares, np.minimum(products, squares))


def _between_zero_and(bound: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.clip(values, np.minimum(bound, 0), np.maximum(bound, 0))


def _device_rose(state: SeriesState, evidence: Evidence, min_effect: np.ndarray) -> np.ndarray:
    """Find the series whose device time is known, and is above its usual by more than its noise and `min_effect`."""
    threshold = np.maximum(min_effect, c.DEVICE_RISE_SDS * np.sqrt(state.device_variance))
    return (state.usual_device != 0) & (np.log(evidence.device_time) - state.usual_device > threshold)


def _learn_device(state: SeriesState, evidence: Evidence, moved: np.ndarray) -> None:
    """Add tonight's device time to its running mean, which starts anew where the level `moved`, and to its variance."""
    series = np.flatnonzero(evidence.device_time > 0)
    if not series.size:
        return
    offset = np.log(evidence.device_time[series]) - state.usual_device[series]
    starts_anew = moved[series] | (state.usual_device[series] == 0)
    weight = np.where(starts_anew, 1, 1 / np.minimum(state.level_age[series], c.USUAL_DEVICE_NIGHTS))
    state.usual_device[series] += weight * offset

    variance = state.device_variance[series]
    square = np.minimum(offset**2, c.VARIANCE_CLIP * variance + c.VARIANCE_ALLOWANCE)
    weight = ~starts_anew / np.clip(state.nights[series] - 1, 1, c.HORIZON)
    state.device_variance[series] += weight * (square - variance)
