"""Nights that take turns with their baselines, through the real store, gate and incidents."""

import io

import pytest

from pipeline.errors import InputError
from pipeline.history import revising
from pipeline.incidents import lifecycle
from pipeline.incidents.verdicts import verdicts
from pipeline.results import Growth
from pipeline.stages import ordering
from pipeline.store import connect, incidents, transfer
from pipeline.suite import load_suite
from tests.nights import states, told

TUNABLE = "tune = { workers = [1, 2] }"


def baseline_of(team):
    return team.jobs[0].baselines[0].software.packages["app"]


def everything_derived(db):
    return [
        db.rows("SELECT run, case_name, state, reason, evidence, loss, ratio FROM verdicts ORDER BY time, case_name"),
        db.rows("SELECT case_name, hardware, document FROM standing ORDER BY 1, 2"),
    ]


def test_an_innocent_change_a_loss_and_its_revert(team, db):
    team.night()
    [innocent] = team.after().cases
    assert (innocent.state, innocent.evidence, innocent.steps_in_a_row) == ("pass", "paired", 1000)
    assert innocent.reason == f"not slower by more than {innocent.ratio_high - 1:.1%}"

    bad = team.after(1.08)
    [case], [incident] = bad.cases, bad.incidents
    assert (case.state, bad.status, team.reruns) == ("regressed", 1, 0)
    assert case.loss == pytest.approx(0.08, abs=0.003) == case.ratio - 1
    assert incident.size == pytest.approx(case.loss)
    assert f"became {case.reason} on " in incident.summary and "on GPU; c2 landed" in incident.summary
    [shown] = db.column("SELECT loss FROM history WHERE (run, metric) = (%(run)s, 'throughput')", run=bad.run)
    assert shown == pytest.approx(case.loss)

    for _ in range(3):
        [unchanged] = team.night().cases
        assert (unchanged.state, unchanged.reason, team.results[0].pairing) == ("regressed", case.reason, None)
    team.head = "c0"
    assert (team.night().status, states(team.night()), team.reruns) == (0, {"a": "pass"}, 0)
    assert told(db) == ["incident 1 opened", "incident 1 recovered"]

    before = everything_derived(db)
    revising.take_in(db, [])
    assert everything_derived(db) == before


def test_small_losses_add_up_and_the_control_is_never_a_night_that_had_them(team):
    first = team.night()
    assert [states(team.after(cost))["a"] for cost in (1.007, 1.014, 1.03)] == ["pass", "pass", "regressed"]
    [suspect] = team.suspects
    assert (suspect.good.run, suspect.pairs_are_control, suspect.references) == (first.run, True, {})


def test_a_job_is_told_the_step_that_history_expects_of_its_settled_software(team):
    for _ in range(4):
        team.night()
    team.machine, team.host = 1.55, 2
    team.after(1.1)  # Its own launches met a slow host.
    team.night()
    assert team.jobs[0].baselines[0].usual_step == pytest.approx(0.11, rel=0.02)


def test_a_gain_moves_the_baseline_and_is_told_once(team, db):
    team.night()
    team.night()
    assert states(team.after(0.8)) == {"a": "improved"}
    assert {states(team.night())["a"] for _ in range(6)} == {"pass"}
    assert baseline_of(team) == "c1"
    assert team.after(1).cases[0].loss == pytest.approx(0.25, abs=0.01)
    assert team.reruns == 0


def test_an_accepted_loss_is_the_baseline_and_no_step_in_history(team, db):
    first = team.night()
    team.night()
    team.after(1.3)
    lifecycle.accept(1, "ops", "safer kernel")
    assert [team.night().status, team.after(1.3).status, baseline_of(team), team.reruns] == [0, 0, "c1", 0]
    assert db.column("SELECT reference FROM latest WHERE metric = 'step_time'") == [pytest.approx(0.13, rel=0.01)]
    revising.exclude(first.run, "ops", None)
    assert (team.after(1.3).status, baseline_of(team)) == (0, "c1")
    assert team.after(1.4).incidents[0].size == pytest.approx(1.4 / 1.3 - 1, abs=0.005)


