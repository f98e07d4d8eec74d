"""Measure one side by itself: launch after launch, until the stopping rule is met."""

import statistics
import time
from typing import NamedTuple

from pipeline.faults import Fault, FaultKind
from pipeline.measure.bench import RETRIES, Bench
from pipeline.measure.lengths import LengthRule
from pipeline.measure.record import TRACED_STEPS, ResultBuilder
from pipeline.measure.stopping import FEWEST_LAUNCHES, StoppingRule, has_hung
from pipeline.results import Result
from pipeline.time_limit import TimeLimit


class _Launched(NamedTuple):
    """One launch. The stopping rule plans short launches, so of a long one it gets only the beginning's cost."""

    result: Result
    mean_step: float
    short_samples: list[float]
    short_cost: float


def take_launches(bench: Bench, record: ResultBuilder, lengths: LengthRule, exactly: int | None, trace: bool) -> str:
    """Add launches to `record`, `exactly` that many or as the stopping rule says. Return why it stopped."""
    case = bench.plan.side.case
    rule = StoppingRule(case.interval, bench.shortest)
    bench.wait_until_alone(bench.limit)
    limit, retries = bench.limit.within(case.timeout), RETRIES
    costs: list[float] = []
    while True:
        started, seconds_left = time.monotonic(), limit.left
        try:
            most = exactly - rule.launches if exactly else None
            launches = _launch(bench, record, limit, rule.seconds(), lengths, trace, most)
            bench.require_alone()
        except Fault as fault:
            if fault.kind is FaultKind.CONTAMINATED and retries:
                retries -= 1
                bench.wait_until_alone(limit)
                continue
            if costs and limit.left <= 0 and not has_hung(seconds_left, costs):
                return rule.describe("stopped by the time limit")
            raise
        costs.append(time.monotonic() - started)
        for launched in launches:
            record.add(launched.result)
            rule.add(launched.mean_step, launched.short_samples, launched.short_cost)
        if rule.launches == exactly:
            return rule.describe("as many as asked for")
        if not exactly and lengths.reason and rule.launches >= FEWEST_LAUNCHES:
            return rule.describe(f"they are long, since {lengths.reason}")
        if not exactly and (reason := rule.stop(limit.left)):
            return reason


def _launch(
    bench: Bench,
    record: ResultBuilder,
    limit: TimeLimit,
    seconds: float,
    lengths: LengthRule,
    trace: bool,
    most_runs: int | None,
) -> list[_Launched]:
    """Run one launch, or several against a service that stays up. A case's first on a GPU is also profiled."""
    on_gpu = bool(bench.lease.cards)
    launches_to_come = max(FEWEST_LAUNCHES - len(record.result.launches), 1)
    reserve = limit.left * (1 - 1 / launches_to_come)
    started, runs = time.monotonic(), []
    with bench.launch(bench.plan, limit, record) as running:
        running.reserve = reserve
        while True:
            started += lengths.run(running, seconds)
            result, steady = running.finish(), running.steady
            if (trace or on_gpu) and not record.profiled:
                result = record.profile(running, result, on_gpu, TRACED_STEPS if trace else None)
            runs.append((result, statistics.fmean(steady), running.timing.beginning or steady))
            if len(runs) == most_runs or not running.run_again():
                break
    if running.server:
        running.server.release()
    cost_of_each = (time.monotonic() - started) / len(runs)
    return [_Launched(*run, cost_of_each) for run in runs]
