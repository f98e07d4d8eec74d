"""When pairs of launches have said enough. It is looked at after every pair, and allows for that."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pipeline.measure.stopping import BATCHES, error_of_mean, student, variance

Verdict = Literal["faster", "slower", "same", "undecided"]

RISK = 0.05  # of an interval ever missing the truth, over all the looks together
FEWEST_PAIRS, MOST_PAIRS = 3, 100


def risk_at(pairs: int) -> float:
    """The share of RISK for one look. Successive looks are much alike, so the shares may sum to more than it."""
    return RISK / 10 if pairs <= 3 else RISK / 4 * min(1, math.sqrt(10 / pairs))


@dataclass
class PairedSamples:
    """The ratio is of mean steps, so that a stall in every tenth step counts, as it does in throughput."""

    threshold: float  # a smaller change is nobody's concern
    logs: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)

    def add(self, a: Sequence[float], b: Sequence[float], paired: bool = True) -> None:
        """The seconds a step of one pair of launches: turn by turn if `paired`."""
        mean_a, mean_b = statistics.fmean(a), statistics.fmean(b)
        self.logs.append(math.log(mean_b / mean_a))
        if paired:
            self.errors.append(error_of_mean([1 + y / mean_b - x / mean_a for x, y in zip(a, b, strict=True)]))
        else:
            self.errors.append(math.hypot(error_of_mean(a), error_of_mean(b)))

    @property
    def ratio(self) -> float | None:
        return math.exp(statistics.fmean(self.logs)) if self.logs else None

    @property
    def interval(self) -> tuple[float, float] | None:
        if (pairs := len(self.logs)) < 2:
            return None
        middle = statistics.fmean(self.logs)
        between = student(pairs - 1, risk_at(pairs)) * math.sqrt(variance(self.logs))
        # Pairs that happen to agree cannot know more than their own turns allow.
        within = student(pairs * BATCHES // 2, risk_at(pairs)) * math.hypot(*self.errors) / math.sqrt(pairs)
        width = min(max(between, within) / math.sqrt(pairs), 100)
        return math.exp(middle - width), math.exp(middle + width)

    @property
    def enough(self) -> bool:
        pairs = len(self.logs)
        return pairs >= MOST_PAIRS or (pairs >= FEWEST_PAIRS and self.verdict != "undecided")

    @property
    def verdict(self) -> Verdict:
        if not self.interval or not self.ratio:
            return "undecided"
        (low, high), margin = self.interval, 1 + self.threshold
        if low > 1 and self.ratio > margin:
            return "slower"
        if high < 1 and self.ratio < 1 / margin:
            return "faster"
        return "same" if 1 / margin <= low and high <= margin else "undecided"
