"""Find the change that brought a regression, given a way to compare two states of the software.

The changes stand in a row. State 0 is the good software, and state N has the first N changes.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum, auto

from pipeline.explain.documents import Probe, ProbeOutcome
from pipeline.explain.effects import Effect


class OutOfBudget(Exception):
    """Raised by a comparison that there is no time for."""


# Compares state B, the second argument, with state A. Where B did not run, it returns the reason as text.
Compare = Callable[[int, int], Effect | str]

_SEARCHES = 2  # A wrong turn shows in the last A/B, and one more search is then worth its cost.
_TRIES = 2  # of one comparison, before its state is passed over as too noisy
# The last A/B looks for this share of the regression, in logarithms, and so accepts half of it: a third. A change
# may share the blame with another.
_SHARE_OF_ONE_CHANGE = 2 / 3


class Ending(StrEnum):
    CHECKED = auto()  # an A/B of `good` against `bad` showed the regression
    REFUTED = auto()  # that A/B showed none
    UNCHECKED = auto()  # that A/B was too noisy, or did not run
    OUT_OF_BUDGET = auto()


@dataclass
class BisectionResult:
    """The regression came after state `good`, and by state `bad`."""

    good: int
    bad: int
    end: Ending = Ending.UNCHECKED
    probes: list[Probe] = field(default_factory=list)


def bisect(labels: list[str], regression: float, compare: Compare, guess: int | None = None) -> BisectionResult:
    """Narrow a regression down to one change, or to as few as can be told apart.

    `labels` names every state, and `regression` is how much worse the last is than the first, as a ratio. `guess` is
    a change to check before searching.
    """
    if len(labels) == 2:  # The A/B that showed the regression has already checked its only change.
        return BisectionResult(0, 1, Ending.CHECKED)
    bisection = _Bisection(labels, regression, compare)
    try:
        bisection.run(guess)
    except OutOfBudget:
        bisection.result.end = Ending.OUT_OF_BUDGET
    return bisection.result


class _Bisection:
    """It keeps `result` up to date, so that what was learnt outlasts the budget."""

    def __init__(self, labels: list[str], regression: float, compare: Compare) -> None:
        self._labels, self._regression, self._compare = labels, regression, compare
        self._broken: set[int] = set()
        self.result = BisectionResult(0, len(labels) - 1)

    def run(self, guess: int | None) -> None:
        result = self.result
        if guess and self._check(guess - 1, guess) == Ending.CHECKED:
            result.good, result.bad, result.end = guess - 1, guess, Ending.CHECKED
            return
        for _ in range(_SEARCHES):
            self._narrow()
            result.end = self._check(result.good, result.bad)
            if result.end != Ending.REFUTED:
                return

    def _narrow(self) -> None:
        """Halve the whole row, until no state that can be judged is left between the good one and the bad one."""
        result = self.result
        result.good, result.bad = 0, len(self._labels) - 1
        noisy: set[int] = set()
        while (state := _next_state(result.good, result.bad, skipped=self._broken | noisy)) is not None:
            # Each is compared with state 0, so that small steps add up and one wrong turn does not spoil the next.
            match self._probe(0, state, self._regression):
                case ProbeOutcome.GOOD:
                    result.good = state
                case ProbeOutcome.BAD:
                    result.bad = state
                case ProbeOutcome.BROKEN:
                    self._broken.add(state)
                case ProbeOutcome.UNSURE:
                    noisy.add(state)

    def _check(self, good: int, bad: int) -> Ending:
        """Ask whether the changes between two states bring the regression by themselves."""
        outcome = self._probe(good, bad, self._regression**_SHARE_OF_ONE_CHANGE)
        return {ProbeOutcome.BAD: Ending.CHECKED, ProbeOutcome.GOOD: Ending.REFUTED}.get(outcome, Ending.UNCHECKED)

    def _probe(self, a: int, b: int, regression: float) -> ProbeOutcome:
        for _ in range(_TRIES):
            answer = self._compare(a, b)
            if isinstance(answer, str):
                probe = Probe(a=self._labels[a], b=self._labels[b], outcome=ProbeOutcome.BROKEN, reason=answer)
            else:
                outcome = answer.classify(regression)
                ratio = None if answer.stands_for else answer.ratio
                probe = Probe(
                    a=self._labels[a], b=self._labels[b], outcome=outcome, ratio=ratio, reason=answer.stands_for
                )
            self.result.probes.append(probe)
            if probe.outcome != ProbeOutcome.UNSURE:
                break
        return probe.outcome


def _next_state(good: int, bad: int, skipped: set[int]) -> int | None:
    """The middle of the longest stretch that is not yet tried. None when there is no such stretch."""
    edges = sorted({good, bad} | {state for state in skipped if good < state < bad})
    stretches = [(low, high) for low, high in itertools.pairwise(edges) if high - low > 1]
    if not stretches:
        return None
    # States that do not build come in runs. A stretch between two of them is likely broken too, so it waits.
    at_either_end = [(low, high) for low, high in stretches if low == good or high == bad]
    low, high = max(at_either_end or stretches, key=lambda stretch: stretch[1] - stretch[0])
    return (low + high) // 2
