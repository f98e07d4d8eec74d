"""Which trials meet in a race, and what its result does to them. Nothing runs."""

from types import SimpleNamespace

import pytest

from pipeline.tune import Trial, playoff
from pipeline.tune.budget import Budget
from pipeline.tune.playoff import Playoff, contenders, corrected
from pipeline.tune.search import Search
from pipeline.tune.space import Space
from pipeline.workloads.params import Knob


def tried(step, **fields):
    return Trial(params={"step": step}, step_time=step, throughput=1 / step, **fields)


def test_only_close_trials_of_a_noisy_case_contend():
    close, pruned = tried(26), tried(27, state="pruned")
    left_out = [tried(32), tried(25.1, state="wrong_output"), tried(25.2, needs_long_launches=True)]
    left_out.append(tried(25.3, state="pruned", over_limit="peak_memory"))
    left_out.append(tried(25.4, needs_card_to_itself=True))
    noisy, quiet = tried(25, scatter=0.2), tried(25, scatter=0.005)
    assert contenders(noisy, [*left_out, pruned, noisy, close], min_change=0.02) == [noisy, close, pruned]
    assert contenders(quiet, [quiet, tried(25.1)], min_change=0.02) == []


def test_a_quiet_case_has_contenders_only_if_the_default_ties_with_the_leader():
    leader, close, behind = tried(25, scatter=0.005), tried(25.3), tried(26)
    trials = [behind, close, leader]
    assert contenders(leader, trials, min_change=0.02, default=close) == [leader, close]
    assert contenders(leader, trials, min_change=0.02, default=leader) == [leader, close]
    assert contenders(leader, trials, min_change=0.02, default=behind) == []


def test_a_race_reorders_its_entrants_and_the_hosts_speed_during_it_does_not_count():
    lucky, sound, other = tried(20), tried(30, state="pruned"), tried(40)
    after = corrected([other, lucky, sound], step_times={1: 90, 2: 60})
    assert [trial.step_time for trial in after] == pytest.approx([40, 30, 20])
    assert after[2].state == "ok" and after[2].throughput == pytest.approx(1 / 20)


@pytest.fixture
def hold(monkeypatch):
    """Hold a playoff of the settings 0 to 7, whose trials rank them in that order. A launch costs one GPU second."""

    def run(step_in_round, seconds=100, spare=100, room=8):
        budget, rounds = Budget(seconds, deadline=None, already_spent=0), []

        def race(bench, settings, *_):
            rounds.append([setting["n"] for setting in settings])
            budget.charge(len(settings))
            return [[step_in_round(n, len(rounds))] * 3 for n in rounds[-1]]

        monkeypatch.setattr(playoff, "race", race)
        monkeypatch.setattr(playoff, "cost_in_a_race", lambda *_: 1)
        monkeypatch.setattr(playoff, "how_many_fit", lambda bench, trials: min(len(trials), room))
        monkeypatch.setattr(Playoff, "_limit", lambda self: None)
        bench = SimpleNamespace(
            shortest=1, plan=SimpleNamespace(side=SimpleNamespace(case=SimpleNamespace(min_change=0.02)))
        )
        trials = [tried(100 + n, scatter=0.2, is_checked=True).but(params={"n": n}) for n in range(8)]
        search = Search(Space([Knob("n", tuple(range(8)))]), starts=[], trials=trials)
        held = Playoff(bench, budget, SimpleNamespace(params={"n": None}))
        reserved = held.reserve(search)
        held.hold(search, spare)
        return SimpleNamespace(rounds=rounds, winner=search.leader.params["n"], reserved=reserved, spent=budget.spent)

    return run


def test_the_faster_half_goes_on_until_the_truly_fastest_is_left(hold):
    def step(n, round):
        is_lucky = (n, round) == (5, 1)
        return round * (90 if is_lucky else 110 - 3 * n)  # The host slows down from round to round.

    held = hold(step)
    assert held.rounds == [[0, 1, 2, 3, 4, 5, 6, 7], [7, 5, 6, 4] * 2, [7, 6] * 2]
    assert held.winner == 7 and held.spent == held.reserved == 20


@pytest.mark.parametrize(
    ("limits", "launches"),
    [({"seconds": 45}, [8, 4]), ({"spare": 5}, [5]), ({"spare": -9}, []), ({"room": 3}, [3, 2]), ({"room": 1}, [])],
)
def test_a_playoff_keeps_to_its_time_and_to_the_memory(hold, limits, launches):
    assert list(map(len, hold(lambda n, round: 100 + n, **limits).rounds)) == launches
