"""From seconds a step to the metrics that people read."""

import math
import statistics
from collections.abc import Collection, Sequence

from pipeline.errors import nearest
from pipeline.faults import Fault
from pipeline.results import MEAN_STEP, METRICS, Metric, Params, Profile, Result
from pipeline.suite import Case

Measured = dict[str, tuple[float, Metric]]  # each metric's value and meaning

_DEVICE_BOUND = 0.8  # a case is device-bound if the device is busy for this share of its step


def declared_items(case: Case, params: Params) -> float | None:
    """What the suite says that one step processes: a number, or the value of the parameter that it names."""
    if not isinstance(case.items, str):
        return case.items
    if case.items not in params:
        raise Fault(f"items: {case.items!r} is no parameter; {nearest(case.items, list(params))}")
    items = params[case.items]
    if type(items) not in (int, float) or not 0 < items < math.inf:
        raise Fault(f"items: {case.items} must be a number above 0, not {items!r}")
    return float(items)


def of_steps(samples: Sequence[float], items: float, flops: float | None, peak_flops: float) -> dict[str, float]:
    """The metrics that follow from steady samples. Percentiles are by nearest rank."""
    mean, ordered = statistics.fmean(samples), sorted(samples)
    values = {
        "throughput": items / mean,
        "step_time": statistics.median(ordered),
        MEAN_STEP: mean,
        "step_time_p90": ordered[math.ceil(0.9 * len(ordered)) - 1],
        "step_time_p99": ordered[math.ceil(0.99 * len(ordered)) - 1],
    }
    if flops:
        values["tflops"] = flops / mean / 1e12
        if peak_flops:
            values["share_of_peak"] = flops / mean / peak_flops
    return values


def with_profile(result: Result, profile: Profile, on_gpu: bool) -> Result:
    """The result of one launch, with what its trace adds."""
    result = result.but(profile=profile.but(hardware=result.hardware.model))
    kernels = sum(row.calls for row in profile.rows if row.kind in ("kernel", "communication"))
    if not on_gpu or not kernels:
        return result
    device_time = profile.busy_ms / 1000
    is_device_bound = device_time >= _DEVICE_BOUND * result.launches[0].metrics["step_time"]
    result = with_values(result, {"device_time": device_time, "kernels": kernels})
    return result.but(bound="device" if is_device_bound else "host")


def with_values(result: Result, added: dict[str, float]) -> Result:
    """The result of one launch, with more of nightbench's own metrics."""
    [launch] = result.launches
    return result.but(
        launches=[launch.but(metrics=launch.metrics | added)],
        metrics=result.metrics | {name: METRICS[name] for name in added},
    )


def without(result: Result, names: Collection[str]) -> Result:
    """The result of one launch, less these metrics."""
    [launch] = result.launches
    kept = {name: value for name, value in launch.metrics.items() if name not in names}
    return result.but(launches=[launch.but(metrics=kept)], metrics={name: result.metrics[name] for name in kept})
