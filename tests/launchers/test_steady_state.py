import random
import statistics

import pytest

from pipeline.launchers.steady_state import disagreement, memory_growth, steady_part, step_growth
from pipeline.launchers.step_record import StepRecord
from pipeline.results import Growing

STALLING = [2.01 if step % 200 == 199 else 0.01 for step in range(750)]
STARVED = [0.2] * 40 + [5.0 if step % 16 == 0 else 0.2 for step in range(58)]


def disagrees(samples, **known):
    return disagreement(samples[:30], steady_part(samples), 0.02, **known)


@pytest.mark.parametrize(
    ("samples", "true_mean"), [(STALLING, 0.02), (STARVED, 0.5), ([0.01] * 100 + [0.03] * 500, 0.03)]
)
def test_the_steady_part_has_the_mean_of_an_endless_loop(samples, true_mean):
    assert statistics.fmean(steady_part(samples)) == pytest.approx(true_mean)
    assert "a short launch sees" in disagrees(samples)


def test_two_hiccups_of_the_host_are_not_taken_for_a_cycle():
    samples = [0.01] * 500 + [0.2, 0.01, 0.2] + [0.01] * 20
    assert steady_part(samples) == samples


def test_noise_and_a_host_that_slowed_are_no_disagreement():
    generator = random.Random(0)
    assert not disagrees([0.03 * generator.lognormvariate(0, 0.1) for _ in range(600)])
    assert not disagrees([0.03] * 100 + [0.045] * 300, host_slowdown=1.5)


def test_a_small_lasting_loss_is_believed_where_the_steps_wait_for_a_loader():
    samples = [0.2] * 40 + [0.22] * 80
    assert not disagrees(samples) and "cannot keep up" in disagrees(samples, added_wait=0.02)


def test_growth_is_a_steady_rise_and_not_one_jump():
    assert step_growth([0.01 + step * 1e-5 for step in range(400)]).per_step == pytest.approx(1e-5)
    assert step_growth([0.01] * 200 + [0.02] * 200) is None
    leak = memory_growth(Growing.HOST_MEMORY, {step: step * 2**20 for step in range(0, 400, 50)})
    assert leak.per_step == 2**20 and "by 300 MiB in 300 steps" in leak.sentence
    assert memory_growth(Growing.HOST_MEMORY, {step: 2**30 * (step > 100) for step in range(0, 400, 50)}) is None
    assert memory_growth(Growing.HOST_MEMORY, {step: step % 100 * 2**20 for step in range(0, 400, 50)}) is None


@pytest.mark.parametrize(("first", "mean"), [(0.13, 0.1), (0.5, 0.2)])
def test_the_first_step_of_a_turn_counts_only_if_it_stalled(first, mean):
    assert StepRecord([1, first, 0.1, 0.1, 0.1]).count_turn(4, has_lead_in=True) == pytest.approx(mean)
