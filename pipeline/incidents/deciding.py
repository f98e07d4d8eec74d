"""The one place that decides a verdict. Pure functions, in three steps:

1. `with_paired_evidence`: chooses for each point between what turns with the baseline found and what history found.
2. `series_states`: that judgement and the gate's failing rows give each series its state.
3. `decide`: the result and the states of its series give the case its verdict, with the reason.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.formatting import percent
from pipeline.incidents import sentences
from pipeline.results import OUTPUTS, SPEED, State
from pipeline.states import CaseState, Evidence
from pipeline.store.outcomes import Attempt, Decision, SeriesReport

Columns = Mapping[str, np.ndarray]  # with one entry for each point

_WORST_FIRST = [CaseState.REGRESSED, CaseState.INCONCLUSIVE, CaseState.IMPROVED, CaseState.PASS, CaseState.LEARNING]


def with_paired_evidence(history: Columns, pairs: Columns) -> dict[str, np.ndarray]:
    """Give each point the judgement that stands, from the detector's and from `paired_points`.

    Pairs judge the software, and history the machine and the data. The first of these that holds decides:

    1. A loss that pairs have proven, tonight or earlier. One that history has proven too is added to it.
    2. A loss that history has proven.
    3. Pairs that cleared the software or proved a gain, so that such a night does not wait for a noisy host.
       A suspicion of theirs decides too, and is no pass.
    4. History. That includes an answer that pairs left open with no suspicion, which only adds its bound.
    """
    history_proved = history["regressed"] & ~(history["held"] & history["opened"])
    paired = pairs["has_finding"] & (pairs["regressed"] | ~history_proved)

    # A second kind of loss makes the first one worse. But history had only stood in for a standing that is new tonight.
    history_adds = history_proved & pairs["regressed"] & ~pairs["is_first"]
    history_has_news = (history["opened"] | history["worsened"]) & ~history["held"]
    second_loss = history_adds & np.where(pairs["opened"], ~history["opened"], history_has_news)
    change = np.where(history_adds, (1 + pairs["change"]) * (1 + history["change"]) - 1, pairs["change"])
    by_pairs: dict[str, Any] = {
        "statistic": pairs["statistic"],
        "limit": pairs["limit"],
        "change": np.where(np.isnan(change), history["change"], change),
        "onset": pairs["onset"],
        "regressed": pairs["regressed"],
        "opened": pairs["opened"] & ~second_loss,
        "worsened": pairs["worsened"] | second_loss,
        "recovered": ~pairs["regressed"] & (pairs["recovered"] | (history["recovered"] & ~history["held"])),
        "improved": pairs["improved"],
        "held": False,
    }
    newly_proven = pairs["opened"] | pairs["worsened"]
    return {name: np.where(paired, column, history[name]) for name, column in by_pairs.items()} | {
        "paired": paired,
        "newly_proven": newly_proven,
        "suspect": history["suspect"] & ~(newly_proven & pairs["is_outputs"]),  # those were measured twice already
        "learning": history["learning"] & ~pairs["has_taken_turns"] & ~paired,
        **{name: pairs[name] for name in ("ratio", "ratio_low", "ratio_high")},
    }


def series_states(judgements: Mapping[str, Any], over_limit: np.ndarray) -> np.ndarray:
    """Give each point its state.

    `judgements` has the flags of `detect.Judgement` as arrays, and `held`, which marks the suspects that were not
    measured again. `over_limit` marks the points whose statistic is not within its limit: by the gate's word on a live
    night, and by plain comparison in a replay.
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
    if attempt.missing:
        return Decision(CaseState.INVALID, sentences.missing_metrics(attempt.missing), no_answer=True)

    speaking = [series for series in attempt.series if _has_a_say(series)]
    if not speaking:
        return Decision(CaseState.INCONCLUSIVE, "another result of the same moment took its place", no_answer=True)
    worst = min(speaking, key=_precedence)
    state = _state(worst)
    if attempt.unanswered and state is not CaseState.REGRESSED:
        return Decision(CaseState.INCONCLUSIVE, "; ".join([*attempt.notes, attempt.unanswered]), no_answer=True)
    clauses = [_reason(worst, attempt), *attempt.notes]
    if attempt.left_as_it_came:
        clauses.append(sentences.perhaps_renamed(attempt.left_as_it_came))
    if host_ratio := worst.slow_host or max(series.slow_host or 0 for series in speaking):
        clauses.append(sentences.slow_host(host_ratio))
    return Decision(
        state,
        "; ".join(filter(None, clauses)),
        no_answer=state is CaseState.INCONCLUSIVE,
        evidence=Evidence.PAIRED if worst.paired else Evidence.HISTORY,
        loss=_loss(worst),
        ratio=worst.ratio,
        ratio_low=worst.ratio_low,
        ratio_high=worst.ratio_high,
    )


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
    loss = _loss(series)
    return coarse_rank, series.metric != SPEED, rank, 1 if loss is None else -abs(loss)


def _loss(series: SeriesReport) -> float | None:
    return None if series.breach else sentences.as_loss(series.change, series.better)


def _reason(series: SeriesReport, attempt: Attempt) -> str:
    if series.breach:
        return series.breach
    if series.state is CaseState.LEARNING:
        return sentences.LEARNING
    if series.state is CaseState.PASS:
        return _bound(series)
    if series.metric == OUTPUTS:
        return f"its outputs {sentences.OF_OUTPUTS[attempt.repeatability]}"

    change = sentences.how_much(series.metric, _loss(series) or 0)
    if series.state is not CaseState.INCONCLUSIVE:
        return sentences.movement(series.metric, series.change, series.value, series.unit) or change
    if series.paired:
        return f"it may be {change}, and the time ran out before turns with its baseline settled that"
    ending = "measuring again did not settle it" if attempt.has_rerun else "it could not be measured again"
    return f"{change}, and {ending}"


def _bound(series: SeriesReport) -> str:
    """What a pass has ruled out."""
    if series.ratio_high is None:
        return ""
    worse = "slower" if series.metric in sentences.OF_SPEED else f"worse in {series.metric}"
    if series.ratio_high <= 1:
        return f"not {worse}"
    return f"not {worse} by more than {percent(max(series.ratio_high - 1, sentences.LEAST_SHOWN), signed=False)}"
