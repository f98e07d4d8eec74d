"""When a running trial has shown enough: it has clearly lost, or its speed is known.

`samples` holds the seconds of each step so far, the cold one first. `startup` is the seconds that it took to start.
"""

import math
import statistics

from pipeline.tune import constants


def warm(samples: list[float]) -> list[float]:
    """The steps after the warm-up."""
    return samples[max(1, len(samples) // constants.WARM_UP_DIVISOR) :]


def typical(samples: list[float]) -> float:
    """The step time that throughput comes from. Stalls count once there are enough steps to tell them from chance."""
    steps = warm(samples)
    if len(steps) < 2:
        return min(samples)  # A lone warm step that was slower than the cold one met a hiccup.
    return statistics.fmean(steps) if len(steps) >= constants.STEPS_FOR_A_MEAN else statistics.median(steps)


def scatter(samples: list[float]) -> float:
    """The standard deviation of the warm steps, over their mean."""
    steps = warm(samples)
    return statistics.stdev(steps) / statistics.fmean(steps) if len(steps) > 1 and any(steps) else 0


def clearly_slower(samples: list[float], to_beat: float | None) -> bool:
    """Whether even the fastest step is well behind the leader's step time."""
    return to_beat is not None and min(samples) > constants.LOSING_MARGIN * to_beat


def lost(samples: list[float], to_beat: float | None, startup: float) -> bool:
    """Whether to prune the trial. The cold step alone is never enough."""
    if len(samples) < 2 or not clearly_slower(samples, to_beat):
        return False
    still_warming = samples[-1] < constants.STILL_WARMING * min(samples[:-1])
    worth_saving = sum(samples[1:]) > constants.NEGLIGIBLE_SHARE * startup
    return worth_saving and not still_warming


def settled(samples: list[float], startup: float) -> bool:
    """Whether the mean step is known to 1%, or was measured for as long as the trial took to start."""
    steps = warm(samples)
    startup = min(startup, constants.LONGEST_STARTUP)
    if len(steps) < 2 or sum(steps) < constants.LEAST_MEASURED_SHARE * startup:
        return False
    mean = statistics.fmean(steps)
    variance = sum((step - mean) ** 2 for step in steps) / (len(steps) - 1)
    standard_error = math.sqrt(variance / len(steps))
    measured_long_enough = len(steps) >= constants.STEPS_IF_NOISY and sum(steps) > startup
    return standard_error < constants.TARGET_ERROR * mean or measured_long_enough
