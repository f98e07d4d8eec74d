"""One side of an A/B: its launches, and the result that they add up to."""

import contextlib
from collections.abc import Collection, Iterator

from pipeline.faults import Fault
from pipeline.launchers.forked import ForkedLaunch
from pipeline.launchers.launch import CHECKED_STEPS, ActiveLaunch
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure.bench import Bench
from pipeline.measure.record import TRACED_STEPS, ResultBuilder
from pipeline.results import Purpose, Result
from pipeline.time_limit import TimeLimit


class SideRunner:
    """Launches one side. Between its turns, the launch is frozen."""

    plan: PreparedSide
    running: ActiveLaunch  # its latest launch

    def __init__(self, name: str, side: Side, run: str, purpose: Purpose = Purpose.CONFIRM) -> None:
        self.name = name
        self.side = side
        self.record = ResultBuilder(side, run=run, purpose=purpose)
        self.fault: Fault | None = None  # set where this side's own fault ended a pair
        self.wants_trace = False  # also on a CPU
        self.wants_energy = False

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

    @property
    def forked(self) -> ForkedLaunch:
        assert isinstance(self.running, ForkedLaunch), "only a launch that is driven step by step takes turns"
        return self.running

    @contextlib.contextmanager
    def resumed(self, limit: TimeLimit) -> Iterator[ActiveLaunch]:
        with self._noting_faults():
            self.running.limit = limit.within(self.side.case.timeout)
            self.running.pause(False)
            yield self.running
            self.running.pause()

    def finish(self, bench: Bench, limit: TimeLimit, wanted: Collection[str]) -> Result:
        """Return the launch's result. Only the first is profiled, unless `device_time` is `wanted`."""
        on_gpu, is_first = bool(bench.lease.cards), self.record.lacks_profile
        with self.resumed(limit) as running:
            result = running.finish()
            if not isinstance(running, ForkedLaunch):
                return result
            if is_first and self.wants_energy and "energy" not in result.metrics:
                result = running.with_energy(result)
            if (is_first and (on_gpu or self.wants_trace)) or "device_time" in wanted:
                result = self.record.profile(running, result, on_gpu, TRACED_STEPS if self.wants_trace else None)
            return result

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.fault = fault
            raise
