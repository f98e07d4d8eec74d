"""Changes that pairs have neither cleared nor proven, and histories that start anew."""

import math

import pytest

from pipeline.detect.paired import FOLLOW_UP_NIGHTS
from pipeline.history import revising
from pipeline.incidents import lifecycle
from pipeline.incidents.standing import advance
from pipeline.results import SPEED, Answer, Estimate, PairedChange, PairNoise, Unpaired
from pipeline.results.result import MeasuredAlone
from pipeline.store.standing import MetricChange, Night, Observation, _judged_changes
from tests.incidents.test_baselines import baseline_of, everything_derived
from tests.nights import states, told

LONG = {"long_launches": "it stalls now and then"}


def change(answer, ratio, **flags):
    estimate = Estimate(log_ratio=math.log(ratio), error=0.07, degrees=5, pairs=6, rounds=6)
    return PairedChange(answer=answer, estimate=estimate, pairs=[], noise=PairNoise(), threshold=0.3, **flags)


def night(software, why=None, **changes):
    seen = Observation(
        judged=[SPEED],
        alone=why and MeasuredAlone(why=why, sentence=why),
        changes={metric: MetricChange.of(one) for metric, one in changes.items()},
    )
    return Night(result=f"of {software}", software=software, params={}, observation=seen)


def follow(*nights):
    standing, _ = advance(None, night("first", Unpaired.NO_BASELINE))
    for one in nights:
        standing, review = advance(standing, one)
    return standing, review


SUSPECTED = night("slow", throughput=change(Answer.OPEN, 1.1, is_suspicious=True))
CANNOT_RESTORE = night("slow", Unpaired.CANNOT_RESTORE)


@pytest.mark.parametrize("failed_nights", [1, 2, 5])
def test_a_suspicion_outlasts_a_baseline_that_cannot_be_run(failed_nights):
    standing, review = follow(SUSPECTED, *[CANNOT_RESTORE] * failed_nights)
    assert review.findings[SPEED].suspicious and review.software_cost[SPEED] == 0
    assert (standing.baseline.software, standing.is_settled) == ("first", False)


def test_a_suspected_version_is_held_to_the_last_cleared_one_when_the_baseline_is_gone():
    cleared = night("fine", throughput=change(Answer.CLEARED, 1.005, is_resolved=True))
    standing, review = follow(cleared, SUSPECTED, CANNOT_RESTORE, CANNOT_RESTORE)
    assert (standing.baseline.software, standing.is_settled) == ("fine", False)
    assert review.findings[SPEED].suspicious


def test_history_proves_a_suspicion_that_pairs_cannot_and_accepting_ends_it(team):
    for _ in range(4):
        team.night()
    team.pair_noise, team.most_pairs = 0.05, 4
    team.after(1.1)
    team.evicted = {"c0"}
    assert [states(team.night())["a"] for _ in range(2)] == ["regressed"] * 2
    lifecycle.accept(1, "ops", "worth it")
    assert (team.night().status, baseline_of(team)) == (0, "c1")


def test_an_open_answer_is_a_pass_that_stays_unresolved_after_its_follow_up_nights():
    still_open = night("new", throughput=change(Answer.OPEN, 1.06))
    standing, review = follow(*[still_open] * (FOLLOW_UP_NIGHTS + 1), night("new", Unpaired.SETTLED))
    assert standing.is_settled and review.software_cost[SPEED] == 0
    assert review.findings[SPEED].unresolved and "unresolved" in review.notes[0]


def test_history_goes_on_judging_a_change_that_pairs_left_open(team):
    for _ in range(4):
        team.night()
    team.pair_noise, team.most_pairs = 0.15, 4
    [harmless] = team.after().cases
    assert harmless.state == "pass" and harmless.ratio_high > 1.1
    assert harmless.reason.startswith("not slower by more than") and "unresolved" in harmless.reason

    team.commit(1.05)
    assert states(team.night(reruns=False)) == {"a": "inconclusive"}
    [case] = team.night().cases
    assert (case.state, case.evidence, case.loss) == ("regressed", "history", pytest.approx(0.05, abs=0.01))
    assert not team.suspects[0].is_software_judged


@pytest.mark.parametrize(("ratio", "cost"), [(1.25, 1.3), (1.0, 1.0)])
def test_an_open_answer_keeps_a_proven_cost_out_of_history_unless_it_rules_that_cost_out(ratio, cost):
    proven = night("slow", throughput=change(Answer.SLOWER, 1.3))
    _, review = follow(proven, night("later", throughput=change(Answer.OPEN, ratio)))
    assert math.exp(review.software_cost[SPEED]) == pytest.approx(cost)


