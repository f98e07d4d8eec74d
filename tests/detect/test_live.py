"""Nights with launches and a second measurement."""

import numpy as np
import pytest

from pipeline.detect import Evidence, SeriesState, accept, judge

seeds = pytest.mark.parametrize("seed", range(3))


@seeds
@pytest.mark.parametrize("spread", [0, 0.005, 0.03])
def test_a_large_drop_is_caught_on_the_second_night_and_recovers_on_the_third(nights, spread, seed):
    assert nights(spread=spread, seed=seed).events([1, 1.3, 1, 1]) == [(1, "opened"), (2, "recovered")]


@seeds
def test_one_slow_reading_then_a_normal_rerun_tells_nobody_and_leaves_no_mark(nights, seed):
    bench = nights(seed=seed)
    bench.events([1] * 20)
    before = bench.run(1).detectable
    cleared = bench.run(1.5, rerun=1)
    assert bench.reruns >= 1
    assert not cleared.suspect[0] and not cleared.undecided[0] and not cleared.regressed[0]
    assert bench.run(1).detectable < 1.3 * before


def test_a_slow_rerun_after_a_normal_reading_is_a_spike_too(nights):
    bench = nights()
    bench.events([1] * 20)
    judgement, _ = judge(bench.memory, bench.measure(1.3, 10, is_rerun=True, first_value=1.0))
    assert not judgement.opened[0]


@pytest.mark.parametrize("history", [1, 30])
def test_a_fault_in_every_case_opens_at_once_and_is_still_open_on_night_ten(nights, history):
    bench = nights(cases=12)
    bench.events([1] * history)
    first, *later = (bench.run(1.3) for _ in range(10))
    assert first.opened.all()
    assert all(one.regressed.all() and not (one.opened | one.worsened).any() for one in later)
    assert (later[-1].onset == 9).all()
    assert later[-1].change == pytest.approx(0.3, abs=0.03)


@seeds
def test_a_second_slow_down_on_top_of_the_first_is_reported(nights, seed):
    assert nights(seed=seed).events([1] * 15 + [1.1] * 5 + [1.2] * 5) == [(15, "opened"), (20, "worsened")]


@seeds
@pytest.mark.parametrize("history", [5, 40])
def test_a_slow_drift_opens_once(nights, history, seed):
    events = [name for _, name in nights(seed=seed).events([1] * history + list(1.003 ** np.arange(1, 31)))]
    assert events[0] == "opened" and set(events[1:]) <= {"worsened"}


@seeds
@pytest.mark.parametrize("history", [4, 30])
def test_a_small_loss_after_a_large_gain_is_reported(nights, history, seed):
    events = nights(spread=0.003, shared=0.002, seed=seed).events([1] * history + [0.7] * 6 + [0.735] * 2)
    assert events == [(history + 2, "improved"), (history + 6, "opened")]


def test_a_quiet_weekend_does_not_raise_the_reference(nights):
    assert nights().events([1] * 20 + [0.8] * 2 + [1] * 10) == []


def test_a_partial_fix_stays_regressed(nights):
    bench = nights()
    assert bench.events([1] * 20 + [1.4] * 3 + [1.08] * 5) == [(20, "opened")]
    assert bench.run(1.08).change == pytest.approx(0.08, abs=0.015)


def test_accepting_takes_the_new_level_as_the_reference(nights):
    bench = nights()
    bench.events([1] * 10 + [1.3] * 2)
    bench.memory = accept(bench.memory)
    judgement = bench.run(1.3)
    assert not judgement.regressed[0] and judgement.reference == pytest.approx(1.3, rel=0.015)
    assert bench.events([1.3, 1.45]) == [(1, "opened")]


def test_the_reference_is_held_under_a_creep_too_small_to_report(nights):
    bench = nights(spread=0.002, shared=0.001)
    bench.events([1] * 30)
    references = [bench.run(value).reference[0] for value in np.linspace(1, 1.015, 60)]
    assert references == pytest.approx([references[0]] * 60, rel=1e-6)


def test_learning_lasts_three_nights(nights):
    bench = nights()
    assert [bench.run(1).learning[0] for _ in range(5)] == [True, True, True, False, False]


