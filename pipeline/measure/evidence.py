"""From pairs of launches to a paired test of each metric, and when they have said enough. It has no clock and no I/O.

Speed is asked about until its test is finished. Any other metric gets further pairs only while it points at a loss, as
a noisy one, such as a tail latency, could otherwise take the whole night to clear.
"""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.detect.paired import NIGHTLY_RISK, REPORTED_SHARE, PairedTest, Question, loss_threshold
from pipeline.detect.paired_estimate import LEAST_NOISE, MOST_PRIOR_DEGREES, learn_noise
from pipeline.measure.stopping import FEWEST_PAIRS
from pipeline.results import (
    MEAN_STEP,
    SPEED,
    Answer,
    Estimate,
    Metric,
    OutputsChange,
    Pair,
    PairedChange,
    PairNoise,
    Repeatability,
    Result,
    same_outputs,
)
from pipeline.results.paired import WIDEST_MARGIN

# A metric other than speed points at a loss when no loss is this unlikely, on one side.
SUSPICION_RISK = 0.05
# A change of speed is obvious if it is this many times `min_change`, and this many of each pair's standard errors.
_OBVIOUS_MIN_CHANGES, OBVIOUS_ERRORS = 10, 10
# A single reading carries no error of its own, so until a night has learned its noise the default counts for little.
_UNKNOWN_NOISE = PairNoise(degrees=0.5)
# A metric that repeats exactly, such as an accuracy or a GPU's memory, needs no more than the fewest pairs.
_NO_NOISE = PairNoise(sd=1e-6, degrees=MOST_PRIOR_DEGREES)


@dataclass(frozen=True)
class MeasuredPair:
    """One launch of each side."""

    a: Result
    b: Result
    speed: Pair  # of the mean steps
    items_ratio: float = 1  # the items of B's step over those of A's
    took_turns: bool = True
    is_rerun: bool = False  # a further run against the servers of the pair before it
    tells_speed: bool = True  # false for two launches that took no turns, among others that did


@dataclass(frozen=True)
class Terms:
    """What is asked of the pairs, and what is known beforehand. The defaults are a night's; tables are by metric."""

    min_change_of: Callable[[str], float]
    risk: float = NIGHTLY_RISK
    reported_share: float = REPORTED_SHARE
    per_item: bool = True
    all_metrics: bool = True  # a loss of any judged metric is worth further pairs
    wanted: frozenset[str] = frozenset()  # metrics that every pair must measure, though that costs more
    clears_within_min_change: bool = False  # the stated bound must be under `min_change` before speed is cleared
    useless_ratio: float = math.inf  # once B's step is shown to be over this many times A's, nothing more is asked
    noise: Mapping[str, PairNoise] = field(default_factory=dict)
    known_losses: Mapping[str, Estimate] = field(default_factory=dict)
    carried: Mapping[str, float] = field(default_factory=dict)
    earlier: Mapping[str, list[Pair]] = field(default_factory=dict)
    is_follow_up: bool = False  # an earlier night left this question open, whether or not its pairs still count


