"""When a launch's warm-up is over, and how many more steps it should take. It has no clock and no I/O."""

import math
import statistics
from collections.abc import Sequence

FEWEST_STEPS, MOST_STEPS = 5, 2000
FEWEST_STEADY_STEPS = 3
LONGEST_WARMUP = 4  # times the seconds asked for; a launch that still gets faster after that is taken as it is
# A step is warm if it is within this many median absolute deviations of the steady level, or this share of it.
_WARM_DEVIATIONS, _WARM_SHARE = 2, 0.02
_WARM_WINDOW = 5  # the steps from it on must be warm as well, so that one lucky step ends nothing


def warmup_steps(samples: Sequence[float]) -> int:
    """How many steps passed before they ran as fast as in the last third. The first step is always among them."""
    last_third = samples[-max(len(samples) // 3, 1) :]
    level = statistics.median(last_third)
    deviation = statistics.median(abs(sample - level) for sample in last_third)
    ceiling = level + max(_WARM_DEVIATIONS * deviation, _WARM_SHARE * level)
    for index in range(1, len(samples)):
        if samples[index] <= ceiling and statistics.median(samples[index : index + _WARM_WINDOW]) <= ceiling:
            return index
    return min(1, len(samples) - 1)


def settled(samples: Sequence[float]) -> bool:
    """Whether most of the steps came after the warm-up. While they still get faster, it keeps ending late."""
    return len(samples) >= FEWEST_STEPS and warmup_steps(samples) <= max(len(samples) / 2, 2)


def next_block(samples: Sequence[float], seconds: float, fewest: int = 1) -> int:
    """How many more steps a launch should take at once, to have `seconds` of steady ones. It is 0 when it is done."""
    steady = samples[warmup_steps(samples) :]
    mean_step = max(statistics.fmean(steady), 1e-9)
    missing_seconds = seconds - sum(steady)
    has_enough_steps = len(samples) >= FEWEST_STEPS and len(steady) >= FEWEST_STEADY_STEPS
    if has_enough_steps and sum(samples[1:]) > LONGEST_WARMUP * seconds:
        return 0
    if missing_seconds <= mean_step / 2 and settled(samples):
        return 0
    # A block is a quarter to a half of the whole, so that the warm-up is looked at again a few times.
    block_seconds = min(max(missing_seconds, seconds / 4), seconds / 2)
    steps = max(math.ceil(block_seconds / mean_step), fewest)
    return max(min(steps, MOST_STEPS - len(samples)), 0)