def test_a_further_loss_is_told_with_its_own_cause(team, db):
    team.night()
    team.after(1.1)
    team.after(1.1)
    [incident] = team.after(1.3).incidents
    assert team.suspects[0].good.software.packages["app"] == "c2"
    assert "c1 landed; a got worse later, when c3 landed" in incident.summary
    assert told(db) == ["incident 1 opened", "incident 1 got worse"]


def test_the_search_for_a_cause_starts_from_a_night_that_passed_with_a_bound_above_min_change(team):
    team.night()
    team.pair_noise = 0.01
    cleared = team.after(1.01)
    assert 1.02 < cleared.cases[0].ratio_high < 1.03
    team.after(1.1)
    [suspect] = team.suspects
    assert suspect.cleared.run == cleared.run


def test_the_search_for_a_cause_starts_from_the_last_good_night_although_its_baseline_was_excluded(team):
    first = team.night()
    team.after(1.3)
    reverted = team.after(1)
    revising.exclude(first.run, "ops", None)
    team.after(2)
    [suspect] = team.suspects
    assert suspect.cleared.run == reverted.run


def test_evidence_builds_up_over_nights_and_a_suspicion_is_no_pass(team):
    first = team.night()
    team.pair_noise, team.most_pairs = 0.02, 6
    doubtful = team.after(1.04)
    assert (states(doubtful), doubtful.status, doubtful.incidents) == ({"a": "inconclusive"}, 3, [])
    team.most_pairs = 40
    [incident] = team.night().incidents
    assert len(team.jobs[0].baselines[0].earlier.pairs["throughput"]) == 6
    assert (incident.last_good_run, incident.first_bad_run) == (first.run, doubtful.run)


def test_a_slow_host_is_one_notice_and_no_regression(team, db):
    team.write("a", "b", each=TUNABLE)
    for _ in range(5):
        team.after()
    team.machine, team.host = 1.55, 2
    for night in (team.after(), team.night(), team.night()):
        assert (set(states(night).values()), night.incidents) == ({"pass"}, [])
        assert "the host is slow: its own loop takes 100.0% longer" in night.cases[0].reason
        assert ordering.order(team.suite, night.run) == []
    assert told(db) == ["the host of executor local is slow"]
    assert team.after({"b": 1.08}).incidents[0].size == pytest.approx(0.08, abs=0.005)

    team.machine = team.host = 1
    team.after()
    [notice] = db.rows("SELECT * FROM host_notices")
    assert (notice["slowdown"], bool(notice["ended_at"])) == (pytest.approx(1, abs=0.01), True)


def test_any_other_loss_with_cleared_software_is_the_machines(team, db):
    team.write("a", "b")
    for _ in range(4):
        team.after()
    team.machine = 1.3
    night = team.after()
    assert [(case.state, case.evidence) for case in night.cases] == [("regressed", "history")] * 2
    assert db.column("SELECT cause FROM incident") == ["machine:local"]
    lifecycle.accept(1, "ops", "a slower card")
    assert (team.after().status, baseline_of(team)) == (0, "c1")


def test_a_gain_that_was_only_noise_is_no_loss_on_the_nights_after(team):
    for _ in range(4):
        team.night()
    team.after(1.3)
    team.pair_bias, team.most_pairs = -0.04, 2  # too few to prove a gain
    team.pair_noise = 0.01
    assert states(team.after()) == {"a": "pass"}
    assert ([team.night().status for _ in range(4)], team.reruns) == ([0] * 4, 0)


def test_a_proven_loss_opens_its_incident_although_history_waits_for_a_rerun(team):
    for _ in range(3):
        team.night()
    team.machine = 1.5
    team.commit(1.1)
    assert team.night(reruns=False).incidents[0].size == pytest.approx(0.1, abs=0.005)