class Evidence:
    """The pairs of one A/B so far, and what follows from them."""

    def __init__(self, terms: Terms, pairs: Sequence[MeasuredPair] = ()) -> None:
        self.pairs = list(pairs)
        self._terms = terms
        judged = {name: metric for each in self.pairs for name, metric in each.b.metrics.items() if metric.better}
        readings = {name: self._pairs_of(name, metric) for name, metric in judged.items() if name != SPEED}
        readings[SPEED] = self._pairs_of_speed()
        self._tests = {name: self._test(name, found) for name, found in readings.items() if found}

    @property
    def speed(self) -> Estimate | None:
        return self._tests[SPEED].change if self._tests else None

    @property
    def is_finished(self) -> bool:
        if len(self.pairs) < FEWEST_PAIRS:
            return False
        return self.is_useless or (self._is_speed_settled and not self.doubtful)

    @property
    def is_useless(self) -> bool:
        """Whether B is too slow for whoever asked, be it slower than A or not. One round may be a freak layout."""
        return self.speed is not None and self.speed.rounds > 1 and self.speed.low > self._terms.useless_ratio

    @property
    def _is_speed_settled(self) -> bool:
        return self._tests[SPEED].is_finished and self._answer(SPEED) is not Answer.OPEN

    @property
    def is_suspicious(self) -> bool:
        """Whether to stop now would leave a likely loss undecided."""
        return any(self._is_suspicious(name) for name in (SPEED, *self.doubtful) if name in self._tests)

    @property
    def is_obvious(self) -> bool:
        """Whether every pair so far shows so large a change of speed that further ones only have to repeat it."""
        if SPEED not in self._tests:
            return False
        test = self._tests[SPEED]
        known = test.question.known_loss.log_ratio if test.question.known_loss else 0
        least = math.log1p(_OBVIOUS_MIN_CHANGES * test.question.min_change)
        return any(
            all(sign * (pair.log_ratio - known) >= max(least, OBVIOUS_ERRORS * pair.error) for pair in test.tonight)
            for sign in (1, -1)
        )

    @property
    def doubtful(self) -> set[str]:
        """The metrics other than speed that further pairs should measure."""
        if not self._terms.all_metrics:
            return set()
        return {name for name in self._tests if name != SPEED and self._is_doubtful(name)}

    @property
    def needs_new_interpreters(self) -> bool:
        if not self.pairs:
            return False
        unfinished = self.doubtful if self._is_speed_settled else {SPEED, *self.doubtful}
        return any(self._tests[name].needs_new_interpreters for name in unfinished)

    def changes(self) -> dict[str, PairedChange]:
        """What the pairs say of each metric. One that looked worse once, and never came again, is left to history."""
        return {
            name: self._change(name, test)
            for name, test in self._tests.items()
            if name == SPEED or self._comes_again(name) or not _looks_worse_at_first(test)
        }

    def _change(self, name: str, test: PairedTest) -> PairedChange:
        assert test.change
        return PairedChange(
            answer=self._answer(name),
            estimate=test.change,
            pairs=test.earlier + test.tonight,
            noise=learn_noise(test.noise, test.tonight),
            threshold=loss_threshold(test.change, test.question),
            is_suspicious=self._is_suspicious(name),
            is_resolved=test.is_resolved,
            is_follow_up=self._terms.is_follow_up,
        )

    def _answer(self, name: str) -> Answer:
        test = self._tests[name]
        if name == SPEED and self._terms.clears_within_min_change and test.answer is Answer.CLEARED:
            assert test.change
            return Answer.CLEARED if test.change.high <= 1 + test.question.min_change else Answer.OPEN
        return test.answer

    def _is_suspicious(self, name: str) -> bool:
        test = self._tests[name]
        if name == SPEED or not test.is_suspicious:
            return test.is_suspicious
        further = _beyond_known_loss(test)
        return not self._restates_speed(name) and further.log_ratio > further.margin(SUSPICION_RISK)

    def _is_doubtful(self, name: str) -> bool:
        test = self._tests[name]
        if test.answer is not Answer.OPEN or self._restates_speed(name) or not self._comes_again(name):
            return False
        return bool(test.question.known_loss) or _looks_worse_at_first(test) or self._is_suspicious(name)

    def _comes_again(self, name: str) -> bool:
        """Whether the latest launches measured it. Asking brings a setup or a profile again, but no cold compile."""
        latest = next(pair for pair in reversed(self.pairs) if not pair.is_rerun)
        return name in latest.a.metrics and name in latest.b.metrics

    def _restates_speed(self, name: str) -> bool:
        """Whether the test of speed speaks for this metric too."""
        reported = self.pairs[0].b.metrics
        if SPEED not in reported or not reported[SPEED].better:  # A command's own metrics are judged in its place.
            return False
        is_explained = name in reported and _is_timing(reported[name]) and self._tests[SPEED].answer is Answer.SLOWER
        return name == "step_time" or is_explained

    def _test(self, name: str, pairs: list[Pair]) -> PairedTest:
        terms = self._terms
        pairs = [pair.but(log_ratio=pair.log_ratio + terms.carried.get(name, 0)) for pair in pairs]
        earlier = list(terms.earlier.get(name, []))
        question = Question(self._min_change(name), terms.known_losses.get(name), terms.risk, terms.reported_share)
        test = PairedTest(question, _prior_noise(terms.noise.get(name), earlier + pairs), earlier, pairs[:-1])
        test.add(pairs[-1])
        return test

    def _min_change(self, name: str) -> float:
        """The metric's `min_change`, or its floor as a share of the baseline's value if that is more."""
        min_change = self._terms.min_change_of(name)
        baselines = [pair.a for pair in self.pairs if name in pair.a.metrics]
        if not baselines or not (floor := baselines[0].metrics[name].floor):
            return min_change
        usual = statistics.median(abs(baseline.readings(name)[0]) for baseline in baselines)
        return max(min_change, floor / usual / self._terms.reported_share) if usual else min_change

    def _pairs_of_speed(self) -> list[Pair]:
        return [self._per_item(pair, pair.speed) for pair in self._pairs_that_tell_speed()]

    def _pairs_that_tell_speed(self) -> list[MeasuredPair]:
        return [pair for pair in self.pairs if pair.tells_speed] or self.pairs

    def _per_item(self, measured: MeasuredPair, pair: Pair) -> Pair:
        return pair.but(log_ratio=pair.log_ratio - math.log(measured.items_ratio)) if self._terms.per_item else pair

    def _pairs_of(self, name: str, metric: Metric) -> list[Pair]:
        is_of_a_step = name in ("step_time", MEAN_STEP)
        pairs = []
        for measured in self._pairs_that_tell_speed() if is_of_a_step else self.pairs:
            before, after = measured.a.value(name), measured.b.value(name)
            if before is None or after is None or measured.a.metrics[name].unit != metric.unit:
                continue
            # An interpreter's layout changes how fast it runs, and not what it computes or allocates.
            interpreters = measured.speed.interpreters if _is_timing(metric) and name != "device_time" else ""
            pair = Pair(log_ratio=log_loss(before, after, metric), interpreters=interpreters)
            pairs.append(self._per_item(measured, pair) if is_of_a_step or name == "device_time" else pair)
        return pairs


