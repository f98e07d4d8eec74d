"""The sequential test of an A/B: when pairs of launches have said enough. It has no clock and no I/O.

Pair i gives the log ratio of its mean steps, d_i = log(mean b / mean a), and the standard error e_i that the scatter
within its two launches implies. Means are used so that a stall in every tenth step counts, as it does in throughput.

After n pairs, the estimate is exp(mean d). Its interval is a paired t interval, exp(mean d ± w), where

    w = max( t(n - 1, a_n) * sd(d),  t(4n, a_n) * rms(e) ) / sqrt(n)

The second term is a floor: a few pairs that happen to agree cannot know more than their own steps allow.

The test looks after every pair, so each look gets a smaller error rate a_n than the 5% that all of them have together.
That is a repeated confidence interval, as in a group-sequential design. The a_n are not derived from a spending
function: the tests check by simulation that they hold the overall rate.

"Slower" and "faster" need an interval that excludes 1 and an estimate beyond the threshold. "Same" is a test of
equivalence: the whole interval lies within the threshold.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pipeline.measure.stopping import ALPHA, BATCHES, error_of_mean, t_quantile, variance

Verdict = Literal["faster", "slower", "same", "undecided"]

FEWEST_PAIRS, MOST_PAIRS = 3, 100
_DEGREES_A_PAIR = BATCHES // 2  # of freedom in one pair's own error; short launches have fewer than BATCHES batches
_WIDEST = 100  # on the log scale, so that exp() cannot overflow


def alpha_at(pairs: int) -> float:
    """The error rate a_n of one look. Successive looks share most of their data, so these may sum to over ALPHA."""
    if pairs <= FEWEST_PAIRS:
        return ALPHA / 10
    return ALPHA / 4 * min(1, math.sqrt(10 / pairs))


@dataclass
class PairedSamples:
    """The pairs so far, and what follows from them."""

    threshold: float  # a smaller change is nobody's concern
    logs: list[float] = field(default_factory=list)  # d_i
    errors: list[float] = field(default_factory=list)  # e_i

    def add(self, a: Sequence[float], b: Sequence[float], paired: bool = True) -> None:
        """Add the seconds a step of one pair of launches. If `paired`, a[i] and b[i] are neighbouring turns."""
        mean_a, mean_b = statistics.fmean(a), statistics.fmean(b)
        self.logs.append(math.log(mean_b / mean_a))
        if paired:
            # The ratio, linearised by the delta method. A load that both turns of a couple met cancels out.
            linearised = [1 + step_b / mean_b - step_a / mean_a for step_a, step_b in zip(a, b, strict=True)]
            self.errors.append(error_of_mean(linearised))
        else:
            self.errors.append(math.hypot(error_of_mean(a), error_of_mean(b)))

    @property
    def ratio(self) -> float | None:
        """B's mean step over A's: the geometric mean over the pairs."""
        return math.exp(statistics.fmean(self.logs)) if self.logs else None

    @property
    def interval(self) -> tuple[float, float] | None:
        pairs = len(self.logs)
        if pairs < 2:
            return None
        alpha = alpha_at(pairs)
        rms_error = math.hypot(*self.errors) / math.sqrt(pairs)
        between_pairs = t_quantile(pairs - 1, alpha) * math.sqrt(variance(self.logs))
        within_pairs = t_quantile(pairs * _DEGREES_A_PAIR, alpha) * rms_error
        half_width = min(max(between_pairs, within_pairs) / math.sqrt(pairs), _WIDEST)
        centre = statistics.fmean(self.logs)
        return math.exp(centre - half_width), math.exp(centre + half_width)

    @property
    def enough(self) -> bool:
        pairs = len(self.logs)
        return pairs >= MOST_PAIRS or (pairs >= FEWEST_PAIRS and self.verdict != "undecided")

    @property
    def verdict(self) -> Verdict:
        ratio, interval = self.ratio, self.interval
        if not interval or not ratio:
            return "undecided"
        low, high = interval
        margin = 1 + self.threshold
        if low > 1 and ratio > margin:
            return "slower"
        if high < 1 and ratio < 1 / margin:
            return "faster"
        if 1 / margin <= low and high <= margin:
            return "same"
        return "undecided"