EDITS = {
    "a parameter": (["a"], {"each": "params = { batch = 2 }"}),
    "a matrix key": (["a"], {"each": "matrix = { batch = [1, 2] }"}),
    "a rename": (["b"], {}),
    "an executor": (["a"], {"top": "[executors.gpu]"}),
}


@pytest.mark.parametrize(("names", "keys"), EDITS.values(), ids=EDITS)
def test_a_loss_that_arrives_with_a_new_series_is_caught(team, names, keys):
    first = team.night()
    team.write(*names, **keys)
    night = team.after(2.5)
    assert set(states(night).values()) == {"regressed"}
    assert [incident.last_good_run for incident in night.incidents] == [first.run]


@pytest.mark.parametrize(("names", "keys"), EDITS.values(), ids=EDITS)
def test_an_incident_follows_its_case_into_a_new_series_and_recovers_there(team, db, names, keys):
    team.night()
    first_bad = team.after(1.3).run
    team.write(*names, **keys)
    night = team.night()
    [incident] = night.incidents
    assert (incident.id, incident.first_bad_run, incident.cases) == (1, first_bad, sorted(states(night)))
    assert "c1 landed" in incident.summary
    assert team.after().status == 0
    revising.take_in(db, [])
    assert told(db) == ["incident 1 opened", "incident 1 recovered"]


def test_an_incident_recovers_when_its_cause_is_reverted_as_its_parameters_change(team, db):
    team.night()
    team.after(1.3)
    team.write("a", each="params = { batch = 0.5 }")
    team.head = "c0"
    assert (team.night().status, told(db)) == (0, ["incident 1 opened", "incident 1 recovered"])


def test_an_incident_ends_with_one_message_when_its_case_is_removed(team, db):
    team.write("a", "b")
    team.night()
    team.after({"b": 1.3})
    team.write("a")
    assert len(team.night(trial=True).incidents) == 1
    assert team.night().incidents == []
    revising.take_in(db, [])
    team.night()
    assert (told(db), incidents.listed(db)[0].state) == (["incident 1 opened", "incident 1 ended"], "ended")


def test_cases_share_an_incident_only_with_the_same_culprit_and_can_be_accepted_apart(team, db, nightbench):
    team.write("a", "b", "c")
    team.night()
    team.culprits = {"a": "first", "b": "first", "c": "second"}
    assert [one.cases for one in team.after({"a": 1.3, "b": 1.2, "c": 1.1}).incidents] == [["a", "b"], ["c"]]

    with pytest.raises(InputError, match="incident 2 holds no case"):
        lifecycle.accept_all([1, 2], "ops", "worth it", ["a"])
    reply = nightbench("incidents", "accept", 1, 2, "--case", "a", "--case", "c*", "--why", "worth it", "--json")
    assert [(one["state"], one["cases"]) for one in reply.json["incidents"]] == [("open", ["b"]), ("accepted", ["c"])]
    assert states(team.night()) == {"a": "pass", "b": "regressed", "c": "pass"}


def test_a_baseline_that_is_gone_hands_its_ratio_to_a_successor(team):
    team.night()
    team.after(1.014)
    team.evicted = {"c0"}
    [case] = team.after(1.028).cases
    assert case.evidence == "history" and "its packages are gone" in case.reason
    team.night()
    [case] = team.night().cases
    assert (baseline_of(team), case.state, case.loss) == ("c1", "regressed", pytest.approx(0.028, abs=0.003))


@pytest.mark.parametrize("edit", ["a parameter", "a rename"])
def test_new_software_that_neither_pairs_nor_history_can_judge_is_no_pass(team, edit):
    team.night()
    names, keys = EDITS[edit]
    team.write(*names, **keys)
    team.evicted = {"c0"}
    for night in (team.after(3), team.night()):
        [case] = night.cases
        assert (case.state, night.status) == ("inconclusive", 3) and "a loss would not show" in case.reason
    assert (team.night().status, baseline_of(team)) == (0, "c1")


def refuse_a_new_batch(team):
    team.write("a", each="params = { batch = 1 }")
    team.night()
    team.refusing = {"c0": {"batch": 1}}
    team.write("a", each="params = { batch = 4 }")


