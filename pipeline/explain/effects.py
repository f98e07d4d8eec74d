"""How much worse one side is than the other, in any metric."""

import math
import statistics
from typing import NamedTuple

from pipeline.explain.documents import ProbeOutcome
from pipeline.formatting import percent
from pipeline.results import METRICS, OUTPUTS, Comparison, Failure, Result, State, same_outputs
from pipeline.results.metrics import COLD_COMPILE_METRICS

SPEED = ("step_time", "throughput")  # the metrics that an A/B settles by itself

_LONE_READING_MARGIN = 0.1  # how far a time that was read only once is taken to stray, relatively
_EXACT_UNITS = ("B", "count")  # One reading of these has no noise.
_TIMED_OUT = 4  # stands for the unknown ratio of a side that timed out, so a state that is twice as slow is bad


class Effect(NamedTuple):
    """A ratio with its 95% interval. Above 1 is worse, whichever way the metric points."""

    ratio: float
    low: float
    high: float
    stands_for: str = ""  # what happened, where the ratio is no measurement and only says "worse"

    def classify(self, regression: float) -> ProbeOutcome:
        """Decide between no change and a regression of this ratio. It must be nearer to one, and rule out the other."""
        halfway = math.sqrt(regression)
        if self.ratio >= halfway:
            return ProbeOutcome.BAD if self.low > 1 else ProbeOutcome.UNSURE
        return ProbeOutcome.GOOD if self.high < regression else ProbeOutcome.UNSURE

    def describe(self, metric: str) -> str:
        """The words between the names of B and A in a sentence, such as "is 8.0% slower than"."""
        if metric == OUTPUTS:
            return "gives other outputs than" if self.ratio > 1 else "gives the same outputs as"
        worse, better = ("slower", "faster") if metric in SPEED else (f"worse in {metric}", f"better in {metric}")
        size = percent(abs(self.ratio - 1), signed=False)
        return f"is {size} {worse if self.ratio >= 1 else better} than"


# Outputs match or do not. Any ratio above 1 can stand for "do not".
_OTHER_OUTPUTS = Effect(2, 2, 2, "its outputs differ")


def has_timed_out(comparison: Comparison) -> bool:
    """Whether B reached the case's timeout, and A did not."""
    return comparison.b.failure is Failure.TIMED_OUT and comparison.a.state in (State.OK, State.MISSING)


def effect_in(comparison: Comparison, metric: str) -> Effect | None:
    """The effect of B against A in an A/B. None where it gave no answer."""
    if has_timed_out(comparison):
        return Effect(_TIMED_OUT, _TIMED_OUT, _TIMED_OUT, "it timed out") if metric in SPEED else None
    if metric == OUTPUTS and comparison.outputs.is_regression:
        return _OTHER_OUTPUTS
    # Only the first pair compiles from nothing, and a paired test of one reading rules nothing out.
    if metric not in (*SPEED, *COLD_COMPILE_METRICS) and (change := comparison.changes.get(metric)):
        return Effect(change.estimate.ratio, change.estimate.low, change.estimate.high)
    if metric not in SPEED:
        return effect_between(comparison.a, comparison.b, metric)
    if comparison.ratio and comparison.low and comparison.high:
        return Effect(comparison.ratio, comparison.low, comparison.high)
    return None


def effect_between(a: Result, b: Result, metric: str) -> Effect | None:
    """The ratio of the two results' medians over their launches. None where one has no reading."""
    if metric == OUTPUTS:
        return _effect_on_outputs(a, b)
    meaning = b.metrics.get(metric) or METRICS.get(metric)
    logs_a, logs_b = _log_readings(a, metric), _log_readings(b, metric)
    if not meaning or not logs_a or not logs_b:
        return None

    log_ratio = statistics.median(logs_b) - statistics.median(logs_a)
    if meaning.better == "higher":
        log_ratio = -log_ratio
    if len(logs_a) == len(logs_b) == 1:
        margin = 0 if meaning.unit in _EXACT_UNITS else _LONE_READING_MARGIN
    else:
        margin = _pooled_t_margin(logs_a, logs_b)
    return Effect(math.exp(log_ratio), math.exp(log_ratio - margin), math.exp(log_ratio + margin))


def _effect_on_outputs(a: Result, b: Result) -> Effect | None:
    if not a.fingerprint or not b.fingerprint:
        return None
    are_the_same = same_outputs(a.fingerprint, b.fingerprint, max(a.tolerance, b.tolerance))
    return Effect(1, 1, 1) if are_the_same else _OTHER_OUTPUTS


def _log_readings(result: Result, metric: str) -> list[float]:
    return [math.log(value) for value in result.readings(metric) if 0 < value < math.inf]


def _pooled_t_margin(a: list[float], b: list[float]) -> float:
    """Half the width of Student's two-sample 95% interval, with pooled variance."""
    from scipy.special import stdtrit  # It is slow to import, and `diff` has no use for it.

    degrees_of_freedom = len(a) + len(b) - 2
    pooled_variance = (statistics.pvariance(a) * len(a) + statistics.pvariance(b) * len(b)) / degrees_of_freedom
    standard_error = math.sqrt(pooled_variance * (1 / len(a) + 1 / len(b)))
    return float(stdtrit(degrees_of_freedom, 0.975)) * standard_error
