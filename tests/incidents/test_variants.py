import pytest

from pipeline.errors import InputError
from pipeline.explain import Blame, Explanation
from pipeline.history import revising
from pipeline.incidents import variants
from pipeline.incidents.verdicts import verdicts
from pipeline.results import Comparison, Hardware, Result
from pipeline.stages import ordering
from pipeline.tune import Trial, Tuning
from tests.nights import states


@pytest.fixture
def nights(nights):
    nights.write("a", each="tune = { workers = [1, 2, 4] }")
    return nights


def win(workers, **fields):
    setting = {"workers": workers}
    found = {"tuned": setting, "best": setting, "trials": [Trial(params=setting)], "promoted": True, "gain": 0.5}
    variants.record(Tuning(case="a", hardware=Hardware(model="GPU"), **found | fields))


def test_an_incident_orders_one_tuning_not_one_a_night(nights):
    assert ordering.order(nights.suite, nights.steady().run) == []
    first = nights.run(0.2)
    [ordered] = ordering.order(nights.suite, first.run)
    request = ordering.request_for(nights.suite, ordered)
    assert request.good.value("step_time") == pytest.approx(0.1, rel=0.02)
    assert ordering.order(nights.suite, nights.run(0.2).run) == [ordered]  # it never ran, so it resumes
    variants.record(Tuning(id=ordered, case="a", reason="Nothing was tuned: out of time."))
    assert "not been able to start" in verdicts(first.run).incidents[0].summary

    win(4, id=ordered, recovery="recovered")
    night = nights.run({"a": 0.2})
    assert ordering.order(nights.suite, night.run) == []
    assert (states(night), night.status) == ({"a": "regressed", "a+": "learning"}, 1)
    assert night.cases[1].speedup == pytest.approx(2, rel=0.03)
    assert "tuning recovered the loss" in night.incidents[0].summary
    variants.roll_back(nights.suite.cases[0])
    assert "tuning" not in verdicts(night.run).incidents[0].summary


def test_a_nights_tunings_share_its_budget(nights):
    nights.write("a", "b", "c", top='[executors.local]\ntuning_budget = "5m"', each="tune = { workers = [1, 2] }")
    nights.steady(2)
    ordered = ordering.order(nights.suite, nights.run(0.2).run)
    assert [ordering.request_for(nights.suite, one).budget for one in ordered] == [150, 150]


def test_automatic_tuning_can_be_switched_off(nights):
    nights.write("a", each="tune = { workers = [1, 2] }\nauto_tune = false")
    nights.run()
    night = nights.run(0.2)
    assert (night.status, ordering.order(nights.suite, night.run)) == (1, [])


def test_a_slower_tuned_variant_is_an_incident_but_orders_no_tuning(nights):
    win(4)
    nights.steady(step={"a+": 0.05})
    night = nights.run({"a+": 0.07})
    assert (states(night), ordering.order(nights.suite, night.run)) == ({"a": "pass", "a+": "regressed"}, [])


def test_a_variants_earlier_cause_is_not_given_for_a_later_loss_of_the_default(nights):
    win(4)
    nights.steady(step={"a+": 0.05})
    nights.run({"a+": 0.07})
    cause = Explanation(conclusion=Blame.SOFTWARE, reason="shown", what_changed="the old commit landed")
    assert "the old commit" in nights.run({"a+": 0.07}, explanation=cause).incidents[0].summary
    [incident] = nights.run({"a": 0.2, "a+": 0.07}).incidents
    assert incident.summary.startswith("a became") and "the old commit" not in incident.summary


@pytest.mark.parametrize(("verdict", "ratio", "left"), [("slower", 1.2, {"a"}), ("faster", 0.9, {"a", "a+"})])
def test_a_winner_is_retired_only_when_it_loses_a_fresh_contest(nights, verdict, ratio, left):
    win(4)
    side = Result(case="a")
    nights.run({"a+": 0.12}, contest=Comparison(verdict=verdict, ratio=ratio, low=0.8, high=1.3, a=side, b=side))
    assert states(nights.run({"a+": 0.12})).keys() == left


def test_a_winner_is_retired_on_other_hardware(nights):
    win(4)
    nights.run({"a+": 0.05}, hardware=Hardware(model="new GPU"))
    assert states(nights.run()).keys() == {"a"}


def test_rolling_back_restores_the_winner_before(nights):
    case = nights.suite.cases[0]
    win(2)
    win(4)
    assert variants.request(nights.suite, case).current == {"workers": 4}
    variants.roll_back(case)
    assert variants.request(nights.suite, case).current == {"workers": 2}
    variants.roll_back(case)
    assert variants.request(nights.suite, case).current == {}


def test_an_incident_recovers_although_it_held_a_tuned_setting_that_was_replaced_since(nights, db):
    win(2)
    first = nights.steady(3, step={"a+": 0.05})
    nights.run({"a": 0.2, "a+": 0.1})
    win(4)
    assert nights.run({"a": 0.2, "a+": 0.08}).status == 1
    assert nights.run({"a+": 0.04}).incidents == []
    revising.exclude(first.run, "ops", None)  # which replays the whole history
    assert nights.run({"a+": 0.04}).incidents == []


def test_an_incident_of_a_tuned_setting_alone_outlives_that_setting(nights):
    win(2)
    nights.steady(2, step={"a+": 0.05})
    nights.run({"a+": 0.08})
    variants.roll_back(nights.suite.cases[0])
    assert nights.run().status == 1


def test_a_slip_in_the_suite_retires_no_winner(nights):
    win(4)
    nights.write("a", each="tune = { workers = [1, 2, 4] }\nlimits = { througput = { min = 1 } }")
    assert states(nights.run({"a+": 0.05})) == {"a": "invalid", "a+": "invalid"}
    assert variants.request(nights.suite, nights.suite.cases[0]).current == {"workers": 4}


@pytest.mark.parametrize(("at_first", "left"), [(1.5, {"a"}), (1.7, {"a", "a+"})])
def test_a_winner_is_retired_when_its_outputs_part_from_the_defaults(nights, at_first, left):
    """One that never agreed on a night draws its dropout differently; it was checked with dropout off."""
    win(4)
    nights.run({"a+": 0.05}, tuned_with={"outputs": [at_first]})
    nights.run({"a+": 0.05}, outputs=[1.6], tuned_with={"outputs": [at_first]})
    assert states(nights.run({"a+": 0.05})).keys() == left


def test_two_stores_never_order_a_tuning_under_one_id(nights, new_database, monkeypatch):
    ordered = []
    for _ in range(2):
        monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", new_database())
        nights.run()
        ordered += ordering.order(nights.suite, nights.run(0.2).run)
    assert len(set(ordered)) == 2

    win(4, id=ordered[1])
    with pytest.raises(InputError, match="is done"):
        ordering.request_for(nights.suite, ordered[1])


def test_a_tuned_variant_that_no_longer_runs_with_the_new_parameters_goes_with_its_default(nights):
    nights.write("a", each="params = { workers = 1 }\ntune = { workers = [1, 4] }")
    win(4, params={"workers": 1})
    nights.steady(step={"a+": 0.05}, params={"workers": 1})
    nights.run({"a": 0.2, "a+": 0.1}, params={"workers": 1})
    assert len(nights.run({"a+": 0.08}, params={"workers": 1}).incidents) == 1
    nights.write("a", each="params = { workers = 4 }\ntune = { workers = [1, 4] }")
    assert [nights.run(0.05, params={"workers": 4}).incidents for _ in range(2)] == [[], []]