def test_a_loss_that_comes_with_a_value_that_the_baseline_refuses_is_proven_with_the_earlier_one(team, db):
    refuse_a_new_batch(team)
    [case] = team.after(1.1).cases
    assert (case.state, case.loss) == ("regressed", pytest.approx(0.1, abs=0.005)) and "earlier ones" in case.reason
    assert case.metrics["step_time"] == pytest.approx(0.44, rel=0.02)
    [suspect] = team.suspects
    assert (suspect.result.id, suspect.result.params) == (team.results[0].id, {"batch": 1})
    assert [team.night().status, team.after(1).status, team.night().status, team.reruns] == [1, 0, 0, 0]
    assert (baseline_of(team), told(db)) == ("c2", ["incident 1 opened", "incident 1 recovered"])


def test_a_baseline_that_refuses_the_parameters_gives_way_to_cleared_software_with_its_small_loss(team):
    refuse_a_new_batch(team)
    assert states(team.after(1.014)) == {"a": "pass"}
    [case] = team.after(1.03).cases
    assert (baseline_of(team), team.results[0].pairing.candidate) == ("c1", None)
    assert (case.state, case.loss) == ("regressed", pytest.approx(0.03, abs=0.004))


def test_a_case_that_comes_as_another_leaves_says_so_and_a_late_previous_name_finds_its_loss(team):
    def write(*names, each=""):
        tables = [f'[cases.{name}]\nworkload = "bench.py:{name}"\n' for name in names]
        team.path.write_text("".join(tables) + each)
        team.suite = load_suite(team.path)

    write("a", "old")
    team.night()
    write("a", "new")
    stayed, new = team.after({"new": 3}).cases
    assert "old left the suite" in new.reason and "`previous_names`" in new.reason and "left" not in stayed.reason
    write("a", "new", each='previous_names = ["old"]')
    assert states(team.night()) == {"a": "pass", "new": "regressed"}

    write("new")
    team.night()
    write("new", "unrelated")
    assert "left the suite" not in team.night().cases[1].reason


def test_a_trial_of_a_rename_is_held_to_the_old_names_baseline_and_leaves_it_there(team):
    team.night()
    team.path.write_text('[cases.b]\nworkload = "other.py:b"\nprevious_names = ["a"]')
    renamed = team.suite = load_suite(team.path)
    team.commit(1.3)
    [tried] = team.night(trial=True).cases
    assert (tried.case, tried.state, tried.cause) == ("b", "regressed", "c1 landed")
    team.write("a")
    assert states(team.night()) == {"a": "regressed"}
    team.suite = renamed
    assert [one.cases for one in team.night().incidents] == [["b"]]


def test_a_trial_takes_turns_and_moves_nothing(team, db):
    team.night()
    for cost, state in [(0.5, "improved"), (1.08, "regressed")]:
        team.commit(cost)
        assert states(team.night(trial=True)) == {"a": state}
    assert (states(team.night()), baseline_of(team), bool(team.results[0].pairing)) == ({"a": "regressed"}, "c0", True)


def test_excluding_the_night_that_proved_a_loss_withdraws_it_until_it_is_proven_again(team, db):
    good = team.night()
    bad = team.after(1.08)
    revising.exclude(bad.run, "ops", None)
    assert db.column("SELECT state FROM incidents") == ["withdrawn"]
    assert db.column("SELECT bool_and(ended_at >= onset_at) FROM incident_metrics") == [True]
    assert db.column("SELECT run FROM last_night") == [good.run]
    revising.exclude(bad.run, None, None)
    assert db.column("SELECT state FROM incidents") == ["open"]

    spared = team.night()
    revising.exclude(bad.run, "ops", None)
    assert "only history judged it" in verdicts(spared.run).cases[0].reason
    assert (states(team.night()), bool(team.results[0].pairing)) == ({"a": "regressed"}, True)


