"""Take one pair of launches of two sides. When there are pairs enough is decided elsewhere.

The host's speed changes within seconds. So where both launches fit in memory, they take turns of a few steps.
Otherwise they run one after the other.
"""

import contextlib
import math
import statistics
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pipeline.formatting import percent
from pipeline.gpus import telemetry
from pipeline.launchers import metrics
from pipeline.launchers.command_output import log_ratio_of_shared_benchmarks
from pipeline.launchers.forked import ForkedLaunch
from pipeline.launchers.servers import Server
from pipeline.measure import side_by_side
from pipeline.measure.bench import Bench, import_frameworks
from pipeline.measure.evidence import MeasuredPair
from pipeline.measure.lengths import LengthRule, long_seconds
from pipeline.measure.side_runner import SideRunner
from pipeline.measure.stopping import error_of_mean
from pipeline.measure.turns import Turns
from pipeline.results import SPEED, Pair, Result, new_id
from pipeline.results.metrics import START_UP_METRICS
from pipeline.time_limit import TimeLimit

MEMORY_MARGIN = 1.2  # the second launch is started beside the first if this many times the first's memory is free
_DRIFT_ERRORS = 3  # A long pair disagrees with its beginning if its ratio has moved by this many standard errors.


@dataclass(frozen=True)
class Request:
    """What the next pair should be like."""

    bench: Bench
    limit: TimeLimit
    seconds: float  # of timed steps in a short pair, for both sides together
    lengths: LengthRule
    wanted: Collection[str] = ()  # metrics that it must measure, though that costs more
    only_repeats: bool = False  # the earlier pairs have shown an obvious change

    @property
    def long_seconds(self) -> float:
        """For both sides together. They share one long launch's seconds, until the case is known to need them all."""
        return long_seconds() if self.lengths.is_undecided else 2 * long_seconds()


class Taken(NamedTuple):
    pairs: list[MeasuredPair]  # several where a service stayed up for several runs
    timed_seconds: float


class _Alone(NamedTuple):
    """A launch that ran by itself."""

    result: Result
    steady: list[float]


class _NeedsCardToItself(Exception):
    """The pair is void, because its launches were on the card together."""


