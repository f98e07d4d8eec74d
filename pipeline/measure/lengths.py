"""Whether a case's launches are short or long.

A short launch cannot meet a rare stall, an empty prefetch queue or a leak. So new software begins with a long launch.
If that agrees with its own beginning, the rest are short. If it does not, the host may have been to blame, and only a
case whose long launches keep disagreeing is given long ones. It keeps them until a night in turns finds that
all its long launches, on both sides, clearly agree with their beginnings.
"""

import math
import os
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Self

from pipeline.faults import Fault
from pipeline.launchers.forked import ForkedLaunch
from pipeline.launchers.launch import ActiveLaunch
from pipeline.launchers.steady_state import LONG_STEPS
from pipeline.results import SPEED, Growing, Result
from pipeline.suite import Case
from pipeline.suite.model import seconds

LONG_SECONDS = 20
CHECKS = 3  # this many long launches in a row must disagree, and as many of each side must agree to undo that
_CLEAR_AGREEMENT = 0.5  # of `min_change`, so that going back to short launches leaves no step in the history
_SETTING = "NIGHTBENCH_LONG_LAUNCH"


def long_seconds() -> float:
    """The seconds of a long launch. With 0, nightbench does not look for what only a long launch shows."""
    setting = os.environ.get(_SETTING) or LONG_SECONDS
    try:
        return 0 if setting == "0" else seconds(setting)
    except ValueError as error:
        raise Fault(f"{_SETTING}: {error}") from None


@dataclass
class LengthRule:
    """It is told what each long launch showed, and says whether the next is long. By default all are short."""

    reason: str = ""  # why launches are long
    checks_left: int = 0
    was_short: bool = False  # the case had no reason for long launches when this rule began
    # By side, how far each launch that had to be long moved from its beginning, in units of `min_change`.
    shifts: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def to_find_out(cls, case: Case) -> Self:
        """The rule for software that is new."""
        is_wanted = long_seconds() > 0 or case.min_steps is not None
        return cls(checks_left=CHECKS if is_wanted and case.target.stepwise else 0, was_short=True)

    @classmethod
    def like(cls, result: Result) -> Self:
        """The rule that gives launches as long as this result's."""
        return cls(result.long_launches)

    @property
    def is_undecided(self) -> bool:
        return self.checks_left > 0

    @property
    def is_long(self) -> bool:
        """Whether the next launch is long."""
        return self.is_undecided or bool(self.reason)

    def note(self, disagreement: str) -> None:
        """Learn from a long launch, or from a pair of them."""
        if self.is_undecided:
            self.reason = disagreement
            self.checks_left = self.checks_left - 1 if disagreement else 0

    def note_shift(self, side: str, running: ForkedLaunch) -> None:
        """Learn from one side of a pair, where launches are long because of what an earlier night found."""
        if self.reason and not self.was_short:
            self.shifts[side].append(_shift(running))

    @property
    def would_short_ones_do(self) -> bool:
        """Whether the reason for long launches is gone. It may have been no more than an overloaded host."""
        return bool(self.shifts) and all(
            len(shifts) >= CHECKS and abs(statistics.fmean(shifts)) < _CLEAR_AGREEMENT
            for shifts in self.shifts.values()
        )

    def run(self, running: ActiveLaunch, short_seconds: float) -> float:
        """Take a launch's timed steps, and return the seconds that it took beyond those of a short launch."""
        running.run_for(short_seconds)
        if not self.is_long or not isinstance(running, ForkedLaunch):
            return 0
        started = time.monotonic()
        running.run_long(long_seconds())
        self.note(running.disagreement())
        return time.monotonic() - started

    def apply_to(self, result: Result) -> Result:
        """Return the result with what was found out. Steps that grew in one launch and not the next were the host's."""
        growth = [found for found in result.growth if self.reason or found.what is not Growing.STEP_TIME]
        return result.but(long_launches="" if self.would_short_ones_do else self.reason, growth=growth)


def _shift(running: ForkedLaunch) -> float:
    """Return a long launch's log ratio to its beginning over `min_change`, or infinity if a short one would not do."""
    timing = running.timing
    # In turns the faster side gets less than its half of the seconds. One that the time limit cut short shows nothing.
    was_long = len(timing.samples) >= LONG_STEPS or 0 < long_seconds() / 2 <= sum(timing.samples[1:])
    if not was_long or not timing.beginning or timing.growth(host_slowdown=1) or running.disagreement():
        return math.inf
    log_ratio = math.log(statistics.fmean(running.steady) / statistics.fmean(timing.beginning))
    return log_ratio / running.plan.side.case.min_change_of(SPEED)
