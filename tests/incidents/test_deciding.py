"""The verdict as a pure function."""

import pytest

from pipeline.incidents.deciding import decide
from pipeline.results import State
from pipeline.states import CaseState
from pipeline.store.outcomes import Attempt, SeriesReport


@pytest.mark.parametrize(
    ("series", "state", "reason"),
    [
        ([("throughput", "pass", 0), ("peak_memory", "learning", 0)], "pass", ""),
        ([("throughput", "learning", 0), ("peak_memory", "pass", 0)], "learning", "too few nights"),
        ([("outputs", "pass", None), ("latency", "learning", 0)], "learning", "too few nights"),
        (
            [("throughput", "improved", 0.2), ("peak_memory", "regressed", 0.5)],
            "regressed",
            "50.0% worse in peak_memory",
        ),
        ([("step_time", "regressed", 0.25), ("throughput", "regressed", -0.2)], "regressed", "25.0% slower"),
        ([("a", "regressed", 0.1), ("b", "regressed", 0.3)], "regressed", "30.0% worse in b"),
        ([("a", "inconclusive", 0.1)], "inconclusive", "10.0% worse in a, and it could not be measured again"),
        ([("errors", "regressed", 5e19)], "regressed", "far worse in errors"),
        ([("throughput", "regressed", -1)], "regressed", "99"),
        ([], "inconclusive", "another result"),
    ],
)
def test_the_worst_series_speaks_for_its_case(series, state, reason):
    reports = [
        SeriesReport(metric, CaseState(its_state), change, better="higher" if metric == "throughput" else "lower")
        for metric, its_state, change in series
    ]
    decision = decide(Attempt(State.OK, "", reports))
    assert (decision.state, decision.no_answer) == (state, state == "inconclusive")
    assert decision.reason.startswith(reason)


@pytest.mark.parametrize(
    ("change", "value", "better", "reason"),
    [
        (0.5 / 0.9 - 1, 0.5, "higher", "score fell from 0.9 to 0.5"),
        (-0.999, 0, "higher", "score fell to 0"),
        (999, 50, "lower", "score rose to 50"),
        (5e19, 50, "lower", "score rose to 50"),
        (0.002, 100.2, "lower", "0.2% worse in score"),
    ],
)
def test_a_metric_other_than_speed_is_told_by_its_values(change, value, better, reason):
    report = SeriesReport("score", CaseState.REGRESSED, change, better=better, value=value)
    assert decide(Attempt(State.OK, "", [report])).reason == reason


def test_a_breach_counts_even_for_a_metric_that_is_only_shown():
    reports = [SeriesReport("throughput", CaseState.PASS, 0), SeriesReport("p99", breach="over its limit")]
    assert decide(Attempt(State.OK, "", reports))[:3] == ("regressed", "over its limit", False)


def test_an_expectation_that_could_not_be_checked_is_no_pass():
    attempt = Attempt(State.OK, "", [SeriesReport("throughput", CaseState.PASS, 0)], unchecked="no such column")
    assert decide(attempt)[:3] == ("invalid", "no such column", True)
