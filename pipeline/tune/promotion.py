"""Promote the search's leader only if it wins fresh A/Bs. The best of many noisy trials is partly luck."""

import logging
import statistics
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
from pipeline.tune.playoff import is_noisy
from pipeline.tune.race import COUNTED_SHARE, cost_in_a_race, how_many_fit, race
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
PAIRS_IF_NOISY = 10  # Where pairs scatter by 15%, it takes about seven to prove a gain of 25%, and some new imports.
LASTING_SHARE = 0.75  # A gain lasts if long launches keep this share of what was proven, less `min_change`.
MOST_FOR_THE_RACE = 0.6  # of an A/B's time. If a race would take more, the A/B's own long pair is cheaper.
_GAIN_FADED = "the gain was smaller in a long launch"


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
        """The GPU seconds that the search must leave for the A/Bs."""
        total = self.budget.spent + self.budget.left
        return min(max(self.needed(search), LEAST_RESERVE * total), MOST_RESERVE * total)

    def needed(self, search: Search) -> float:
        """The GPU seconds that the A/Bs will need, going by the start-ups of the first trial and of the leader."""
        startups = sum(trial.setup_time or 0 for trial in (*search.trials[:1], search.leader) if trial)
        pair = (startups + USUAL_STEPS_OF_A_PAIR * self.bench.shortest) * gpus_of(self.bench)
        # The leader meets the default, any present tuned setting, and the default on any last good software.
        comparisons = 1 + bool(self.request.current) + bool(self.request.good)
        pairs = PAIRS_IF_NOISY if is_noisy(search.leader, self.request.case.min_change) else FEWEST_PAIRS
        return pairs * RESERVE_MARGIN * pair * comparisons + self._long_pair() + startups * gpus_of(self.bench)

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
            if comparisons:  # The first has found out how long launches must be.
                comparisons.append(self._compare(leader, tuned, rival, gpu_seconds, like=comparisons[0].b))
            else:
                comparisons.append(self._compare_with_default(leader, tuned, rival, gpu_seconds))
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
        """The GPU seconds of the pair of long launches that shows whether a gain lasts."""
        return long_seconds() * gpus_of(self.bench)

    def _compare_with_default(self, leader: Trial, tuned: Params, default: _Rival, gpu_seconds: float) -> Comparison:
        """Prove the gain in short launches first, and only then see whether it lasts.

        An A/B that is left to itself begins with a long pair. On a noisy host that pair often disagrees with its own
        beginning, and all later pairs are then long too, so that few fit in the budget.
        """
        sides = [default.trial, leader] if default.trial else []
        for_the_race = RESERVE_MARGIN * sum(cost_in_a_race(self.bench, trial, _race_seconds()) for trial in sides)
        if not self._can_race(sides) or for_the_race > MOST_FOR_THE_RACE * gpu_seconds:
            return self._compare(leader, tuned, default, gpu_seconds, like=None)

        spent_before = self.budget.spent
        short = self._compare(leader, tuned, default, gpu_seconds - for_the_race, like=self.reference.result)
        if self._lost_the_comparison(leader, default, short) or self._gain_lasts(leader, tuned, short):
            return short
        log.info(_GAIN_FADED)
        gpu_seconds -= self.budget.spent - spent_before
        return self._compare(leader, tuned, default, gpu_seconds, like=short.b.but(long_launches=_GAIN_FADED))

    def _can_race(self, sides: list[Trial]) -> bool:
        if not sides or not self.request.case.target.stepwise or not long_seconds():
            return False
        can_take_turns = all(trial.throughput and trial.can_take_turns for trial in sides)
        return can_take_turns and how_many_fit(self.bench, sides) == len(sides)

    def _gain_lasts(self, leader: Trial, tuned: Params, short: Comparison) -> bool:
        """Race the two sides for the time of a long pair, and say whether the leader keeps its advantage."""
        log.info("checking that the gain lasts")
        limit = self.bench.limit.within(self.budget.left / gpus_of(self.bench))
        default_steps, tuned_steps = race(self.bench, [{}, tuned], _race_seconds(), limit)
        if not default_steps or not tuned_steps:
            return False
        # The whole of the race shows rare stalls, and its second half shows steps that grow.
        ratio = max(_mean_from(tuned_steps, start) / _mean_from(default_steps, start) for start in (0, 0.5))
        items_ratio = leader.items / self.reference.items
        gain = items_ratio / ratio - 1
        proven_gain = gain_in(short, items_ratio, lower_bound=True) or 0
        log.info("in a long launch, throughput is %s against the default", percent(gain))
        return is_lasting(gain, proven_gain, self.request.case.min_change)

    def _compare(
        self, leader: Trial, tuned: Params, rival: _Rival, gpu_seconds: float, like: Result | None
    ) -> Comparison:
        log.info("A/B of %s against %s", mask_text(describe_setting(tuned)), rival.name)
        case = self.request.case
        pair = leader.gpu_seconds + (rival.trial or leader).gpu_seconds + MOST_STEPS_OF_A_PAIR * self.bench.shortest
        if like is None or like.long_launches:  # Every pair may then be a long one.
            pair += self._long_pair()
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
            useless_ratio=self._items_ratio(leader, rival) / (1 + case.min_change),
        )

    def _items_ratio(self, leader: Trial, rival: _Rival) -> float:
        """The items of the leader's step over those of the rival's."""
        rival_items = rival.trial.items if rival.trial and rival.trial.throughput else self.reference.items
        return leader.items / rival_items

    def _lost_the_comparison(self, leader: Trial, rival: _Rival, comparison: Comparison) -> str | None:
        """Why the A/B does not count as a win, if it does not."""
        case = self.request.case
        if broken := broken_limit(case, comparison.b):
            return f"in a fresh A/B {broken.reason}"
        items_ratio = self._items_ratio(leader, rival)
        gain = gain_in(comparison, items_ratio)
        least_gain = gain_in(comparison, items_ratio, lower_bound=True)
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


def is_lasting(gain_in_race: float, proven_gain: float, min_change: float) -> bool:
    """Whether a race bears out what an A/B has proven, which is the lower end of its interval.

    The A/B's estimate would be too much to ask for: an A/B stops as soon as it is convinced, so that runs high.
    """
    return gain_in_race > max(LASTING_SHARE * proven_gain - min_change, min_change)


def _race_seconds() -> float:
    """The counted seconds of each side, in a race that takes as long as a long pair."""
    return COUNTED_SHARE * long_seconds() / 2


def _mean_from(samples: list[float], start: float) -> float:
    """The mean of the samples that follow that share of them."""
    return statistics.fmean(samples[int(start * len(samples)) :])
