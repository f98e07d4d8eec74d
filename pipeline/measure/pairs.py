"""Take one pair of launches of two sides. When there are pairs enough is decided elsewhere.

The host's speed changes within seconds. So where both launches fit in memory, they take turns of a few steps, and both
meet the same background load. Otherwise they run one after the other.
"""

import contextlib
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.faults import Fault, FaultKind
from pipeline.gpus import telemetry
from pipeline.launchers.launch import CHECKED_STEPS, ActiveLaunch
from pipeline.launchers.servers import Server
from pipeline.launchers.side import PreparedSide, Side
from pipeline.launchers.warmup import LONGEST_WARMUP, settled, warmup_steps
from pipeline.measure.bench import Bench
from pipeline.measure.record import ResultBuilder
from pipeline.results import Purpose, Result
from pipeline.time_limit import TimeLimit

TURN_SECONDS = 0.02  # long beside the cost of changing sides, and short beside the changes in a host's load
MOST_STEPS_A_TURN = 100
FEWEST_TURNS, MOST_TURNS = 4, 200
MEMORY_MARGIN = 1.2  # the second launch is started beside the first if this many times the first's memory is free


@dataclass(frozen=True)
class Pair:
    """The seconds a step that two launches took, after their warm-up."""

    a: list[float]
    b: list[float]
    in_turns: bool  # a[i] and b[i] are the mean steps of neighbouring turns; otherwise they are unrelated steps
    timed_seconds: float  # how long it took to gather them


class SideRunner:
    """Launches one side of an A/B, and gathers its launches into its result."""

    plan: PreparedSide
    running: ActiveLaunch  # its latest launch

    def __init__(self, name: str, side: Side, run: str) -> None:
        self.name = name
        self.side = side
        self.record = ResultBuilder(side, run=run, purpose=Purpose.CONFIRM)
        self.fault: Fault | None = None  # set where this side's own fault ended a pair

    def prepare(self, run: str | None, limit: TimeLimit) -> None:
        with self._noting_faults():
            self.plan = PreparedSide.make(self.side, run, limit)

    def start(self, bench: Bench, limit: TimeLimit, stack: contextlib.ExitStack) -> None:
        """Start a launch that ends with `stack`, take its first steps, and pause it."""
        with self._noting_faults():
            launch = bench.launch(self.plan, limit.within(self.side.case.timeout), self.record)
            self.running = stack.enter_context(launch)
            self.running.same_core = True
            self.running.steps(CHECKED_STEPS)
            self.running.pause()

    @contextlib.contextmanager
    def resumed(self, limit: TimeLimit) -> Iterator[ActiveLaunch]:
        with self._noting_faults():
            self.running.limit = limit.within(self.side.case.timeout)
            self.running.pause(False)
            yield self.running
            self.running.pause()

    def take_turn(self, steps: int, limit: TimeLimit) -> float:
        """Take that many timed steps, and return their mean."""
        with self.resumed(limit) as running:
            samples = running.steps(_untimed_steps(running) + steps)
            return statistics.fmean(samples[-steps:])

    def finish(self, bench: Bench, limit: TimeLimit) -> Result:
        with self.resumed(limit) as running:
            result = running.finish()
            if bench.lease.cards and not self.record.profiled:
                result = self.record.profile(running, result, on_gpu=True)
            return result

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.fault = fault
            raise


