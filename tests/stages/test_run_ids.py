"""Runs that share an id are stored as one, and the later would get the verdicts of the earlier."""

from datetime import UTC, datetime, timedelta

from pipeline.stages.planning import run_id

START = datetime(2027, 1, 14, 2, 0, 3, 1500, tzinfo=UTC)
SCHEDULED = "scheduled__2027-01-14T02:00:00+00:00"


def test_a_retry_gets_the_id_of_its_first_try():
    first = run_id(START, SCHEDULED)
    assert first.startswith("20270114-020003-")
    assert run_id(START, SCHEDULED) == first


def test_two_schedulers_that_start_the_same_night_in_one_second_get_different_ids():
    assert run_id(START, SCHEDULED) != run_id(START + timedelta(milliseconds=200), SCHEDULED)


def test_runs_that_are_triggered_at_the_same_moment_get_different_ids():
    assert len({run_id(START, f"pull-request-{number}") for number in range(2000)}) == 2000
    assert run_id(START) != run_id(START)
