"""Run the A/Bs of one explanation within its budget, and say how its bisection ended."""

import logging
import math
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from pipeline.explain import bisection, wording
from pipeline.explain.bisection import BisectionResult, Ending
from pipeline.explain.documents import Culprit, Probe
from pipeline.explain.effects import SPEED, Effect, effect_in, has_timed_out
from pipeline.explain.steps import Step
from pipeline.formatting import count, rough_time
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import Side
from pipeline.measure import compare
from pipeline.results import Comparison, Result, State, new_id, now
from pipeline.results.metrics import COLD_COMPILE_METRICS
from pipeline.suite import Case

log = logging.getLogger(__name__)

_ANY_SPEED = 0.5  # a threshold that ends an A/B after its fewest launches, where step time is not the question
# An A/B may take this many of the case's timeouts. A side that hangs then meets its own limit, and so is known.
_TIMEOUTS_AN_AB = 2
_LEAST_PATIENCE = 30  # seconds; a framework and a model can take that long to load


class Finding(NamedTuple):
    culprit: Culprit | None
    sentence: str  # on how the search ended
    what_changed: str
    probes: list[Probe]
    check: Comparison | None  # the A/B that showed the loss for the fewest changes


@dataclass
class Search:
    case: Case
    metric: str
    budget: float
    deadline: datetime | None
    servers: Servers  # for all its A/Bs
    spent: float = 0

    def control(self, good: Side, bad: Side) -> Comparison:
        log.info("%s: the bad software (B) against the good (A)", self.case.name)
        return self._take_turns(good, bad, self.case.min_change)

    def probe(self, a: Side, b: Side, control: Comparison) -> Comparison:
        """An A/B that only has to tell the control run's loss from none."""
        regression = effect_in(control, self.metric)
        assert regression  # or the software would not have been blamed
        # One state that will not settle must leave time for the others. The last A/B checks them all.
        most = max(self.budget / 4, 2 * control.gpu_seconds)
        like = control.b if control.b.launches else None
        return self._take_turns(a, b, math.sqrt(regression.ratio) - 1, most, repeat=False, like=like)

    def _take_turns(
        self,
        a: Side,
        b: Side,
        threshold: float,
        most: float = math.inf,
        repeat: bool = True,
        like: Result | None = None,
    ) -> Comparison:
        budget = min(self.budget - self.spent, _TIMEOUTS_AN_AB * self.case.timeout, most)
        is_speed = self.metric in SPEED
        if not is_speed:
            b = _asking_about(b, self.metric, threshold)
        if self.metric in COLD_COMPILE_METRICS:
            a, b = (replace(side, cache=new_id()) for side in (a, b))
        found = compare(
            a,
            b,
            budget=budget,
            threshold=threshold if is_speed else _ANY_SPEED,
            deadline=self.deadline if budget > 0 else now(),
            servers=self.servers,
            repeat=repeat,
            like=like,
            all_metrics=not is_speed,
            wanted=() if is_speed else (self.metric,),
        )
        self.spent += found.gpu_seconds
        return found

    def _patience(self, changes: int) -> float:
        """Seconds to wait for a state that may hang, so that the budget lasts for the search and its last A/B."""
        for_the_search = self.budget - self.spent - self.case.timeout
        return min(max(for_the_search / (math.log2(changes) + 1), _LEAST_PATIENCE), self.case.timeout)

    def _outlook(self, costs: list[float], changes: int, control: Comparison) -> str:
        """Say how far the search has come, from the seconds that its A/Bs have taken."""
        asked = len(costs)
        # Each A/B halves the changes, and a last one checks the culprit.
        expected = max(math.ceil(math.log2(changes)) + 1, asked + 1)
        seconds_of_one = sum(costs) / asked if asked else control.gpu_seconds
        seconds_left = min((expected - asked) * seconds_of_one, self.budget - self.spent)
        return f"step {asked + 1} of about {expected}, with about {rough_time(seconds_left)} left"

    def narrow(self, control: Comparison, first: Side, steps: list[Step], likely: Culprit | None) -> Finding:
        """Bisect the steps. `control` has shown the loss between `first` and the last of them."""
        sides = [first, *(step.side for step in steps)]
        labels = ["good", *(wording.label(step.change) for step in steps)]
        regression = effect_in(control, self.metric)
        assert regression
        patience = self._patience(len(steps))
        comparisons = {(0, len(steps)): control}
        costs: list[float] = []

        def ask(a: int, b: int) -> Effect | str:
            if self.spent >= self.budget or (self.deadline and now() >= self.deadline):
                raise bisection.OutOfBudget
            outlook = self._outlook(costs, len(steps), control)
            log.info("%s: %s against %s; %s", self.case.name, labels[b], labels[a], outlook)
            # Only the A/B of one change alone, which decides, waits for the whole timeout.
            is_hurried = has_timed_out(control) and b - a > 1
            turns = self.probe(sides[a], _within(sides[b], patience) if is_hurried else sides[b], control)
            costs.append(turns.gpu_seconds)
            # A state that times out has the regression if the bad one does too. Otherwise it has a fault of its own.
            has_an_answer = turns.a.state == turns.b.state == State.OK or (
                has_timed_out(turns) and has_timed_out(control)
            )
            if has_an_answer and (effect := effect_in(turns, self.metric)):
                comparisons[a, b] = turns
                return effect
            return turns.reason

        guess = next((n for n, step in enumerate(steps, 1) if likely and step.change.identity == likely.identity), None)
        result = bisection.bisect(labels, regression.ratio, ask, guess)
        check = comparisons.get((result.good, result.bad)) if result.end == Ending.CHECKED else None
        return Finding(*_outcome(result, [step.change for step in steps]), result.probes, check)


def _within(side: Side, timeout: float) -> Side:
    return replace(side, case=side.case.but(timeout=timeout))


def _asking_about(side: Side, metric: str, threshold: float) -> Side:
    """The side, with the change in this metric that its A/B has to resolve."""
    return replace(side, case=side.case.but(min_changes=side.case.min_changes | {metric: threshold}))


def _outcome(result: BisectionResult, every: list[Culprit]) -> tuple[Culprit | None, str, str]:
    """The culprit, a sentence on how the search ended, and the clause on what changed."""
    left = every[result.good : result.bad]
    if result.end == Ending.REFUTED:
        return None, f"No one of its {len(every)} changes does that alone.", wording.describe_range(every)
    if len(left) == 1:
        what = wording.describe(left[0])
        if result.end != Ending.CHECKED:
            return left[0], f"No last A/B has checked that {what}.", f"probably because {what}"
        return left[0].but(checked=True), f"An A/B of one change alone shows it: {what}.", what
    what = wording.describe_range(left)
    if result.end == Ending.OUT_OF_BUDGET:
        return None, f"The search ran out of time with {count(len(left), 'change')} left.", what
    culprit = left[-1].but(untested=[wording.label(change) for change in left[:-1]])
    return culprit, f"{len(left)} changes could not be built or told apart one by one.", what
