"""A night's jobs with baselines: who takes turns, and what the result then holds."""

import time

import pytest

from pipeline.measure import Job, measure, measure_all, side_by_side
from pipeline.results import (
    SPEED,
    Answer,
    Baseline,
    Comparison,
    EarlierPairs,
    OutputsChange,
    Pair,
    Result,
    Software,
    Unpaired,
)
from pipeline.suite import Case


def sleeping(ms, signature="", returns=1.5, before=""):
    step = f"lambda: time.sleep({ms} / 1000) or {returns}"
    return f"import time\ndef make({signature}):\n {before or 'pass'}\n return {step}"


def baseline_of(mine, **fields):
    first = measure(mine, run="first", launches=1)
    assert first.alone.why is Unpaired.NO_BASELINE
    return Baseline(hardware=first.hardware.model, software=first.software, params=first.params, **fields)


def night(mine, *baselines):
    [result] = measure_all([Job(mine.but(min_change=0.5), baselines=baselines)], run="second")
    assert Result.model_validate_json(result.model_dump_json()) == result
    return result


def test_changed_software_takes_turns_and_the_same_launches_give_its_numbers(case):
    baseline = baseline_of(case(sleeping(5)))
    result = night(case(sleeping(20, returns=2)), baseline.but(hardware="another card"), baseline)
    pairing, speed = result.pairing, result.pairing.changes[SPEED]
    assert (result.state, result.alone, speed.answer) == ("ok", None, Answer.SLOWER)
    assert pairing.outputs is OutputsChange.CHANGED and pairing.changes["peak_memory"].answer is Answer.CLEARED
    assert len(result.launches) == len(pairing.baseline.launches) == len(speed.pairs)
    assert result.mean_step >= 0.02 > pairing.baseline.mean_step
    assert result.gpu_seconds > sum(sum(each.samples) for each in result.launches + pairing.baseline.launches)
    assert Comparison.within(result).verdict == "slower"


def test_an_innocent_change_is_cleared_and_is_then_measured_alone(case):
    mine = case(sleeping(10))
    baseline = baseline_of(mine)
    assert night(mine, baseline).alone.why is Unpaired.IS_BASELINE
    cleared = night(case(sleeping(10) + "  # a comment"), baseline)
    assert (cleared.pairing.changes[SPEED].answer, cleared.pairing.outputs) == (Answer.CLEARED, OutputsChange.SAME)
    later = night(mine, baseline.but(settled=cleared.software))
    assert (later.pairing, later.alone.why) == (None, Unpaired.SETTLED)


def test_earlier_pairs_count_only_for_their_own_software(case):
    baseline, changed = baseline_of(case(sleeping(10))), case(sleeping(10.1))
    earlier = EarlierPairs(software=baseline_of(changed).software, pairs={SPEED: [Pair(log_ratio=0.01)]})
    for text, counted in ((sleeping(10.1), 1), (sleeping(10.2), 0)):
        result = night(case(text), baseline.but(earlier=earlier))
        assert result.pairing.changes[SPEED].estimate.pairs == len(result.launches) + counted


def test_the_baseline_runs_with_tonights_parameters_less_those_it_does_not_take(case):
    baseline = baseline_of(case(sleeping("ms", "ms"), params={"ms": 2}))
    result = night(case(sleeping("ms", "ms, fused"), params={"ms": 20, "fused": True}), baseline)
    assert result.pairing.left_out == ["fused"] and result.pairing.baseline.mean_step >= 0.02
    assert result.pairing.changes[SPEED].answer is Answer.CLEARED


def test_both_sides_run_with_the_earlier_parameters_if_the_baseline_refuses_a_value(case):
    baseline = baseline_of(case(sleeping(2, "mode", before="assert mode == 'old'"), params={"mode": "old"}))
    result = night(case(sleeping("(20 if mode == 'old' else 5)", "mode"), params={"mode": "new"}), baseline)
    assert (result.alone, result.params, result.as_paired.params) == (None, {"mode": "new"}, {"mode": "old"})
    assert result.pairing.changes[SPEED].answer is Answer.SLOWER and result.as_paired.mean_step >= 0.02

    both_refuse = case(sleeping(2, "mode", before="assert mode == 'new'"), params={"mode": "new"})
    assert night(both_refuse, baseline).alone.why is Unpaired.BASELINE_FAILED


def test_more_items_in_a_longer_step_are_no_loss(case):
    baseline = baseline_of(case(sleeping(10), items=1))
    assert night(case(sleeping(20), items=8), baseline).pairing.changes[SPEED].answer is Answer.FASTER


def test_a_baseline_that_cannot_be_restored_or_run_does_not_fail_the_case(case, tmp_path_factory):
    needed = tmp_path_factory.mktemp("elsewhere") / "weights"
    needed.touch()
    baseline = baseline_of(case(sleeping(2, before=f"open({str(needed)!r})")))
    needed.unlink()
    lost = baseline.but(software=baseline.software.but(files=baseline.software.files.but(tree="0" * 40)))
    for given, why in ((baseline, Unpaired.BASELINE_FAILED), (lost, Unpaired.CANNOT_RESTORE)):
        result = night(case(sleeping(2)), given)
        assert (result.state, result.pairing, result.alone.why) == ("ok", None, why)
        assert why.leaves_change_unjudged and len(result.launches) >= 3


def test_tonights_own_crash_fails_the_case(case):
    baseline = baseline_of(case(sleeping(2)))
    result = night(case(sleeping(2, before="1 / 0")), baseline)
    assert result.state == "failed" and "ZeroDivisionError" in result.reason and "log" in result.artifacts


def test_only_a_launch_that_was_built_alone_gives_a_setup_time(case, monkeypatch):
    monkeypatch.setattr(side_by_side, "CORES_A_BUILD", 0.5)
    baseline = baseline_of(case(sleeping(10)))
    result = night(case(sleeping(10.1)), baseline)
    assert len(result.launches) >= 3 and len(result.readings("setup_time")) == 1


def test_a_command_takes_turns_launch_by_launch(case, tmp_path):
    def printing(ms):
        return Case(name="c", root=tmp_path, command=["echo", f"took {ms}"], pattern=r"took (?P<latency_ms>\S+)")

    result = night(printing(20), baseline_of(printing(10)))
    assert {change.answer for change in result.pairing.changes.values()} == {Answer.SLOWER}
    assert result.pairing.changes["latency"].estimate.ratio == pytest.approx(2)
    assert len(result.launches) == 3


def test_on_a_gpu_the_baseline_of_the_leased_card_is_used(case, cards):
    baseline = baseline_of(case(sleeping(5)))
    other_card = baseline.but(hardware="NVIDIA A100", software=Software())
    result = night(case(sleeping(15)), other_card, baseline)
    assert (result.hardware.model, result.pairing.changes[SPEED].answer) == ("NVIDIA H200", Answer.SLOWER)
    assert night(case(sleeping(15)), other_card).alone.why is Unpaired.NO_BASELINE


def test_imports_come_before_the_lease(case, library):
    library("import time; time.sleep(1.5)")
    started = time.monotonic()
    result = measure(case("import heavy\ndef make(): return int"), run="n", launches=1)
    assert result.state == "ok" and time.monotonic() - started - result.gpu_seconds >= 1.5