@pytest.mark.parametrize(("first_cost", "status"), [(0.5, 0), (1, 1)])
def test_excluding_the_first_night_makes_the_second_the_baseline(team, first_cost, status):
    team.commit(first_cost)
    first = team.night()
    team.after(1)
    last = team.after(1 if first_cost < 1 else 1.03)
    revising.exclude(first.run, "ops", None)
    assert verdicts(last.run).status == status
    assert (team.night().status, baseline_of(team)) == (status, "c2")


def test_each_metric_has_its_own_smallest_change_and_only_speed_is_tuned(team):
    team.write("a", each=f'min_change = {{ default = "5%", accuracy = "0.5%" }}\n{TUNABLE}')
    team.after(metrics={"accuracy": 80})
    night = team.after(1.02, metrics={"accuracy": 79})
    assert (night.cases[0].reason, night.incidents[0].metrics) == (
        "accuracy fell from 80 points to 79 points",
        ["accuracy"],
    )
    assert night.cases[0].speed_ratio == pytest.approx(1.02, abs=0.003)
    assert ordering.order(team.suite, night.run) == []


def test_a_metric_that_stops_arriving_is_invalid_until_it_returns_or_is_given_up(team, nightbench):
    team.after(metrics={"accuracy": 80})
    for night in (team.after(), team.night()):
        assert states(night) == {"a": "invalid"} and "no longer reports accuracy" in night.cases[0].reason
    assert team.after(metrics={"accuracy": 80}).status == 0
    assert team.after().status == 3
    reply = nightbench("incidents", "accept-missing", "a", "--why", "moved to the tests", "--json")
    assert reply.json == {"cases": {"a": ["accuracy"]}}
    assert (team.night().status, team.after().status) == (0, 0)


@pytest.mark.parametrize("is_new_software", [True, False])
@pytest.mark.parametrize(("outputs", "words"), [([1.6], "changed"), ("random", "no longer repeat"), ([], "are gone")])
def test_outputs_that_change_turn_random_or_vanish_are_a_regression(team, db, outputs, words, is_new_software):
    team.night()
    team.commits[team.commit() if is_new_software else team.head].outputs = outputs
    for night in (team.night(), team.night()):
        assert states(night) == {"a": "regressed"} and words in night.cases[0].reason
    lifecycle.accept(1, "ops", "sampling")
    assert (team.night().status, told(db)) == (0, ["incident 1 opened"])


def test_a_step_that_does_more_items_is_judged_for_each_item(team):
    team.night()
    team.night()
    assert [team.after(1.6, items=2).cases[0].state, team.night().status, team.reruns] == ["improved", 0, 0]


def test_long_launches_are_remembered_and_start_the_history_anew(team, db):
    team.night()
    team.night()
    team.machine = 2.5  # both sides now run past a loader's queue
    night = team.after(result={"long_launches": "short launches end inside the prefetched batches"})
    assert (night.status, team.reruns) == (0, 0) and "prefetched" in night.cases[0].reason
    assert team.night().status == 0 and "prefetched" in team.jobs[0].baselines[0].long_launches


def test_new_growth_is_told_once_and_stays_in_the_verdict(team, db):
    team.night()
    leak = Growth(what="host_memory", per_step=2**20, sentence="its memory grows by 1 MiB a step")
    nights = [team.after(result={"growth": [leak]}), team.night(), team.after(result={"growth": [leak]})]
    assert all(leak.sentence in night.cases[0].reason for night in nights)
    assert told(db) == ["something keeps growing in a"]


def test_an_export_carries_the_baselines(team, db, new_database):
    team.night()
    team.after(1.3)
    lifecycle.accept(1, "ops", "worth it")
    team.write("b")
    team.after(1.5)
    file = io.BytesIO()
    transfer.write_lines(db, file)
    file.seek(0)
    with connect(new_database()) as other:
        with other.transaction(), transfer.restored(other, file):
            revising.take_in(other, [])
        assert everything_derived(other) == everything_derived(db)
        assert [one.state for one in incidents.listed(other)] == ["open", "accepted"]
