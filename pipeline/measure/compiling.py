"""Fill the empty compile caches of several cases side by side, before any of them is measured.

A cold compile keeps one core busy for minutes and leaves the GPU almost idle. It does need the GPU now and then, so it
runs under a lease, and nothing is timed meanwhile. Only built-ins take part, as a user's functions might share files.
"""

import contextlib
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from pipeline.errors import SetupError
from pipeline.faults import Fault
from pipeline.formatting import count
from pipeline.gpus import discovery
from pipeline.gpus.leases import usable
from pipeline.launchers.compile_cache import CompileCache
from pipeline.launchers.forked import ForkedLaunch
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure.bench import Bench
from pipeline.measure.side_by_side import CORES_A_BUILD
from pipeline.suite.targets import BuiltinTarget
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

_MOST_OF_THE_NIGHT = 0.5  # of the time that is left, so that the case which holds the lease is still measured


def compile_side_by_side(bench: Bench, others: Iterable[Side], run: str) -> None:
    """If the bench's case is about to compile from nothing, compile it together with those of `others` that would."""
    own, case = bench.plan, bench.plan.side.case
    width = len(bench.lease.cores) // CORES_A_BUILD
    has_other_cards = len(usable(case)) > case.gpus  # There, other jobs are compiling at this moment.
    if width < 2 or has_other_cards or not _may_take_part(own.side) or not _cache_of(own, bench).is_empty:
        return
    plans = [own]
    for side in others:
        is_alike = (side.case.environment, side.case.gpus) == (case.environment, case.gpus)
        if is_alike and _may_take_part(side):
            with contextlib.suppress(Fault, SetupError):  # Its own job will meet that again, and report it.
                plans.append(PreparedSide.make(side, run, bench.limit))
    # A case shares its cache with its tuned variant, and the first of them stands for both.
    by_cache = {_cache_of(plan, bench).folder: plan for plan in reversed(plans) if _cache_of(plan, bench).is_empty}
    if len(by_cache) < 2:
        return
    log.info("compiling %s side by side", count(len(by_cache), "case"))
    limit = bench.limit.within(_MOST_OF_THE_NIGHT * bench.limit.left)
    with ThreadPoolExecutor(width) as threads:
        list(threads.map(lambda plan: _compile(plan, bench, limit), by_cache.values()))


def _may_take_part(side: Side) -> bool:
    case = side.case
    # How long a cold compile takes can be measured only of one that runs alone.
    asks_for_duration = "compile_time_cold" in case.limits or "compile_time_cold" in case.min_changes
    return not asks_for_duration and not side.cache and _only_generates_code(side)


def _only_generates_code(side: Side) -> bool:
    """Whether it is a built-in that compiles on one rank. `max_autotune` would build timings into the code."""
    target = side.case.target
    if not isinstance(target, BuiltinTarget):
        return False
    params = target.effective_params(side.params)
    return bool(params.get("compile")) and not params.get("max_autotune") and target.ranks(side.params) == 1


def _cache_of(plan: PreparedSide, bench: Bench) -> CompileCache:
    return CompileCache(plan, discovery.hardware(bench.lease.cards).model)


def _compile(plan: PreparedSide, bench: Bench, limit: TimeLimit) -> None:
    cache = _cache_of(plan, bench)
    try:
        with bench.launch(plan, limit.within(plan.side.case.timeout)) as running:
            running.steps(1)
    except Fault as fault:
        log.info("%s will compile by itself: %s", plan.side.case.name, fault.reason)
        cache.empty()
    else:
        assert isinstance(running, ForkedLaunch)
        cache.keep_for_later(running.first_step_cpu_seconds)
