import contextlib
import math
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from pipeline.measure.comparing import single_question
from pipeline.measure.evidence import Evidence, MeasuredPair, Terms, log_loss, outputs_change
from pipeline.measure.turns import Turns, ratio_of_turns
from pipeline.results import METRICS, SPEED, Answer, Launch, Metric, OutputsChange, Pair, Result

MEANINGS = METRICS | {"accuracy": Metric(unit="points", better="higher"), "p99": Metric(unit="s", better="lower")}
NIGHT = Terms(lambda metric: 0.001 if metric == "accuracy" else 0.02)


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)


def launched(**values):
    return Result(case="c", metrics={name: MEANINGS[name] for name in values}, launches=[Launch(metrics=values)])


def gather(terms, loss=0.0, sd=0.002, a=dict, b=dict, **fields):
    evidence = Evidence(terms)
    while not evidence.is_finished and len(evidence.pairs) < 40:
        speed = Pair(log_ratio=math.log1p(loss) + random.gauss(0, sd), error=sd)
        evidence = Evidence(terms, [*evidence.pairs, MeasuredPair(launched(**a()), launched(**b()), speed, **fields)])
    return evidence


def answer(evidence, metric=SPEED):
    return evidence.changes()[metric].answer


def test_a_single_question_is_seldom_answered_falsely_though_it_looks_after_every_pair():
    answers = [answer(gather(single_question(0.001), sd=0.03)) for _ in range(100)]
    assert answers.count(Answer.SLOWER) + answers.count(Answer.FASTER) <= 5


def test_a_single_question_finds_three_percent_and_clears_an_innocent_edit_quickly():
    assert [answer(gather(single_question(0.02), 0.03, 0.015)) for _ in range(100)].count(Answer.SLOWER) >= 92
    innocent = [gather(single_question(0.02), 0, 0.015) for _ in range(100)]
    assert sum(len(evidence.pairs) for evidence in innocent) < 7 * 100
    assert all(evidence.speed.high <= 1.02 for evidence in innocent if answer(evidence) is Answer.CLEARED)


def test_a_search_for_a_gain_gives_up_early_on_a_small_loss_but_not_on_a_gain():
    question = single_question(0.02)
    for_a_gain = replace(question, useless_ratio=1 / 1.02)

    def mean_pairs(terms):
        return sum(len(gather(terms, 0.015, 0.03).pairs) for _ in range(30)) / 30

    assert mean_pairs(for_a_gain) < mean_pairs(question) / 3
    assert sum(gather(for_a_gain, -0.05, 0.03).is_useless for _ in range(100)) <= 2


def test_only_a_large_clear_and_new_change_is_obvious():
    assert gather(NIGHT, loss=0.57).is_obvious and gather(NIGHT, loss=-0.4).is_obvious
    known = Terms(NIGHT.min_change_of, known_losses={SPEED: gather(NIGHT, loss=0.57).speed})
    for evidence in (Evidence(NIGHT), gather(NIGHT, loss=0.1), gather(NIGHT, 0.57, sd=0.1), gather(known, loss=0.6)):
        assert not evidence.is_obvious


class PretendedSide:
    """Each of its turns has the next of these mean steps. Its warm-up reaches into the first turn."""

    def __init__(self, *means):
        samples, upcoming = [2 * means[-1]] * 3, iter(means)

        def turn(steps, has_lead_in):
            mean = next(upcoming)
            samples.extend([2 * mean] + [mean] * (steps - 1))
            return mean

        launch = SimpleNamespace(samples=samples, turn=turn, overlaps=True, throttled=False, fewest_steps=lambda: 8)
        self.running = self.forked = launch
        self.resumed = contextlib.nullcontext


@pytest.mark.parametrize(("only_repeats", "first_turn", "steps"), [(True, 1.6, 19), (True, 2.5, 37), (False, 1.6, 37)])
def test_a_pair_that_repeats_an_obvious_change_ends_after_one_abba(only_repeats, first_turn, steps):
    a, b = PretendedSide(1, 1, 1, 1), PretendedSide(first_turn, 1.58, 1.6, 1.58)
    turns = Turns(a, b, limit=None)
    turns.run_short(seconds=0, only_repeats=only_repeats)
    found = turns.ratio(a, b)
    assert len(a.running.samples) == len(b.running.samples) == steps
    assert math.exp(found.log_ratio) == pytest.approx(1.59, abs=0.01) and found.error > 0


