"""What each number of a result means."""

from typing import Literal

from pipeline.results.base import Document

Direction = Literal["higher", "lower"]

OUTPUTS = "outputs"  # the series that follows a case's fingerprint
SPEED = "throughput"  # the metric that stands for speed, as it goes by the mean step
MEAN_STEP = "step_time_mean"  # the same speed as a time, for people to read


class Metric(Document):
    """What a number means. Times are in seconds and sizes in bytes."""

    unit: str
    better: Direction | None = None  # None: shown, and never judged
    floor: float = 0  # a change smaller than this, in `unit`, is nobody's concern


METRICS = {
    # Items over the mean step, so that occasional stalls count; `step_time` is the median step.
    "throughput": Metric(unit="items/s", better="higher"),
    "step_time": Metric(unit="s", better="lower"),
    MEAN_STEP: Metric(unit="s"),
    "step_time_p90": Metric(unit="s"),
    "step_time_p99": Metric(unit="s"),
    "device_time": Metric(unit="s", better="lower"),  # how long the device is busy in one step
    "kernels": Metric(unit="count"),
    "host_loop": Metric(unit="s"),  # a fixed Python loop beside the steps: the host's speed at that moment
    "peak_memory": Metric(unit="B", better="lower", floor=64 * 2**20),
    "setup_time": Metric(unit="s", better="lower", floor=2),
    "compile_time_cold": Metric(unit="s", better="lower", floor=5),
    "compile_time_cached": Metric(unit="s", better="lower", floor=2),
    # The processor's seconds in a cold compile. Unlike its duration, this can be measured beside other compiles.
    "compile_cpu_time": Metric(unit="s", better="lower", floor=10),
    "energy": Metric(unit="J/item"),
    "tflops": Metric(unit="TFLOP/s"),
    "share_of_peak": Metric(unit="ratio"),
}

COLD_COMPILE_METRICS = {"compile_time_cold", "compile_cpu_time"}  # these need an empty compile cache
START_UP_METRICS = {"setup_time", "compile_time_cached", *COLD_COMPILE_METRICS}
# These are measured only when there is time or occasion, so their absence means nothing.
OCCASIONAL_METRICS = {"device_time", "energy", *START_UP_METRICS}
