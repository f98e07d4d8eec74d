"""Let the fastest trials meet in races, so that luck in one launch does not decide what goes to the A/B.

The method is successive halving: the faster half of each round goes on to the next, and all its launches so far count.
"""

import itertools
import logging
import math
import statistics
from dataclasses import dataclass

from pipeline.faults import Fault
from pipeline.formatting import quantity
from pipeline.masking import mask_text
from pipeline.measure import Bench
from pipeline.results import Params
from pipeline.time_limit import TimeLimit
from pipeline.tune import steps
from pipeline.tune.budget import Budget, gpus_of
from pipeline.tune.documents import Trial, TrialState
from pipeline.tune.knobs import changes, describe_setting
from pipeline.tune.outputs import Reference, run_for_outputs
from pipeline.tune.race import cost_in_a_race, how_many_fit, race
from pipeline.tune.search import Search
from pipeline.tune.timing import SHORTEST_STEP
from pipeline.tune.trials import failed, held_to

log = logging.getLogger(__name__)

MOST_LAUNCHES_IN_A_ROUND = 8  # and so the most contenders
MOST_LAUNCHES_OF_A_CONTENDER = 2  # in one round
# Host-bound launches on a shared machine differed from each other by about as much as their steps did, which was 6%.
# So a trial contends if it is within this many times the leader's scatter, up to a limit.
SCATTERS_TO_CONTEND, WIDEST_GAP = 2, 0.25
MOST_OF_BUDGET = 0.3


def is_noisy(trial: Trial | None, min_change: float) -> bool:
    """Whether luck could have moved the trial's speed by enough to matter."""
    return trial is not None and SCATTERS_TO_CONTEND * trial.scatter > min_change


@dataclass(frozen=True)
class Playoff:
    bench: Bench
    budget: Budget
    reference: Reference

    def reserve(self, search: Search) -> float:
        """The GPU seconds that it would take, if the search ended now."""
        field = self._field(search, self._most_seconds())
        cost = 0.0
        while len(field) > 1:
            cost += _launches_of_each(field) * sum(map(self._cost, field))
            field = _faster_half(field)
        return min(cost, self._most_seconds())

    def hold(self, search: Search, gpu_seconds: float) -> None:
        """Race the search's contenders in rounds, for no longer than that, and correct their trials by the result."""
        gpu_seconds = min(gpu_seconds, self._most_seconds())
        field, ends_at = self._field(search, gpu_seconds), self.budget.spent + gpu_seconds
        if len(field) < 2:
            return
        log.info("the fastest settings are too close to call, so they take turns")
        step_times: dict[int, list[float]] = {}  # of each launch so far, by the index of its trial
        while timed := self._run_round(field, ends_at - self.budget.spent):
            for trial, step in timed:
                step_times.setdefault(search.trials.index(trial), []).append(step)
            raced = sorted({search.trials.index(trial) for trial, _ in timed})
            mean_steps = {index: statistics.fmean(step_times[index]) for index in raced}
            search.trials[:] = corrected(search.trials, mean_steps)
            field = [search.trials[index] for index in raced]
            for trial in field:
                setting = mask_text(describe_setting(self._changes(trial)))
                log.info("in turns, %s: %s", setting, quantity(trial.step_time, "s"))
            field = _faster_half(field)
        while step_times and (leader := search.leader) and not leader.is_checked:
            search.trials[search.trials.index(leader)] = self._checked(leader)

    def _field(self, search: Search, gpu_seconds: float) -> list[Trial]:
        """The contenders, as far as one launch of each fits in that time."""
        default = next((trial for trial in search.trials if not self._changes(trial)), None)
        close = contenders(search.leader, search.trials, self.bench.plan.side.case.min_change, default)
        costs = itertools.accumulate(map(self._cost, close))
        return [trial for trial, cost in zip(close, costs, strict=True) if cost <= gpu_seconds]

    def _run_round(self, field: list[Trial], gpu_seconds: float) -> list[tuple[Trial, float]]:
        """Return the step time of each launch in one race. It is empty if there is no race to hold, or it failed."""
        field = field[: how_many_fit(self.bench, field)]
        if len(field) < 2:
            return []
        affordable = int(gpu_seconds / sum(map(self._cost, field)))
        fitting = how_many_fit(self.bench, field * _launches_of_each(field)) // len(field)
        entrants = field * min(affordable, fitting)
        if not entrants:
            return []
        samples = race(self.bench, list(map(self._changes, entrants)), self.bench.shortest, self._limit())
        if not all(samples):  # They may be unable to run beside each other, which is not held against any of them.
            return []
        return list(zip(entrants, map(steps.typical, samples), strict=True))

    def _most_seconds(self) -> float:
        return MOST_OF_BUDGET * (self.budget.spent + self.budget.left)

    def _changes(self, trial: Trial) -> Params:
        return changes(trial.params, self.reference.params)

    def _cost(self, trial: Trial) -> float:
        return cost_in_a_race(self.bench, trial, self.bench.shortest)

    def _limit(self) -> TimeLimit:
        return self.bench.limit.within(self.budget.left / gpus_of(self.bench))

    def _checked(self, trial: Trial) -> Trial:
        """Check the outputs of a trial that has taken the lead only now."""
        try:
            _, result = run_for_outputs(self.bench, self._changes(trial), self._limit())
        except Fault as fault:
            return failed(trial, fault)
        return held_to(self.reference, trial, result)


