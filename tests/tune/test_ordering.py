"""What a night passes to the tuning of a function that declares no knobs."""

import pytest

from pipeline.explain import Explanation, KernelDiff
from pipeline.explain.documents import Replacement
from pipeline.results import Hardware, Profile
from pipeline.stages import ordering

GPU = Hardware(model="GPU", driver="580")


def test_a_loss_with_no_profile_on_a_gpu_orders_no_tuning(nights):
    nights.steady(2, hardware=GPU)
    night = nights.run(0.2, hardware=GPU)
    assert night.incidents and ordering.order(nights.suite, night.run) == []


def test_a_profiled_loss_orders_a_tuning_that_knows_what_changed(nights):
    profiled = {"hardware": GPU, "profile": Profile(steps=1, step_ms=1, busy_ms=1, rows=[])}
    replaced = Replacement(where=[], old=["fused attention"], new=["bmm"], delta_ms=100)
    kernels = KernelDiff(
        changed=True, summary="", before_ms=100, after_ms=200, split={}, causes=[], replacements=[replaced]
    )
    nights.steady(2, **profiled)
    nights.run(0.2, **profiled)  # A made-up night explains only a loss that is known already.
    night = nights.run(0.2, explanation=Explanation(conclusion="software", reason="", kernels=kernels), **profiled)
    [ordered] = ordering.order(nights.suite, night.run)
    request = ordering.request_for(nights.suite, ordered)
    assert request.changed_operations == ["fused attention", "bmm"]
    assert request.bad_throughput == pytest.approx(request.good.value("throughput") / 2, rel=0.05)
