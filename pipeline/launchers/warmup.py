"""When a launch's warm-up is over, and how many more steps it should take. No clock, no I/O."""

import math
import statistics
from collections.abc import Sequence

FEWEST_STEPS, MOST_STEPS = 5, 2000


def warmup_steps(samples: Sequence[float]) -> int:
    """How many steps passed before they ran as fast as in the last third. The first step is always among them."""
    tail = samples[-max(len(samples) // 3, 1) :]
    level = statistics.median(tail)
    ceiling = level + max(2 * statistics.median(abs(sample - level) for sample in tail), 0.02 * level)
    for index in range(1, len(samples)):
        if samples[index] <= ceiling and statistics.median(samples[index : index + 5]) <= ceiling:
            return index
    return min(1, len(samples) - 1)


def settled(samples: Sequence[float]) -> bool:
    """Whether most of the steps came after the warm-up. While they still get faster, it keeps ending late."""
    return len(samples) >= FEWEST_STEPS and warmup_steps(samples) <= max(len(samples) / 2, 2)


def next_block(samples: Sequence[float], seconds: float, fewest: int = 1) -> int:
    """How many more steps a launch should take at once, to have `seconds` of steady ones. None is 0."""
    timed = samples[warmup_steps(samples) :]
    pace = max(statistics.fmean(timed), 1e-9)
    missing = seconds - sum(timed)
    if len(samples) >= FEWEST_STEPS and sum(samples[1:]) > 4 * seconds and len(timed) >= 3:
        return 0
    if missing <= pace / 2 and settled(samples):
        return 0
    steps = math.ceil(min(max(missing, seconds / 4), seconds / 2) / pace)
    return max(min(max(steps, fewest), MOST_STEPS - len(samples)), 0)