def contenders(
    leader: Trial | None, trials: list[Trial], min_change: float, default: Trial | None = None
) -> list[Trial]:
    """The trials that may truly be the fastest, the leader first. Only those that can take turns are among them."""
    if not leader or not leader.can_take_turns:
        return []
    if not is_noisy(leader, min_change) and not _default_ties(default, leader, min_change):
        return []
    gap_from_noise = min(SCATTERS_TO_CONTEND * leader.scatter, WIDEST_GAP)
    gap = max(gap_from_noise, min_change)
    slowest = (leader.throughput or 0) / (1 + gap)
    others = [trial for trial in trials if trial != leader and not trial.failed and trial.can_take_turns]
    close = [trial for trial in others if (trial.throughput or 0) >= slowest]
    return [leader, *sorted(close, key=lambda trial: -(trial.throughput or 0))][:MOST_LAUNCHES_IN_A_ROUND]


def _default_ties(default: Trial | None, leader: Trial, min_change: float) -> bool:
    """Whether the default is within `min_change` of the leader, and can take turns with it.

    Such a tie ends a tuning with no winner, so it should not rest on one launch. Launches can differ widely even where
    the steps within each are steady, for instance where malloc keeps handing memory back to the kernel.
    """
    if default is None or not default.can_take_turns:
        return False
    return (default.throughput or 0) * (1 + min_change) >= (leader.throughput or 0)


def _launches_of_each(field: list[Trial]) -> int:
    return min(MOST_LAUNCHES_IN_A_ROUND // len(field), MOST_LAUNCHES_OF_A_CONTENDER)


def _faster_half(field: list[Trial]) -> list[Trial]:
    return sorted(field, key=lambda trial: -(trial.throughput or 0))[: math.ceil(len(field) / 2)]


def corrected(trials: list[Trial], step_times: dict[int, float]) -> list[Trial]:
    """Give trials the speeds that they had in the races, relative to each other. `step_times` goes by their indices.

    The host had another speed during the races. So on average they keep the speed of their trials, and can still be
    compared with the trials that were not in them.
    """
    in_races = {index: max(step, SHORTEST_STEP) for index, step in step_times.items()}
    in_trials = [max(trials[index].step_time or 0, SHORTEST_STEP) for index in in_races]
    scale = statistics.geometric_mean(in_trials) / statistics.geometric_mean(in_races.values())

    after = list(trials)
    for index, step in in_races.items():
        trial, step_time = trials[index], scale * step
        throughput = trial.items / step_time
        after[index] = trial.but(state=TrialState.OK, reason="", step_time=step_time, throughput=throughput)
    return after
