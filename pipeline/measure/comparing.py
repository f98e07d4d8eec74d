"""A against B under one lease: take pairs of launches (`pairs`) until the test (`sequential`) has a verdict."""

import contextlib
import logging
import time
from datetime import datetime

from pipeline.errors import SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.formatting import count, quantity
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import Side
from pipeline.measure.bench import RETRIES, Bench, leased
from pipeline.measure.comparison_text import describe_ratio
from pipeline.measure.pairs import PairRunner, SideRunner
from pipeline.measure.sequential import PairedSamples
from pipeline.measure.stopping import StoppingRule
from pipeline.results import MIN_CHANGE, Comparison, Result, new_id
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

_MOST_OF_TIME_LEFT = 0.25  # the share of what is left of the budget that one pair's timed steps may take


def compare(
    a: Side,
    b: Side,
    *,
    budget: float,
    threshold: float = MIN_CHANGE,
    deadline: datetime | None = None,
    run: str | None = None,
    bench: Bench | None = None,
    repeat: bool = True,
) -> Comparison:
    """Find out whether B is slower or faster than A by more than `threshold`. A fault makes the answer undecided.

    `budget` is in seconds under the lease. A caller that holds the case's bench must pass it.

    Where each side keeps a fork server of its own, a difference may be that of their layouts in memory, and must show
    again on new servers. A caller that checks the answer in another way can turn `repeat` off.
    """
    pairs = PairRunner(a, b, run or new_id())
    test, limit = _ABTest(pairs, threshold), TimeLimit.at(deadline)
    try:
        limit.check()
        for side in pairs.sides:
            side.prepare(run, limit)
        if a.case.gpus != b.case.gpus:
            raise Fault("the two sides must ask for as many GPUs")
        with contextlib.ExitStack() as stack:
            if bench is None:
                servers = stack.enter_context(Servers())
                bench = stack.enter_context(leased(pairs.a.plan, servers, limit))
            test.run(bench, limit.within(budget), repeat)
    except Fault as fault:
        return test.outcome(fault)
    except (OSError, SetupError) as error:
        return test.outcome(Fault(str(error)))
    return test.outcome()


class _ABTest:
    """The course of one comparison. It has a round for each set of fork servers, and most have only one."""

    def __init__(self, pairs: PairRunner, threshold: float) -> None:
        self._pairs = pairs
        self._threshold = threshold
        self._rounds = [PairedSamples(threshold)]
        self._gpu_seconds = 0.0

    def run(self, bench: Bench, limit: TimeLimit, repeat: bool) -> None:
        gpu_seconds_before = bench.lease.gpu_seconds
        try:
            self._run_round(bench, limit)
            while repeat and self._needs_repeating():
                log.info("verdict: %s; checking that in new interpreters", self._rounds[-1].verdict)
                for server in self._pairs.servers:
                    server.close()
                self._rounds.append(PairedSamples(self._threshold))
                self._run_round(bench, limit)
        finally:
            self._gpu_seconds = bench.lease.gpu_seconds - gpu_seconds_before

    def _needs_repeating(self) -> bool:
        """Whether the verdict rests on one layout for each side, and is a difference or contradicts one."""
        *earlier, verdict = [samples.verdict for samples in self._rounds]
        is_confirmed = verdict in earlier if earlier else verdict == "same"
        if verdict == "undecided" or is_confirmed:
            return False
        servers = self._pairs.servers
        return len(servers) > 1 and any(server.worth_keeping for server in servers)

    def _run_round(self, bench: Bench, limit: TimeLimit) -> None:
        """Take pairs until the test has enough, or the time is up."""
        samples, retries = self._rounds[-1], RETRIES
        # This rule stops nothing here. It only says how long a pair should run, and what one costs.
        pacing = StoppingRule(target=self._threshold / 2, shortest=2 * bench.shortest)
        bench.wait_until_alone(limit)
        while not samples.enough and _next_pair_fits(pacing, limit):
            number, started = pacing.launches, time.monotonic()
            seconds = min(pacing.seconds(), _MOST_OF_TIME_LEFT * limit.left)
            try:
                pair = self._pairs.take(bench, limit, seconds, number)
            except Fault as fault:
                if limit.left <= 0:
                    self._pairs.clear_faults()
                    return
                if fault.kind is FaultKind.CONTAMINATED and retries:
                    retries -= 1
                    bench.wait_until_alone(limit)
                elif self._pairs.in_turns and _may_come_from_sharing(fault, number):
                    self._pairs.in_turns = False
                else:
                    raise
                self._pairs.clear_faults()
                continue
            samples.add(pair.a, pair.b, paired=pair.in_turns)
            pacing.note(samples.logs[-1], samples.errors[-1], pair.timed_seconds, time.monotonic() - started)
            log.info("pair %d: B is %s", number + 1, describe_ratio(samples.ratio or 1))

    def outcome(self, fault: Fault | None = None) -> Comparison:
        reason = self._reason(fault)
        # A last round that was cut short has no interval, and then the one before it gives the numbers.
        samples = next((each for each in reversed(self._rounds) if each.interval), self._rounds[-1])
        low, high = samples.interval or (None, None)
        return Comparison(
            verdict="undecided" if fault else self._rounds[-1].verdict,
            reason=reason,
            ratio=samples.ratio,
            low=low,
            high=high,
            gpu_seconds=self._gpu_seconds,
            a=self._result_of(self._pairs.a, reason),
            b=self._result_of(self._pairs.b, reason),
        )

    @property
    def _pair_count(self) -> int:
        return sum(len(samples.logs) for samples in self._rounds)

    def _method(self) -> str:
        manner = "step by step" if self._pairs.in_turns else "launch by launch"
        return f"{count(self._pair_count, 'pair')} of launches, {manner}"

    def _reason(self, fault: Fault | None) -> str:
        if fault:
            failed_sides = "".join(f"side {side.name}: " for side in self._pairs.sides if side.fault)
            return failed_sides + fault.reason
        if self._rounds[-1].verdict != "undecided":
            return self._method()
        if not self._pair_count:
            return "out of time"
        reason = f"not settled in {quantity(self._gpu_seconds, 's')}, by {self._method()}"
        if len(self._rounds) > 1:
            reason += f"; the first interpreters said {self._rounds[0].verdict!r}"
        return reason

    def _result_of(self, side: SideRunner, reason: str) -> Result:
        if side.fault:
            ending = side.fault.fields
        elif not self._pair_count:
            ending = Fault(reason, FaultKind.OUT_OF_TIME).fields
        else:
            ending = {"reason": self._method()}
        return side.record.close(gpu_seconds=self._gpu_seconds / 2, **ending)


def _next_pair_fits(pacing: StoppingRule, limit: TimeLimit) -> bool:
    if pacing.launches == 0:
        return True
    # The first pair paid for the import and any compile, so it says little of what the next will cost.
    overhead = pacing.overhead if pacing.launches > 1 else 0
    return overhead + min(pacing.timed) <= limit.left


def _may_come_from_sharing(fault: Fault, pair_number: int) -> bool:
    """Whether a launch may have failed only because it wanted the other's memory, port or file."""
    return fault.kind is FaultKind.OUT_OF_MEMORY or (fault.kind is FaultKind.CRASHED and pair_number == 0)
