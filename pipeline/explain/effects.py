"""How much worse one side is than the other, in any metric."""

import math
import statistics
from typing import Literal, NamedTuple

from pipeline.formatting import percent
from pipeline.results import METRICS, OUTPUTS, Comparison, Result, same_outputs

SPEED = ("step_time", "throughput")  # what an A/B settles by itself
_LONE_READING = 0.1  # how far a time that was read only once is taken to stray, relatively


class Effect(NamedTuple):
    """A ratio with its 95% interval. Above 1 is worse, whichever way the metric points."""

    ratio: float
    low: float
    high: float

    def against(self, whole: float) -> Literal["good", "bad", "unsure"]:
        """Whether it is no change or a regression of size `whole`: it must be nearer to one, and rule out the other."""
        if self.ratio >= math.sqrt(whole):
            return "bad" if self.low > 1 else "unsure"
        return "good" if self.high < whole else "unsure"

    def words(self, metric: str) -> str:
        """What stands between the names of B and A in a sentence."""
        if metric == OUTPUTS:
            return "gives other outputs than" if self.ratio > 1 else "gives the same outputs as"
        worse, better = ("slower", "faster") if metric in SPEED else (f"worse in {metric}", f"better in {metric}")
        return f"is {percent(abs(self.ratio - 1), signed=False)} {worse if self.ratio >= 1 else better} than"


def effect_in(comparison: Comparison, metric: str) -> Effect | None:
    if metric in SPEED and comparison.ratio and comparison.low and comparison.high:
        return Effect(comparison.ratio, comparison.low, comparison.high)
    if metric in SPEED:
        return None
    return effect_between(comparison.a, comparison.b, metric)


def effect_between(a: Result, b: Result, metric: str) -> Effect | None:
    """From the launches of each side. None where one has no reading."""
    from scipy.special import stdtrit  # slow to import, and `diff` has no use for it

    if metric == OUTPUTS:
        size = 1 if same_outputs(a.fingerprint, b.fingerprint, max(a.tolerance, b.tolerance)) else 2
        return Effect(size, size, size) if a.fingerprint and b.fingerprint else None
    meaning = b.metrics.get(metric) or METRICS.get(metric)
    sides = [[math.log(value) for value in side.readings(metric) if 0 < value < math.inf] for side in (a, b)]
    if not meaning or not all(sides):
        return None
    change = (statistics.median(sides[1]) - statistics.median(sides[0])) * (-1 if meaning.better == "higher" else 1)
    if freedom := len(sides[0]) + len(sides[1]) - 2:
        variance = sum(statistics.pvariance(side) * len(side) for side in sides) / freedom
        margin = float(stdtrit(freedom, 0.975)) * math.sqrt(variance * sum(1 / len(side) for side in sides))
    else:
        margin = 0 if meaning.unit in ("B", "count") else _LONE_READING
    return Effect(math.exp(change), math.exp(change - margin), math.exp(change + margin))
