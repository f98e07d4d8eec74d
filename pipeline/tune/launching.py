"""Start one setting of a case on a bench."""

import contextlib
import statistics
from dataclasses import replace

from pipeline.launchers.forked import ForkedLaunch
from pipeline.launchers.launch import ActiveLaunch
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure import Bench
from pipeline.measure.record import ResultBuilder
from pipeline.results import Params, Result
from pipeline.time_limit import TimeLimit


def launch(
    bench: Bench, tuned: Params, limit: TimeLimit, record: ResultBuilder | None = None, checking: bool = False
) -> contextlib.AbstractContextManager[ActiveLaunch]:
    """Launch the bench's case with the changes `tuned`. `checking` switches dropout off."""
    return bench.launch(plan_of(bench, tuned), limit.within(bench.plan.side.case.timeout), record, checking)


def plan_of(bench: Bench, tuned: Params) -> PreparedSide:
    """The bench's case with the changes `tuned`, in the environment that the bench has prepared."""
    return replace(bench.plan, side=Side(bench.plan.side.case, tuned))


def needs_card_to_itself(finished: ActiveLaunch) -> bool:
    """Whether another launch on its card would have changed its speed. A graph may be captured late, so ask last."""
    return isinstance(finished, ForkedLaunch) and finished.needs_card_to_itself


def items_per_step(running: ActiveLaunch, result: Result) -> float:
    """The items of one step, from the throughput. Rounding lets two launches of the same work compare equal."""
    items = result.readings("throughput")[0] * statistics.fmean(running.steady)
    return float(f"{items:.9g}")
