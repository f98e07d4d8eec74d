"""Nights that a wrong clock dated."""

from datetime import timedelta

import pytest

from pipeline.history.dating import clock_error
from pipeline.results import now
from tests.nights import told

DAY = timedelta(days=1)


def test_nights_that_were_dated_ahead_go_back_between_their_neighbours():
    clock = now()
    assert clock_error([clock + 34 * DAY, clock + 35 * DAY], clock - 3 * DAY, clock) == 36 * DAY


@pytest.mark.parametrize("previous", [None, now() - DAY / 2])
def test_a_clock_that_is_behind_moves_no_history(previous):
    assert clock_error([now() + days * DAY for days in range(1, 5)], previous, now()) is None


@pytest.mark.parametrize("wrong_night", ["the one before", "the slow one"])
def test_a_loss_opens_an_incident_whatever_the_clock_said(nights, db, monkeypatch, wrong_night):
    def night(step, error):
        monkeypatch.setattr("pipeline.stages.planning.now", lambda: now() + error)
        return nights.run(step)

    nights.steady(2)
    if wrong_night == "the one before":
        night(0.1, 36 * DAY)
        slow = night(0.2, 0 * DAY)
    else:
        slow = night(0.2, -36 * DAY)
    assert [incident.first_bad_run for incident in slow.incidents] == [slow.run]
    assert "incident 1 opened" in told(db)
    assert db.column("SELECT state FROM last_night") == ["regressed"]
    assert db.column("SELECT max(abs(extract(epoch FROM time - now()))) < 3600 FROM history") == [True]
