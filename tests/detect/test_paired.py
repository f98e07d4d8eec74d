import math
import random

import pytest

from pipeline.detect.paired import FOLLOW_UP_PAIRS, PairedTest, Question
from pipeline.detect.paired_estimate import estimate, learn_noise
from pipeline.results import Answer, Pair, PairNoise

KNOWN_NOISE = PairNoise(sd=0.015, degrees=8)


def run(loss, seed=0, sd=0.015, layouts=None, known_loss=None, earlier=(), most=200):
    """Take pairs until the test ends. With `layouts`, the first rounds' offsets, each side has its own interpreter."""
    generator, round_number = random.Random(seed), 0
    test = PairedTest(Question(0.02, known_loss), KNOWN_NOISE, list(earlier))
    while not test.is_finished and len(test.tonight) < most:
        round_number += test.needs_new_interpreters
        offset = layouts[round_number] if layouts and round_number < len(layouts) else 0
        log_ratio = math.log1p(loss) + offset + generator.gauss(0, sd)
        test.add(Pair(log_ratio=log_ratio, error=sd, interpreters="" if layouts is None else f"r{round_number}"))
    return test


def answers(loss, trials=200, **options):
    return [run(loss, seed, **options).answer for seed in range(trials)]


def test_an_innocent_change_is_cleared_in_a_few_pairs_and_states_its_bound():
    tests = [run(0, seed) for seed in range(500)]
    assert Answer.SLOWER not in {test.answer for test in tests}
    assert sum(len(test.tonight) for test in tests) / len(tests) < 4.5
    assert all(test.change.high < 1.03 for test in tests)


@pytest.mark.parametrize("layouts", [None, []], ids=["one interpreter", "an interpreter each"])
def test_three_percent_is_caught_on_its_first_night(layouts):
    assert answers(0.03, layouts=layouts).count(Answer.SLOWER) >= 190


def test_a_gain_is_proven_too():
    assert set(answers(-0.06, trials=20)) == {Answer.FASTER}


@pytest.mark.parametrize("freaks", [[0.17], [0.17, 0.17], [0.17, 0, 0.17]])
def test_slow_layouts_on_the_candidates_side_are_no_loss(freaks):
    assert set(answers(0, trials=20, layouts=freaks)) == {Answer.CLEARED}


def test_a_slow_layout_on_the_baselines_side_hides_no_loss():
    assert set(answers(0.06, trials=20, layouts=[-0.17])) == {Answer.SLOWER}


def test_a_host_that_is_noisier_than_on_earlier_nights_gets_more_pairs():
    tests = [run(0.04, seed, sd=0.05) for seed in range(50)]
    assert sum(test.answer is Answer.SLOWER for test in tests) >= 48


def test_one_pair_settles_nothing_but_can_be_suspicious():
    assert (run(0, most=1).answer, run(0, most=1).is_suspicious) == (Answer.OPEN, False)
    assert (run(0.5, most=1).answer, run(0.5, most=1).is_suspicious) == (Answer.OPEN, True)


def test_later_nights_add_to_the_evidence_until_min_change_is_ruled_out():
    first = next(test for seed in range(50) if not (test := run(0, seed)).is_resolved)
    second = run(0, seed=99, earlier=first.tonight)
    assert second.is_resolved
    assert second.change.pairs == len(first.tonight) + len(second.tonight)
    assert len(second.tonight) <= FOLLOW_UP_PAIRS


@pytest.mark.parametrize(
    ("loss", "expected"), [(0.05, Answer.STILL_SLOWER), (0.12, Answer.SLOWER), (0, Answer.CLEARED)]
)
def test_a_known_loss_stays_worsens_or_recovers(loss, expected):
    known = estimate([Pair(log_ratio=math.log(1.05))] * 9, KNOWN_NOISE)
    assert answers(loss, trials=40, known_loss=known).count(expected) >= 38


def test_noise_is_learned_and_never_vanishes():
    noise = PairNoise()
    for night in range(30):
        noise = learn_noise(noise, run(0, night, sd=0.004).tonight)
    assert 0.002 < noise.sd < 0.006
    for _ in range(100):
        noise = learn_noise(noise, [Pair(log_ratio=0)] * 3)
    assert noise.sd == 0.001