class PairRunner:
    """Takes pairs of launches, and adds each whole pair to the results of its sides."""

    def __init__(self, a: SideRunner, b: SideRunner, tells_rounds: bool = True) -> None:
        self.a, self.b = a, b
        # These two hold until the sides are found not to fit, or not to run, together.
        self.in_turns = a.side.case.target.stepwise and b.side.case.target.stepwise
        self._may_build_both = self.in_turns
        self._tells_rounds = tells_rounds
        self._taken = 0
        self._both_ran = self._both_built = False  # at the same time, in the latest pair
        self._round_servers: set[Server] = set()
        self._round = ""

    @property
    def sides(self) -> tuple[SideRunner, SideRunner]:
        return self.a, self.b

    def clear_faults(self) -> None:
        """Forget a fault that is not to be held against its side."""
        for side in self.sides:
            side.fault = None

    def keep_further_apart(self, is_out_of_memory: bool) -> bool:
        """After a crash that may have come from sharing memory, a port or a file, share less. Say whether it may."""
        if self._both_built:
            self._may_build_both = False
            return True
        if self._both_ran and (is_out_of_memory or self._taken == 0):
            self.in_turns = self._may_build_both = False
            return True
        return False

    def start_new_round(self) -> None:
        """End the fork servers, so that the next pair gets new interpreters with other layouts in memory."""
        for server in self._servers():
            server.close()

    def end_unshared_servers(self) -> None:
        """Keep the luck of one side's interpreter out of any later A/B. One that both share favours neither."""
        if self._taken and len(self._servers()) > 1:
            self.start_new_round()

    def take(self, request: Request) -> Taken:
        """Take the next pair. The sides alternate in going first."""
        try:
            return self._take(request)
        except _NeedsCardToItself:
            self.in_turns = False
            return self._take(request)

    def _take(self, request: Request) -> Taken:
        first, second = (self.b, self.a) if self._taken % 2 else (self.a, self.b)
        bench = request.bench
        self._both_ran = self._both_built = False
        import_frameworks([side.plan for side in self.sides], bench.lease, bench.servers, request.limit)
        with contextlib.ExitStack() as first_stack, contextlib.ExitStack() as second_stack:
            if self._should_build_both(request):
                self._both_ran = self._both_built = True
                starts = [(first, first_stack), (second, second_stack)]
                side_by_side.at_once([partial(side.start, bench, request.limit, stack) for side, stack in starts])
            else:
                first.start(bench, request.limit, first_stack)
                if self._should_take_turns(first, request):
                    self._both_ran = True
                    second.start(bench, request.limit, second_stack)
                    self._require_sharing_harmless()
            if self._both_ran and not any(_needs_long_run_alone(side, request) for side in self.sides):
                taken, disagreement = self._take_turns(first, second, request)
                for side in self.sides:
                    side.running.dismiss()
            else:
                taken, disagreement = self._take_one_after_the_other(first, second, first_stack, second_stack, request)
            self._require_sharing_harmless()  # A graph may have been captured after the first steps.
        for server in self._servers():
            server.release()
        bench.require_alone()
        request.lengths.note(disagreement)
        for pair in taken.pairs:
            self.a.record.add(pair.a)
            self.b.record.add(pair.b)
        self._taken += 1
        return taken

    def _require_sharing_harmless(self) -> None:
        if self._both_ran and any(side.forked.needs_card_to_itself for side in self.sides):
            raise _NeedsCardToItself

    def _should_build_both(self, request: Request) -> bool:
        """Whether the first pair has shown that two builds at once cannot spoil each other or a number."""
        if not self._may_build_both or not self.in_turns or not self._taken or request.lengths.is_long:
            return False
        has_cores = side_by_side.most_builds(request.bench.lease) >= 2
        are_independent = all(side_by_side.is_worth_building_together(side.forked) for side in self.sides)
        # Start-up times are true only of a launch that was built alone.
        needs_start_up_times = not START_UP_METRICS.isdisjoint(request.wanted) or any(
            side.forked.lacks_cached_compile_time for side in self.sides
        )
        return has_cores and are_independent and not needs_start_up_times

    def _should_take_turns(self, first: SideRunner, request: Request) -> bool:
        if self.in_turns and self._taken == 0:
            with first.resumed(request.limit) as running:
                free = telemetry.memory_used(request.bench.lease.cards).free
                do_both_fit = MEMORY_MARGIN * running.peak_memory < free
            self.in_turns = do_both_fit and not first.forked.needs_card_to_itself
        return self.in_turns and not _needs_long_run_alone(first, request)

    def _take_turns(self, first: SideRunner, second: SideRunner, request: Request) -> tuple[Taken, str]:
        """Return the pair, and how it disagrees with its beginning if it is a long one."""
        turns = Turns(first, second, request.limit)
        turns.run_short(request.seconds, only_repeats=request.only_repeats and not request.lengths.is_long)
        speed, disagreement = turns.ratio(self.a, self.b), ""
        if request.lengths.is_long:
            turns.run_long(request.long_seconds)
            at_first, speed = speed, turns.ratio(self.a, self.b)
            disagreement = self._disagreement(self.b, request) or self._disagreement(self.a, request)
            disagreement = disagreement or self._drift(at_first, speed)
        timed_seconds = turns.seconds
        steady = [side.running.steady for side in self.sides]
        a, b = (side.finish(request.bench, request.limit, request.wanted) for side in self.sides)
        if self._both_built:
            a, b = (metrics.without(result, START_UP_METRICS) for result in (a, b))
        is_known_to_need_long = request.lengths.is_long and not request.lengths.is_undecided
        if disagreement or is_known_to_need_long:  # Each side's stalls must count by their whole cycles.
            speed = Pair(log_ratio=_log_ratio(*steady))
        pair = MeasuredPair(a, b, speed.but(interpreters=self._name_round()), self._items_ratio)
        return Taken([pair], timed_seconds), disagreement

    def _take_one_after_the_other(
        self,
        first: SideRunner,
        second: SideRunner,
        first_stack: contextlib.ExitStack,
        second_stack: contextlib.ExitStack,
        request: Request,
    ) -> tuple[Taken, str]:
        started = time.monotonic()
        launches, disagreements = {}, {}
        launches[first], disagreements[first] = self._run_alone(first, request)
        first_stack.close()
        timed_seconds = time.monotonic() - started
        if not self._both_ran:
            second.start(request.bench, request.limit, second_stack)
        started = time.monotonic()
        launches[second], disagreements[second] = self._run_alone(second, request)
        timed_seconds += time.monotonic() - started

        disagreement = disagreements[self.b] or disagreements[self.a]
        # The runs of one server share its luck, as the launches of one interpreter do.
        round_name = new_id() if len(launches[first]) > 1 and self._tells_rounds else self._name_round()
        only_checked = self.in_turns and request.lengths.is_undecided and not disagreement
        pairs: list[MeasuredPair] = []
        for a, b in zip(launches[self.a], launches[self.b], strict=False):
            # The scatter of a long launch's steps is mostly its own stalls, which are no error.
            error = 0 if request.lengths.is_long else math.hypot(error_of_mean(a.steady), error_of_mean(b.steady))
            speed = Pair(log_ratio=self._log_ratio_alone(a, b), error=error, interpreters=round_name)
            pairs.append(
                MeasuredPair(
                    a.result,
                    b.result,
                    speed,
                    self._items_ratio,
                    took_turns=False,
                    is_rerun=bool(pairs),
                    tells_speed=not only_checked,
                )
            )
        return Taken(pairs, timed_seconds), disagreement

    def _log_ratio_alone(self, a: _Alone, b: _Alone) -> float:
        is_command = not self.b.side.case.target.stepwise
        of_shared = log_ratio_of_shared_benchmarks(a.result, b.result, self._items_ratio) if is_command else None
        return _log_ratio(a.steady, b.steady) if of_shared is None else of_shared

    def _run_alone(self, side: SideRunner, request: Request) -> tuple[list[_Alone], str]:
        """Return the side's launch, or each run of its service, and how a long launch disagrees with its beginning."""
        launches: list[_Alone] = []
        while True:
            with side.resumed(request.limit) as running:
                running.run_for(request.seconds / 2)
                if request.lengths.is_long and isinstance(running, ForkedLaunch):
                    running.run_long(request.long_seconds / 2)
            steady, disagreement = running.steady, self._disagreement(side, request)
            launches.append(_Alone(side.finish(request.bench, request.limit, request.wanted), steady))
            with side.resumed(request.limit):
                if not running.run_again():
                    return launches, disagreement

    def _disagreement(self, side: SideRunner, request: Request) -> str:
        if not request.lengths.is_long or not isinstance(side.running, ForkedLaunch):
            return ""
        with side.resumed(request.limit):
            request.lengths.note_shift("a" if side is self.a else "b", side.forked)
            found = side.forked.disagreement() if request.lengths.is_undecided else ""
        return f"on the side that it is compared with, {found}" if found and side is self.a else found

    def _drift(self, at_first: Pair, in_the_end: Pair) -> str:
        """Say how the ratio moved as the pair went on. Turns cancel the host, so a small drift can be believed."""
        drift = in_the_end.log_ratio - at_first.log_ratio
        if abs(drift) <= max(self.b.side.case.min_change_of(SPEED), _DRIFT_ERRORS * at_first.error):
            return ""
        early, late = (percent(math.expm1(pair.log_ratio)) for pair in (at_first, in_the_end))
        return f"against the other side, a short launch's step is {early} and a long one's {late}"

    @property
    def _items_ratio(self) -> float:
        return self.b.running.items / self.a.running.items

    def _servers(self) -> set[Server]:
        """The fork servers of the latest pair. Sides that differ only in parameters share one."""
        return {side.running.server for side in self.sides if side.running.server}

    def _name_round(self) -> str:
        """Return the `interpreters` of the latest pair. A round lasts as long as the servers that are kept."""
        servers = self._servers()
        if len(servers) < 2 or not self._tells_rounds:
            return ""
        kept = {server for server in servers if server.worth_keeping}
        if not kept or kept != self._round_servers:
            self._round_servers, self._round = kept, new_id()
        return self._round


def _needs_long_run_alone(side: SideRunner, request: Request) -> bool:
    """A frozen loader still gains on the steps while it waits for a disk or a network, so turns would hide its pace."""
    return request.lengths.is_long and side.forked.has_loader


def _log_ratio(a: list[float], b: list[float]) -> float:
    return math.log(statistics.fmean(b) / statistics.fmean(a))
