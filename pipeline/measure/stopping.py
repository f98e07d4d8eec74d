"""How long a launch should run, and when there are launches enough. No clock, no I/O."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.formatting import count, percent

FEWEST_LAUNCHES, MOST_LAUNCHES = 3, 20
PATIENT_LAUNCHES = 5  # the interval of five is half that of three, so a noisy case gets these before we give up
# Launches that scatter this many times the target show a host with moods, and must last long enough to meet several.
MOODY, MOODY_SECONDS = 3, 8
SANE_COST = 3  # times that of the fewest launches
LONGEST = 8  # times the shortest launch
# Launches that follow one another meet the same mood of the host, so this share of their scatter never averages out.
SHARED = 0.2
BATCHES = 8


def variance(values: Sequence[float]) -> float:
    """The standard library's is exact, and far slower."""
    mean = statistics.fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def error_of_mean(samples: Sequence[float]) -> float:
    """Relative. From the means of batches, as neighbouring steps are alike."""
    batches = min(BATCHES, len(samples))
    if batches < 2:
        return 0
    size = len(samples) // batches
    means = [statistics.fmean(samples[n * size : (n + 1) * size]) for n in range(batches)]
    return math.sqrt(variance(means) / batches) / statistics.fmean(means)


def student(degrees: int, risk: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 1 - risk / 2))


def half_width(logs: Sequence[float], errors: Sequence[float], ahead: int = 0) -> float:
    """Of the 95% interval for launches' mean log, each with an error of its own; or as it would be `ahead` later."""
    if len(logs) < 2:
        return math.inf
    # Launches cannot truly agree better than their own errors allow. Without that floor, stopping at the first
    # narrow interval would favour the lucky ones.
    scatter = max(variance(logs), statistics.fmean(error**2 for error in errors))
    launches = len(logs) + ahead
    return student(launches - 1, 0.05) * math.sqrt(scatter * (1 / launches + SHARED / (1 - SHARED)))


@dataclass
class StoppingRule:
    """Told of each launch, it says how long the next should run, or why there should be none."""

    target: float  # the interval asked for, on either side
    shortest: float  # seconds of steady steps in a launch
    logs: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    timed: list[float] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)

    def add(self, step: float, samples: Sequence[float], cost: float) -> None:
        """A launch's mean step, its steady samples if it has any, and all the seconds that it took."""
        self.note(math.log(step), error_of_mean(samples), sum(samples), cost)

    def note(self, log: float, error: float, timed: float, cost: float) -> None:
        self.logs.append(log)
        self.errors.append(error)
        self.timed.append(timed)
        self.costs.append(cost)

    @property
    def width(self) -> float:
        return half_width(self.logs, self.errors)

    @property
    def overhead(self) -> float:
        """Of one more launch. The first also paid for the import and a cold compile."""
        return min(cost - timed for cost, timed in zip(self.costs, self.timed, strict=True))

    def seconds(self) -> float:
        """The split between steps and launches that buys the narrowest interval for a second."""
        if len(self.logs) < 2:
            return self.shortest
        within = statistics.fmean(error**2 for error in self.errors)
        between = max(variance(self.logs) - within, within / 2, self.target**2 / 16)
        best = math.sqrt(max(self.overhead, 0) * within * statistics.fmean(self.timed) / between)
        return min(max(best, self.shortest), LONGEST * self.shortest)

    def next_cost(self) -> float:
        return self.overhead + max(self.seconds(), min(self.timed))

    def stop(self, left: float) -> str:
        """Why to stop, with `left` seconds to the time limit; empty to go on."""
        launches = len(self.logs)
        if launches >= FEWEST_LAUNCHES and self.width <= self.target:
            return self.says("the precision asked for")
        if launches and 1.2 * self.next_cost() > left:
            return self.says("stopped by the time limit")
        hasty = self.width > MOODY * self.target and sum(self.costs) < MOODY_SECONDS and launches < MOST_LAUNCHES
        if launches >= PATIENT_LAUNCHES and not hasty:
            spare = SANE_COST * sum(self.costs[:FEWEST_LAUNCHES]) - sum(self.costs)
            affordable = min(int(spare / self.next_cost()), MOST_LAUNCHES - launches)
            if affordable <= 0 or half_width(self.logs, self.errors, affordable) > self.target:
                return self.says(f"±{percent(self.target, signed=False)} would cost too much")
        return ""

    def says(self, why: str) -> str:
        width = f"±{percent(self.width, signed=False)} after " if len(self.logs) > 1 else ""
        return f"{width}{count(len(self.logs), 'launch')}: {why}"
