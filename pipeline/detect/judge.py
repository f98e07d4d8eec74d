"""One night's decision."""

from dataclasses import dataclass

import numpy as np

from pipeline.detect.evidence import Evidence
from pipeline.detect.memory import Memory

CONFIRM_LAUNCHES = 8


@dataclass(frozen=True)
class Judgement:
    """One entry for each series of the evidence."""

    statistic: np.ndarray  # above `limit` exactly when the series is a suspect or is regressed
    limit: np.ndarray
    suspect: np.ndarray  # tonight may be news: measure it again, and judge that with the memory from before
    settled: np.ndarray  # false for a suspect that is neither reported nor cleared
    regressed: np.ndarray  # from the night it opens until it recovers or is accepted
    opened: np.ndarray
    worsened: np.ndarray
    recovered: np.ndarray
    improved: np.ndarray
    learning: np.ndarray
    reference: np.ndarray  # in the value's unit, as are `low` and `high`
    low: np.ndarray  # the band of ordinary nights
    high: np.ndarray
    change: np.ndarray  # of the value against the reference: signed and relative
    onset: np.ndarray  # how many of the series' points ago the change began; 0 is tonight
    detectable: np.ndarray  # the smallest relative loss that is confirmed on its first night 95% of the time


def judge(memory: Memory, evidence: Evidence) -> tuple[Judgement, Memory]:
    m, e = memory.records.copy(), evidence
    sign = np.where(e.higher_is_better, -1, 1)
    cost, new = sign * np.log(e.value), m["nights"] == 0
    m["reference"][new] = m["level"][new] = cost[new]
    m["noise"][new] = np.nan_to_num(e.spread[new]).clip(0.015, 0.03)
    least = np.maximum(np.log1p(e.min_change), np.log1p(e.floor / np.exp(sign * m["reference"])))
    bar, shift = np.maximum(least, 5 * m["noise"]), cost - m["level"]
    was = m["level"] > m["reference"]
    worse, better = shift > bar, shift < -bar
    m["level"] = np.where(worse | better, cost, m["level"])
    recovered = was & (cost - m["reference"] < bar / 2)
    m["level"] = np.where(recovered, m["reference"], m["level"])
    improved, reference = better & ~was, m["reference"].copy()
    m["reference"] = np.minimum(m["reference"], m["level"])
    regressed = m["level"] > m["reference"]
    m["nights"] += 1
    middle = np.exp(sign * reference)
    return Judgement(
        statistic=np.where(regressed, np.maximum((cost - reference) / bar, 1.01), shift / bar),
        limit=np.ones(len(m)),
        suspect=worse,
        settled=np.ones(len(m), bool),
        regressed=regressed,
        opened=worse & ~was,
        worsened=worse & was,
        recovered=recovered,
        improved=improved,
        learning=m["nights"] < 4,
        reference=middle,
        low=middle / np.exp(bar),
        high=middle * np.exp(bar),
        change=e.value / middle - 1,
        onset=np.zeros(len(m), int),
        detectable=np.expm1(1.4 * bar),
    ), Memory(m)


def accept(memory: Memory) -> Memory:
    """A person takes the present level as the reference."""
    records = memory.records.copy()
    records["reference"] = records["level"]
    return Memory(records)
