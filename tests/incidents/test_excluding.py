"""Excluding last night starts from its checkpoint, and must come to what a replay of the whole history does."""

import pytest

from pipeline.history import revising
from pipeline.incidents import lifecycle
from pipeline.store import history


def derived(db):
    queries = [
        "SELECT * FROM series ORDER BY id",
        "SELECT * FROM judgement ORDER BY series, time",
        "SELECT * FROM standing ORDER BY case_name",
        "SELECT * FROM outcome ORDER BY run, case_name",
        "SELECT * FROM tracked ORDER BY case_name",
        "SELECT * FROM host_notice ORDER BY time",
        "SELECT id, state, summary FROM incident ORDER BY id",
    ]
    # As text, in which a NaN equals itself.
    return [db.column(f"SELECT found::text FROM ({query}) found") for query in queries]


def replayed(db):
    """What a replay of everything would leave."""
    db.execute("BEGIN")
    revising.take_in(db, [])
    after = derived(db)
    db.execute("ROLLBACK")
    return after


@pytest.fixture
def replays(monkeypatch):
    """For each time that points are judged, whether those were all of them."""
    seen, points = [], history.points

    def spy(db, runs, everything, are_over):
        seen.append(everything)
        return points(db, runs, everything, are_over)

    monkeypatch.setattr(history, "points", spy)
    return seen


def a_proven_loss_and_a_trial(team):
    night = team.after({"a": 1.1, "b": 0.8})
    team.night(trial=True)
    return night


def a_slow_machine_and_a_new_case(team):
    team.machine = 1.3
    team.write("a", "c")
    return team.night()


def a_slow_host_with_no_rerun(team):
    team.machine = team.host = 1.3
    return team.night(reruns=False)


def outputs_that_changed_the_night_before(team):
    team.commits[team.head].outputs = [2.5]
    team.night()
    return team.night()


@pytest.mark.parametrize(
    "last_night",
    [
        a_proven_loss_and_a_trial,
        a_slow_machine_and_a_new_case,
        a_slow_host_with_no_rerun,
        outputs_that_changed_the_night_before,
    ],
)
def test_excluding_last_night_and_taking_it_back_come_to_what_a_replay_does(team, db, replays, last_night):
    team.write("a", "b")
    for _ in range(4):
        team.night()
    run = last_night(team).run

    for who in ("ops", "ops", None, None):
        replays.clear()
        revising.exclude(run, who, None)
        assert replays == [False]
        assert derived(db) == replayed(db)


def test_any_other_change_to_the_past_has_the_whole_history_replayed(team, db, replays):
    def replays_all(night):
        revising.exclude(night.run, "ops", None)
        return replays[-1]

    team.night()
    earlier, last = team.night(), team.night()
    assert replays_all(earlier) and replays_all(last)

    accepted = team.after(1.1)
    lifecycle.accept(accepted.incidents[0].id, "ann", "worth it")
    assert replays_all(accepted)

    outdated = team.night()
    history.request_replay(db, db.column("SELECT id FROM series"))
    assert replays_all(outdated)
