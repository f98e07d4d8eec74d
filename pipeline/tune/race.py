"""Time several settings in turns, so that all of them meet the same background load.

On a shared host, launches at different times differ by 6%, and launches that take turns by under 2%. A race only ranks
settings. It is the A/B that proves a gain.

An A/B's `measure.turns` gives both sides the same steps, so that their turns can be compared one by one. Here each
launch gets the same time, or a slow setting would set the cost of the whole race.
"""

import contextlib
import itertools
import logging
import statistics
from collections.abc import Sequence

from pipeline.faults import Fault
from pipeline.gpus import telemetry
from pipeline.launchers.launch import CHECKED_STEPS, ActiveLaunch
from pipeline.launchers.servers import MOST_IDLE
from pipeline.launchers.steady_state import LONG_STEPS
from pipeline.masking import mask_text
from pipeline.measure import Bench
from pipeline.measure.side_by_side import memory_needed
from pipeline.results import Params
from pipeline.time_limit import TimeLimit
from pipeline.tune.budget import gpus_of
from pipeline.tune.documents import Trial
from pipeline.tune.knobs import describe_setting
from pipeline.tune.launching import launch, needs_card_to_itself, plan_of
from pipeline.tune.timing import SHORTEST_STEP

log = logging.getLogger(__name__)

TURN_SECONDS = 0.1  # long beside the cost of changing launches, and short beside the changes in a host's load
MOST_STEPS_A_TURN = 100
FEWEST_TURNS = 4
COUNTED_SHARE = 0.75  # of a race's steps, roughly. The rest are the first of their turns.
_SECONDS_TO_END = 2  # A race stops this long before its limit, which would otherwise fail all its launches.


def race(bench: Bench, settings: Sequence[Params], seconds: float, limit: TimeLimit) -> list[list[float]]:
    """Give a fresh launch of each setting about `seconds` of steps, and return each one's step times.

    A setting may be listed several times. One that fails has no step times, nor has one that turns out to need the card
    to itself.
    """
    runners = [_Runner(setting) for setting in settings]
    with contextlib.ExitStack() as stack:
        for runner in runners:  # One at a time, as a library may choose its kernels by timing them.
            runner.start(bench, limit, stack)
        for turn in itertools.count():
            running = [runner for runner in runners if runner.running]
            has_enough_seconds = sum(sum(runner.samples) for runner in running) >= seconds * len(running)
            has_enough_steps = all(len(runner.samples) >= LONG_STEPS for runner in running)
            is_time_up = limit.left < _SECONDS_TO_END
            if turn >= FEWEST_TURNS and (has_enough_seconds or has_enough_steps or is_time_up):
                break
            for runner in reversed(running) if turn % 2 else running:  # That order cancels a steady drift.
                runner.take_turn(turn, limit)
        for runner in runners:
            runner.end()
    return [runner.samples if runner.running else [] for runner in runners]


def cost_in_a_race(bench: Bench, trial: Trial, seconds: float) -> float:
    """The GPU seconds that one launch of the trial's setting should take, in a race of that many `seconds`."""
    fewest_steps = CHECKED_STEPS + 3 * FEWEST_TURNS  # Where steps are slow, a turn has up to three.
    stepping = max(seconds / COUNTED_SHARE, fewest_steps * (trial.step_time or 0))
    return ((trial.setup_time or 0) + stepping) * gpus_of(bench)


def how_many_fit(bench: Bench, trials: Sequence[Trial]) -> int:
    """How many of these trials' launches can be alive together, counted from the first.

    They must fit in memory. Settings with different variables also need a fork server each, and a bench keeps few.
    """
    free = telemetry.memory_used(bench.lease.cards).free
    environments = set()
    for count, trial in enumerate(trials):
        free -= memory_needed(trial.peak_memory, bench.lease)
        environments.add(frozenset(plan_of(bench, trial.params).variables.items()))
        if free < 0 or len(environments) > MOST_IDLE + 1:
            return count
    return len(trials)


class _Runner:
    """One launch of a race. It is frozen between its turns."""

    def __init__(self, setting: Params) -> None:
        self.running: ActiveLaunch | None = None  # None once it has failed
        self.samples: list[float] = []
        self._setting = setting

    def start(self, bench: Bench, limit: TimeLimit, stack: contextlib.ExitStack) -> None:
        try:
            self.running = stack.enter_context(launch(bench, self._setting, limit))
            self.running.same_core = True
            self.running.steps(CHECKED_STEPS)
            self.running.pause()
        except Fault as fault:
            self._drop_out(fault)

    def take_turn(self, turn: int, limit: TimeLimit) -> None:
        assert self.running
        recent_step = max(statistics.median(self.running.samples[-CHECKED_STEPS:]), SHORTEST_STEP)
        count = min(max(round(TURN_SECONDS / recent_step), 1), MOST_STEPS_A_TURN)
        if turn % 3 == 0:  # Turns of one length could meet a cycle of the workload's, and always leave out its stall.
            count += 1
        self.running.limit = limit.within(self.running.plan.side.case.timeout)
        try:
            self.running.pause(False)
            # The first step of a turn is left out, as it finds the caches cold and the device's queue empty.
            self.samples += self.running.steps(1 + count)[1:]
            self.running.pause()
        except Fault as fault:
            self._drop_out(fault)

    def end(self) -> None:
        if not (running := self.running):
            return
        try:
            running.pause(False)
            running.finish()
            if needs_card_to_itself(running):  # Its trial may have been pruned before it captured its graph.
                raise Fault("it cannot be timed beside another launch")
        except Fault as fault:
            self._drop_out(fault)
        running.dismiss()

    def _drop_out(self, fault: Fault) -> None:
        self.running = None
        log.info("%s", mask_text(f"{describe_setting(self._setting)} dropped out: {fault}"))
