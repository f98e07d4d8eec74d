import math
import random

import pytest

from pipeline.explain.bisection import OutOfBudget, bisect
from pipeline.explain.effects import Effect, effect_between
from pipeline.results import METRICS, Launch, Result

LABELS = [str(state) for state in range(31)]


def history(slow_from, size=1.2, noise=0.0, broken=(), seed=0):
    """A comparison over 30 changes, where `slow_from` lists those that each cost `size`."""
    chance = random.Random(seed)

    def compare(a, b):
        if b in broken:
            return "does not build"
        ratio = size ** sum(a < state <= b for state in slow_from) * math.exp(chance.gauss(0, noise))
        return Effect(ratio, ratio * math.exp(-2 * noise), ratio * math.exp(2 * noise))

    return compare


@pytest.mark.parametrize("slow", range(1, 31))
def test_any_of_thirty_changes_is_found_in_six_comparisons(slow):
    found = bisect(LABELS, 1.2, history([slow]))
    assert (found.good, found.bad, found.end) == (slow - 1, slow, "checked")
    assert len(found.probes) <= 6


def test_states_that_do_not_build_are_passed_over():
    found = bisect(LABELS, 1.2, history([22], broken=range(8, 20)))
    assert (found.good, found.bad, found.end) == (21, 22, "checked")
    assert len(found.probes) <= 9


def test_a_culprit_among_broken_states_is_given_as_a_range():
    found = bisect(LABELS, 1.2, history([15], broken=[14, 15]))
    assert (found.good, found.bad) == (13, 16)


def test_noise_of_a_quarter_of_the_effect_hardly_ever_gets_a_wrong_change_checked():
    found = {
        seed: bisect(LABELS, 1.2, history([1 + seed % 30], noise=math.log(1.2) / 4, seed=seed)) for seed in range(1000)
    }
    right = [each.good < 1 + seed % 30 <= each.bad for seed, each in found.items() if each.end == "checked"]
    assert sum(right) >= 930
    assert len(right) - sum(right) <= 10


def test_a_wrong_turn_is_caught_by_the_last_comparison():
    honest, lies = history([25]), [Effect(1.2, 1.19, 1.21)]
    found = bisect(LABELS, 1.2, lambda a, b: lies.pop() if lies else honest(a, b))
    assert (found.bad, found.end) == (25, "checked")


def test_a_slow_drift_has_no_culprit():
    assert bisect(LABELS, 1.01**30, history(range(1, 31), size=1.01)).end == "refuted"


def test_one_of_two_equal_culprits_is_named():
    found = bisect(LABELS, 1.44, history([5, 20]))
    assert found.end == "checked" and found.bad in (5, 20)


def test_what_was_learnt_outlasts_the_budget():
    honest, left = history([25]), [1, 1]

    def compare(a, b):
        if not left:
            raise OutOfBudget
        left.pop()
        return honest(a, b)

    found = bisect(LABELS, 1.2, compare)
    assert (found.good, found.bad, found.end) == (22, 30, "out_of_budget")


@pytest.mark.parametrize(("metric", "ratio"), [("peak_memory", 2), ("throughput", 0.5)])
def test_worse_is_above_one_whichever_way_the_metric_points(metric, ratio):
    a, b = (
        Result(case="c", metrics=METRICS, launches=[Launch(metrics={metric: size * wobble}) for wobble in (1, 1.01)])
        for size in (100, 100 * ratio)
    )
    effect = effect_between(a, b, metric)
    assert effect.ratio == pytest.approx(2)
    assert 1.8 < effect.low < 2 < effect.high
