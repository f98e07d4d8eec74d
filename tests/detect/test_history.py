"""Bare histories of one number a night, and what must hold for any history."""

from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.detect import Evidence, Judgement, SeriesState, judge, replay, summarize

EVENTS = ("opened", "worsened", "recovered", "improved")
examples = settings(max_examples=8)
seeds = st.integers(0, 2**32)


def judged(values, higher_is_better=False, **more):
    """`values` has a row for each night and a column for each series."""
    nights = ((np.arange(len(row)), Evidence(row, higher_is_better, 0.02, **more)) for row in values)
    return [judgement for _, judgement in replay(SeriesState.blank(values.shape[1]), nights)]


def events(judgements):
    return {
        (night, int(series), name)
        for night, judgement in enumerate(judgements)
        for name in EVENTS
        for series in np.flatnonzero(getattr(judgement, name))
    }


def noisy(levels, noise=0.005, series=1, seed=0):
    return np.array(levels)[:, None] * np.exp(np.random.default_rng(seed).normal(0, noise, (len(levels), series)))


def eventful(seed):
    random = np.random.default_rng(seed)
    steps = random.normal(0, 0.2, (70, 8)) * (random.random((70, 8)) < 0.05)
    spikes = random.exponential(0.2, steps.shape) * (random.random(steps.shape) < 0.05)
    return np.exp(steps.cumsum(axis=0) + spikes + random.normal(0, 0.01, steps.shape))


def test_a_step_is_reported_on_its_third_night_with_its_onset_and_size():
    judgements = judged(noisy([1] * 30 + [1.1] * 20))
    assert events(judgements) == {(32, 0, "opened")}
    assert judgements[32].onset[0] == 2 and judgements[32].change == pytest.approx(0.1, abs=0.015)
    assert judgements[-1].regressed[0] and judgements[-1].onset[0] == 19


def test_a_step_early_in_a_history_is_reported():
    assert events(judged(noisy([1] * 4 + [1.3] * 6))) == {(6, 0, "opened")}


def test_spikes_are_not_reported_even_in_pairs():
    assert events(judged(noisy([1] * 20 + [1.5] + [1] * 9 + [1.5] * 2 + [1] * 9 + [0.5] * 3 + [1] * 9))) == set()


def test_two_modes_are_noise_and_a_step_in_both_is_found():
    values = noisy([1] * 90 + [1.15] * 10, series=40)
    values *= 1 + 0.06 * (np.random.default_rng(1).random(values.shape) < 0.25)
    found = events(judged(values))
    assert sum(30 <= night < 90 and name == "opened" for night, _, name in found) < 0.005 * 60 * 40
    assert len({series for night, series, name in found if 90 <= night < 95 and name != "recovered"}) == 40


@pytest.mark.parametrize("noise", [0, 0.005, 0.01])
def test_a_slow_drift_opens_once(noise):
    found = events(judged(noisy([1] * 30 + list(1.003 ** np.arange(1, 31)), noise, series=20)))
    assert sorted(series for _, series, name in found if name == "opened") == list(range(20))
    assert {name for _, _, name in found} <= {"opened", "worsened"}


def test_a_loss_after_a_gain_and_a_loss_after_a_loss_are_reported():
    found = events(judged(noisy([1] * 20 + [0.7] * 10 + [0.735] * 10 + [0.8] * 10 + [0.7] * 5)))
    assert [name for _, _, name in sorted(found)] == ["improved", "opened", "worsened", "recovered"]


def test_a_change_below_the_smallest_is_never_reported():
    assert events(judged(noisy([1] * 30 + [1.015] * 100, noise=0.001, series=20))) == set()


@examples
@given(seeds, st.sampled_from([1e-9, 1e-3, 7, 1e12]))
def test_the_unit_does_not_matter(seed, scale):
    assert events(judged(eventful(seed) * scale)) == events(judged(eventful(seed)))


@examples
@given(seeds)
def test_a_rate_is_judged_as_its_time_is(seed):
    assert events(judged(1 / eventful(seed), higher_is_better=True)) == events(judged(eventful(seed)))


@examples
@given(seeds, st.permutations(range(8)), st.sampled_from([1, 3]))
def test_the_order_of_series_does_not_matter(seed, order, launches):
    shuffled = events(judged(eventful(seed)[:, order], launches=launches))
    expected = events(judged(eventful(seed), launches=launches))
    assert {(night, order[series], name) for night, series, name in shuffled} == expected


@examples
@given(seeds)
def test_a_stored_memory_carries_on_as_the_replay_does_and_is_not_changed_by_judging(seed):
    stored, values = [None] * 8, eventful(seed)
    for row, expected in zip(values, judged(values), strict=True):
        memory = SeriesState.from_bytes(stored)
        before = memory.to_bytes()
        judgement, after = judge(memory, Evidence(row, False, 0.02))
        assert memory.to_bytes() == before
        assert all(np.array_equal(getattr(judgement, f.name), getattr(expected, f.name)) for f in fields(Judgement))
        stored = after.to_bytes()
    assert len(stored[0]) < 300


@pytest.mark.filterwarnings("error")
@settings(examples, max_examples=25)
@given(seeds, st.sampled_from([0, 1e-4, 0.05, 3]), st.booleans())
def test_any_evidence_gives_finite_numbers_and_a_statistic_that_matches_the_state(seed, size, higher):
    random, memory, regressed = np.random.default_rng(seed), SeriesState.blank(12), np.zeros(12, bool)

    def sometimes(values):
        return np.where(random.random(12) < 0.7, values, np.nan)

    for level in np.exp(size * (random.normal(size=(60, 12)) * (random.random((60, 12)) < 0.15)).cumsum(axis=0)):
        value, first, host, device = level * np.exp(random.normal(0, size / 10, (4, 12)))
        is_rerun = random.random(12) < 0.3
        evidence = Evidence(
            value,
            higher,
            0.02,
            spread=sometimes(random.exponential(size / 10, 12)),
            launches=random.choice([1, 3, 10], 12),
            host_loop=sometimes(host),
            device_time=sometimes(device),
            is_rerun=is_rerun,
            first_value=np.where(is_rerun, first, np.nan),
        )
        one, memory = judge(memory, evidence)
        assert all(np.isfinite(getattr(one, field.name)).all() for field in fields(Judgement))
        assert np.array_equal(one.statistic > one.limit, one.suspect | one.regressed)
        assert np.array_equal(one.regressed, regressed := (regressed | one.opened) & ~one.recovered)
        assert ((one.change < 0) == higher)[one.regressed].all()
        assert ((one.onset >= 0) & (one.onset < memory.nights)).all()


def test_no_series_is_no_error():
    judgement, memory = judge(SeriesState.from_bytes([]), Evidence([], False, 0.02))
    assert judgement.opened.size == 0 and memory.to_bytes() == []


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf])
def test_a_value_that_is_no_measurement_is_refused(value):
    with pytest.raises(ValueError, match="positive"):
        Evidence([value], False, 0.02)


def test_launches_are_summed_up_by_their_median_and_a_spread_that_one_stall_cannot_sway():
    assert summarize([2.0, 2.0, 2.0]) == (2, 0) and np.isnan(summarize([2.0])[1])
    assert summarize([1, np.e, np.e**2]) == pytest.approx((np.e, 1))
    assert summarize([1, 1.01, 0.99, 1, 1.02, 5])[1] < 0.03