@pytest.mark.parametrize(("grown", "opens"), [(2**30 + 2**25, False), (2**30 + 2**27, True)])
def test_a_constant_series_reports_only_what_exceeds_its_floor(nights, grown, opens):
    bench = nights(spread=0, shared=0)
    assert bench.events([2**30] * 2 + [grown] * 8, floor=2**26) == [(2, "opened")] * opens


def test_a_loss_that_came_on_a_night_with_a_slow_host_is_reported_once_and_whole(nights):
    bench = nights(spread=0.015)
    bench.events([1] * 5, host_loop=0.002)
    assert bench.run(1.3, host_loop=0.0022).change[0] == pytest.approx(0.3, abs=0.03)
    assert bench.events([1.3] * 5, host_loop=0.002) == []


def test_an_undecided_second_night_does_not_become_the_reference(nights):
    bench = nights(spread=0.02)
    bench.run(1)
    wild = Evidence([1.3], False, 0.02, spread=0.2, launches=10, is_rerun=True, first_value=1.3)
    judgement, bench.memory = judge(bench.memory, wild)
    assert judgement.undecided[0]
    assert bench.events([1.3] * 3) == [(0, "opened")]


def test_a_slow_host_is_no_excuse_for_work_that_does_not_feel_it(nights):
    bench = nights(spread=0.002)
    bench.run(1, host_loop=0.002)
    assert bench.run(1.3, host_loop=0.004).opened[0]


@pytest.mark.parametrize(
    ("witness", "opens"),
    [
        ({}, False),
        ({"control": 1.17, "control_low": 1.15, "control_high": 1.19}, True),
        ({"control": 1.05, "control_low": 1.01, "control_high": 1.09}, False),
        ({"device_time": 0.0117}, True),
    ],
)
def test_a_witness_proves_a_loss_that_noise_would_hide(nights, witness, opens):
    bench = nights(spread=0.03, shared=0.04)
    bench.events([1] * 60, device_time=0.01)
    bench.shared = 0
    second = Evidence([1.14], False, 0.02, spread=0.03, launches=10, is_rerun=True, first_value=1.14, **witness)
    assert judge(bench.memory, second)[0].opened[0] == opens


def test_a_large_loss_among_wild_launches_is_undecided(nights):
    bench = nights()
    bench.events([1] * 10)
    second = Evidence([1.4], False, 0.02, spread=0.3, launches=10, is_rerun=True, first_value=1.4)
    judgement, _ = judge(bench.memory, second)
    assert judgement.undecided[0] and not judgement.opened[0] and judgement.statistic > judgement.limit


def test_a_mode_that_keeps_coming_back_stops_opening(nights):
    events = nights().events([1] * 20 + ([1.08] + [1] * 7) * 12)
    opened = [night for night, name in events if name == "opened"]
    assert opened[0] == 20 and len(opened) <= 4


@pytest.mark.parametrize(("spread", "shared"), [(0.002, 0.002), (0.06, 0.03), (0.15, 0.05)])
def test_a_steady_suite_stays_quiet(nights, spread, shared):
    bench = nights(cases=100, spread=spread, shared=shared)
    assert sum(bench.run(1).opened.sum() for _ in range(90)) <= 1
    assert bench.reruns < 0.04 * 100 * 90


def test_drops_of_the_stated_size_are_confirmed_on_their_first_night(nights):
    bench, caught = nights(cases=200, spread=0.04, shared=0.015), []
    bench.events([1] * 40)
    for _ in range(20):
        detectable, memory = bench.run(1).detectable, bench.memory
        caught += list(bench.run(1 + detectable * (np.arange(200) < 20)).opened[:20])
        bench.memory = memory
    assert np.mean(caught) >= 0.95 and np.median(detectable) < 0.2


def test_a_larger_suite_holds_each_series_to_a_higher_bar():
    def limit(size):
        evidence = Evidence(np.ones(size), False, 0.02, spread=0.01, launches=3)
        return judge(judge(SeriesState.blank(size), evidence)[1], evidence)[0].limit[0]

    assert limit(1) == limit(100) < limit(10_000)