class PairRunner:
    """Takes pairs of launches, and adds each whole pair to the results of its sides."""

    def __init__(self, a: Side, b: Side, run: str) -> None:
        self.a, self.b = SideRunner("A", a, run), SideRunner("B", b, run)
        self.in_turns = a.case.target.stepwise  # until the two are found not to fit, or not to run, together

    @property
    def sides(self) -> tuple[SideRunner, SideRunner]:
        return self.a, self.b

    @property
    def servers(self) -> set[Server]:
        """The fork servers of the last pair. Sides that differ only in parameters or the user's files share one."""
        return {side.running.server for side in self.sides if side.running.server}

    def clear_faults(self) -> None:
        """Forget a fault that is not to be held against its side."""
        for side in self.sides:
            side.fault = None

    def take(self, bench: Bench, limit: TimeLimit, seconds: float, number: int) -> Pair:
        """Take pair `number`, from 0, with about `seconds` of timed steps. The sides alternate in going first."""
        first, second = (self.b, self.a) if number % 2 else (self.a, self.b)
        results: dict[SideRunner, Result] = {}
        with contextlib.ExitStack() as stack:
            first.start(bench, limit, stack)
            if self.in_turns and number == 0:
                self.in_turns = _leaves_room(first, bench, limit)
            if self.in_turns:
                second.start(bench, limit, stack)
                pair = self._take_turns(first, second, limit, seconds)
                results = {side: side.finish(bench, limit) for side in (first, second)}
            else:
                results[first] = _run_alone(first, bench, limit, seconds / 2)
                stack.close()
                second.start(bench, limit, stack)
                results[second] = _run_alone(second, bench, limit, seconds / 2)
                a, b = self.a.running.steady, self.b.running.steady
                pair = Pair(a, b, in_turns=False, timed_seconds=sum(a) + sum(b))
        for server in self.servers:
            server.release()
        bench.require_alone()
        for side, result in results.items():
            side.record.add(result)
        return pair

    def _take_turns(self, first: SideRunner, second: SideRunner, limit: TimeLimit, seconds: float) -> Pair:
        """Give both the same steps, in the order ABBA, which cancels a steady drift, until both are warm."""
        launches = [first.running, second.running]
        steps = _steps_a_turn(launches)
        means: dict[SideRunner, list[float]] = {first: [], second: []}
        throttled_turns: set[int] = set()
        started = time.monotonic()
        for turn in range(MOST_TURNS):
            is_reversed = turn % 2 == 1
            for side in (second, first) if is_reversed else (first, second):
                means[side].append(side.take_turn(steps, limit))
                if side.running.throttled:
                    throttled_turns.add(turn)
            spent = time.monotonic() - started
            if is_reversed and turn + 1 >= FEWEST_TURNS and spent >= seconds:
                both_warm = all(settled(running.samples) for running in launches)
                if both_warm or spent >= LONGEST_WARMUP * seconds:
                    break
        timed_seconds = time.monotonic() - started

        taken = len(means[first])
        cold_turns = min(max(_warmup_turns(running, steps) for running in launches), taken / 2)
        kept = [turn for turn in range(taken) if turn >= cold_turns and turn not in throttled_turns]
        if not kept:
            raise Fault("every sample was discarded, as the GPU was throttled", FaultKind.THROTTLED)
        a, b = ([means[side][turn] for turn in kept] for side in self.sides)
        return Pair(a, b, in_turns=True, timed_seconds=timed_seconds)


def _leaves_room(side: SideRunner, bench: Bench, limit: TimeLimit) -> bool:
    """Whether another launch like this side's would fit in memory beside it."""
    with side.resumed(limit) as running:
        return MEMORY_MARGIN * running.peak_memory < telemetry.memory_used(bench.lease.cards).free


def _run_alone(side: SideRunner, bench: Bench, limit: TimeLimit, seconds: float) -> Result:
    with side.resumed(limit) as running:
        running.run_for(seconds)
    return side.finish(bench, limit)


def _steps_a_turn(launches: list[ActiveLaunch]) -> int:
    slower_step = max(min(running.samples[1:]) for running in launches)
    to_fill_a_turn = min(round(TURN_SECONDS / max(slower_step, 1e-6)), MOST_STEPS_A_TURN)
    to_fill_a_pipeline = max(running.fewest_steps() - 1 for running in launches)
    return max(to_fill_a_turn, to_fill_a_pipeline, 1)


def _untimed_steps(running: ActiveLaunch) -> int:
    """Where steps overlap, each turn starts with one that only fills the pipeline."""
    return 1 if running.overlaps else 0


def _warmup_turns(running: ActiveLaunch, steps_a_turn: int) -> float:
    """How many turns the launch's warm-up reached into. Its first steps came before any turn."""
    return (warmup_steps(running.samples) - CHECKED_STEPS) / (steps_a_turn + _untimed_steps(running))
