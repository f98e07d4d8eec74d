"""Estimates the change between two sides from pairs of launches that took turns.

The model is a one-way random-effects model of the log ratio of the two sides' mean steps. For pair j of round r,

    y[r, j] = delta + u[r] + e[r, j],    u ~ N(0, tau^2),    e ~ N(0, sigma^2).

`delta` is the true change, and a loss is positive. `e` is the host's noise that taking turns did not cancel. A round is
the pairs that were forked from the same two interpreters, and `u` is the difference in speed between their random
layouts in memory. Sides that share one interpreter have no `u`, so each of their pairs is a round of its own.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from pipeline.results import Estimate, Pair, PairNoise

# tau over sigma. Eager BERT-base on a quiet H100 host gave 0.7% over 1.2 to 1.4%.
LAYOUT_SHARE = 0.5
# A round that lies this many of its own standard errors from the median of the rounds had a freak layout.
OUTLIER_ERRORS = 5
# Earlier nights count for no more than this many pairs, since tonight's host may be noisier than theirs.
MOST_PRIOR_DEGREES = 8
# The remembered noise stays above this, or pairs that happen to be equal would leave no error at all.
LEAST_NOISE = 0.001
# The weight of one night in the remembered noise, once there are enough nights.
NOISE_LEARNING_RATE = 0.2


def estimate(pairs: Sequence[Pair], prior: PairNoise) -> Estimate:
    """Estimate delta as the weighted mean of the rounds, as a random-effects meta-analysis does."""
    all_rounds = _rounds(pairs)
    rounds = _without_outliers(all_rounds, prior)
    set_aside = len(all_rounds) - len(rounds)
    noise = _pair_noise(rounds, prior)
    means = [_mean(one_round) for one_round in rounds]
    weights = [1 / _variance_of_mean(one_round, noise) for one_round in rounds]
    delta = statistics.fmean(means, weights)

    # Rounds that disagree more than the model allows widen the error (the modified Hartung-Knapp adjustment).
    cochrans_q = sum(weight * (mean - delta) ** 2 for weight, mean in zip(weights, means, strict=True))
    overdispersion = max(1, cochrans_q / max(len(rounds) - 1, 1))
    return Estimate(
        log_ratio=delta,
        error=math.sqrt(overdispersion / sum(weights)),
        degrees=noise.degrees,
        pairs=sum(map(len, rounds)),
        rounds=len(rounds) - set_aside,
    )


def learn_noise(prior: PairNoise, pairs: Sequence[Pair]) -> PairNoise:
    """Add one night's pairs to the remembered noise. One wild night moves this running mean of logs little."""
    rounds = _without_outliers(_rounds(pairs), prior)
    tonight = _pair_noise(rounds, PairNoise(sd=prior.sd, degrees=0.5))
    new_degrees = sum(map(len, rounds)) - 1
    rate = max(NOISE_LEARNING_RATE, new_degrees / (new_degrees + prior.degrees**2))
    return PairNoise(
        sd=max(prior.sd * (tonight.sd / prior.sd) ** rate, LEAST_NOISE),
        degrees=min(prior.degrees + new_degrees, MOST_PRIOR_DEGREES),
    )


def _rounds(pairs: Sequence[Pair]) -> list[list[Pair]]:
    rounds: dict[str | int, list[Pair]] = defaultdict(list)
    for position, pair in enumerate(pairs):
        rounds[pair.interpreters or position].append(pair)
    return list(rounds.values())


def _without_outliers(rounds: list[list[Pair]], prior: PairNoise) -> list[list[Pair]]:
    """Set aside the rounds whose layout was a freak, judged by the majority that lies nearest to the median."""
    middle = statistics.median(map(_mean, rounds))
    by_distance = sorted(rounds, key=lambda one_round: abs(_mean(one_round) - middle))
    majority, others = by_distance[: len(rounds) // 2 + 1], by_distance[len(rounds) // 2 + 1 :]
    noise = _pair_noise(majority, prior)

    def is_freak(one_round: list[Pair]) -> bool:
        error = math.sqrt(_variance_of_mean(one_round, noise))
        return bool(one_round[0].interpreters) and abs(_mean(one_round) - middle) > OUTLIER_ERRORS * error

    return majority + [one_round for one_round in others if not is_freak(one_round)]


def _pair_noise(rounds: list[list[Pair]], prior: PairNoise) -> PairNoise:
    """Return sigma as its conjugate (scaled inverse chi-squared) posterior has it."""
    pairs = [pair for one_round in rounds for pair in one_round]
    # The turns within each pair show at once when tonight's host is noisier than earlier nights' were. The prior
    # is then raised to their level, and is trusted that much less.
    within_pairs = statistics.fmean(pair.error**2 for pair in pairs)
    prior_variance = max(prior.sd**2, within_pairs)
    prior_degrees = prior.degrees * prior.sd**2 / prior_variance
    mean = _mean(pairs)
    squares = sum((pair.log_ratio - mean) ** 2 for pair in pairs)
    degrees = prior_degrees + len(pairs) - 1
    return PairNoise(sd=math.sqrt((prior_degrees * prior_variance + squares) / degrees), degrees=degrees)


def _variance_of_mean(one_round: list[Pair], noise: PairNoise) -> float:
    layout_variance = (LAYOUT_SHARE * noise.sd) ** 2 if one_round[0].interpreters else 0
    return layout_variance + noise.sd**2 / len(one_round)


def _mean(pairs: list[Pair]) -> float:
    return statistics.fmean(pair.log_ratio for pair in pairs)
