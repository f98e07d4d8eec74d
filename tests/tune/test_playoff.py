"""Which trials meet in a race, and what its result does to them. Nothing runs."""

import pytest

from pipeline.tune import Trial
from pipeline.tune.playoff import contenders, corrected


def tried(step, **fields):
    return Trial(params={"step": step}, step_time=step, throughput=1 / step, **fields)


def test_only_close_trials_of_a_noisy_case_contend():
    close, pruned = tried(26), tried(27, state="pruned")
    left_out = [tried(36), tried(25.1, state="wrong_output"), tried(25.2, needs_long_launches=True)]
    left_out.append(tried(25.3, state="pruned", over_limit="peak_memory"))
    left_out.append(tried(25.4, needs_card_to_itself=True))
    noisy, quiet = tried(25, scatter=0.2), tried(25, scatter=0.005)
    assert contenders(noisy, [*left_out, pruned, noisy, close], min_change=0.02) == [noisy, close, pruned]
    assert contenders(quiet, [quiet, tried(25.1)], min_change=0.02) == []


def test_a_race_reorders_its_entrants_and_the_hosts_speed_during_it_does_not_count():
    lucky, sound, other = tried(20), tried(30, state="pruned"), tried(40)
    after = corrected([other, lucky, sound], [lucky, sound, lucky, sound], step_times=[90, 60, 90, 60])
    assert [trial.step_time for trial in after] == pytest.approx([40, 30, 20])
    assert after[2].state == "ok" and after[2].throughput == pytest.approx(1 / 20)
