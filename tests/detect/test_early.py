"""A series' first nights: a loss in them is not absorbed, and a steady series is soon held to a tight limit."""

import numpy as np
import pytest

from pipeline.detect import Evidence, SeriesState, judge, summarize


@pytest.mark.parametrize("first_slow_night", [2, 3, 4])
def test_a_loss_in_the_first_nights_is_reported_whole_against_a_reference_that_stays(nights, first_slow_night):
    bench = nights(cases=50, spread=0.002, shared=0.002)
    bench.events([1] * (first_slow_night - 1))
    slow = [bench.run(1.08) for _ in range(10)]
    assert all(one.reference == pytest.approx(1, abs=0.012) for one in slow)
    assert all((one.learning | one.regressed).all() for one in slow)  # It never looks like a pass.
    assert (sum(one.opened | one.worsened for one in slow) == 1).all()
    assert slow[-1].change == pytest.approx(0.08, abs=0.012) and (slow[-1].onset == 9).all()
    assert (slow[-1].detectable < 0.05).all()  # The step was not learned as noise.
    assert bench.run(1).recovered.all()


def share_reported(levels, noise):
    """Of 500 series of one number a night."""
    state, random = SeriesState.blank(500), np.random.default_rng(0)
    for level in levels:
        judgement, state = judge(state, Evidence(level * random.lognormal(0, noise, 500), False, 0.02))
    return judgement.regressed.mean()


@pytest.mark.parametrize(("loss", "first_slow_night", "at_least"), [(1.12, 2, 0.8), (1.05, 5, 0.7)])
def test_most_early_losses_in_a_noisy_series_are_reported(loss, first_slow_night, at_least):
    assert share_reported([1] * (first_slow_night - 1) + [loss] * 45, noise=0.02) > at_least


def test_a_fast_first_night_is_no_reference_if_such_nights_come_again():
    assert share_reported([0.92, 1, 1, 0.92] + [1] * 40, noise=0.002) == 0


@pytest.mark.parametrize("probes", [{}, {"host_loop": 0.002, "device_time": 0.1}])
def test_a_steady_case_soon_has_a_small_detectable_change_that_is_true(nights, probes):
    bench = nights(cases=200, spread=0.001, shared=0.0005)
    bench.events([1] * 5, **probes)
    detectable = bench.run(1, **probes).detectable
    assert np.median(detectable) < 0.032
    assert bench.run(1 + detectable, **probes).opened.mean() >= 0.95


def test_steady_launches_alone_do_not_earn_a_tight_limit(nights):
    bench = nights(cases=500, spread=0.001, shared=0)
    assert not any(bench.run(bench.random.lognormal(0, 0.01, 500)).opened.any() for _ in range(15))


def test_nights_on_which_the_level_moved_are_no_evidence_of_steadiness(nights):
    bench = nights(spread=0.001, shared=0)
    assert len(bench.events([1, 1.3, 1, 1.3, 1])) == 4
    assert bench.events([1.025]) == []


def test_a_cold_first_launch_every_night_does_not_hide_a_step():
    state, random, opened = SeriesState.blank(1), np.random.default_rng(0), []
    for level in [10] * 14 + [12] * 5:
        value, spread = summarize((level * np.array([3, 1, 1]) * random.lognormal(0, 0.003, 3)).tolist())
        judgement, state = judge(state, Evidence([value], False, 0.02, spread=spread, launches=3))
        opened.append(judgement.opened[0])
    assert sum(opened) == 1 and judgement.onset[0] == 4 and judgement.change[0] == pytest.approx(0.2, abs=0.01)
