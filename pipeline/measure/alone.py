"""Measure one side by itself: launch after launch, until the stopping rule is met."""

import contextlib
import logging
import statistics
import time
from collections.abc import Collection
from typing import NamedTuple

from pipeline.faults import Fault, FaultKind
from pipeline.launchers import metrics
from pipeline.launchers.forked import ForkedLaunch
from pipeline.launchers.launch import ActiveLaunch
from pipeline.measure import side_by_side
from pipeline.measure.bench import RETRIES, Bench
from pipeline.measure.lengths import LengthRule
from pipeline.measure.record import TRACED_STEPS, ResultBuilder
from pipeline.measure.stopping import AMPLE_TIME, FEWEST_LAUNCHES, StoppingRule, has_hung
from pipeline.results import METRICS, Result
from pipeline.results.metrics import START_UP_METRICS
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

# Launches that are built together may fight over memory, a port, a file or a lock.
_MAY_COME_FROM_SHARING = (FaultKind.OUT_OF_MEMORY, FaultKind.CRASHED, FaultKind.TIMED_OUT)


class _Launched(NamedTuple):
    """One launch. The stopping rule plans short launches, so of a long one it gets only the beginning."""

    result: Result
    mean_step: float
    short_samples: list[float]
    extra_seconds: float  # that it took beyond those of a short launch


class AloneRunner:
    """Adds launches to a record. The first is built by itself, and shows how many may be built side by side."""

    def __init__(
        self, bench: Bench, record: ResultBuilder, lengths: LengthRule, trace: bool, wanted: Collection[str] = ()
    ) -> None:
        self._bench, self._record, self._lengths, self._wants_trace = bench, record, lengths, trace
        self._first: ActiveLaunch | None = None
        self._may_build_several = START_UP_METRICS.isdisjoint(wanted)  # Only a launch that is built alone gives those.
        self._costs: list[float] = []  # of one launch, in each batch so far

    def run(self, rule: StoppingRule, exactly: int | None) -> str:
        """Take `exactly` that many launches, or as many as the rule says. Return why it stopped."""
        bench, retries = self._bench, RETRIES
        bench.wait_until_alone(bench.limit)
        limit = bench.limit.within(bench.plan.side.case.timeout)
        while True:
            started, seconds_left = time.monotonic(), limit.left
            still_wanted = exactly - rule.launches if exactly else None
            size = self._batch_size(still_wanted or rule.launches_to_come(), limit)
            try:
                launches = self._take_batch(size, limit, rule.seconds(), still_wanted)
                bench.require_alone()
            except Fault as fault:
                if fault.kind is FaultKind.CONTAMINATED and retries:
                    retries -= 1
                    bench.wait_until_alone(limit)
                    continue
                if size > 1 and fault.kind in _MAY_COME_FROM_SHARING and limit.left > 0:
                    log.info("%s: going on with one launch at a time: %s", bench.plan.side.case.name, fault.reason)
                    self._may_build_several = False
                    continue
                if self._costs and limit.left <= 0 and not has_hung(seconds_left, self._costs):
                    return rule.describe("stopped by the time limit")
                raise
            seconds = time.monotonic() - started
            self._costs.append(seconds / size)
            self._add(launches, seconds, rule)
            if reason := self._reason_to_stop(rule, exactly, limit):
                return reason

    def _add(self, launches: list[_Launched], seconds: float, rule: StoppingRule) -> None:
        short_seconds = seconds - sum(launched.extra_seconds for launched in launches)
        for launched in launches:
            self._record.add(launched.result)
            rule.add(launched.mean_step, launched.short_samples, short_seconds / len(launches))
        # A metric of the workload's own, such as an accuracy, may depend on how many steps a launch has taken.
        if any(name not in METRICS for name in self._record.result.metrics):
            rule.may_shorten = False

    def _reason_to_stop(self, rule: StoppingRule, exactly: int | None, limit: TimeLimit) -> str:
        if exactly:
            return rule.describe("as many as asked for") if rule.launches == exactly else ""
        if self._lengths.reason and rule.launches >= FEWEST_LAUNCHES:
            return rule.describe(f"they are long, since {self._lengths.reason}")
        return rule.stop(limit.left)

    def _batch_size(self, wanted: int, limit: TimeLimit) -> int:
        if not self._may_build_several or not isinstance(self._first, ForkedLaunch) or self._lengths.is_long:
            return 1
        # A batch that the time limit cuts short is lost as a whole, so it is given half of what is left at most.
        in_time = limit.left / 2 / max(self._costs) if self._costs else 1
        return max(int(min(wanted, in_time, side_by_side.room_for(self._first, self._bench.lease))), 1)

    def _take_batch(self, size: int, limit: TimeLimit, seconds: float, most_runs: int | None) -> list[_Launched]:
        build_limit = limit
        if size > 1:
            # A build may wait for ever for a lock that a frozen launch holds. Time must then be left to go on alone.
            ample_seconds = AMPLE_TIME * size * max(self._costs)
            build_limit = limit.within(min(limit.left / 2, ample_seconds))
        with contextlib.ExitStack() as stack:

            def start() -> ActiveLaunch:
                running = stack.enter_context(self._bench.launch(self._bench.plan, build_limit, self._record))
                if size > 1:
                    running.steps(1)  # The first step loads kernels and compiles, and is never a steady one.
                    running.pause()
                return running

            batch = side_by_side.at_once([start] * size)
            launches: list[_Launched] = []
            for running in batch:
                running.limit = limit
                running.pause(False)
                launches += self._run(running, limit, seconds, most_runs)
                if size > 1:  # It ends with the others, since a process that ends keeps the card's driver busy.
                    running.pause()
            for running in batch:
                running.dismiss()
        self._first = self._first or batch[0]
        if batch[0].server:
            batch[0].server.release()
        if size == 1:
            return launches
        return [each._replace(result=metrics.without(each.result, START_UP_METRICS)) for each in launches]

    def _run(self, running: ActiveLaunch, limit: TimeLimit, seconds: float, most_runs: int | None) -> list[_Launched]:
        """Time one launch, or several runs against a service that stays up. A case's first on a GPU is profiled."""
        record, on_gpu = self._record, bool(self._bench.lease.cards)
        launches_to_come = max(FEWEST_LAUNCHES - len(record.result.launches), 1)
        running.reserve = limit.left * (1 - 1 / launches_to_come)
        runs = []
        while True:
            extra_seconds = self._lengths.run(running, seconds)
            result, steady = running.finish(), running.steady
            if (self._wants_trace or on_gpu) and record.lacks_profile:
                result = record.profile(running, result, on_gpu, TRACED_STEPS if self._wants_trace else None)
            runs.append(_Launched(result, statistics.fmean(steady), running.timing.beginning or steady, extra_seconds))
            if len(runs) == most_runs or not running.run_again():
                return runs
