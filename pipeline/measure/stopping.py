"""How long a launch should run, and when there are launches enough. It has no clock and no I/O.

This is a fixed-width sequential stopping rule over a random-effects model. Launch i gives the log of its mean step,

    y_i = mu + u_i + eps_i

where u_i is the launch's own offset, and eps_i is the error of its mean. The standard error e_i of eps_i comes from the
method of batch means. On the log scale, widths are relative: 0.01 is 1%.

Launches made close together see the same background load, so they are correlated. They are taken to be equicorrelated,
with correlation rho. The 95% interval of mu after n launches then has the half-width

    h(n) = t(n - 1, 0.05) * sqrt( s² * (1/n + rho / (1 - rho)) ),    s² = max( var(y), mean(e²) )

Measuring stops when h(n) is within the target, or when no affordable n would bring it there.

Where the software is as on earlier nights, the only question is whether the step has become slower than its usual time.
Once enough launches show no sign of that, a narrower interval would change no verdict, and measuring stops there.
"""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.formatting import count, percent

ALPHA = 0.05  # the chance that an interval misses the truth
LAUNCH_CORRELATION = 0.2  # rho; "Figures" in docs/measuring.md shows how often intervals cover with it
BATCHES = 8

FEWEST_LAUNCHES, MOST_LAUNCHES = 3, 20
FEWEST_PAIRS = FEWEST_LAUNCHES  # so that each side of an A/B has a result as good as one measured alone
FEWEST_BEFORE_GIVING_UP = 5  # the interval of five launches is half as wide as that of three
MOST_COST = 3  # times the cost of the fewest launches
BRIEF_SHARE = 1 / 3  # of the shortest launch, for the later ones of an unchanged case whose steps are even
LONGEST_LAUNCH = 8  # times the shortest
# An interval this many times the target shows a host whose load varies. Measuring then lasts at least this many
# seconds, so that it meets more than one level of that load.
UNSTEADY_HOST_WIDTH, UNSTEADY_HOST_SECONDS = 3, 8
_TIME_MARGIN = 1.2  # a launch is started only if this many times its expected cost is left
AMPLE_TIME = 3  # times the cost of the slowest launch so far
_FARTHEST_FORECAST = 1000  # launches


def variance(values: Sequence[float]) -> float:
    """The sample variance. The standard library's is exact, and far slower."""
    mean = statistics.fmean(values)
    return sum((value - mean) ** 2 for value in values) / (len(values) - 1)


def error_of_mean(samples: Sequence[float]) -> float:
    """The relative standard error of the mean. It is taken from batch means, as neighbouring steps are correlated."""
    batches = min(BATCHES, len(samples))
    if batches < 2:
        return 0
    size = len(samples) // batches
    means = [statistics.fmean(samples[batch * size : (batch + 1) * size]) for batch in range(batches)]
    return math.sqrt(variance(means) / batches) / statistics.fmean(means)


