"""One night's decision, from the evidence to the judgement. The package's docstring has the model."""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import constants as c
from pipeline.detect import host, levels, noise, probe
from pipeline.detect.changes import Change, find_change
from pipeline.detect.confirmation import Confirmation, confirm
from pipeline.detect.early import EarlyLoss, find_early_loss
from pipeline.detect.evidence import Evidence
from pipeline.detect.state import SeriesState
from pipeline.detect.tonight import Tonight, assess


@dataclass(frozen=True)
class Judgement:
    """What tonight means, with one entry for each series of the evidence."""

    statistic: np.ndarray  # above `limit` exactly when the series is a suspect or is regressed
    limit: np.ndarray
    suspect: np.ndarray  # tonight may be news: measure it again, and judge that with the state from before
    undecided: np.ndarray  # a suspect that its rerun neither proved nor cleared; only benchmarks and tests ask
    regressed: np.ndarray  # from the night it opens until it recovers or is accepted
    opened: np.ndarray
    worsened: np.ndarray
    recovered: np.ndarray
    improved: np.ndarray
    learning: np.ndarray
    reference: np.ndarray  # in the value's unit, as are `low` and `high`
    low: np.ndarray  # the band of ordinary nights
    high: np.ndarray
    change: np.ndarray  # signed and relative: tonight's value against the reference, or the level once it has moved
    onset: np.ndarray  # how many of the series' points ago the change began; 0 is tonight
    detectable: np.ndarray  # the smallest relative loss that is confirmed on its first night 95% of the time
    slow_host: np.ndarray  # tonight is worse than the reference, and a slow host accounts for all that would be news
    host_ratio: np.ndarray  # tonight's host loop over the series' usual one; 1 where there is none


def judge(state: SeriesState, evidence: Evidence) -> tuple[Judgement, SeriesState]:
    """Judge tonight. Also return the state to keep if this evidence is the night's last word; `state` is unchanged."""
    tonight = assess(state, evidence)
    confirmation = confirm(state, evidence, tonight)

    after = state.a_night_later(tonight.level, tonight.residual)
    early = find_early_loss(after, evidence, tonight)
    change = find_change(after, evidence, tonight, confirmation.proven)
    change = _count_whole_loss(after, change, early, tonight, confirmation)
    recovered = levels.apply_change(after, change.size, change.nights, tonight)
    judgement = _report(state, after, evidence, tonight, confirmation, change, early, recovered)

    moved = change.size != 0
    noise.learn_moments(after, tonight.residual, tonight.machine.slowness, tonight.noise.total_sd, moved)
    noise.learn_launches(after, evidence)
    is_plain = ~moved & ~confirmation.undecided
    host.learn(after, evidence, tonight.host, moved, is_plain)
    probe.learn(after, evidence, tonight.probe, tonight.host.effect, is_plain)
    levels.refine(after, tonight.noise.run_sd, confirmation.undecided)
    noise.learn_from_window(after)
    after.suite_size = evidence.suite_size
    return judgement, after


def accept(state: SeriesState) -> SeriesState:
    """Return the state in which a person has taken the present level as the reference."""
    accepted = SeriesState(state.table.copy())
    accepted.loss[:] = 0
    return accepted


def _count_whole_loss(
    state: SeriesState, change: Change, early: EarlyLoss, tonight: Tonight, confirmation: Confirmation
) -> Change:
    """Add the early losses to `change`, and give a loss back what had gone to the level or, on trust, to the host.

    A loss that is taken too small comes back as a second one. `state` is corrected to match.
    """
    if not (early.plausible.any() or confirmation.proven.any()):
        return change
    only_early = early.proven & (change.size == 0)
    size = np.where(only_early, early.after, change.size)
    nights = np.where(only_early, early.nights, change.nights)

    same_onset = early.plausible & (size > 0) & (np.abs(nights - early.nights) <= 1)
    walked = np.flatnonzero(only_early | same_onset | (early.proven & (size > 0)))
    levels.correct(state, walked, early.before[walked])
    size[walked] -= early.before[walked]

    trusted = tonight.benefit_of_doubt * (confirmation.proven & (nights == 1))
    state.window[0] += trusted
    return Change(size + trusted, nights)


def _report(
    before: SeriesState,
    after: SeriesState,
    evidence: Evidence,
    tonight: Tonight,
    confirmation: Confirmation,
    change: Change,
    early: EarlyLoss,
    recovered: np.ndarray,
) -> Judgement:
    """Put what was found into the terms, and the units, that the rest of the pipeline uses."""
    thresholds, residual, excess = tonight.thresholds, tonight.residual, tonight.machine.excess
    was_regressed, regressed = before.loss > 0, after.loss > 0
    worse, better = change.size > 0, change.size < 0
    improved = better & ~was_regressed

    looks_slow = (excess > thresholds.suspect) | (residual > thresholds.usual_confirm)
    partly_recovered = regressed & better
    can_rerun = evidence.has_launches & ~evidence.is_rerun
    suspect = worse | confirmation.undecided | (can_rerun & (looks_slow | partly_recovered))

    # A regressed series must lie above its limit, and its loss is never much less than the smallest effect.
    limit = np.where(regressed, thresholds.min_effect / 2, thresholds.suspect).astype(float)
    # A reading beyond the limit counts in full only when it may be more than a spike.
    reading = np.where(suspect, np.maximum(residual, excess), np.minimum(excess, limit))
    # While an early loss is plausible, the reference stays at the nights before it.
    held_by = early.before * ~was_regressed
    reference = tonight.reference * np.exp(evidence.sign * held_by)
    unless_regressed = np.where(improved, change.size, tonight.raw_residual + before.loss - held_by)
    against_reference = np.where(regressed, after.loss, unless_regressed)
    learning_nights = np.where(early.plausible, c.DOUBTFUL_LEARNING_NIGHTS, c.LEARNING_NIGHTS)

    has_news = worse | improved | recovered
    onset = np.where(has_news, np.maximum(change.nights - 1, 0), regressed * (after.loss_age - 1))
    sign, band = evidence.sign, np.exp(thresholds.suspect)
    return Judgement(
        statistic=np.where(regressed, against_reference, reading),
        limit=limit,
        suspect=suspect,
        undecided=confirmation.undecided & ~worse,
        regressed=regressed,
        opened=worse & ~was_regressed,
        worsened=worse & was_regressed,
        recovered=recovered,
        improved=improved,
        learning=(after.nights <= learning_nights) & ~regressed,
        reference=reference,
        low=reference / band,
        high=reference * band,
        change=np.expm1(sign * against_reference).astype(float),
        onset=onset.astype(int),
        detectable=np.abs(np.expm1(sign * thresholds.detectable.astype(float))),
        slow_host=tonight.host.is_cause & ~suspect & ~regressed,
        host_ratio=np.exp(tonight.probe.slowness).astype(float),
    )
