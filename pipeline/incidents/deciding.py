"""The one place that decides a verdict. Pure functions, in two steps:

1. `series_states`: the detector's judgement and the gate's failing rows give each series its state.
2. `decide`: the result and the states of its series give the case its verdict, with the reason.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.formatting import percent
from pipeline.results import OUTPUTS, State
from pipeline.states import CaseState
from pipeline.store.outcomes import Attempt, Decision, SeriesReport

_WORST_FIRST = [CaseState.REGRESSED, CaseState.INCONCLUSIVE, CaseState.IMPROVED, CaseState.PASS, CaseState.LEARNING]


def series_states(judgements: Mapping[str, Any], over_limit: np.ndarray) -> np.ndarray:
    """Give each point its state.

    `judgements` has the flags of `detect.Judgement` as arrays, and `held`. `over_limit` marks the points whose
    statistic is not within its limit: by the gate's word on a live night, and by plain comparison in a replay.
    """
    # A loss that opened on a reading which could not be measured again is not proven yet.
    proven = judgements["regressed"] & ~(judgements["held"] & judgements["opened"])
    first_that_holds = {
        CaseState.REGRESSED: over_limit & proven,
        CaseState.INCONCLUSIVE: over_limit,
        CaseState.IMPROVED: judgements["improved"],
        CaseState.LEARNING: judgements["learning"],
    }
    states = np.array([*first_that_holds, CaseState.PASS], object)
    choices = range(len(first_that_holds))
    return states[np.select(list(first_that_holds.values()), choices, default=len(choices))]


def decide(attempt: Attempt) -> Decision:
    """Give a case its verdict for one night."""
    if attempt.state is State.UNSUPPORTED:
        if attempt.ran_before:
            return Decision(CaseState.UNSUPPORTED, f"it has run here before, but now: {attempt.reason}", no_answer=True)
        return Decision(CaseState.UNSUPPORTED, attempt.reason, no_answer=False)
    if attempt.state is not State.OK:
        return Decision(CaseState(attempt.state), attempt.reason, no_answer=True)
    if flaw := attempt.rejected or attempt.unchecked:
        return Decision(CaseState.INVALID, flaw, no_answer=True)

    speaking = [series for series in attempt.series if _has_a_say(series)]
    if not speaking:
        return Decision(CaseState.INCONCLUSIVE, "another result of the same moment took its place", no_answer=True)
    worst = min(speaking, key=_precedence)
    state, reason = _state(worst), _reason(worst)
    if state is CaseState.INCONCLUSIVE:
        ending = "measuring again did not settle it" if attempt.has_rerun else "it could not be measured again"
        return Decision(state, f"{reason}, and {ending}", no_answer=True)
    return Decision(state, reason, no_answer=False)


def _has_a_say(series: SeriesReport) -> bool:
    """A metric that is only shown has none, and unchanged outputs say nothing about speed."""
    if series.breach:
        return True
    return series.state is not None and not (series.metric == OUTPUTS and series.state is CaseState.PASS)


def _state(series: SeriesReport) -> CaseState:
    return CaseState.REGRESSED if series.breach or series.state is None else series.state


def _precedence(series: SeriesReport) -> tuple[int, bool, int, float]:
    """The series with the lowest value speaks for its case: the worst state, then throughput, then the largest change.

    Passing and learning rank alike at first, so that a case is learning for just as long as its throughput is.
    """
    rank = _WORST_FIRST.index(_state(series))
    coarse_rank = min(rank, _WORST_FIRST.index(CaseState.PASS))
    size = -1 if series.change is None else abs(series.change)
    return coarse_rank, series.metric != "throughput", rank, -size


def _reason(series: SeriesReport) -> str:
    if series.breach:
        return series.breach
    if series.state is CaseState.LEARNING:
        return "too few nights so far to see a small change"
    if series.state is CaseState.PASS:
        return ""
    if series.metric == OUTPUTS:
        return "its outputs changed"
    return f"{series.metric} {percent(series.change)}"
