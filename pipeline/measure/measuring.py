"""Measure cases: launch after launch, until the stopping rule is met."""

import logging
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pipeline.errors import SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.formatting import quantity
from pipeline.gpus import discovery
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure.bench import RETRIES, Bench, leased
from pipeline.measure.record import ResultBuilder
from pipeline.measure.stopping import FEWEST_LAUNCHES, StoppingRule
from pipeline.results import Baseline, Params, Purpose, Result, State, new_id, now
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

TRACED_STEPS = 5  # where a trace is asked for
_AMPLE_TIME = 3  # times the cost of the slowest launch so far


@dataclass(frozen=True)
class Job:
    """One variant of a case to measure."""

    case: Case
    tuned: Params = field(default_factory=dict)
    cold: bool = False  # its first launch compiles from nothing
    trace_details: tuple[str, ...] = ()  # as in `Side`
    baselines: Sequence[Baseline] = ()  # at most one for each model of hardware, as only the lease tells the card
    long_launches: str = ""  # why it needs them, for a job that has no baseline to say so


def measure(case: Case, *, tuned: Params | None = None, **options: Any) -> Result:
    """One case, with the options of `measure_all`."""
    [result] = measure_all([Job(case, tuned or {})], **options)
    return result


def measure_all(
    jobs: Sequence[Job],
    *,
    run: str,
    purpose: Purpose | str = Purpose.MEASURE,
    launches: int | None = None,
    deadline: datetime | None = None,
    trace: bool = False,
) -> Iterator[Result]:
    """Each result as it finishes. Jobs start by priority, as many at once as there are GPUs.

    A fault of the workload, the environment or the machine is the result's state, never an exception.
    """
    limit = TimeLimit.at(deadline)
    ordered = sorted(jobs, key=lambda job: (-job.case.priority, bool(job.tuned)))
    sides = [
        Side(job.case, job.tuned, cache=new_id() if job.cold else "", trace_details=job.trace_details)
        for job in ordered
    ]
    # A job may begin once the one before it has its lease, so that leases go by priority.
    may_begin = [threading.Event() for _ in range(len(sides) + 1)]
    may_begin[0].set()
    # The servers close first, which is what ends the threads after an interruption.
    with ThreadPoolExecutor(max(discovery.gpu_count(), 1)) as threads, Servers() as servers:

        def run_job(index: int) -> Result:
            try:
                may_begin[index].wait()
                record = ResultBuilder(sides[index], run=run, purpose=purpose)
                return _measure(sides[index], record, servers, limit, launches, trace, may_begin[index + 1])
            finally:
                may_begin[index + 1].set()

        try:
            for done in as_completed([threads.submit(run_job, index) for index in range(len(sides))]):
                yield done.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def _measure(
    side: Side,
    record: ResultBuilder,
    servers: Servers,
    limit: TimeLimit,
    launches: int | None,
    trace: bool,
    has_lease: threading.Event,
) -> Result:
    """Lease a place, take the launches, and turn whatever goes wrong into the result's state."""
    name = f"{side.case.name} (tuned)" if side.tuned else side.case.name
    gpu_seconds = 0.0
    try:
        with leased(PreparedSide.make(side, record.result.run, limit), servers, limit) as bench:
            has_lease.set()
            log.info("measuring %s", name)
            record.result = record.result.but(started_at=now(), hardware=discovery.hardware(bench.lease.cards))
            try:
                ending = {"reason": _take_launches(bench, record, launches, trace)}
            finally:
                gpu_seconds = bench.lease.gpu_seconds
    except Fault as fault:
        ending = fault.fields
    except (OSError, SetupError) as error:
        ending = Fault(str(error)).fields
    except Exception as error:  # a fault of ours in one case must not cost the night its others
        log.exception("%s: internal error", name)
        ending = Fault(f"internal error: {error!r}").fields
    result = record.close(gpu_seconds=gpu_seconds, **ending)
    summary = f"{quantity(result.value('step_time'), 's')} a step" if result.state is State.OK else result.state
    log.info("%s: %s; %s", name, summary, result.reason)
    return result


def _take_launches(bench: Bench, record: ResultBuilder, exactly: int | None, trace: bool) -> str:
    """Add launches to `record`, `exactly` that many or as the stopping rule says. Return why it stopped."""
    case = bench.plan.side.case
    rule = StoppingRule(case.interval, bench.shortest)
    bench.wait_until_alone(bench.limit)
    limit, retries = bench.limit.within(case.timeout), RETRIES
    while True:
        started, left = time.monotonic(), limit.left
        try:
            launched, steady = _launch(bench, record, limit, rule.seconds(), trace)
            bench.require_alone()
        except Fault as fault:
            if fault.kind is FaultKind.CONTAMINATED and retries:
                retries -= 1
                bench.wait_until_alone(limit)
                continue
            # A launch that had ample time has hung. One that had little was only cut short.
            if rule.launches and limit.left <= 0 and left < _AMPLE_TIME * max(rule.costs):
                return rule.describe("stopped by the time limit")
            raise
        record.add(launched)
        rule.add(statistics.fmean(steady), steady, time.monotonic() - started)
        if rule.launches == exactly:
            return rule.describe("as many as asked for")
        if not exactly and (reason := rule.stop(limit.left)):
            return reason


def _launch(
    bench: Bench, record: ResultBuilder, limit: TimeLimit, seconds: float, trace: bool
) -> tuple[Result, list[float]]:
    """Run one launch, and return its result and its steady samples. A case's first on a GPU is also profiled."""
    on_gpu = bool(bench.lease.cards)
    launches_to_come = max(FEWEST_LAUNCHES - len(record.result.launches), 1)
    reserve = limit.left * (1 - 1 / launches_to_come)
    with bench.launch(bench.plan, limit, record) as running:
        running.reserve = reserve
        running.run_for(seconds)
        launched = running.finish()
        if (trace or on_gpu) and not record.profiled:
            launched = record.profile(running, launched, on_gpu, TRACED_STEPS if trace else None)
    if running.server:
        running.server.release()
    return launched, running.steady
