"""Decides, pair after pair, whether a candidate is slower than its baseline. `paired_estimate` has the model.

The test is sequential, one-sided and lopsided. Clearing a change is the usual outcome and takes little evidence, while
calling it slower wakes someone and takes a great deal. `benchmarks/paired_nights.py` measures the error rates that the
constants below give, with the repeated looks included. The risks were chosen by trial on that replay.
"""

import math
from dataclasses import dataclass, field

from pipeline.detect.paired_estimate import LAYOUT_SHARE, estimate
from pipeline.results import Answer, Estimate, Pair, PairNoise
from pipeline.results.paired import INTERVAL_RISK

# A change is cleared for tonight once a loss of this many times `min_change` is ruled out: 3% by default.
FIRST_NIGHT_MARGIN = 1.5
# A loss counts from this share of `min_change`, or one of exactly that size would be missed on every other night.
REPORTED_SHARE = 0.9

# The one-sided risks at each look.
CLEARING_RISK = 0.01
NIGHTLY_RISK = 2e-5  # On a quiet host it keeps 200 cases under one false incident in three months.
GAIN_RISK = 1e-3  # A false gain only moves the baseline to software that is as fast, so it may be commoner.

# A proof leans less on earlier nights' noise than a clearing does: a host that has just become busy has heavy tails.
PRIOR_DEGREES_IN_A_PROOF = 3

# One pair has no spread. A measurement takes more than the test needs: see `measure.FEWEST_PAIRS`.
FEWEST_PAIRS_TO_ANSWER = 2
# One layout in thirty ran a tight loop 18% slower, so two rounds could agree by chance about once in a thousand.
FEWEST_ROUNDS_TO_PROVE = 3
# From here on, a round's error is more its layout's than its pairs', so new interpreters are the better buy.
PAIRS_A_ROUND = round(1 / LAYOUT_SHARE**2)
# Software that is cleared, but not down to `min_change`, gets this many more pairs on each of this many later nights.
FOLLOW_UP_PAIRS, FOLLOW_UP_NIGHTS = 16, 4


@dataclass(frozen=True)
class Question:
    """What the pairs are to settle. The defaults are a night's."""

    min_change: float
    known_loss: Estimate | None = None  # what an open incident has already proven against this baseline
    risk: float = NIGHTLY_RISK  # of calling identical sides slower, at one look
    reported_share: float = REPORTED_SHARE

    @property
    def min_effect(self) -> float:
        """The smallest log ratio that is reported."""
        return math.log1p(self.reported_share * self.min_change)

    @property
    def ruled_out(self) -> float:
        """The ratio that a bound must be under for the change to be cleared."""
        return 1 + FIRST_NIGHT_MARGIN * self.min_change


@dataclass
class PairedTest:
    """One night's test. Add pairs until it `is_finished` or the time is up, and then read its `answer`."""

    question: Question
    noise: PairNoise = field(default_factory=PairNoise)
    earlier: list[Pair] = field(default_factory=list)  # of the same two sides, from earlier nights
    tonight: list[Pair] = field(default_factory=list)
    change: Estimate | None = None  # from all of those pairs; None until tonight has one

    def add(self, pair: Pair) -> None:
        self.tonight.append(pair)
        self.change = estimate(self.earlier + self.tonight, self.noise)

    @property
    def answer(self) -> Answer:
        if self.change is None or self.change.pairs < FEWEST_PAIRS_TO_ANSWER:
            return Answer.OPEN
        if self.question.known_loss:
            return _answer_after_loss(self.change, self.question, self.question.known_loss)
        return _answer(self.change, self.question)

    @property
    def is_finished(self) -> bool:
        if self.answer is Answer.OPEN or len(self.tonight) < FEWEST_PAIRS_TO_ANSWER:
            return False
        is_follow_up = bool(self.earlier) and self.answer is Answer.CLEARED and not self.is_resolved
        return not is_follow_up or len(self.tonight) >= FOLLOW_UP_PAIRS

    @property
    def is_resolved(self) -> bool:
        """Whether a loss of `min_change` itself is ruled out, so that later nights need not add to the evidence."""
        return self.change is not None and _rules_out(self.change, 1 + self.question.min_change)

    @property
    def is_suspicious(self) -> bool:
        """Whether an answer that is still open points at a loss. If the time is up, that is no pass."""
        return self.change is not None and self.answer is Answer.OPEN and _points_at_loss(self.change, self.question)

    @property
    def needs_new_interpreters(self) -> bool:
        """Whether the next pair should start a new round."""
        if self.change is None or not (latest := self.tonight[-1].interpreters):
            return False
        pairs_in_round = sum(pair.interpreters == latest for pair in self.tonight)
        is_clear_difference = abs(self.change.log_ratio) > max(
            self.question.min_effect, self.change.margin(INTERVAL_RISK)
        )
        # A clear difference lacks only the rounds that show that it is not the layouts'.
        return pairs_in_round >= (FEWEST_PAIRS_TO_ANSWER if is_clear_difference else PAIRS_A_ROUND)


def loss_threshold(change: Estimate, question: Question) -> float:
    """Return the log ratio beyond which this much evidence shows a loss."""
    degrees = min(change.degrees, change.pairs - 1 + PRIOR_DEGREES_IN_A_PROOF)
    return max(question.min_effect, change.but(degrees=degrees).margin(question.risk))


def _answer(change: Estimate, question: Question) -> Answer:
    if _proves_loss(change, question):
        return Answer.SLOWER
    if _proves_gain(change, question):
        return Answer.FASTER
    # An apparent gain is followed up too: it may be a slow layout on the baseline's side that hides a loss.
    is_small = -math.log1p(question.min_change) < change.log_ratio < question.min_effect
    return Answer.CLEARED if is_small and _rules_out(change, question.ruled_out) else Answer.OPEN


def _answer_after_loss(change: Estimate, question: Question, known_loss: Estimate) -> Answer:
    """Recovery takes more evidence than clearing does, or an incident near `min_change` would come and go."""
    if _proves_loss(change.beyond(known_loss), question):
        return Answer.SLOWER
    if _proves_gain(change, question):
        return Answer.FASTER
    if change.log_ratio < question.min_effect / 2:
        has_recovered = change.rounds > 1 and _rules_out(change, 1 + question.min_change)
        return Answer.CLEARED if has_recovered else Answer.OPEN
    # The known loss has an error that no further pair can shrink, so only tonight's is held against it.
    is_no_larger = change.high < known_loss.ratio * question.ruled_out and not _points_at_loss(change, question)
    return Answer.STILL_SLOWER if change.low > 1 and is_no_larger else Answer.OPEN


def _rules_out(change: Estimate, ratio: float) -> bool:
    return change.pairs >= FEWEST_PAIRS_TO_ANSWER and change.log_ratio + change.margin(CLEARING_RISK) < math.log(ratio)


def _points_at_loss(change: Estimate, question: Question) -> bool:
    further = change.beyond(question.known_loss) if question.known_loss else change
    return further.log_ratio > max(question.min_effect, further.error)


def _proves_loss(change: Estimate, question: Question) -> bool:
    return change.rounds >= FEWEST_ROUNDS_TO_PROVE and change.log_ratio > loss_threshold(change, question)


def _proves_gain(change: Estimate, question: Question) -> bool:
    threshold = max(math.log1p(question.min_change), change.margin(max(GAIN_RISK, question.risk)))
    return change.rounds >= FEWEST_ROUNDS_TO_PROVE and -change.log_ratio > threshold