def t_quantile(degrees_of_freedom: int, alpha: float) -> float:
    """The two-sided critical value of Student's t."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 1 - alpha / 2))


def half_width(logs: Sequence[float], errors: Sequence[float], ahead: int = 0) -> float:
    """h(n) for the launches so far, or its forecast for `ahead` more of them."""
    launches = len(logs) + ahead
    if launches < 2:
        return math.inf
    # Launches cannot truly agree better than their own errors allow. Without that floor, stopping at the first
    # narrow interval would favour the lucky ones.
    launch_variance = max(variance(logs) if len(logs) > 1 else 0, statistics.fmean(error**2 for error in errors))
    shared = LAUNCH_CORRELATION / (1 - LAUNCH_CORRELATION)  # this part never averages out
    return t_quantile(launches - 1, ALPHA) * math.sqrt(launch_variance * (1 / launches + shared))


def _beginning_suffices(samples: Sequence[float], tolerance: float) -> bool:
    """Whether a launch would have had the same mean step, within a relative tolerance, had it been a brief one."""
    beginning = samples[: math.ceil(BRIEF_SHARE * len(samples))]
    return abs(statistics.fmean(beginning) / statistics.fmean(samples) - 1) <= tolerance


def has_hung(seconds_it_had: float, earlier_costs: Sequence[float]) -> bool:
    """Whether a launch that met the time limit had ample time. One that had little was only cut short."""
    return bool(earlier_costs) and seconds_it_had >= AMPLE_TIME * max(earlier_costs)


@dataclass
class StoppingRule:
    """It is told of each launch, and says how long the next should run, or why there should be none."""

    target: float  # the half-width asked for
    shortest: float  # the fewest seconds of steady steps in a launch
    usual_step: float | None = None  # of earlier nights, where they ran the same software
    min_change: float = 0  # a step that is within this of the usual one is no sign of a loss
    may_shorten: bool = True  # whether a launch may have less than `shortest`
    logs: list[float] = field(default_factory=list)  # y_i
    errors: list[float] = field(default_factory=list)  # e_i
    timed: list[float] = field(default_factory=list)  # each launch's seconds of steady steps
    costs: list[float] = field(default_factory=list)  # each launch's seconds from start to end

    def add(self, step: float, samples: Sequence[float], cost: float) -> None:
        """Add a launch, by its mean step, its steady samples, and all the seconds that it took."""
        if not self.launches and not _beginning_suffices(samples, self.target / 2):
            self.may_shorten = False
        self.note(math.log(step), error_of_mean(samples), sum(samples), cost)

    def note(self, log: float, error: float, timed: float, cost: float) -> None:
        """Add a launch whose samples are already summarised."""
        self.logs.append(log)
        self.errors.append(error)
        self.timed.append(timed)
        self.costs.append(cost)

    @property
    def launches(self) -> int:
        return len(self.logs)

    @property
    def width(self) -> float:
        return half_width(self.logs, self.errors)

    @property
    def overhead(self) -> float:
        """The untimed seconds of one more launch. It is the least so far, as the first also paid for the import."""
        return min(cost - timed for cost, timed in zip(self.costs, self.timed, strict=True))

    def seconds(self) -> float:
        """How many seconds of steady steps the next launch should have.

        This is the optimal allocation of two-stage sampling. A launch of T seconds costs c + T and has the variance
        var(u) + v / T, where v is that of one second of steps. Their product is least at T = sqrt(c * v / var(u)).
        """
        if self.may_shorten and self._is_as_usual():
            return BRIEF_SHARE * self.shortest
        if self.launches < 2:
            return self.shortest
        within = statistics.fmean(error**2 for error in self.errors)
        # A few launches may put var(u) at zero or below, and the floors keep that from asking for endless ones.
        between = max(variance(self.logs) - within, within / 2, (self.target / 4) ** 2)
        variance_of_a_second = within * statistics.fmean(self.timed)
        best = math.sqrt(max(self.overhead, 0) * variance_of_a_second / between)
        return min(max(best, self.shortest), LONGEST_LAUNCH * self.shortest)

    def launches_to_come(self) -> int:
        """How many more launches are all but sure to be needed, so that they can be built together."""
        missing = FEWEST_LAUNCHES - self.launches
        if missing > 0 and (not self.launches or self._is_as_usual() or self._reaches_target(missing)):
            return missing
        return max(FEWEST_BEFORE_GIVING_UP - self.launches, 1)

    def next_cost(self) -> float:
        return self.overhead + max(self.seconds(), min(self.timed))

    def stop(self, left: float) -> str:
        """Why to stop, with `left` seconds to the time limit. It is empty where measuring should go on."""
        if self.launches >= FEWEST_LAUNCHES and self.width <= self.target:
            return self.describe("the precision asked for")
        if self.launches >= FEWEST_LAUNCHES and self._is_as_usual():
            return self.describe("no slower than usual")
        if self.launches and _TIME_MARGIN * self.next_cost() > left:
            return self.describe("stopped by the time limit")
        if self.launches >= FEWEST_BEFORE_GIVING_UP and not self._host_needs_longer() and not self._target_in_reach():
            return f"stopped at {self.describe(self._cost_of_target())}"
        return ""

    def describe(self, why: str) -> str:
        """A result's reason: the precision reached, and why measuring stopped there."""
        launches = count(self.launches, "launch")
        if self.launches < 2:
            return f"{launches}: {why}"
        return f"±{percent(self.width, signed=False)} after {launches}: {why}"

    def _is_as_usual(self) -> bool:
        if self.usual_step is None or not self.launches:
            return False
        return statistics.median(self.logs) <= math.log(self.usual_step * (1 + self.min_change))

    def _host_needs_longer(self) -> bool:
        is_unsteady = self.width > UNSTEADY_HOST_WIDTH * self.target
        return is_unsteady and sum(self.costs) < UNSTEADY_HOST_SECONDS and self.launches < MOST_LAUNCHES

    def _target_in_reach(self) -> bool:
        seconds_to_spend = MOST_COST * sum(self.costs[:FEWEST_LAUNCHES]) - sum(self.costs)
        affordable = min(int(seconds_to_spend / self.next_cost()), MOST_LAUNCHES - self.launches)
        return affordable > 0 and self._reaches_target(affordable)

    def _reaches_target(self, ahead: int) -> bool:
        return half_width(self.logs, self.errors, ahead) <= self.target

    def _cost_of_target(self) -> str:
        target = f"±{percent(self.target, signed=False)}"
        ahead = bisect.bisect_left(range(_FARTHEST_FORECAST), True, key=self._reaches_target)
        if ahead == _FARTHEST_FORECAST:
            return f"they vary too much to reach {target}"
        return f"reaching {target} would take about {self.launches + ahead} launches"
