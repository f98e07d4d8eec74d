"""What only a long launch shows. The other tests switch it off, and most of these shorten it."""

import math

import pytest

from pipeline.launchers.side import Side
from pipeline.measure import Job, LengthRule, compare, measure, measure_all
from pipeline.results import Growing, Result

COUNTING = """
    import itertools, time
    def make(stall=0.0, every=60, slower_after=10**9, growth=0.0, leak=0):
        numbers, kept = itertools.count(1), []
        def step():
            number = next(numbers)
            kept.append(b"x" * leak)
            time.sleep((0.015 if number > slower_after else 0.005) + growth * number + stall * (number % every == 0))
        return step
"""
# Eight workers take 0.2 s for a batch each, so a step cannot be faster than 25 ms once the queue is empty.
LOADER = """
    import queue, threading, time
    def make(load=0.2):
        batches = queue.Queue(40)
        def work():
            while True:
                time.sleep(load)
                batches.put(0)
        for _ in range(40):
            batches.put(0)
        for _ in range(8):
            threading.Thread(target=work, daemon=True).start()
        return lambda: [batches.get(), time.sleep(0.005)]
"""


@pytest.fixture
def long_launch(monkeypatch):
    return lambda seconds: monkeypatch.setenv("NIGHTBENCH_LONG_LAUNCH", seconds)


def test_by_default_new_software_gets_one_launch_of_a_thousand_steps(case, long_launch):
    long_launch("")
    result = measure(case(COUNTING, min_change=0.9), run="n")
    first, *others = (len(launch.samples) for launch in result.launches)
    assert result.steps_in_a_row == first >= 1000 > others[-1]
    assert not result.long_launches and not result.growth


def test_rare_stalls_count_in_throughput(case, long_launch):
    long_launch("1.5s")
    result = measure(case(COUNTING, params={"stall": 0.3}), run="n")
    assert "stalls of about 3" in result.long_launches and result.long_launches in result.reason
    assert result.mean_step == pytest.approx(1 / result.value("throughput"))
    assert result.mean_step - result.value("step_time") == pytest.approx(0.005, rel=0.3)


@pytest.mark.parametrize("change", [{"stall": 0.6}, {"slower_after": 30}])
def test_a_comparison_meets_rare_stalls_and_late_slowness(case, long_launch, change):
    long_launch("1.6s")
    found = compare(Side(case(COUNTING)), Side(case(COUNTING), change), budget=120, threshold=0.2)
    assert found.verdict == "slower" and found.ratio > 2
    assert found.b.long_launches and "long launches" in found.reason


def test_a_launch_goes_past_what_a_loader_prefetched_however_short_its_seconds(case, long_launch):
    long_launch("0.1s")
    result = measure(case(LOADER), run="n")
    assert result.long_launches and result.steps_in_a_row > 80
    assert result.mean_step == pytest.approx(0.025, rel=0.2)


def test_a_loader_that_waits_cannot_hide_in_the_other_sides_turns(case, long_launch):
    long_launch("0.1s")
    found = compare(Side(case(LOADER), {"load": 0.001}), Side(case(LOADER)), budget=120, threshold=0.2)
    assert found.verdict == "slower" and found.b.mean_step == pytest.approx(0.025, rel=0.2)


def test_steps_and_memory_that_keep_growing_are_findings(case, long_launch):
    long_launch("0.1s")
    result = measure(case(COUNTING, params={"growth": 2e-5, "leak": 2**19}, min_steps=250), run="n")
    growth = {found.what: found.per_step for found in result.growth}
    assert growth == pytest.approx({Growing.STEP_TIME: 2e-5, Growing.HOST_MEMORY: 2**19}, rel=0.5)


def test_min_steps_asks_for_more(case):
    assert measure(case("def make(): return int", min_steps=5000), run="n").steps_in_a_row >= 5000


def test_a_case_that_needs_long_launches_gets_them_when_it_is_measured_again(case, long_launch):
    long_launch("0.3s")
    [result] = measure_all([Job(case(COUNTING), long_launches="it stalls")], run="n", launches=2)
    assert result.long_launches == "it stalls"
    assert all(sum(launch.samples) >= 0.3 for launch in result.launches)


@pytest.mark.parametrize(("shown", "reason"), [([""], ""), (["a", "b", ""], ""), (["a", "b", "c", ""], "c")])
def test_only_a_disagreement_that_repeats_makes_launches_long(shown, reason):
    rule = LengthRule(checks_left=3)
    for disagreement in shown:
        assert rule.is_long
        rule.note(disagreement)
    assert (rule.reason, rule.is_long) == (reason, bool(reason))


@pytest.mark.parametrize(
    ("baseline", "would_do"),
    [([0.3, -0.6, 0.6], True), ([0, 0], False), ([0, 0, math.inf], False), ([-0.6, -0.6, -0.6], False)],
)
def test_only_clear_agreement_on_both_sides_makes_launches_short_again(baseline, would_do):
    assert LengthRule("it stalls", shifts={"a": baseline, "b": [0.4] * 3}).would_short_ones_do is would_do


@pytest.mark.parametrize(("stall", "reason"), [(0.0, ""), (1.0, "it stalls")])
def test_pairs_find_out_whether_long_launches_are_still_needed(case, long_launch, stall, reason):
    long_launch("0.6s")
    side = Side(case(COUNTING, params={"every": 90, "stall": stall}, min_change=0.9, min_steps=91))
    earlier = Result(run="n", case="c", long_launches="it stalls")
    assert compare(side, side, budget=120, threshold=0.9, like=earlier).b.long_launches == reason
