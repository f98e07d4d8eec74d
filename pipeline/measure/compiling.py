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
from pipeline.launchers.servers import MOST_IDLE
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure.bench import Bench
from pipeline.measure.side_by_side import most_builds
from pipeline.suite.targets import BuiltinTarget
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

_MOST_OF_THE_NIGHT = 0.5  # of the time that is left, so that the case which holds the lease is still measured


def compile_side_by_side(bench: Bench, others: Iterable[Side], run: str) -> None:
    """If the bench's case is about to compile from nothing, compile it together with those of `others` that would."""
    own, case = bench.plan, bench.plan.side.case
    width = most_builds(bench.lease)
    has_other_cards = len(usable(case)) > case.gpus  # There, other jobs are compiling at this moment.
    if width < 2 or has_other_cards or not _may_take_part(own.side) or not _cache_of(own, bench).was_empty:
        return
    plans = _with_empty_caches(bench, others, run)
    if len(plans) < 2:
        return
    log.info("compiling %s side by side", count(len(plans), "case"))
    limit = bench.limit.within(_MOST_OF_THE_NIGHT * bench.limit.left)
    with ThreadPoolExecutor(width) as threads:
        list(threads.map(lambda plan: _compile(plan, bench, limit), plans))


def _with_empty_caches(bench: Bench, others: Iterable[Side], run: str) -> list[PreparedSide]:
    """One side for each cache that is to be filled. A case shares its cache with its tuned variant."""
    own, lease = bench.plan, bench.lease
    case = own.side.case
    by_cache = {_cache_of(own, bench).folder: own}
    recipes = {own.how_to_start(lease.cores, lease.variables)[0]}
    for side in others:
        other = side.case
        is_alike = (other.environment, other.gpus, other.executor) == (case.environment, case.gpus, case.executor)
        # Another case's fault must not fail this one. Its own job will meet it again, and report it.
        with contextlib.suppress(Fault, SetupError, OSError, ValueError):
            if not is_alike or not _may_take_part(side):
                continue
            plan = PreparedSide.make(side, run, bench.limit)
            cache = _cache_of(plan, bench)
            recipe, _ = plan.how_to_start(lease.cores, lease.variables)
            # With more fork servers than are kept, one would be ended in the middle of its compile.
            if cache.was_empty and cache.folder not in by_cache and len(recipes | {recipe}) <= MOST_IDLE:
                by_cache[cache.folder] = plan
                recipes.add(recipe)
    return list(by_cache.values())


def _may_take_part(side: Side) -> bool:
    case = side.case
    # How long a cold compile takes can be measured only of one that runs alone.
    asks_for_duration = "compile_time_cold" in case.limits or "compile_time_cold" in case.min_changes
    return not asks_for_duration and not side.cache and not side.keeps_checkpoints and _only_generates_code(side)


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
        with cache.filled_beside_others():
            with bench.launch(plan, limit.within(plan.side.case.timeout)) as running:
                running.steps(1)
            assert isinstance(running, ForkedLaunch)
            cache.keep_for_later(running.first_step_cpu_seconds)
    except (Fault, SetupError, OSError) as error:
        log.info("%s will compile by itself: %s", plan.side.case.name, Fault(str(error)).reason)
