"""The course of an A/B: pairs of launches (`pairs`) until their evidence (`evidence`) is enough, or the time is up.

A night, `compare`, bisection and the tuner's contest all run this. They differ only in their `Terms`.
"""

import logging
import math
import time
from dataclasses import replace

from pipeline.faults import Fault, FaultKind
from pipeline.formatting import count, percent, rough_time
from pipeline.measure.bench import RETRIES, Bench
from pipeline.measure.evidence import Evidence, Terms
from pipeline.measure.lengths import LengthRule
from pipeline.measure.pairs import PairRunner, Request, Taken
from pipeline.measure.stopping import LONGEST_LAUNCH, has_hung
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

MOST_PAIRS = 200  # as many as fit in the default time limit on a GPU
# The seconds of a pair's turns, in units of `Bench.shortest`. The test's figures are of 3 s on a GPU.
_PAIR_LENGTH_ON_GPU, _PAIR_LENGTH_ON_CPU = 3, 2
_MOST_OF_TIME_LEFT = 0.25  # the share of what is left that a short pair's timed steps may take


class ABTest:
    def __init__(self, pairs: PairRunner, terms: Terms, lengths: LengthRule) -> None:
        self.pairs = pairs
        self.lengths = lengths
        self.evidence = Evidence(terms)
        self._terms = terms
        self._costs: list[float] = []  # each pair's seconds from start to end
        self._timed: list[float] = []  # of those, the seconds of timed steps

    def run(self, bench: Bench, usual_limit: TimeLimit, limit_if_suspicious: TimeLimit | None = None) -> None:
        """Take pairs. A fault that is raised is also that of a side in `pairs`, if it was that side's own."""
        retries = RETRIES
        bench.wait_until_alone(usual_limit)
        while not self.evidence.is_finished and len(self.evidence.pairs) < MOST_PAIRS:
            limit = limit_if_suspicious if limit_if_suspicious and self.evidence.is_suspicious else usual_limit
            if not self._next_pair_fits(limit):
                return
            if self.evidence.needs_new_interpreters:
                self.pairs.start_new_round()
            started, seconds_left = time.monotonic(), limit.left
            wanted = self.evidence.doubtful | self._terms.wanted
            seconds = self._next_seconds(bench, limit)
            request = Request(bench, limit, seconds, self.lengths, wanted, only_repeats=self.evidence.is_obvious)
            try:
                taken = self.pairs.take(request)
            except Fault as fault:
                if limit.left <= 0 and not has_hung(seconds_left, self._costs):
                    self.pairs.clear_faults()
                    return
                if fault.kind is FaultKind.CONTAMINATED and retries:
                    retries -= 1
                    bench.wait_until_alone(limit)
                elif self._shares_less_after(fault):
                    log.info("keeping the two sides further apart: %s", fault.reason)
                else:
                    raise
                self.pairs.clear_faults()
            else:
                self._add(taken, time.monotonic() - started)
                self._log_pair(limit_if_suspicious or usual_limit)

    @property
    def method(self) -> str:
        """How the sides were measured, in words."""
        took_turns = any(pair.took_turns for pair in self.evidence.pairs)
        manner = "step by step" if took_turns else "launch by launch"
        kind = "long launches" if self.lengths.reason else "launches"
        return f"{count(len(self.evidence.pairs), 'pair')} of {kind}, {manner}"

    def _add(self, taken: Taken, cost: float) -> None:
        self._costs.append(cost)
        self._timed.append(taken.timed_seconds)
        pairs = [*self.evidence.pairs, *taken.pairs]
        # What earlier nights learned from short launches says nothing about long ones.
        has_turned_long = self.lengths.reason and self.lengths.was_short
        self.evidence = Evidence(replace(self._terms, noise={}, earlier={}) if has_turned_long else self._terms, pairs)

    def _log_pair(self, limit: TimeLimit) -> None:
        """Log the estimate so far. `limit` is the longest that the test may get, so the time left never grows."""
        assert self.evidence.speed
        change = self.evidence.speed.ratio - 1
        direction = "faster" if change < 0 else "slower"
        name, size = self.pairs.b.name, percent(abs(change), signed=False)
        line = f"pair {len(self.evidence.pairs)}: {name} is {size} {direction}"
        if not self.evidence.is_finished and math.isfinite(limit.left):
            line += f"; at most {rough_time(limit.left)} left"
        log.info("%s", line)

    def _shares_less_after(self, fault: Fault) -> bool:
        if fault.kind not in (FaultKind.OUT_OF_MEMORY, FaultKind.CRASHED):
            return False
        return self.pairs.keep_further_apart(is_out_of_memory=fault.kind is FaultKind.OUT_OF_MEMORY)

    @property
    def _overhead(self) -> float:
        """The untimed seconds of a pair. The first paid for any compile and profile, so it says little."""
        return min((cost - timed for cost, timed in zip(self._costs[1:], self._timed[1:], strict=True)), default=0)

    def _next_seconds(self, bench: Bench, limit: TimeLimit) -> float:
        """A pair that is costly to start gets as long again of steps."""
        usual = (_PAIR_LENGTH_ON_GPU if bench.lease.cards else _PAIR_LENGTH_ON_CPU) * bench.shortest
        seconds = min(max(usual, self._overhead), LONGEST_LAUNCH * usual)
        return min(seconds, _MOST_OF_TIME_LEFT * limit.left)

    def _next_pair_fits(self, limit: TimeLimit) -> bool:
        if not self._costs:
            return True
        if not self.pairs.b.side.case.target.stepwise:  # A command cannot be made shorter.
            return min(self._costs) <= limit.left
        return self._overhead + min(self._timed[1:], default=0) < limit.left
