"""A host that is slow for days is no regression, and hides none for good."""

import numpy as np
import pytest

from pipeline.detect import Evidence, SeriesState, judge

LOOP = 0.002  # seconds, on the usual host
CASES = 20


class Host:
    """Cases of which a `share` waits on a host that jitters from night to night."""

    def __init__(self, nights, share, history, spread=0.015, jitter=0.02, device_time=0.01):
        self.bench = nights(cases=CASES, spread=spread, shared=0.002)
        self.share, self.jitter, self.device_time = share, jitter, device_time
        self.run(history)

    def run(self, count, slower=1.0, loss=1.0, device=1.0):
        judgements = []
        for _ in range(count):
            ratio = slower * np.exp(self.bench.random.normal(0, self.jitter))
            step = loss * (1 + self.share * (ratio - 1))
            judgements.append(self.bench.run(step, host_loop=LOOP * ratio, device_time=self.device_time * device))
        return judgements


def has_news(judgements):
    return any((one.opened | one.worsened | one.improved | one.undecided).any() for one in judgements)


def test_the_slow_spell_recorded_on_an_h200_passes_with_a_note():
    """Eager BERT and a device-bound GPT. The spreads are those of such work on that machine."""
    loops, bert = [0.79, 0.74, 0.72, 1.57, 1.55, 1.58], [37.1, 36.1, 34.9, 53.6, 55.4, 57.1]
    state, judgements = SeriesState.blank(2), []
    for loop, step in zip(loops, bert, strict=True):
        more = {"host_loop": loop / 1000, "device_time": [0.0082, 0.104], "spread": [0.065, 0.001], "launches": 3}
        judgement, state = judge(state, Evidence([step, 106], False, 0.02, **more))
        judgements.append(judgement)
    assert not any(one.suspect.any() or one.regressed.any() for one in judgements)
    assert [one.slow_host.tolist() for one in judgements] == [[False, False]] * 3 + [[True, False]] * 3
    assert judgement.host_ratio == pytest.approx(2.1, abs=0.05)
    assert judgement.reference[0] == pytest.approx(36, abs=1) and judgement.change[0] == pytest.approx(0.58, abs=0.04)


@pytest.mark.parametrize("history", [1, 3, 40])
@pytest.mark.parametrize(("share", "slower"), [(1, 2), (0.5, 2), (0.5, 1.6), (1, 1.2)])
def test_a_slow_spell_passes_with_a_note_and_its_end_is_no_gain(nights, history, share, slower):
    host = Host(nights, share, history)
    spell, after = host.run(14, slower), host.run(14)
    assert not has_news(spell + after)
    assert all(one.slow_host.all() and one.host_ratio == pytest.approx(slower, rel=0.1) for one in spell)
    assert not any(one.slow_host.any() for one in after)
    assert after[-1].reference == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(("share", "device_time"), [(0.3, 0.01), (1, np.nan)])
def test_the_first_spell_of_a_quiet_host_passes_too(nights, share, device_time):
    host = Host(nights, share, history=4, spread=0.002, jitter=0.002, device_time=device_time)
    spell = host.run(6, slower=2)
    assert not has_news(spell) and all(one.slow_host.all() for one in spell)


@pytest.mark.parametrize("history", [3, 40])
def test_a_loss_beyond_what_the_host_could_explain_opens_at_once(nights, history):
    (night,) = Host(nights, 1, history).run(1, slower=1.6, loss=1.4)
    assert night.opened.all() and not night.slow_host.any()


def test_a_loss_in_the_middle_of_a_spell_opens_at_once(nights):
    host = Host(nights, 0.5, history=40)
    host.run(5, slower=1.6)
    assert host.run(1, slower=1.6, loss=1.25)[0].opened.all()


def test_work_that_has_shown_that_it_ignores_the_host_has_no_excuse(nights):
    host = Host(nights, 0, history=30, spread=0.002)
    assert host.run(1, slower=2, loss=1.3)[0].opened.all()


def test_a_slow_host_is_no_excuse_when_device_time_rose(nights):
    (night,) = Host(nights, 0.5, history=3).run(1, slower=2, device=1.2)
    assert night.opened.all() and not night.slow_host.any()


def test_a_loss_that_hid_in_a_spell_opens_when_the_spell_ends(nights):
    host = Host(nights, 0.5, history=40)
    assert not has_news(host.run(30, slower=2, loss=1.1))
    last = host.run(3, loss=1.1)[-1]
    assert last.regressed.all() and last.change == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("history", [3, 30])
def test_a_series_that_began_in_a_spell_comes_to_be_held_to_the_ordinary_host(nights, history):
    host = Host(nights, 1, history=0)
    host.run(history, slower=2)
    ordinary = host.run(15)
    assert not has_news(ordinary) and ordinary[-1].reference == pytest.approx(1, abs=0.04)
    assert host.run(1, loss=1.25)[0].opened.all()


def test_a_probe_that_got_faster_by_itself_is_no_regression(nights):
    host = Host(nights, 1, history=40)
    assert not has_news([host.bench.run(1, host_loop=0.7 * LOOP) for _ in range(20)])


def test_the_detectable_change_holds_in_a_spell(nights):
    host = Host(nights, 0.5, history=30)
    detectable = host.run(4, slower=2)[-1].detectable
    assert host.run(1, slower=2, loss=1 + detectable)[0].opened.mean() >= 0.95


def test_the_host_loop_sharpens_a_host_bound_series(nights):
    blind = nights(spread=0.015, shared=0.05)
    blind.events([1] * 60)
    (night,) = Host(nights, 1, history=60, jitter=0.05).run(1)
    assert np.median(night.detectable) < 0.8 * blind.run(1).detectable