def log_loss(before: float, after: float, metric: Metric) -> float:
    """The log ratio of two readings, positive where the second is worse. A change from or through zero is huge."""
    if before == after:
        return 0
    size = abs(math.log(after / before)) if before * after > 0 else WIDEST_MARGIN
    is_worse = (after > before) == (metric.better == "lower")
    return size if is_worse else -size


def outputs_change(a: Result, b: Result) -> OutputsChange:
    if a.repeatability is not Repeatability.REPEATABLE:
        return OutputsChange.UNCHECKED
    if b.repeatability is Repeatability.NO_OUTPUTS:
        return OutputsChange.VANISHED
    if b.repeatability is not Repeatability.REPEATABLE:
        return OutputsChange.RANDOM
    are_same = same_outputs(a.fingerprint, b.fingerprint, max(a.tolerance, b.tolerance))
    return OutputsChange.SAME if are_same else OutputsChange.CHANGED


def _prior_noise(remembered: PairNoise | None, pairs: list[Pair]) -> PairNoise:
    repeats_exactly = len(pairs) > 1 and len({(pair.log_ratio, pair.error) for pair in pairs}) == 1
    if repeats_exactly and (remembered is None or remembered.sd <= LEAST_NOISE):
        return _NO_NOISE
    return remembered or (PairNoise() if any(pair.error for pair in pairs) else _UNKNOWN_NOISE)


def _looks_worse_at_first(test: PairedTest) -> bool:
    """Whether a metric looks worse, on too few pairs to say anything. Some come only once unless they are asked for."""
    return len(test.tonight) < FEWEST_PAIRS and _beyond_known_loss(test).log_ratio > test.question.min_effect


def _beyond_known_loss(test: PairedTest) -> Estimate:
    assert test.change
    return test.change.beyond(test.question.known_loss) if test.question.known_loss else test.change


def _is_timing(metric: Metric) -> bool:
    return metric.unit == "s" or metric.unit.endswith("/s")
