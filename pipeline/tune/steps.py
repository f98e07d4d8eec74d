"""When a running trial has shown enough: it has clearly lost, or its speed is known."""

import statistics

MARGIN = 1.1  # a loser's fastest step is slower than the leader's typical one by at least this
STARTUP = 4.0  # seconds; a longer start-up buys no more steps than this one does


def warm(samples: list[float]) -> list[float]:
    return samples[max(1, len(samples) // 4) :]


def typical(samples: list[float]) -> float:
    """The step time that throughput comes from. Stalls count once there are enough steps to tell them from chance."""
    steps = warm(samples)
    if len(steps) < 2:  # a warm step that was slower than the cold one met a hiccup
        return min(samples)
    return statistics.fmean(steps) if len(steps) >= 20 else statistics.median(steps)


def lost(samples: list[float], to_beat: float | None, startup: float) -> bool:
    """Never on the cold step alone, while steps still get faster, or while more of them cost next to nothing."""
    if to_beat is None or len(samples) < 2:
        return False
    warming = samples[-1] < 0.7 * min(samples[:-1])
    return min(samples) > MARGIN * to_beat and not warming and sum(samples[1:]) > 0.02 * startup


def settled(samples: list[float], startup: float) -> bool:
    """Known to 1%, or measured for as long as it took to start."""
    steps, startup = warm(samples), min(startup, STARTUP)
    if len(steps) < 2 or sum(steps) < startup / 4:
        return False
    mean = statistics.fmean(steps)
    error = (sum((step - mean) ** 2 for step in steps) / (len(steps) - 1) / len(steps)) ** 0.5
    return error < 0.01 * mean or (len(steps) >= 5 and sum(steps) > startup)
