"""A against B, taking turns under one lease, so that both meet the same moods of the host."""

import contextlib
import logging
import statistics
import time
from collections.abc import Iterator
from datetime import datetime

from pipeline.errors import SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.formatting import count, percent, quantity
from pipeline.gpus import telemetry
from pipeline.launchers.launch import CHECKED_STEPS, ActiveLaunch
from pipeline.launchers.servers import Server, Servers
from pipeline.launchers.side import PreparedSide, Side
from pipeline.launchers.warmup import settled, warmup_steps
from pipeline.measure import stopping
from pipeline.measure.bench import RETRIES, Bench, leased
from pipeline.measure.record import ResultBuilder
from pipeline.measure.sequential import PairedSamples
from pipeline.results import Comparison, Result, new_id
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

TURN = 0.02  # seconds: long beside the cost of changing sides, short beside the host's moods
FEWEST_TURNS, MOST_TURNS = 4, 200


def compare(
    a: Side,
    b: Side,
    *,
    budget: float,
    threshold: float = 0.02,
    deadline: datetime | None = None,
    run: str | None = None,
    bench: Bench | None = None,
    repeat: bool = True,
) -> Comparison:
    """`budget` is in seconds under the lease. A caller that holds the case's bench must pass it.

    Where each side keeps a fork server of its own, a difference may be that of their layouts, and must show again on
    new ones. A caller that checks the answer in another way can turn `repeat` off.
    """
    name = run or new_id()
    duel, limit = _Duel(_Party("A", a, name), _Party("B", b, name), threshold), TimeLimit.at(deadline)
    try:
        limit.check()
        for party in duel.parties:
            with party.blamed():
                party.plan = PreparedSide.make(party.side, run, limit)
        if a.case.gpus != b.case.gpus:
            raise Fault("the two sides must ask for as many GPUs")
        with contextlib.ExitStack() as stack:
            bench = bench or stack.enter_context(leased(duel.parties[0].plan, stack.enter_context(Servers()), limit))
            before = bench.lease.gpu_seconds
            try:
                within = limit.within(budget)
                duel.fight(bench, within)
                while repeat and duel.in_doubt:
                    duel.start_over()
                    duel.fight(bench, within)
            finally:
                duel.gpu_seconds = bench.lease.gpu_seconds - before
    except Fault as fault:
        return duel.outcome(fault)
    except (OSError, SetupError) as error:
        return duel.outcome(Fault(str(error)))
    return duel.outcome()


class _Party:
    plan: PreparedSide
    running: ActiveLaunch

    def __init__(self, name: str, side: Side, run: str) -> None:
        self.name, self.side = name, side
        self.record = ResultBuilder(side, run=run, purpose="confirm")
        self.fault: Fault | None = None

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.fault = fault
            raise

    def start(self, bench: Bench, limit: TimeLimit, stack: contextlib.ExitStack) -> None:
        with self.blamed():
            within = limit.within(self.side.case.timeout)
            self.running = stack.enter_context(bench.launch(self.plan, within, self.record))
            self.running.same_core = True
            self.running.steps(CHECKED_STEPS)
            self.running.pause()

    @contextlib.contextmanager
    def awake(self, limit: TimeLimit) -> Iterator[ActiveLaunch]:
        with self.blamed():
            self.running.limit = limit.within(self.side.case.timeout)
            self.running.pause(False)
            yield self.running
            self.running.pause()

    def turn(self, steps: int, limit: TimeLimit) -> float:
        """Its mean step. Where steps overlap, a first one fills the pipeline and does not count."""
        with self.awake(limit) as running:
            return statistics.fmean(running.steps(steps + running.overlaps)[-steps:])

    def finish(self, bench: Bench, limit: TimeLimit) -> Result:
        with self.awake(limit) as running:
            launched = running.finish()
            if bench.lease.cards and not self.record.profiled:
                launched = self.record.profile(running, launched, on_gpu=True)
            return launched


