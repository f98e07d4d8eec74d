import math
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from pipeline.errors import InputError
from pipeline.history import revising
from pipeline.incidents.verdicts import verdicts
from pipeline.results import Hardware, Launch, Metric, Software, now
from pipeline.stages import loading, planning, validation
from pipeline.stages.documents import Investigation
from pipeline.store import connect, incidents, results
from tests.nights import states, told


def test_a_new_case_learns_and_then_passes(nights):
    first, later = nights.run(), nights.steady()
    assert (states(first), first.status) == ({"a": "learning"}, 0)
    assert (states(later), later.status) == ({"a": "pass"}, 0)
    assert later.cases[0].metrics["step_time"] == pytest.approx(0.1, rel=0.02)


def test_a_large_drop_is_caught_on_the_second_night(nights):
    nights.run()
    night = nights.run(0.13)
    assert (states(night), night.status, len(night.incidents)) == ({"a": "regressed"}, 1, 1)


def test_one_slow_reading_and_a_normal_rerun_tell_nobody(nights, db):
    nights.steady()
    night = nights.run(0.15, again=0.1)
    assert (nights.reruns, states(night), night.status, told(db)) == (1, {"a": "pass"}, 0, [])


def test_a_suspect_that_cannot_be_measured_again_is_inconclusive_and_joins_no_baseline(nights):
    nights.steady()
    night = nights.run(0.15, again={"a": None})
    assert (states(night), night.status, night.incidents) == ({"a": "inconclusive"}, 3, [])
    assert "could not be measured again" in night.cases[0].reason
    assert states(nights.run(0.15)) == {"a": "regressed"}
    assert nights.reruns == 2


def test_a_planned_case_that_stores_nothing_fails_the_night(nights, db):
    nights.write("a", "b")
    night = nights.run({"b": None})
    assert (states(night), night.status) == ({"a": "learning", "b": "missing"}, 3)
    assert told(db) == [f"run {night.run} has no answer for 1 case"]


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"step": 0.0}, "no work was measured"),
        ({"step": math.nan}, "not a finite number"),
        ({"extra": {"peak_memory": math.inf}}, "peak_memory is not a finite number"),
        ({"started_at": now() + timedelta(days=400)}, "clock"),
    ],
)
def test_rubbish_is_invalid_and_reaches_no_baseline(nights, db, fields, why):
    nights.run()
    night = nights.run(**fields)
    assert (states(night), night.status) == ({"a": "invalid"}, 3)
    assert why in night.cases[0].reason
    assert not db.rows("SELECT FROM point WHERE run = %(run)s", run=night.run)


def test_unsupported_is_a_fault_only_where_the_case_has_run_before(nights):
    nights.write("a", "b")

    def night(**state):
        plan = planning.plan(nights.suite, nights.suite.cases)
        loading.load([nights.result(plan.run, "a", 0.1), nights.result(plan.run, "b", 0.1, **state)])
        validation.conclude(nights.suite, plan.run, [])
        return verdicts(plan.run)

    assert night(state="unsupported").status == 0
    night()
    assert night(state="unsupported").status == 3


def test_a_night_that_measures_nothing_is_no_pass(nights):
    assert nights.run(state="unsupported").status == 3


def test_a_new_gpu_starts_a_series_and_a_new_host_or_driver_does_not(nights):
    nights.steady()
    assert states(nights.run(0.2, hardware=Hardware(model="other GPU"))) == {"a": "learning"}
    assert states(nights.run(0.2, params={"batch": 2})) == {"a": "learning"}
    moved = {"hardware": Hardware(model="GPU", host="new", driver="600"), "software": Software(packages={"torch": "2"})}
    assert states(nights.run(0.2, **moved)) == {"a": "regressed"}


def test_changed_outputs_are_a_finding_until_accepted(nights, nightbench):
    nights.steady(2)
    night = nights.run(outputs=[1.6])
    assert (night.status, night.cases[0].reason) == (1, "its outputs changed")
    assert "different outputs" in night.incidents[0].summary
    assert nightbench("incidents", "accept", 1, "--why", "new loss").status == 0
    assert nights.run(outputs=[1.6]).status == 0
    assert nights.run(outputs=[1.5]).status == 1


def test_outputs_that_change_again_reopen_an_acknowledged_incident(nights, nightbench):
    nights.steady(2)
    nights.run(outputs=[1.6])
    assert nightbench("incidents", "acknowledge", 1).status == 0
    assert [incident.state for incident in nights.run(outputs=[1.6]).incidents] == ["acknowledged"]
    assert [incident.state for incident in nights.run(outputs=[1.9]).incidents] == ["open"]


