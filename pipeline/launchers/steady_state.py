"""What a long launch shows that a short one misses: stalls, an empty prefetch queue, and growth. It has no I/O."""

import itertools
import math
import statistics
from collections.abc import Sequence

from pipeline.formatting import count, percent, quantity
from pipeline.results import Growing, Growth

LONG_STEPS = 1000  # A long launch ends at this many steps, if its seconds have not run out before.
# It also takes this many times the batches that a loader prefetches. A loader that is 50% slower than the step it
# feeds has lost its lead by then.
PREFETCH_MULTIPLE = 3

# A stall takes this many times the median step, and at least this much longer, which a busy scheduler seldom causes.
STALL_FACTOR, SHORTEST_STALL = 2, 0.02
# How much slower a whole launch may be than its beginning. Eager BERT-base wandered by 10% and more on a busy host.
# A slow host makes the steps compute for longer. Where they wait for a loader instead, a smaller shift is believed.
LEVEL_SHIFT, LEVEL_SHIFT_WITH_LOADER = 0.15, 0.05

_HEAD_WINDOWS, _HEAD_TOLERANCE = 20, 0.03  # A fast head ends at the first window that is this near the later level.
_LONGEST_TAIL = 1.5  # Stalls come in cycles if the launch ends within this many times their widest gap of the last.
_PARTS = 4  # Growth must show from each of this many parts of a launch to the next,
_LEAST_SHARE_OF_A_PART = 0.1  # each time by this share of the whole, which a single jump does not.
_LEAST_STEP_GROWTH, _LEAST_MEMORY_GROWTH = 0.1, 32 * 2**20


def is_stall(sample: float, typical: float) -> bool:
    return sample > STALL_FACTOR * typical and sample - typical > SHORTEST_STALL


def steady_part(samples: Sequence[float]) -> list[float]:
    """Return the part of a long launch's warm steps that an endless loop would repeat."""
    return _whole_cycles(_without_fast_head(list(samples)))


def _without_fast_head(samples: list[float]) -> list[float]:
    """Drop the first steps if they were faster than the later ones, as prefetched ones are. Half always stays."""
    half = len(samples) // 2
    later_level = statistics.median(samples[half:])
    window = max(len(samples) // _HEAD_WINDOWS, 2)
    for start in range(0, half, window):
        if statistics.fmean(samples[start : start + window]) >= (1 - _HEAD_TOLERANCE) * later_level:
            return samples[start:]
    return samples[half:]


def _whole_cycles(samples: list[float]) -> list[float]:
    """Where stalls recur, keep from just after the first to the last, so that the mean holds their true share."""
    stalls = _stalls(samples)
    if len(stalls) < 2:
        return samples
    second_longest = sorted(stalls.values())[-2]
    ends = [index for index, lost in stalls.items() if lost >= second_longest / 2]  # not the host's small ones
    widest_gap = max(later - earlier for earlier, later in itertools.pairwise(ends))
    cycles = samples[ends[0] + 1 : ends[-1] + 1]
    recur_to_the_end = len(samples) - ends[-1] <= _LONGEST_TAIL * widest_gap
    return cycles if recur_to_the_end and sum(cycles) >= sum(samples) / 2 else samples


def _stalls(samples: Sequence[float]) -> dict[int, float]:
    """Return the seconds that each stall lost, by its index."""
    typical = statistics.median_low(samples)
    return {index: sample - typical for index, sample in enumerate(samples) if is_stall(sample, typical)}


def _stalled_share(samples: Sequence[float]) -> float:
    return sum(_stalls(samples).values()) / sum(samples)


def disagreement(
    beginning: Sequence[float],
    whole: Sequence[float],
    min_change: float,
    host_slowdown: float = 1,
    added_wait: float = 0,
) -> str:
    """Say how a long launch differs from its beginning, which is all that a short one sees. Empty if it does not.

    `host_slowdown` is how many times slower the host itself was in the whole than in the beginning.
    `added_wait` is the further seconds that a later step spent waiting, in a launch that has a loader.
    """
    early_step, true_step = statistics.fmean(beginning), statistics.fmean(whole)
    figures = f"a short launch sees {quantity(early_step, 's')} a step, and a long one {quantity(true_step, 's')}"
    means_differ = abs(math.log(true_step / early_step)) > min_change
    stalls = _stalls(whole)
    if means_differ and abs(_stalled_share(whole) - _stalled_share(beginning)) > min_change:
        if not stalls:
            return f"{figures}: only its first steps stall"
        lost = quantity(statistics.fmean(stalls.values()), "s")
        return f"{figures}: it had {count(len(stalls), 'stall')} of about {lost} in {count(len(whole), 'step')}"
    waits_for_loader = added_wait > (true_step - early_step) / 2
    allowed_shift = max(LEVEL_SHIFT_WITH_LOADER if waits_for_loader else LEVEL_SHIFT, min_change)
    if true_step / early_step > (1 + allowed_shift) * max(host_slowdown, 1):
        cause = ", as when a loader cannot keep up" if waits_for_loader else ""
        return f"{figures}: its later steps are slower{cause}"
    return ""


def step_growth(samples: Sequence[float], host_slowdown: float = 1) -> Growth | None:
    """Find out whether the steps keep getting slower."""
    size = len(samples) // _PARTS
    if size < 2:
        return None
    levels = [statistics.median(samples[part * size : (part + 1) * size]) for part in range(_PARTS)]
    first, last = levels[0], levels[-1]
    if last / first < (1 + _LEAST_STEP_GROWTH) * max(host_slowdown, 1) or not _keeps_rising(levels):
        return None
    steps = size * (_PARTS - 1)
    sentence = f"its steps keep getting slower: by {percent(last / first - 1, signed=False)} in {count(steps, 'step')}"
    return Growth(what=Growing.STEP_TIME, per_step=(last - first) / steps, sentence=sentence)


def memory_growth(what: Growing, bytes_at_step: dict[int, float]) -> Growth | None:
    """Find out whether memory keeps growing. Each part's least reading counts, as garbage is collected in bursts."""
    steps = sorted(bytes_at_step)
    size = len(steps) // _PARTS
    if size < 1:
        return None
    parts = [steps[part * size : (part + 1) * size] for part in range(_PARTS)]
    levels = [min(bytes_at_step[step] for step in part) for part in parts]
    grown, steps_between = levels[-1] - levels[0], parts[-1][0] - parts[0][0]
    if grown < _LEAST_MEMORY_GROWTH or not _keeps_rising(levels):
        return None
    name = "its memory on the GPU" if what is Growing.DEVICE_MEMORY else "its memory on the host"
    sentence = f"{name} keeps growing: by {quantity(grown, 'B')} in {count(steps_between, 'step')}"
    return Growth(what=what, per_step=grown / steps_between, sentence=sentence)


def _keeps_rising(levels: Sequence[float]) -> bool:
    least_rise = _LEAST_SHARE_OF_A_PART * (levels[-1] - levels[0])
    return all(later - earlier >= least_rise for earlier, later in itertools.pairwise(levels))
