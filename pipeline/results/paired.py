"""What pairs of launches say about two sides. `detect.paired_estimate` has the model, and `detect.paired` the test."""

import math
from enum import StrEnum, auto

from pipeline.results.base import Document

# The risk, on each side, of the interval that people are shown.
INTERVAL_RISK = 0.025
# A margin of a thousandfold says "unknown" as well as any wider one, and its exponential does not overflow.
WIDEST_MARGIN = math.log(1000)


class Pair(Document):
    """One launch of each side, taking turns."""

    log_ratio: float  # of the candidate's mean step over the baseline's; of any metric, a loss is positive
    error: float = 0  # its standard error from the pair's own turns; 0 where a launch is a single reading
    interpreters: str = ""  # equal for the pairs of one round; empty where both sides share an interpreter


class PairNoise(Document):
    """What earlier nights say about sigma. The default is a weak guess: the s.d. of eager BERT-base on a quiet host."""

    sd: float = 0.015
    degrees: float = 2  # of freedom: how many pairs this is worth


class Estimate(Document):
    """The change as a log ratio, with a Student's t distribution around it."""

    log_ratio: float
    error: float  # the standard error
    degrees: float  # of freedom
    pairs: int
    rounds: int  # that speak for it: each round that was set aside as a freak cancels one that was kept

    def margin(self, risk: float) -> float:
        """Return the distance beyond which the true change lies, on one side, with this probability."""
        from scipy.special import stdtrit  # It is slow to import, and most commands have no use for it.

        return min(float(stdtrit(self.degrees, 1 - risk)) * self.error, WIDEST_MARGIN)

    @property
    def ratio(self) -> float:
        return math.exp(self.log_ratio)

    @property
    def low(self) -> float:
        return math.exp(self.log_ratio - self.margin(INTERVAL_RISK))

    @property
    def high(self) -> float:
        """The bound that a pass states: the candidate is not slower than this ratio."""
        return math.exp(self.log_ratio + self.margin(INTERVAL_RISK))

    def beyond(self, earlier: "Estimate") -> "Estimate":
        """Return the further change since an earlier estimate against the same baseline."""
        return self.but(log_ratio=self.log_ratio - earlier.log_ratio, error=math.hypot(self.error, earlier.error))


class Answer(StrEnum):
    CLEARED = "cleared"  # no loss that matters; after a known loss, this is its recovery
    SLOWER = "slower"  # a proven loss; after a known loss, a further one
    FASTER = "faster"  # a proven gain
    STILL_SLOWER = "still_slower"  # the known loss is still there, and no larger
    OPEN = "open"  # more pairs are needed


class PairedChange(Document):
    """What the pairs say about one metric. A ratio above 1 is a loss, whichever way the metric is better."""

    answer: Answer
    estimate: Estimate  # from tonight's pairs, and from earlier nights' of the same two sides
    pairs: list[Pair]  # all of those, with tonight's last
    noise: PairNoise  # to remember, with tonight's pairs learned
    threshold: float  # the log ratio beyond which this much evidence shows a loss
    is_suspicious: bool = False  # the answer is open and points at a loss, which is no pass
    is_resolved: bool = False  # a loss of `min_change` itself is ruled out, so later nights need add no pairs
    is_follow_up: bool = False  # an earlier night asked the same of this software, but for files that it never reads


class OutputsChange(StrEnum):
    """How a candidate's outputs compare with its baseline's."""

    SAME = auto()
    CHANGED = auto()
    RANDOM = auto()  # the baseline's repeat from launch to launch, and the candidate's do not
    VANISHED = auto()  # the baseline's repeat, and the candidate has none
    UNCHECKED = auto()  # the baseline has none that repeat, or the sides do different work

    @property
    def is_regression(self) -> bool:
        return self not in (OutputsChange.SAME, OutputsChange.UNCHECKED)