def test_memory_is_judged_too(nights):
    nights.steady(extra={"peak_memory": 2e9})
    night = nights.run(extra={"peak_memory": 3e9})
    assert night.cases[0].reason == "peak_memory rose from 1.86 GiB to 2.79 GiB"
    assert "a's peak_memory rose from 1.86 GiB to 2.79 GiB on " in night.incidents[0].summary


def test_a_trial_gives_verdicts_and_leaves_no_mark(nights, db):
    nights.steady()
    assert nights.run(0.05, trial=True).status == 0
    slow = nights.run(0.2, trial=True)
    assert (slow.status, slow.incidents, told(db)) == (1, [], [])
    assert states(nights.run()) == {"a": "pass"}


def test_a_mute_hides_the_status_until_it_ends(nights, db):
    nights.steady()
    nights.write("a", each='mute = { until = 2999-01-01, why = "known" }')
    night = nights.run(0.2)
    assert (states(night), night.status, night.cases[0].muted, told(db)) == ({"a": "regressed"}, 0, "known", [])
    nights.write("a", each='mute = { until = 2001-01-01, why = "known" }')
    assert nights.run(0.2).status == 1
    assert told(db) == ["incident 1 opened"]


@pytest.mark.parametrize("nights_under_new_name", [0, 2])
def test_a_renamed_case_keeps_its_history(nights, nights_under_new_name):
    nights.steady()
    nights.write("b")
    for _ in range(nights_under_new_name):
        nights.run(0.2)
    nights.write("b", each='previous_names = ["a"]')
    assert states(nights.run(0.2)) == {"b": "regressed"}


def test_two_cases_that_ran_together_cannot_be_made_one(nights):
    nights.write("a", "b")
    nights.run()
    nights.write("b", each='previous_names = ["a"]')
    with pytest.raises(InputError, match="two cases"):
        nights.run()


def test_excluding_a_run_recomputes_later_verdicts_and_can_be_undone(nights, db, nightbench):
    freak = nights.run(0.05)
    later = nights.steady(3)
    assert later.status == 1
    assert nightbench("exclude", freak.run, "--why", "cache was warm", "--json").json == {"incidents": []}
    assert verdicts(later.run).status == 0
    assert nightbench("exclude", freak.run, "--undo").status == 0
    assert states(verdicts(later.run)) == {"a": "regressed"}
    assert len(incidents.listed(db, ["open"])) == 1
    assert nightbench("exclude", "no-such-run").status == 2


def test_a_later_attempt_stands_and_both_are_kept(nights, db):
    nights.steady()
    failed = nights.run(state="failed", reason="out of memory")
    assert (states(failed), failed.cases[0].reason) == ({"a": "failed"}, "out of memory")
    loading.load([nights.result(failed.run, "a", 0.1)])
    validation.find_suspects(nights.suite, failed.run)
    assert states(verdicts(failed.run)) == {"a": "pass"}
    assert db.column("SELECT count(*) FROM result WHERE run = %(run)s", run=failed.run) == [2]


def test_results_loaded_shuffled_or_twice_give_the_same_verdicts(nights, db, new_database):
    start = now() - timedelta(days=30)
    history = [
        nights.result(f"n{night:02}", "a", 0.1 if night < 8 else 0.13, started_at=start + timedelta(days=night))
        for night in range(12)
    ]
    for result in nights.random.sample(history, len(history)) + history[:2]:
        loading.load([result])
        revising.take_in(db, [result.run])
    assert loading.load(history) == 0
    shuffled = db.rows("SELECT state, reason FROM outcome ORDER BY run")
    assert (shuffled[7]["state"], shuffled[-1]["state"]) == ("pass", "regressed")
    assert incidents.listed(db, ["open"])[0].first_bad_run == "n08"
    assert not db.rows("SELECT FROM message WHERE NOT addressed")
    with connect(new_database()) as other:
        results.load(other, history)
        revising.take_in(other, [result.run for result in history])
        assert other.rows("SELECT state, reason FROM outcome ORDER BY run") == shuffled


def test_history_imported_before_its_case_was_declared_goes_on_into_it(nights, nightbench, tmp_path):
    rows = "".join(f"2020-01-{day:02},later,GPU,step_time,{100 + day % 2 / 10},ms\n" for day in range(1, 20))
    (tmp_path / "history.csv").write_text(f"time,case,hardware,metric,value,unit\n{rows}")
    assert nightbench("import", "history.csv").status == 0
    nights.write("later")
    assert states(nights.run(0.13, params={"batch": 8})) == {"later": "regressed"}
    assert states(nights.run(0.2, params={"batch": 16})) == {"later": "learning"}


