import pytest

from pipeline.launchers.side import Side
from pipeline.measure import compare, measure
from pipeline.results import Answer


def reporting(case, report, **settings):
    text = f"""
        import time
        def make(score=90):
            step = lambda: time.sleep(0.002)
            step.metrics = {report}
            return step
    """
    return case(text, **settings)


def test_a_function_reports_metrics_of_its_own(case):
    mine = reporting(
        case, "lambda: {'hits': 90, 'wait_ms': 4, 'lr': 0}", units={"hits": "points:higher", "lr": "shown"}
    )
    result = measure(mine, run="n", launches=1)
    assert [result.value(name) for name in ("hits", "wait", "lr")] == [90, 0.004, 0]
    hits = result.metrics["hits"]
    assert (hits.unit, hits.better) == ("points", "higher")
    assert 0 < hits.floor < 1e-9  # so a night takes zero for a value, and not for a launch that did no work
    assert (result.metrics["wait"].better, result.metrics["lr"].better) == ("lower", None)


@pytest.mark.parametrize(
    ("report", "settings", "cause"),
    [
        ("{'accuracy': 1}", {}, "must be a function"),
        ("lambda: 0.9", {}, "must return a dict"),
        ("lambda: {'accuracy': '0.9'}", {}, "accuracy must be one number, and is a str"),
        ("lambda: {1: 2}", {}, "name must be text"),
        ("lambda: {'accuracy': float('nan')}", {}, "accuracy is nan"),
        ("lambda: {'throughput': 1}", {}, "another name"),
        ("lambda: {'hits': 1}", {"units": {"hits": "points"}}, "which way 'hits' is better"),
        ("lambda: {'accuracy': 1}", {"units": {"acuracy": "points:higher"}}, "did you mean 'accuracy'"),
        ("lambda: {'accuracy': 1}", {"min_change": {"acuracy": "1%"}}, "min_change: the case reports no metric"),
    ],
)
def test_a_wrong_type_name_or_unit_is_invalid_with_its_cause(case, report, settings, cause):
    result = measure(reporting(case, report, **settings), run="n", launches=1)
    assert result.state == "invalid" and cause in result.reason


def test_a_comparison_holds_each_metric_to_its_own_min_change(case):
    mine = reporting(case, "lambda: {'accuracy': score}", min_change={"default": "90%", "accuracy": "0.5%"})
    found = compare(Side(mine), Side(mine, {"score": 89}), budget=60, threshold=mine.min_change)
    accuracy = found.changes["accuracy"]
    assert (found.verdict, accuracy.answer) == ("same", Answer.SLOWER)
    assert accuracy.estimate.ratio == pytest.approx(90 / 89)


@pytest.mark.parametrize("returned", ["pool.submit(work)", "{'loss': [pool.submit(work)]}"])
def test_a_future_is_waited_for_and_its_result_is_the_output(case, returned):
    text = f"""
        import concurrent.futures, time
        def make():
            pool, work = concurrent.futures.ThreadPoolExecutor(4), lambda: time.sleep(0.01) or 7
            return lambda: {returned}
    """
    result = measure(case(text), run="n", launches=1)
    assert result.mean_step >= 0.01 and result.launches[0].outputs == [7, 7, 7]
