"""One night's decision."""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import lasting, machine, window
from pipeline.detect.evidence import Evidence
from pipeline.detect.memory import SeriesState
from pipeline.detect.tonight import HORIZON, Tonight, assess, confirm, learn

LEARNING = 3  # nights


@dataclass(frozen=True)
class Judgement:
    """One entry for each series of the evidence."""

    statistic: np.ndarray  # above `limit` exactly when the series is a suspect or is regressed
    limit: np.ndarray
    suspect: np.ndarray  # tonight may be news: measure it again, and judge that with the memory from before
    settled: np.ndarray  # false for a suspect that its second measurement neither proved nor cleared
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


def judge(memory: SeriesState, evidence: Evidence) -> tuple[Judgement, SeriesState]:
    """Judge tonight, and return the memory to keep if this evidence is the night's last word."""
    sign = 1 - 2 * evidence.higher_is_better.astype(np.float32)
    cost = sign * np.log(evidence.value).astype(np.float32)
    level = np.where(memory.nights > 0, memory.level, cost)
    residual, was_regressed = cost - level, memory.loss > 0
    reference = evidence.value * np.exp(-sign * (residual + memory.loss))
    least = np.log1p(np.maximum(evidence.min_change, evidence.floor / reference)).astype(np.float32)
    tonight = assess(memory, evidence, residual, least)
    proven, unproven = confirm(memory, evidence, tonight, sign * np.log(evidence.first_value) - level)

    after = memory.a_night_later(level, residual)
    shift, nights = _find_shift(after, evidence, tonight, proven)
    recovered = _move(after, shift, nights, tonight)
    worse, regressed, improved = shift > 0, after.loss > 0, (shift < 0) & ~was_regressed
    loss = np.where(regressed, after.loss, np.where(improved, shift, residual + memory.loss))
    learn(after, evidence, tonight, moved=shift != 0)
    window.settle_level(after, tonight.noise, unproven)
    window.learn_noise(after)

    slow, partly_back = (tonight.excess > tonight.gate) | (residual > tonight.bar), regressed & (shift < 0)
    suspect = worse | unproven | (evidence.live & ~evidence.confirmed & (slow | partly_back))
    limit = np.where(regressed, least / 2, tonight.gate).astype(float)
    # A reading beyond the limit counts in full only when it may be more than a spike.
    reading = np.where(suspect, np.maximum(residual, tonight.excess), np.minimum(tonight.excess, limit))
    band = np.exp(tonight.gate)
    return Judgement(
        statistic=np.where(regressed, loss, reading),
        limit=limit,
        suspect=suspect,
        settled=worse | ~unproven,
        regressed=regressed,
        opened=worse & ~was_regressed,
        worsened=worse & was_regressed,
        recovered=recovered,
        improved=improved,
        learning=(after.nights <= LEARNING) & ~regressed,
        reference=reference,
        low=reference / band,
        high=reference * band,
        change=np.expm1(sign * loss).astype(float),
        onset=np.where(
            worse | improved | recovered, np.maximum(nights - 1, 0), regressed * (after.loss_age - 1)
        ).astype(int),
        detectable=np.abs(np.expm1(sign * tonight.detectable)).astype(float),
    ), after


def accept(memory: SeriesState) -> SeriesState:
    """A person takes the present level as the reference."""
    accepted = SeriesState(memory.table.copy())
    accepted.loss[:] = 0
    return accepted


def _find_shift(
    memory: SeriesState, evidence: Evidence, tonight: Tonight, proven: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By how much each level has moved (mostly zero), and for how many nights."""
    residual, noise, live = tonight.residual, tonight.noise, evidence.live
    # With launches, one night can undo a loss, and three can prove a gain: more than a quiet weekend.
    plain = np.maximum(memory.loss / 2, 3.5 * tonight.scatter)
    undone = (memory.loss > 0) & (np.maximum(residual, tonight.excess) < -plain)
    fast = np.minimum(-tonight.proof, memory.fast_mode - 2 * noise)
    gained = (memory.window[:3].max(axis=0) < fast) & (memory.age > 3)
    sudden = proven | (live & (undone | gained))
    shift = lasting.step(memory, noise, tonight.least)
    shift = np.where(shift != 0, shift, lasting.drift(memory, noise, tonight.least))
    # The host is excused only as far as nights have shown: a loss that is taken too small comes back as a second one.
    shown = machine.share(memory, np.minimum(memory.nights, HORIZON), spread=0) * tonight.slowness
    excused = np.minimum(shown, residual - tonight.excess)
    own = residual - np.maximum(excused, 0) * (tonight.excess > tonight.proof)
    shift = np.where(sudden, own, shift)

    nights = np.zeros_like(shift)
    if (series := np.flatnonzero(shift)).size:
        moving, guess, noise = memory[series], shift[series], noise[series]
        lasted, size = lasting.locate(moving, guess, noise)
        # Live series can afford the suite's full standard of proof, because their large losses never wait for it.
        strict = tonight.errors[series] * lasting.wandering_error(moving, lasted, noise)
        strict += np.clip(tonight.spell[series] * np.sign(guess), 0, 3 * noise)
        sure = size * np.sign(guess) > np.maximum(tonight.least[series], live[series] * strict)
        # An ordinary second measurement clears a suspect, whatever the nights before it said.
        sure &= ~evidence.confirmed[series] | (residual[series] / guess > 0.5)
        shift[series] = np.where(
            sudden[series], np.where(sure & (lasted > 1) & (size / guess > 0.75), size, guess), size * sure
        )
        nights[series] = lasted * (sudden[series] | sure)
    return shift, nights


def _move(memory: SeriesState, shift: np.ndarray, nights: np.ndarray, tonight: Tonight) -> np.ndarray:
    """Move the levels and keep account of losses. Returns which series are back at their reference."""
    loss, left = memory.loss.copy(), memory.loss + shift
    near = np.maximum(tonight.least, np.minimum(np.maximum(3 * tonight.scatter, tonight.proof), loss / 2))
    recovered = (loss > 0) & (shift <= 0) & (left < np.where(shift < 0, near, 0.75 * tonight.least))
    if (series := np.flatnonzero((shift != 0) | recovered)).size:
        # A loss that passed within days goes back into the noise. If it keeps coming, it is a second mode.
        brief = series[recovered[series] & (memory.loss_age[series] - nights[series] <= lasting.RECENT)]
        during = (nights[brief] <= window.AGO) & (memory.loss_age[brief] > window.AGO)
        memory.window[:, brief] += during * loss[brief]
        memory.age[series] = nights[series]
        window.move_level(memory, series, np.where(recovered, -loss, shift)[series])
        memory.loss_age = np.where((loss == 0) & (shift > 0), nights, memory.loss_age)
        memory.loss = np.where(recovered, 0, np.maximum(left, 0))
        memory.age[recovered] = window.SETTLING + window.UNPROVEN  # the reference is not estimated anew
    return recovered
