"""Step a trial until its speed is known, or it has clearly lost."""

from typing import NamedTuple

from pipeline.formatting import quantity
from pipeline.launchers.forked import ForkedLaunch
from pipeline.launchers.launch import CHECKED_STEPS, ActiveLaunch
from pipeline.launchers.warmup import MOST_STEPS
from pipeline.measure.lengths import long_seconds
from pipeline.results import Result
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit
from pipeline.tune import steps

BLOCK_SECONDS = 0.1  # of steps, between two looks at a trial
HANG_FACTOR = 30  # Warm steps that are this many times slower than any before them are taken to hang,
SHORTEST_HANG = 5  # but never within this many seconds, nor within two start-ups.
LONE_STEP_FACTOR = 2  # A step that overlaps no other takes the host's time plus the device's: at most twice as long.
SHORTEST_STEP = 1e-9  # seconds. It keeps a quotient finite where the clock saw no time pass.


class BrokenLimit(NamedTuple):
    metric: str
    reason: str


def step_until_decided(
    running: ActiveLaunch, case: Case, to_beat: float | None, limit: TimeLimit, startup: float, worth: float
) -> bool:
    """Take more steps after the first, and return whether the trial lost to the step time `to_beat`.

    `startup` is the seconds that it took to start, and `worth` is the seconds of steps that this justifies.
    """
    if not case.target.stepwise:  # A command has already run to its end.
        return steps.clearly_slower(running.samples, to_beat)
    while not steps.settled(running.samples, worth) and len(running.samples) < MOST_STEPS:
        samples = running.samples
        steps_in_a_block = int(BLOCK_SECONDS / max(samples[-1], SHORTEST_STEP))
        count = max(min(len(samples), steps_in_a_block), running.fewest_steps())
        if len(samples) >= CHECKED_STEPS:  # Before that, a workload may still be compiling.
            hangs_after = max(HANG_FACTOR * count * max(samples[1:]), 2 * startup, SHORTEST_HANG)
            running.limit = limit.within(min(hangs_after, case.timeout))
        running.steps(count)
        # The first steps are taken one by one, while the leader's time is of steps that overlap each other.
        only_lone_steps = running.overlaps and len(running.samples) <= CHECKED_STEPS + 1
        allowance = LONE_STEP_FACTOR if only_lone_steps else 1
        if steps.lost(running.samples, to_beat and allowance * to_beat, worth):
            return True
    return False


def needs_long_launches(running: ActiveLaunch, case: Case, long_launches: bool) -> bool:
    """Whether a trial's first steps may flatter it.

    A loader's first batches come from its queue, so the setting with the longest queue would win. `long_launches` says
    that the case's nights have found its short launches to mislead, for that or another reason.
    """
    return isinstance(running, ForkedLaunch) and bool(long_launches or running.has_loader or case.min_steps)


def run_to_steady_state(running: ActiveLaunch, case: Case, limit: TimeLimit, long_launches: bool) -> None:
    """Go on with such a trial until its steps are those of a long job."""
    assert isinstance(running, ForkedLaunch)
    running.limit = limit.within(case.timeout)
    running.run_long(long_seconds() if long_launches else 0)


def broken_limit(case: Case, result: Result) -> BrokenLimit | None:
    """The first of the case's `tune_limits` that the result is over."""
    for metric, most in case.tune_limits.items():
        value = result.value(metric)
        if value is not None and value > most:
            unit = result.metrics[metric].unit
            reason = f"its {metric} of {quantity(value, unit)} is over the limit of {quantity(most, unit)}"
            return BrokenLimit(metric, reason)
    return None