class _Duel:
    def __init__(self, a: _Party, b: _Party, threshold: float) -> None:
        self.parties = [a, b]
        self.evidence = PairedSamples(threshold)
        self.earlier: list[PairedSamples] = []  # from servers that have been replaced
        self.together = not a.side.case.command  # both stay in memory and alternate every few steps
        self.gpu_seconds = 0.0
        self._timed = 0.0  # seconds of the last pair that went into its samples

    @property
    def servers(self) -> set[Server]:
        """Of the last pair. Sides that differ only in parameters or in the user's own files share one."""
        return {party.running.server for party in self.parties if party.running.server}

    @property
    def in_doubt(self) -> bool:
        """Whether the verdict rests on one layout for each side, and is a difference or contradicts one."""
        verdict, before = self.evidence.verdict, [each.verdict for each in self.earlier]
        if verdict == "undecided" or verdict in (before or ["same"]):
            return False
        return len(self.servers) > 1 and any(server.worth_keeping for server in self.servers)

    def start_over(self) -> None:
        log.info("verdict: %s; checking that in new interpreters", self.evidence.verdict)
        for server in self.servers:
            server.close()
        self.earlier.append(self.evidence)
        self.evidence = PairedSamples(self.evidence.threshold)

    def fight(self, bench: Bench, limit: TimeLimit) -> None:
        bench.wait_until_alone(limit)
        rule, retries = stopping.StoppingRule(self.evidence.threshold / 2, 2 * bench.shortest), RETRIES
        while not self.evidence.enough:
            pairs = len(rule.costs)
            # The first pair paid for the import and any compile, so it says little of what the next will cost.
            if pairs and (rule.overhead if pairs > 1 else 0) + min(rule.timed) > limit.left:
                return
            started = time.monotonic()
            try:
                self._pair(bench, limit, min(rule.seconds(), limit.left / 4), flipped=bool(pairs % 2))
            except Fault as fault:
                if limit.left <= 0:
                    self._pardon()
                    return
                if fault.state == "contaminated" and retries:
                    retries -= 1
                    bench.wait_until_alone(limit)
                elif self.together and (fault.failure == "out_of_memory" or (fault.failure == "crashed" and not pairs)):
                    self.together = False  # it may have wanted the other's memory, port or file
                else:
                    raise
                self._pardon()
                continue
            rule.note(self.evidence.logs[-1], self.evidence.errors[-1], self._timed, time.monotonic() - started)
            log.info("pair %d: B takes %s against A", pairs + 1, percent((self.evidence.ratio or 1) - 1))

    def _pardon(self) -> None:
        for party in self.parties:
            party.fault = None

    def _pair(self, bench: Bench, limit: TimeLimit, seconds: float, flipped: bool) -> None:
        first, second = self.parties[::-1] if flipped else self.parties
        times: dict[_Party, list[float]] = {}
        launched: dict[_Party, Result] = {}
        with contextlib.ExitStack() as stack:
            first.start(bench, limit, stack)
            if self.together and not self.evidence.logs:
                with first.awake(limit) as running:
                    self.together = 1.2 * running.peak_memory < telemetry.memory_used(bench.lease.cards)[1]
            if self.together:
                second.start(bench, limit, stack)
                times = self._take_turns(first, second, limit, seconds)
                launched = {party: party.finish(bench, limit) for party in times}
            else:
                for party in (first, second):
                    if party is second:
                        stack.close()
                        party.start(bench, limit, stack)
                    with party.awake(limit) as running:
                        running.run_for(seconds / 2)
                    launched[party], times[party] = party.finish(bench, limit), running.steady
                self._timed = sum(map(sum, times.values()))
        for server in self.servers:
            server.release()
        if busy := telemetry.neighbour(bench.lease.cards):
            raise Fault(busy, FaultKind.CONTAMINATED)
        for party, result in launched.items():
            party.record.add(result)
        a, b = (times[party] for party in self.parties)
        self.evidence.add(a, b, paired=self.together)

    def _take_turns(self, first: _Party, second: _Party, limit: TimeLimit, seconds: float) -> dict[_Party, list[float]]:
        """The mean step of each turn. Both take the same steps, in the order ABBA, until both are warm."""
        launches = [first.running, second.running]
        slower = max(min(running.samples[1:]) for running in launches)
        steps = max(min(round(TURN / max(slower, 1e-6)), 100), *(running.fewest_steps() - 1 for running in launches), 1)
        turns: dict[_Party, list[float]] = {first: [], second: []}
        spoiled: set[int] = set()
        started = time.monotonic()
        for turn in range(MOST_TURNS):
            for party in (second, first) if turn % 2 else (first, second):
                turns[party].append(party.turn(steps, limit))
                if party.running.throttled:
                    spoiled.add(turn)
            spent = time.monotonic() - started
            if turn % 2 and turn + 1 >= FEWEST_TURNS and spent >= seconds:
                warm = all(settled(running.samples) for running in launches)
                if warm or spent >= 4 * seconds:
                    break
        self._timed = time.monotonic() - started
        cold = max((warmup_steps(each.samples) - CHECKED_STEPS) / (steps + each.overlaps) for each in launches)
        taken = len(turns[first])
        kept = [turn for turn in range(taken) if turn >= min(cold, taken / 2) and turn not in spoiled]
        if not kept:
            raise Fault("every sample was discarded, as the GPU was throttled", FaultKind.THROTTLED)
        return {party: [times[turn] for turn in kept] for party, times in turns.items()}

    def outcome(self, fault: Fault | None = None) -> Comparison:
        rounds = [*self.earlier, self.evidence]
        pairs = sum(len(each.logs) for each in rounds)
        how = f"{count(pairs, 'pair')} of launches, {'step by step' if self.together else 'launch by launch'}"
        verdict = self.evidence.verdict
        if fault:
            blamed = "".join(f"side {party.name}: " for party in self.parties if party.fault)
            verdict, reason = "undecided", blamed + fault.reason
        elif verdict == "undecided":
            reason = f"not settled in {quantity(self.gpu_seconds, 's')}, by {how}" if pairs else "out of time"
            reason += f"; the first interpreters said {rounds[0].verdict!r}" * bool(self.earlier)
        else:
            reason = how
        results = []
        for party in self.parties:
            ending = {"reason": how}
            if party.fault or not pairs:
                ending = (party.fault or Fault(reason, FaultKind.OUT_OF_TIME)).fields
            results.append(party.record.close(gpu_seconds=self.gpu_seconds / 2, **ending))
        evidence = next((each for each in reversed(rounds) if each.interval), self.evidence)
        low, high = evidence.interval or (None, None)
        return Comparison(
            verdict=verdict,
            reason=reason,
            ratio=evidence.ratio,
            low=low,
            high=high,
            gpu_seconds=self.gpu_seconds,
            a=results[0],
            b=results[1],
        )