@pytest.mark.parametrize("speed", [change(Answer.SLOWER, 1.3), change(Answer.OPEN, 1.3, is_suspicious=True)])
def test_a_slower_command_casts_suspicion_on_its_open_metrics(speed):
    changes = _judged_changes({SPEED: speed, "latency": change(Answer.OPEN, 1.05)}, judged=["latency"])
    assert changes["latency"].is_suspicious


def test_commits_to_files_that_are_never_read_do_not_start_the_follow_up_again():
    first = night("new", throughput=change(Answer.OPEN, 1.01))
    follow_up = change(Answer.OPEN, 1.01, is_follow_up=True)
    later = [night(f"edit {number}", throughput=follow_up) for number in range(FOLLOW_UP_NIGHTS)]
    standing, review = follow(first, *later)
    assert (standing.is_settled, review.onset) == (True, FOLLOW_UP_NIGHTS)


def test_a_loss_that_history_proved_outlasts_a_restart_and_can_still_recover(team, db):
    for _ in range(4):
        team.night()
    team.machine = 1.3
    team.night()
    team.machine = 1.3 * 2  # long launches read differently
    for later in (team.after(result=LONG), team.night(), team.night()):
        assert (later.cases[0].state, later.cases[0].loss) == ("regressed", pytest.approx(0.3, abs=0.02))
    team.machine = 2
    assert (team.night().status, told(db)) == (0, ["incident 1 opened", "incident 1 recovered"])


def test_long_launches_on_a_night_with_no_pairs_wait_for_the_baseline(team, db):
    for _ in range(4):
        team.night()
    team.evicted, team.machine = {"c0"}, 1.5  # Every version has the stalls that long launches meet.
    night = team.after(result=LONG)
    assert (states(night), night.incidents) == ({"a": "inconclusive"}, [])
    team.evicted = set()
    assert [team.night().status for _ in range(3)] == [0, 0, 0]
    before = everything_derived(db)
    revising.take_in(db, [])
    assert everything_derived(db) == before


def test_history_judges_the_step_to_long_launches_once_it_is_the_only_judge(team):
    for _ in range(4):
        team.night()
    team.evicted = {"c0"}
    nights = [team.after(1.5, result=LONG), team.night(), team.night()]
    assert [states(night)["a"] for night in nights] == ["inconclusive", "regressed", "regressed"]


@pytest.mark.parametrize("quiet_nights", [1, 5])
@pytest.mark.parametrize("is_reverted_at_once", [True, False])
def test_a_revert_is_seen_although_no_earlier_version_can_be_run(team, db, quiet_nights, is_reverted_at_once):
    for _ in range(quiet_nights):
        team.night()
    team.after(1.3)
    team.evicted = {"c0", "c1"}
    team.commit(1 if is_reverted_at_once else 1.3)
    assert [states(team.night())["a"] for _ in range(3)] == ["regressed"] * 3
    if not is_reverted_at_once:
        for night in (team.night(), team.night(), team.after(1.3)):
            assert (night.cases[0].state, night.cases[0].loss) == ("regressed", pytest.approx(0.3, abs=0.02))
        team.commit(1)
    assert [team.night().status for _ in range(3)] == [0, 0, 0]
    assert told(db) == ["incident 1 opened", "incident 1 recovered"]
    before = everything_derived(db)
    revising.take_in(db, [])
    assert everything_derived(db) == before


def test_outputs_recover_although_the_baseline_was_replaced_by_the_version_that_changed_them(team, db):
    team.night()
    team.after(outputs=[1.6])
    team.evicted = {"c0"}
    assert [team.after(outputs=[1.6]).status, team.night().status, team.night().status] == [1, 1, 1]
    assert [team.after().status, team.after().status, baseline_of(team)] == [0, 0, "c3"]
    assert team.after(outputs=[1.6]).cases[0].evidence == "paired"


@pytest.mark.parametrize("metric", ["latency", "device_time"])
@pytest.mark.parametrize("speed", [change(Answer.CLEARED, 1, is_resolved=True), change(Answer.FASTER, 0.5)])
def test_a_small_loss_in_a_noisy_metric_is_named_with_its_bound(metric, speed):
    noisy = night("new", throughput=speed, **{metric: change(Answer.OPEN, 1.04)})
    _, review = follow(noisy)
    assert f"left {metric} (it looks 4.0% worse, and may be 24.5%) unresolved" in review.notes[0]