def test_speed_is_compared_per_item():
    assert answer(gather(NIGHT, loss=0.6, items_ratio=2)) is Answer.FASTER


def test_a_ratio_that_was_carried_over_is_added_to_each_pair():
    assert answer(gather(Terms(NIGHT.min_change_of, carried={SPEED: 0.015}), loss=0.015)) is Answer.SLOWER


@pytest.mark.parametrize(("after", "expected"), [(90, Answer.CLEARED), (89.8, Answer.SLOWER), (0, Answer.SLOWER)])
def test_a_metric_that_repeats_exactly_needs_no_further_pairs(after, expected):
    evidence = gather(NIGHT, a=lambda: {"accuracy": 90}, b=lambda: {"accuracy": after})
    assert answer(evidence, "accuracy") is expected
    assert len(evidence.pairs) <= 4


@pytest.mark.parametrize(("mib", "expected"), [(90, Answer.CLEARED), (395, Answer.SLOWER)])
def test_memory_is_judged_beyond_its_floor(mib, expected):
    evidence = gather(NIGHT, a=lambda: {"peak_memory": 33 * 2**20}, b=lambda: {"peak_memory": mib * 2**20})
    assert answer(evidence, "peak_memory") is expected


def test_a_noisy_metric_gets_further_pairs_only_while_it_points_at_a_loss():
    def p99(level):
        return lambda: {"p99": level * random.lognormvariate(0, 0.1)}

    innocent = [gather(NIGHT, a=p99(1), b=p99(1)) for _ in range(100)]
    assert sum(len(evidence.pairs) for evidence in innocent) < 5 * 100
    assert Answer.SLOWER not in {answer(evidence, "p99") for evidence in innocent}
    assert all(answer(gather(NIGHT, a=p99(1), b=p99(2)), "p99") is Answer.SLOWER for _ in range(20))


def test_a_metric_of_the_first_pair_is_asked_for_again_if_it_looks_worse():
    def doubtful(seconds):
        pair = MeasuredPair(launched(device_time=1), launched(device_time=seconds), Pair(log_ratio=0))
        return Evidence(NIGHT, [pair]).doubtful

    assert (doubtful(1.01), doubtful(1.1)) == (set(), {"device_time"})


def test_a_metric_that_cannot_be_measured_again_is_left_to_history():
    first = MeasuredPair(launched(compile_time_cold=10), launched(compile_time_cold=30), Pair(log_ratio=0))
    evidence = Evidence(NIGHT, [first, *[MeasuredPair(launched(), launched(), Pair(log_ratio=0))] * 2])
    assert evidence.is_finished and list(evidence.changes()) == [SPEED]


def test_a_loss_is_positive_whichever_way_a_metric_is_better():
    assert log_loss(2, 1, MEANINGS["accuracy"]) == log_loss(-1, -2, MEANINGS["accuracy"]) == math.log(2)
    assert log_loss(2, 1, MEANINGS["p99"]) == -math.log(2)


def test_a_load_that_both_turns_met_adds_no_error():
    pair = ratio_of_turns([1, 2, 1, 3], [1.1, 2.2, 1.1, 3.3])
    assert (pair.log_ratio, pair.error) == pytest.approx((math.log(1.1), 0))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([[1], [1]], [[1], [1]], OutputsChange.SAME),
        ([[1], [1]], [[2], [2]], OutputsChange.CHANGED),
        ([[1], [1]], [[1], [2]], OutputsChange.RANDOM),
        ([[1], [1]], [[], []], OutputsChange.VANISHED),
        ([[1], [2]], [[3], [3]], OutputsChange.UNCHECKED),
    ],
)
def test_outputs_that_change_stop_repeating_or_vanish(before, after, expected):
    a, b = (Result(case="c", launches=[Launch(metrics={}, outputs=each) for each in side]) for side in (before, after))
    assert outputs_change(a, b) is expected
