"""The one loop that takes series through their nights. Live nights, backtests and benchmarks all use it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect.evidence import Evidence
from pipeline.detect.judge import Judgement, accept, judge
from pipeline.detect.state import SeriesState


@dataclass(frozen=True)
class Circumstances:
    """What a store knows of each point besides its numbers."""

    # Flags.
    counts: np.ndarray  # its run is no trial, and is not excluded
    was_held: np.ndarray  # it was held back on its own night
    cannot_prove: np.ndarray  # it has not been measured again yet, or was measured in another way than its history
    never_suspected: np.ndarray  # its night is over, and nobody saw a reason to measure it again
    accepted: np.ndarray  # a person made its level the reference
    restarts: np.ndarray  # the metric means something else from here on, so its history starts anew

    # Costs, which are usually zero.
    gain: np.ndarray  # that pairs have proven tonight; it is negative
    unmeasured_loss: np.ndarray  # is taken out of the value, although pairs could not check tonight that it is there
    handed_over: np.ndarray  # a loss that pairs had proven. It is no longer taken out, and history holds it from now on

    def __getitem__(self, index: np.ndarray) -> "Circumstances":
        return Circumstances(*(getattr(self, field.name)[index] for field in fields(self)))

    def held(self, suspect: np.ndarray) -> np.ndarray:
        """Return which points are suspects that cannot be proven. Those stay out of their series' history."""
        return self.was_held | (suspect & self.cannot_prove)


class Night(NamedTuple):
    series: np.ndarray  # positions in the state, with none twice
    evidence: Evidence
    circumstances: Circumstances | None = None  # None: every point simply counts


def replay(
    state: SeriesState, nights: Iterable[Night | tuple[np.ndarray, Evidence]]
) -> Iterator[tuple[np.ndarray, Judgement]]:
    """Judge each night, oldest first, and yield its series with their judgement.

    `state` is updated in place before each yield, so `state[i] = accept(state[i])` works between nights.
    """
    for night in nights:
        series, evidence, circumstances = Night(*night)
        has_every_series = np.array_equal(series, np.arange(len(state)))  # as is usual; then nothing need be copied
        before = state if has_every_series else state[series]
        if circumstances is None:
            judgement, after = judge(before, evidence)
        else:
            judgement, after = _judge_stored(before, evidence, circumstances)
        if has_every_series:
            state.table = after.table
        else:
            state[series] = after
        yield series, judgement


def _judge_stored(
    before: SeriesState, evidence: Evidence, circumstances: Circumstances
) -> tuple[Judgement, SeriesState]:
    """Judge one night of stored points, and return the state that its circumstances let each series keep."""
    start = _with_known_steps(before, circumstances)
    judgement, after = judge(start, evidence)

    # A past night can become a suspect when its own past is changed. It is too late for a rerun, so it is its own.
    late_suspect = judgement.suspect & circumstances.never_suspected
    if late_suspect.any():
        first_value = np.where(late_suspect, evidence.value, evidence.first_value)
        as_rerun = replace(evidence, is_rerun=evidence.is_rerun | late_suspect, first_value=first_value)
        judgement, after = judge(start, as_rerun)

    # A value that has lost an unmeasured loss looks like a gain. To learn it would raise the reference by that loss.
    log_loss = evidence.sign * np.log1p(judgement.change)
    may_have_recovered = (circumstances.unmeasured_loss > 0) & (log_loss < -circumstances.unmeasured_loss / 2)
    kept = circumstances.counts & ~circumstances.held(judgement.suspect) & ~may_have_recovered
    after[~kept] = start[~kept]
    after[~circumstances.counts] = before[~circumstances.counts]

    accepted = circumstances.accepted
    if accepted.any():
        after[accepted] = accept(after[accepted])
        # A loss that was accepted before it was proven has not moved the level, so its series starts anew there.
        loss = np.where(evidence.higher_is_better, -judgement.change, judgement.change)
        restarts = accepted & kept & ~judgement.regressed & (loss > evidence.min_change)
        if restarts.any():
            _, after[restarts] = judge(SeriesState.blank(restarts.sum()), evidence[restarts])
    return judgement, after


def _with_known_steps(state: SeriesState, circumstances: Circumstances) -> SeriesState:
    """Move each level by what is known already, so that it is not found a second time.

    A regressed series keeps its level: for it, the gain may be the recovery that it is waiting for. A series that
    restarts forgets all but its loss, so its new reference lies that far below its next value.
    """
    if not (circumstances.restarts.any() or circumstances.gain.any() or circumstances.handed_over.any()):
        return state
    moved = SeriesState(state.table.copy())
    moved.level += np.where(moved.loss > 0, 0, circumstances.gain)
    _take_over(moved, circumstances.handed_over)
    restarts = circumstances.restarts
    loss, loss_age = moved.loss[restarts], moved.loss_age[restarts]
    moved.table[:, restarts] = 0
    moved.loss[restarts], moved.loss_age[restarts] = loss, loss_age
    return moved


def _take_over(state: SeriesState, loss: np.ndarray) -> None:
    """Make these series regressed by a loss that was proven elsewhere. Their references stay where they are."""
    state.loss_age[(loss > 0) & (state.loss == 0)] = 0
    state.level += loss
    state.loss += loss
    # The level is held from now on. To go on estimating it could wear a small loss away with noise.
    state.level_age[(loss > 0) & (state.nights >= c.LEARNING_NIGHTS)] = c.SETTLED_AGE