def test_a_case_so_slow_that_one_launch_fills_its_time_is_still_caught(nights):
    nights.steady()
    assert states(nights.run(0.5, launches=1, rerun_with={"launches": 1})) == {"a": "regressed"}


def test_a_case_that_only_ever_has_one_launch_is_measured_again_like_any(nights):
    assert nights.steady(launches=1).status == 0
    assert (nights.run(0.13, again=0.1, launches=1).status, nights.reruns) == (0, 1)
    assert nights.run(0.13, launches=1).status == 1


def test_a_rerun_with_other_parameters_clears_no_suspect(nights):
    nights.steady(2)
    night = nights.run(0.2, again=0.1, rerun_with={"params": {"batch": 1}})
    assert states(night) == {"a": "inconclusive"}


def test_outputs_that_are_back_in_the_rerun_tell_nobody(nights, db):
    nights.steady(2)
    assert (nights.run(outputs=[1.6], rerun_with={"outputs": [1.5]}).status, told(db)) == (0, [])


def test_a_metric_named_like_the_fingerprint_is_refused_and_not_left_unjudged(nights):
    plan = planning.plan(nights.suite, nights.suite.cases)
    result = nights.result(plan.run, "a", 0.1)
    metrics = result.metrics | {"outputs": Metric(unit="items/s", better="higher")}
    launches = [Launch(metrics=launch.metrics | {"outputs": 9}, outputs=[1.5]) for launch in result.launches]
    loading.load([result.but(metrics=metrics, launches=launches)])
    validation.conclude(nights.suite, plan.run, [])
    [case] = verdicts(plan.run).cases
    assert (case.state, "another name" in case.reason) == ("invalid", True)


def test_an_expectation_over_all_metrics_does_not_see_the_fingerprint(nights):
    launches = '{ type = "ExpectColumnValuesToBeBetween", kwargs = { column = "launches", min_value = 3 } }'
    nights.write("a", each=f"expectations = [{launches}]")
    assert nights.run().status == 0


def test_a_mute_does_not_make_a_pass_of_a_night_that_measured_nothing(nights):
    nights.write("b", top='[cases.a]\nworkload = "bench.py:train"\nmute = { until = 2999-01-01, why = "known" }')
    assert nights.run({"a": None}, state="unsupported").status == 3


def test_one_stalled_launch_in_the_rerun_does_not_hide_a_loss(nights):
    nights.steady()
    plan = planning.plan(nights.suite, nights.suite.cases)
    loading.load([nights.result(plan.run, "a", 0.115)])
    [suspect] = validation.find_suspects(nights.suite, plan.run)
    rerun = nights.result(plan.run, "a", 0.115, launches=9, purpose="confirm")
    rerun = rerun.but(launches=rerun.launches + nights.result(plan.run, "a", 0.5, launches=1).launches)
    validation.conclude(nights.suite, plan.run, [Investigation(suspect=suspect, rerun=rerun)])
    assert states(verdicts(plan.run)) == {"a": "regressed"}


def test_writing_out_a_default_and_then_editing_it_keeps_the_series(nights):
    nights.run(defaults={"batch": 8})
    nights.run(params={"batch": 8}, defaults={"batch": 8})
    assert states(nights.run(0.3, params={"batch": 8}, defaults={"batch": 16})) == {"a": "regressed"}
    assert states(nights.run(0.3, defaults={"batch": 16})) == {"a": "learning"}  # which is other work


def test_names_that_no_index_could_hold_stop_no_night(nights):
    long = nights.random.randbytes(2000).hex()
    nights.write("a", each=f'matrix = {{ text = ["{long}", "short"] }}')
    plan = planning.plan(nights.suite, nights.suite.cases)
    first, second = (nights.result(plan.run, job.case, 0.1) for job in plan.jobs)
    launches = [Launch(metrics={long: 1})]
    loading.load([first, second.but(metrics={long: Metric(unit="s", better="lower")}, launches=launches)])
    validation.conclude(nights.suite, plan.run, [])
    assert states(verdicts(plan.run)) == {first.case: "learning", second.case: "invalid"}


def test_a_mute_ends_in_the_suites_time_zone(nights):
    until = now().astimezone(ZoneInfo("Etc/GMT+12")).date()  # 26 hours east of there, that day is over
    for zone, muted in [("Etc/GMT-14", False), ("Etc/GMT+12", True)]:
        nights.write("a", top=f'timezone = "{zone}"', each=f'mute = {{ until = {until}, why = "known" }}')
        assert bool(planning.plan(nights.suite, nights.suite.cases).muted) == muted
