"""Promote the search's leader only if it wins fresh A/Bs. The best of many noisy trials is partly luck."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.formatting import percent
from pipeline.launchers.side import Side
from pipeline.masking import mask_text
from pipeline.measure import FEWEST_PAIRS, Bench, compare
from pipeline.measure.lengths import long_seconds
from pipeline.results import Comparison, Params, Result
from pipeline.tune.adoption import adoption
from pipeline.tune.budget import Budget, gpus_of
from pipeline.tune.documents import Trial, Tuning
from pipeline.tune.knobs import changes, describe_setting
from pipeline.tune.outcome import gain_in
from pipeline.tune.outputs import Reference
from pipeline.tune.request import TuneRequest
from pipeline.tune.search import Search
from pipeline.tune.timing import broken_limit
from pipeline.tune.unaided import plainer_settings

log = logging.getLogger(__name__)

LEAST_RESERVE, MOST_RESERVE = 0.15, 0.4  # the share of the budget that is kept from the search, for the A/Bs
RESERVE_MARGIN = 1.2
MOST_PAIRS = 12  # An A/B may cost about this many trials of each side.
# The seconds of steps in one pair of launches, in units of `Bench.shortest`.
USUAL_STEPS_OF_A_PAIR, MOST_STEPS_OF_A_PAIR = 3, 4


class _Rival(NamedTuple):
    """A setting that the leader must beat."""

    name: str
    tuned: Params
    trial: Trial | None


@dataclass(frozen=True)
class Promotion:
    request: TuneRequest
    bench: Bench
    budget: Budget
    reference: Reference
    run: str

    def reserve(self, search: Search) -> float:
        """The GPU seconds that the A/Bs will need, going by the start-ups of the first trial and of the leader."""
        startups = sum(trial.setup_time or 0 for trial in (*search.trials[:1], search.leader) if trial)
        pair = (startups + USUAL_STEPS_OF_A_PAIR * self.bench.shortest) * gpus_of(self.bench)
        # The leader meets the default, any present tuned setting, and the default on any last good software.
        comparisons = 1 + bool(self.request.current) + bool(self.request.good)
        needed = FEWEST_PAIRS * RESERVE_MARGIN * pair * comparisons + self._long_pair()
        total = self.budget.spent + self.budget.left
        return min(max(needed, LEAST_RESERVE * total), MOST_RESERVE * total)

    def decide(self, tuning: Tuning, search: Search) -> Tuning:
        """Return the tuning with its winner, if it has one, and its reason."""
        default, present = search.trial_of(tuning.default), search.trial_of(tuning.best)
        rivals = [_Rival("the default", {}, default)]
        if self.request.current and present and present.failed and not present.cut_short:
            log.info("the present tuned setting no longer works: %s", present.reason)
            present = default
            tuning = tuning.but(best=tuning.default)
        elif self.request.current:
            rivals.append(_Rival("the present tuned setting", self.request.current, present))
        tuning = tuning.but(
            default_step_time=default.step_time if default else None,
            best_step_time=present.step_time if present else None,
        )

        leader = search.leader
        if leader is None:
            none_ran = "no setting ran within the limits" if self.request.case.tune_limits else "no setting ran"
            return tuning.but(reason=f"Nothing won: {none_ran}; {search.ended}.")
        tuned = changes(leader.params, tuning.default)
        if problem := self._lost_in_the_search(leader, tuned, rivals):
            return tuning.but(reason=f"Nothing won: {problem}; {search.ended}.")
        for plainer in plainer_settings(leader, search.trials, within=self.request.case.min_change):
            if not self._lost_in_the_search(plainer, tuned, rivals):
                leader, tuned = plainer, changes(plainer.params, tuning.default)
                break

        comparisons: list[Comparison] = []
        for index, rival in enumerate(rivals):
            gpu_seconds = self.budget.left / (len(rivals) - index)
            like = comparisons[0].b if comparisons else None  # The first finds out how long launches must be.
            comparisons.append(self._compare(leader, tuned, rival, gpu_seconds, like))
            if problem := self._lost_the_comparison(leader, rival, comparisons[-1]):
                return tuning.but(reason=f"Nothing won: {describe_setting(tuned)} led the search, but {problem}.")
        return self._promoted(tuning, leader, tuned, against_default=comparisons[0])

    def _lost_in_the_search(self, leader: Trial, tuned: Params, rivals: list[_Rival]) -> str | None:
        """Why the leader is not worth an A/B, if it is not."""
        for name, _, trial in reversed(rivals):
            if trial and (leader.throughput or 0) <= (trial.throughput or 0) * (1 + self.request.case.min_change):
                if trial.over_limit:
                    return f"no setting beat {name}, and within the limits {describe_setting(tuned)} is fastest"
                return f"no setting beat {name}"
        return None

    def _long_pair(self) -> float:
        """The GPU seconds of an A/B's first pair, which is long so that a gain which does not last is seen."""
        return long_seconds() * gpus_of(self.bench)

    def _compare(
        self, leader: Trial, tuned: Params, rival: _Rival, gpu_seconds: float, like: Result | None
    ) -> Comparison:
        log.info("A/B of %s against %s", mask_text(describe_setting(tuned)), rival.name)
        case = self.request.case
        pair = leader.gpu_seconds + (rival.trial or leader).gpu_seconds + MOST_STEPS_OF_A_PAIR * self.bench.shortest
        return compare(
            Side(case, rival.tuned, revision=self.request.revision),
            Side(case, tuned, revision=self.request.revision),
            budget=min(gpu_seconds, MOST_PAIRS * pair + self._long_pair()) / gpus_of(self.bench),
            threshold=case.min_change,
            deadline=self.request.deadline,
            run=self.run,
            bench=self.bench,
            like=like,
            all_metrics=False,
        )

    def _lost_the_comparison(self, leader: Trial, rival: _Rival, comparison: Comparison) -> str | None:
        """Why the A/B does not count as a win, if it does not."""
        case = self.request.case
        if broken := broken_limit(case, comparison.b):
            return f"in a fresh A/B {broken.reason}"
        rival_items = rival.trial.items if rival.trial and rival.trial.throughput else self.reference.items
        gain = gain_in(comparison, leader.items / rival_items)
        least_gain = gain_in(comparison, leader.items / rival_items, lower_bound=True)
        if (least_gain or 0) > 0 and (gain or 0) > case.min_change:
            return None
        seen = ", ".join(filter(None, [percent(gain), comparison.reason]))
        return f"did not beat {rival.name} in a fresh A/B ({seen})"

    def _promoted(self, tuning: Tuning, leader: Trial, tuned: Params, against_default: Comparison) -> Tuning:
        gain = gain_in(against_default, leader.items / self.reference.items)
        verified = self.reference.has_outputs
        outputs = "the same outputs" if verified else "outputs unverified, as the default has none that repeat"
        return tuning.but(
            best=leader.params,
            tuned=tuned,
            promoted=True,
            verified=verified,
            gain=gain,
            adoption=adoption(self.request.case, tuned),
            default_step_time=against_default.a.mean_step,
            best_step_time=against_default.b.mean_step,
            reason=f"{describe_setting(tuned)} won: throughput {percent(gain)} over the default, with {outputs}.",
        )
