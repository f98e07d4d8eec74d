import pytest

from pipeline.history import revising
from pipeline.incidents.lifecycle import accept
from pipeline.results import Software
from pipeline.stages import loading, validation
from pipeline.store import incidents
from tests.nights import states, told

UPGRADED = Software(packages={"torch": "2"})


def test_a_lasting_fault_in_twelve_cases_is_one_incident_and_one_message(nights, db):
    nights.write(*(f"case{n}" for n in range(12)))
    good = nights.steady()
    bad = [nights.run(0.12, software=UPGRADED) for _ in range(10)]
    [incident] = bad[-1].incidents
    assert (incident.state, len(incident.cases)) == ("open", 12)
    assert (incident.last_good_run, incident.first_bad_run) == (good.run, bad[0].run)
    assert [night.status for night in bad] == [1] * 10
    assert told(db) == ["incident 1 opened"]


def test_two_causes_are_two_incidents_ranked_by_size(nights):
    nights.write("a", "b")
    nights.steady()
    nights.run({"a": 0.12})
    night = nights.run({"a": 0.12, "b": 0.2}, software=UPGRADED)
    assert [incident.cases for incident in night.incidents] == [["b"], ["a"]]


def test_a_second_slow_down_is_reported_even_when_the_first_was_acknowledged(nights, db, nightbench):
    nights.steady()
    nights.steady(2, step=0.12)
    [incident] = nightbench("incidents", "acknowledge", 1, "--by", "on-call", "--json").json["incidents"]
    assert (incident["state"], incident["changed_by"]) == ("acknowledged", "on-call")
    assert nights.run(0.12).status == 1
    night = nights.steady(2, step=0.15)
    assert told(db) == ["incident 1 opened", "incident 1 got worse"]
    assert night.incidents[0].state == "open"
    assert 0.45 < night.incidents[0].size < 0.55


def test_a_slow_drift_opens_one_incident(nights, db):
    nights.steady(8)
    for night in range(1, 31):
        nights.run(0.1 * 1.003**night)
    assert [incident.state for incident in incidents.listed(db)] == ["open"]


def test_a_loss_after_a_gain_is_reported(nights):
    nights.steady()
    assert "improved" in [states(nights.run(0.07))["a"] for _ in range(8)]
    assert states(nights.run(0.0735)) == {"a": "regressed"}


def test_undoing_the_slow_down_closes_the_incident(nights, db):
    nights.steady()
    nights.run(0.13)
    night = nights.run()
    assert (states(night), night.status, night.incidents) == ({"a": "pass"}, 0, [])
    assert told(db) == ["incident 1 opened", "incident 1 recovered"]


def test_accepting_lowers_the_reference_for_good(nights, db, nightbench):
    first = nights.run()
    nights.steady()
    nights.run(0.13)
    assert nightbench("incidents", "accept", 1).status == 2
    assert (
        "accepted by ops: safer kernel"
        in nightbench("incidents", "accept", 1, "--why", "safer kernel", "--by", "ops").out
    )
    assert "accepted already" in nightbench("incidents", "acknowledge", 1).err
    assert states(nights.run(0.13)) == {"a": "pass"}
    assert nightbench("exclude", first.run, "--json").json == {"incidents": []}  # which replays the whole history
    assert states(nights.run(0.13)) == {"a": "pass"}
    assert nights.run(0.17).incidents[0].id == 2


def test_an_incident_outlives_its_series_until_it_is_accepted(nights):
    nights.steady()
    nights.run(0.13)
    night = nights.run(params={"batch": 2})
    assert (states(night), night.status) == ({"a": "learning"}, 1)


def test_only_the_selected_cases_set_the_status(nights):
    nights.write("a", "b")
    nights.steady()
    nights.run({"b": 0.2})
    night = nights.run(only=["a"])
    assert (night.status, len(night.incidents)) == (0, 1)


def test_excluding_the_first_bad_run_neither_closes_an_incident_nor_undoes_its_acceptance(nights, db):
    nights.steady()
    first, second, _ = (nights.run(0.13) for _ in range(3))
    revising.exclude(first.run, "ops", None)
    assert [incident.state for incident in incidents.listed(db)] == ["open"]
    accept(1, "ops", "safer kernel")
    revising.exclude(second.run, "ops", None)
    assert states(nights.run(0.13)) == {"a": "pass"}


@pytest.mark.parametrize(("attempt", "then", "status"), [({"step": 0.2}, 0.2, 1), ({"state": "failed"}, 0.13, 0)])
def test_a_later_attempt_at_an_accepted_night_does_not_change_what_was_accepted(nights, attempt, then, status):
    nights.steady(2)
    run = nights.steady(2, step=0.13).run
    accept(1, "ops", "safer kernel")
    attempt = {"step": 0.13} | attempt
    loading.load([nights.result(run, "a", **attempt), nights.result(run, "a", purpose="confirm", **attempt)])
    validation.conclude(nights.suite, run, [])
    assert nights.run(then).status == status


def test_accepting_covers_the_measure_of_speed_that_had_not_proven_the_loss_yet(nights):
    nights.steady(extra={"throughput": 10})
    night = nights.run(0.13, extra={"throughput": 10}, rerun_with={"extra": {"throughput": 9.3}})
    assert night.incidents[0].metrics == ["step_time"]
    accept(1, "ops", "safer kernel")
    assert [nights.run(0.13, extra={"throughput": 9.3}).status for _ in range(2)] == [0, 0]
    assert nights.run(0.13, extra={"throughput": 6}).status == 1
