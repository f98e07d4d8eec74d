"""One night's decision."""

from dataclasses import dataclass

import numpy as np

from pipeline.detect import lasting, window
from pipeline.detect.evidence import Evidence
from pipeline.detect.memory import Memory
from pipeline.detect.tonight import UNSEEN_NOISE, Tonight, assess, corroborated, learn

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


def judge(memory: Memory, evidence: Evidence) -> tuple[Judgement, Memory]:
    """Judge tonight, and return the memory to keep if this evidence is the night's last word."""
    sign = 1 - 2 * evidence.higher_is_better.astype(np.float32)
    cost = sign * np.log(evidence.value).astype(np.float32)
    level = np.where(memory.nights > 0, memory.level, cost)
    residual, was_regressed = cost - level, memory.loss > 0
    reference = evidence.value * np.exp(-sign * (residual + memory.loss))
    least = np.log1p(np.maximum(evidence.min_change, evidence.floor / reference)).astype(np.float32)

    tonight = assess(memory, evidence, residual, least)
    after = memory.a_night_later(residual)
    after.level = level
    noise = np.maximum(np.maximum(memory.noise + UNSEEN_NOISE / after.nights, tonight.doubt), least / 5)
    first = np.fmin(sign * np.log(evidence.first_value) - level, np.inf)
    twice = evidence.confirmed & (np.minimum(first, residual) > tonight.gate / 2)
    witnessed = (residual > 0.75 * least) & corroborated(memory, evidence, tonight, least)
    proven = twice & ((tonight.excess > tonight.proof) | witnessed)
    shift, nights = _find_shift(after, evidence, tonight, proven, noise, least)
    recovered = _move(after, shift, nights, np.maximum(least, 3 * np.maximum(tonight.scatter, tonight.doubt)), least)
    worse, regressed = shift > 0, after.loss > 0
    improved = (shift < 0) & ~was_regressed
    loss = np.where(regressed, after.loss, np.where(improved, shift, residual + memory.loss))

    learn(after, evidence, tonight, moved=shift != 0)
    window.settle_level(after, noise)
    window.learn_noise(after)

    undecided = twice & (tonight.excess > tonight.bar) & ~worse
    suspect = worse | undecided | (evidence.live & ~evidence.confirmed & (tonight.excess > tonight.gate))
    limit = np.where(regressed, least / 2, tonight.gate).astype(float)
    # A reading beyond the limit counts in full only when it is, or may be, more than a spike.
    statistic = np.where(regressed, loss, np.where(suspect, tonight.excess, np.minimum(tonight.excess, limit)))
    band = np.exp(tonight.gate)
    return Judgement(
        statistic=statistic,
        limit=limit,
        suspect=suspect,
        settled=~undecided,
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
        onset=np.where(worse | improved | recovered, nights - 1, regressed * (after.loss_age - 1)).astype(int),
        detectable=np.abs(np.expm1(sign * tonight.detectable)).astype(float),
    ), after


def accept(memory: Memory) -> Memory:
    """A person takes the present level as the reference."""
    accepted = Memory(memory.table.copy())
    accepted.loss[:] = 0
    return accepted


def _find_shift(
    memory: Memory, evidence: Evidence, tonight: Tonight, proven: np.ndarray, noise: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By how much each level has moved (mostly zero), and for how many nights."""
    residual, live = memory.window[0], evidence.live
    # With launches, one night can undo a loss, and three can prove a gain: more than a quiet weekend.
    undone = (memory.loss > 0) & (-residual > np.maximum(memory.loss / 2, np.minimum(tonight.bar, 4 * tonight.scatter)))
    fast = np.minimum(-tonight.proof, memory.fast_mode - 2 * noise)
    gained = (memory.window[:3].max(axis=0) < fast) & (memory.age > 3)
    sudden = proven | (live & (undone | gained))
    shift = lasting.step(memory, noise, least)
    shift = np.where(sudden, residual, np.where(shift != 0, shift, lasting.drift(memory, noise, least)))

    nights = np.zeros_like(shift)
    if (series := np.flatnonzero(shift)).size:
        lasted, size = lasting.locate(memory[series], shift[series], noise[series])
        # Live series can afford the suite's full standard of proof, because their large losses never wait for it.
        error = noise[series] * lasting.standard_error(lasted, np.maximum(memory.age[series] - lasted, 1))
        bar = np.maximum(least[series], live[series] * (tonight.errors[series] + 0.5) * error)
        sure = sudden[series] | (size * np.sign(shift[series]) > bar)
        # A suspect whose second measurement is ordinary has been cleared, whatever the nights before it said.
        sure &= ~evidence.confirmed[series] | (residual[series] / size > 0.5)
        shift[series] = np.where(sudden[series] & (size / shift[series] < 0.75), shift[series], size) * sure
        nights[series] = lasted * sure
    return shift, nights


def _move(memory: Memory, shift: np.ndarray, nights: np.ndarray, near: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Move the levels and keep account of losses. Returns which series are back, or `near`, at their reference."""
    loss, left = memory.loss.copy(), memory.loss + shift
    back = (shift < 0) & (left < np.maximum(least, np.minimum(near, loss / 2)))
    recovered = (loss > 0) & (back | (left < 0.75 * least))
    if (series := np.flatnonzero((shift != 0) | recovered)).size:
        # A loss that passed within days goes back into the noise. If it keeps coming, it is a second mode.
        brief = series[recovered[series] & (memory.loss_age[series] - nights[series] <= lasting.RECENT)]
        memory.window[:, brief] += ((nights[brief] <= window.AGO) & (memory.loss_age[brief] > window.AGO)) * loss[brief]
        memory.age[series] = nights[series]
        window.move_level(memory, series, np.where(recovered, -loss, shift)[series])
        memory.loss_age = np.where((loss == 0) & (shift > 0), nights, memory.loss_age)
        memory.loss = np.where(recovered, 0, np.maximum(left, 0))
        memory.age[recovered] = window.SETTLING + window.UNPROVEN  # the reference is not estimated anew
    return recovered
