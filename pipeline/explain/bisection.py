"""Find the change that brought a regression, given a way to compare two states of the software."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from pipeline.explain.documents import Probe
from pipeline.explain.effects import Effect


class OutOfBudget(Exception):
    """Raised by a comparison that there is no time for."""


# Holds state B against state A. State 0 is good; state N has the first N changes. Text says why B did not run.
Compare = Callable[[int, int], Effect | str]

_SEARCHES = 2  # a wrong turn shows in the last A/B, and one more search is worth it
_ASKS = 2  # of one state, before it is passed over as too noisy


@dataclass
class BisectionResult:
    """The regression came after state `good`, and by state `bad`."""

    good: int
    bad: int
    end: Literal["checked", "refuted", "unchecked", "out_of_budget"] = "unchecked"
    probes: list[Probe] = field(default_factory=list)


def bisect(labels: list[str], whole: float, compare: Compare, guess: int | None = None) -> BisectionResult:
    """`labels` names every state, and `whole` is how much worse the last is than the first, as a ratio.

    `guess` is a change to check before searching.
    """
    last = len(labels) - 1
    found = BisectionResult(0, last, "checked" if last == 1 else "unchecked")
    broken: set[int] = set()

    def ask(a: int, b: int, size: float) -> str:
        for _ in range(_ASKS):
            answer = compare(a, b)
            if isinstance(answer, str):
                probe = Probe(a=labels[a], b=labels[b], outcome="broken", reason=answer)
            else:
                probe = Probe(a=labels[a], b=labels[b], outcome=answer.against(size), ratio=answer.ratio)
            found.probes.append(probe)
            if probe.outcome != "unsure":
                break
        return probe.outcome

    # A change must carry a third of the whole by itself: it may share the blame with another.
    alone = whole ** (2 / 3)
    try:
        if guess and last > 1 and ask(guess - 1, guess, alone) == "bad":
            return BisectionResult(guess - 1, guess, "checked", found.probes)
        for _ in range(_SEARCHES if last > 1 else 0):
            found.good, found.bad, found.end = 0, last, "unchecked"
            noisy: set[int] = set()
            while (state := _next(found.good, found.bad, broken | noisy)) is not None:
                # Always against state 0, so that small steps add up and one wrong turn does not spoil the next.
                match ask(0, state, whole):
                    case "good":
                        found.good = state
                    case "bad":
                        found.bad = state
                    case outcome:
                        (broken if outcome == "broken" else noisy).add(state)
            outcome = ask(found.good, found.bad, alone)
            found.end = "checked" if outcome == "bad" else "refuted" if outcome == "good" else "unchecked"
            if found.end != "refuted":
                break
    except OutOfBudget:
        found.end = "out_of_budget"
    return found


def _next(good: int, bad: int, skipped: set[int]) -> int | None:
    """The middle of the longest stretch that is not yet tried, as states that do not build come in runs."""
    edges = sorted({good, bad} | {state for state in skipped if good < state < bad})
    # A stretch between two broken states is most likely broken too, so it waits until last.
    stretches = [(a, b) for a, b in itertools.pairwise(edges) if b - a > 1]
    a, b = max(stretches, key=lambda ends: (good in ends or bad in ends, ends[1] - ends[0]), default=(0, 0))
    return (a + b) // 2 if b else None
