"""What a winner's gain is, and what it means for the loss that the tuning was asked to win back."""

import math
from typing import NamedTuple

from pipeline.results import Comparison, Params, Result, State
from pipeline.tune.documents import Recovery, Trial, Tuning
from pipeline.tune.request import TuneRequest

# Shares of the loss, in logarithms of the step time.
LITTLE_WON_BACK = 0.25
MOST_WON_BACK = 0.75
# Launches on a shared host differ by this much. Steps scatter far more where a loader's batches arrive in bursts.
MOST_ALLOWANCE = 0.06


def gain_in(comparison: Comparison, items_ratio: float, lower_bound: bool = False) -> float | None:
    """B's gain in throughput over A, where its step does `items_ratio` times as much. 0.25 is 25% more.

    `lower_bound` gives the low end of its 95% interval. It is None unless both sides ran.
    """
    time_ratio = comparison.high if lower_bound else comparison.ratio
    if not time_ratio or not comparison.a.state == comparison.b.state == State.OK:
        return None
    return items_ratio / time_ratio - 1


class Target(NamedTuple):
    """The speed at which an incident's loss is won back, so that the search can end."""

    throughput: float  # that of the last good night, to within `min_change`
    least_throughput: float  # A trial with less has not won back most of the loss.

    def is_reached_by(self, trial: Trial) -> bool:
        """Whether the trial is fast enough. If it wins back most of the loss, it may fall short by its own scatter.

        On a noisy host, the setting that undoes the loss often reads a little slow. The search would then go on until
        some useless knob beside it was lucky, and users would be told to adopt that too.
        """
        throughput = trial.throughput or 0
        allowance = min(trial.scatter, MOST_ALLOWANCE) if throughput >= self.least_throughput else 0
        return throughput * (1 + allowance) >= self.throughput


def target_of(request: TuneRequest) -> Target | None:
    """What a tuning must reach. It is None with no incident, or where a tuned setting was already faster."""
    good = request.good.value("throughput") if request.good else None
    if not good or request.current:
        return None
    bad = request.bad_throughput or good
    return Target(good / (1 + request.case.min_change), least_throughput=bad * (good / bad) ** MOST_WON_BACK)


def recovery(tuning: Tuning, good: Result, gain_before_loss: float | None, history: list[Trial]) -> Recovery:
    """Judge how much of the loss is won back: only what the winner gains today beyond what it gained before.

    Where `gain_before_loss` could not be measured, earlier trials of the winner and the default stand in for it.
    """
    if not tuning.promoted or tuning.gain is None:
        return Recovery.NOT_RECOVERED
    good_step, slow_step = good.mean_step, tuning.default_step_time
    if not good_step or not slow_step or slow_step <= good_step:
        return Recovery.UNKNOWN
    if gain_before_loss is None:
        gain_before_loss = _gain_in_history(tuning, history, halfway=math.sqrt(good_step * slow_step))
    if gain_before_loss is None:
        return Recovery.UNKNOWN

    new_gain = (1 + tuning.gain) / (1 + max(gain_before_loss, 0))
    share_won_back = math.log(new_gain) / math.log(slow_step / good_step)
    if share_won_back >= MOST_WON_BACK:
        return Recovery.RECOVERED
    if share_won_back < LITTLE_WON_BACK and gain_before_loss > tuning.gain / 2:
        return Recovery.ALWAYS_FASTER
    return Recovery.PARTLY_RECOVERED


def _gain_in_history(tuning: Tuning, history: list[Trial], halfway: float) -> float | None:
    """The winner's gain in earlier trials. A default that was slower than `halfway` was tried after the loss."""

    def latest(setting: Params) -> Trial | None:
        return next((trial for trial in reversed(history) if trial.params == setting and trial.throughput), None)

    winner, default = latest(tuning.best), latest(tuning.default)
    if not winner or not default or not default.step_time or default.step_time >= halfway:
        return None
    return (winner.throughput or 0) / (default.throughput or 1) - 1
