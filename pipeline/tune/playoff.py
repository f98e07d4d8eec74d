"""On a noisy case, let the few fastest trials meet in a race, so that a lucky one does not go to the A/B."""

import itertools
import logging
import statistics
from dataclasses import dataclass

from pipeline.faults import Fault
from pipeline.formatting import quantity
from pipeline.masking import mask_text
from pipeline.measure import Bench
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

MOST_CONTENDERS = 4  # A bench keeps no more fork servers, and each contender may need its own.
LAUNCHES_OF_A_CONTENDER = 2
# Host-bound launches on a shared machine differed from each other by about as much as their steps did, which was 6%.
# So a trial contends if it is within this many times the leader's scatter, up to a limit.
SCATTERS_TO_CONTEND, WIDEST_GAP = 2, 0.15
MOST_OF_BUDGET = 0.15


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
        return sum(map(self._cost, self._entrants(search)))

    def hold(self, search: Search) -> None:
        """Race the search's contenders, if it has several, and correct their trials by the result."""
        entrants = self._entrants(search)
        entrants = entrants[: how_many_fit(self.bench, entrants)] if entrants else []
        if len(entrants) < 2 or sum(map(self._cost, entrants)) > self.budget.left:
            return
        log.info("the fastest settings are too close to call, so they take turns")
        settings = [changes(trial.params, self.reference.params) for trial in entrants]
        samples = race(self.bench, settings, self.bench.shortest, self._limit())
        if not all(samples):  # They may be unable to run beside each other, which is not held against any of them.
            return
        search.trials[:] = corrected(search.trials, entrants, list(map(steps.typical, samples)))
        for trial in search.trials:
            if any(trial.params == entrant.params for entrant in entrants):
                setting = mask_text(describe_setting(changes(trial.params, self.reference.params)))
                log.info("in turns, %s: %s", setting, quantity(trial.step_time, "s"))
        while (leader := search.leader) and not leader.is_checked:
            search.trials[search.trials.index(leader)] = self._checked(leader)

    def _entrants(self, search: Search) -> list[Trial]:
        """A trial for each launch of the race, as far as its share of the budget goes."""
        close = contenders(search.leader, search.trials, self.bench.plan.side.case.min_change)
        wanted = close * LAUNCHES_OF_A_CONTENDER if len(close) > 1 else []
        most = MOST_OF_BUDGET * (self.budget.spent + self.budget.left)
        costs = itertools.accumulate(map(self._cost, wanted))
        return [trial for trial, cost in zip(wanted, costs, strict=True) if cost <= most]

    def _cost(self, trial: Trial) -> float:
        return cost_in_a_race(self.bench, trial, self.bench.shortest)

    def _limit(self) -> TimeLimit:
        return self.bench.limit.within(self.budget.left / gpus_of(self.bench))

    def _checked(self, trial: Trial) -> Trial:
        """Check the outputs of a trial that has taken the lead only now."""
        try:
            _, result = run_for_outputs(self.bench, changes(trial.params, self.reference.params), self._limit())
        except Fault as fault:
            return failed(trial, fault)
        return held_to(self.reference, trial, result)


def contenders(leader: Trial | None, trials: list[Trial], min_change: float) -> list[Trial]:
    """The trials that may truly be the fastest, the leader first. Only those that can take turns are among them."""
    if not leader or not leader.can_take_turns or not is_noisy(leader, min_change):
        return []
    slowest = (leader.throughput or 0) / (1 + min(SCATTERS_TO_CONTEND * leader.scatter, WIDEST_GAP))
    others = [trial for trial in trials if trial != leader and not trial.failed and trial.can_take_turns]
    close = [trial for trial in others if (trial.throughput or 0) >= slowest]
    return [leader, *sorted(close, key=lambda trial: -(trial.throughput or 0))][:MOST_CONTENDERS]


def corrected(trials: list[Trial], entrants: list[Trial], step_times: list[float]) -> list[Trial]:
    """Give the entrants the speeds that they had in the race, relative to each other.

    The host had another speed during the race. So on average they keep the speed of their trials, and can still be
    compared with the trials that were not in it.
    """
    step_times = [max(step, SHORTEST_STEP) for step in step_times]
    in_trials = statistics.geometric_mean(max(trial.step_time or 0, SHORTEST_STEP) for trial in entrants)
    scale = in_trials / statistics.geometric_mean(step_times)

    def correct(trial: Trial) -> Trial:
        own = [step for entrant, step in zip(entrants, step_times, strict=True) if entrant == trial]
        if not own:
            return trial
        step_time = scale * statistics.fmean(own)
        return trial.but(state=TrialState.OK, reason="", step_time=step_time, throughput=trial.items / step_time)

    return list(map(correct, trials))
