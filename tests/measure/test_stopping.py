import math
import random

import pytest

from pipeline.launchers.warmup import MOST_STEPS, next_block, warmup_steps
from pipeline.measure import stopping


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def steps(count, level=1.0, noise=0.03):
    return [level * random.lognormvariate(0, noise) for _ in range(count)]


def launch(true_steps, seconds):
    taken = 3
    while more := next_block(true_steps[:taken], seconds):
        taken += more
    return true_steps[:taken]


def test_warm_up_ends_where_the_steps_level_off():
    assert warmup_steps([50.0] + [1.0] * 20) == 1
    assert 12 <= warmup_steps(steps(12, 3) + steps(60)) <= 14


def test_a_launch_goes_on_while_its_steps_get_faster():
    samples = launch([0.01 * (1 + 2 * 0.95**n) for n in range(2000)], 0.5)
    assert samples[warmup_steps(samples)] < 0.0108


def test_stalls_that_recur_are_not_warm_up():
    assert warmup_steps([5.0 if n % 10 == 4 else 1.0 for n in range(100)]) == 1


def test_an_instant_step_gives_a_bounded_number_of_samples():
    assert len(launch([1e-7] * 5000, 1)) == MOST_STEPS


def measured(between, left=math.inf, noise=0.03):
    rule = stopping.StoppingRule(0.01, 1.0)
    while not (reason := rule.stop(left - sum(rule.costs))):
        samples = steps(int(rule.seconds() * 40), 0.025 * random.lognormvariate(0, between), noise)
        rule.add(sum(samples) / len(samples), samples, 2 + sum(samples))
    return rule, reason


@pytest.mark.parametrize(("apart", "cost", "launches"), [(0.5, 0.5, 16), (0.5, 0.1, 20), (0.5, 3, 5), (0.025, 0.5, 5)])
def test_quick_launches_that_scatter_widely_go_on_through_changes_in_load(apart, cost, launches):
    rule = stopping.StoppingRule(0.01, 0.05)
    while not rule.stop(600):
        rule.note(apart * (len(rule.logs) % 2), 0.001, 0.05, cost)
    assert len(rule.logs) == launches


def test_a_rule_that_gives_up_says_what_the_target_would_take():
    rule = stopping.StoppingRule(0.01, 1.0)
    for log in (-0.009, 0.009, -0.009, 0.009, 0):
        rule.note(log, 0.001, 1, 3 if rule.launches < 3 else 20)
    assert rule.stop(600) == "stopped at ±1.7% after 5 launches: reaching ±1.0% would take about 26 launches"
    assert stopping.half_width(rule.logs, rule.errors, 21) <= 0.01 < stopping.half_width(rule.logs, rule.errors, 20)


def test_the_rule_says_why_it_stopped():
    assert "the precision asked for" in measured(0, noise=0.005)[1]
    assert "5 launches: they vary too much to reach ±1.0%" in measured(0.2)[1]
    assert "2 launches: stopped by the time limit" in measured(0.2, left=7)[1]


@pytest.mark.parametrize("between", [0.003, 0.01, 0.06])
def test_the_interval_covers_though_the_rule_stops_when_it_is_narrow(between):
    rules = [measured(between)[0] for _ in range(300)]
    assert sum(abs(sum(rule.logs) / len(rule.logs) - math.log(0.025)) <= rule.width for rule in rules) >= 270


def rule_after(steps, usual, samples=None):
    rule = stopping.StoppingRule(0.01, 0.9, usual_step=usual, min_change=0.02)
    for step in steps:
        rule.add(step, samples or [step] * 30, cost=1.1)
    return rule


@pytest.mark.parametrize(
    ("steps", "usual", "stops"),
    [
        ([1.0, 0.95, 1.05], 1.0, True),
        ([1.0, 1.0, 1.18], 1.0, True),  # one slow layout
        ([1.03, 0.98, 1.08], 1.0, False),
        ([1.03, 0.98, 1.08, 0.99], 1.0, True),
        ([1.0, 0.95, 1.05], None, False),
        ([1.0, 0.95], 1.0, False),
    ],
)
def test_an_unchanged_case_stops_early_only_with_no_sign_of_a_loss(steps, usual, stops):
    assert rule_after(steps, usual).stop(left=600).endswith("no slower than usual") is stops


def test_launches_are_brief_only_where_the_first_was_even_and_as_fast_as_usual():
    assert rule_after([], usual=1.0).seconds() == 0.9
    assert rule_after([1.0], usual=1.0).seconds() == pytest.approx(0.3)
    assert rule_after([1.05], usual=1.0).seconds() == 0.9
    assert rule_after([1.0], usual=None).seconds() == 0.9
    assert rule_after([1.0], usual=1.0, samples=[0.9] * 29 + [3.9]).seconds() == 0.9


def test_a_first_launch_that_scatters_foretells_five():
    assert rule_after([1.0], usual=None).launches_to_come() == 2
    assert rule_after([1.0], usual=None, samples=[0.9] * 15 + [1.1] * 15).launches_to_come() == 4
