"""A against B under one lease, as a single question: for `compare`, bisection and the tuner's contest."""

import contextlib
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime

from pipeline.errors import SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.formatting import quantity
from pipeline.launchers.servers import Servers
from pipeline.launchers.side import Side
from pipeline.measure.ab_test import ABTest
from pipeline.measure.bench import Bench, leased
from pipeline.measure.evidence import Terms, outputs_change
from pipeline.measure.lengths import LengthRule
from pipeline.measure.pairs import PairRunner
from pipeline.measure.side_runner import SideRunner
from pipeline.results import MIN_CHANGE, SPEED, Comparison, Result, new_id
from pipeline.results.comparison import VERDICTS, Verdict
from pipeline.time_limit import TimeLimit

# The risk, at each look, of calling identical sides different. One question can bear far more than a night's hundreds.
SINGLE_QUESTION_RISK = 2e-3


def compare(
    a: Side,
    b: Side,
    *,
    budget: float,
    threshold: float = MIN_CHANGE,
    deadline: datetime | None = None,
    run: str | None = None,
    bench: Bench | None = None,
    servers: Servers | None = None,
    repeat: bool = True,
    like: Result | None = None,
    all_metrics: bool = True,
    wanted: Collection[str] = (),
    useless_ratio: float = math.inf,
) -> Comparison:
    """Find out whether B is slower or faster than A by more than `threshold`. A fault makes the answer undecided.

    `budget` is in seconds under the lease. A caller that holds the case's bench must pass it. One that asks
    several questions may keep `servers` for them all, so that a framework which both sides share is imported once.

    Where each side keeps a fork server of its own, a difference may be that of their layouts in memory, and must show
    again on new servers. A caller that checks the answer in another way can turn `repeat` off.

    The first pair is long, unless `like` gives a result that has found out how long the launches must be. Without
    `all_metrics`, no pair is taken for the sake of any metric but speed. Start-up times and `device_time` come from the
    first pair alone, unless they look worse there or are `wanted`.

    A caller that only looks for a gain can give `useless_ratio`. The A/B ends once B's step over A's is shown to be
    above that, which may leave it undecided.
    """
    run_id = run or new_id()
    pairs = PairRunner(SideRunner("A", a, run_id), SideRunner("B", b, run_id), tells_rounds=repeat)
    # Whoever compares two settings knows their items, and asks about the step.
    terms = replace(
        single_question(threshold, b.case.min_changes),
        per_item=a.params == b.params,
        all_metrics=all_metrics,
        wanted=frozenset(wanted),
        useless_ratio=useless_ratio,
    )
    test = ABTest(pairs, terms, LengthRule())
    limit, gpu_seconds = TimeLimit.at(deadline), 0.0
    try:
        limit.check()
        test.lengths = LengthRule.like(like) if like else LengthRule.to_find_out(b.case)
        for side in pairs.sides:
            side.prepare(run, limit)
        if a.case.gpus != b.case.gpus:
            raise Fault("the two sides must ask for as many GPUs")
        with contextlib.ExitStack() as stack:
            if bench is None:
                servers = servers or stack.enter_context(Servers())
                plans = [side.plan for side in pairs.sides]
                stack.callback(pairs.end_unshared_servers)
                bench = stack.enter_context(leased(pairs.a.plan, servers, limit, to_import=plans))
            gpu_seconds_before = bench.lease.gpu_seconds
            try:
                test.run(bench, limit.within(budget))
            finally:
                gpu_seconds = bench.lease.gpu_seconds - gpu_seconds_before
    except Fault as fault:
        return _outcome(test, gpu_seconds, fault)
    except (OSError, SetupError) as error:
        return _outcome(test, gpu_seconds, Fault(str(error)))
    return _outcome(test, gpu_seconds)


def single_question(threshold: float, min_changes: Mapping[str, float] | None = None) -> Terms:
    """The terms of one A/B. `threshold` holds for speed, and for any metric that `min_changes` does not name."""
    by_metric = {**(min_changes or {}), SPEED: threshold}
    return Terms(
        lambda metric: by_metric.get(metric, threshold),
        risk=SINGLE_QUESTION_RISK,
        reported_share=1,
        clears_within_min_change=True,
    )


def _outcome(test: ABTest, gpu_seconds: float, fault: Fault | None = None) -> Comparison:
    changes, speed = test.evidence.changes(), test.evidence.speed
    verdict: Verdict = VERDICTS[changes[SPEED].answer] if changes and not fault else "undecided"
    reason = _reason(test, verdict, gpu_seconds, fault)
    a, b = (_result_of(side, test, reason, gpu_seconds / 2) for side in test.pairs.sides)
    interval = {"low": speed.low, "high": speed.high} if speed and speed.pairs > 1 else {}
    return Comparison(
        verdict=verdict,
        reason=reason,
        ratio=speed.ratio if speed else None,
        gpu_seconds=gpu_seconds,
        a=a,
        b=b,
        changes=changes,
        outputs=outputs_change(a, b),
    ).but(**interval)


def _reason(test: ABTest, verdict: Verdict, gpu_seconds: float, fault: Fault | None) -> str:
    if fault:
        failed_sides = "".join(f"side {side.name}: " for side in test.pairs.sides if side.fault)
        return failed_sides + fault.reason
    if not test.evidence.pairs:
        return "out of time"
    reason = test.method
    if verdict == "undecided" and not test.evidence.is_useless:
        reason = f"not settled in {quantity(gpu_seconds, 's')}, by {test.method}"
    return f"{reason}, since {test.lengths.reason}" if test.lengths.reason else reason


def _result_of(side: SideRunner, test: ABTest, reason: str, gpu_seconds: float) -> Result:
    if side.fault:
        ending = side.fault.fields
    elif not test.evidence.pairs:
        ending = Fault(reason, FaultKind.OUT_OF_TIME).fields
    else:
        ending = {"reason": test.method}
    return test.lengths.apply_to(side.record.close(gpu_seconds=gpu_seconds, **ending))
