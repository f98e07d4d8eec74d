"""Whether a case's launches are short or long.

A short launch cannot meet a rare stall, an empty prefetch queue or a leak. So new software begins with a long launch.
If that agrees with its own beginning, the rest are short. If it does not, the host may have been to blame, and only a
case whose long launches keep disagreeing is given long ones for good.
"""

import os
import time
from dataclasses import dataclass
from typing import Self

from pipeline.faults import Fault
from pipeline.launchers.forked import ForkedLaunch
from pipeline.launchers.launch import ActiveLaunch
from pipeline.results import Growing, Result
from pipeline.suite import Case
from pipeline.suite.model import seconds

LONG_SECONDS = 20
CHECKS = 3  # this many long launches in a row must disagree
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
        return result.but(long_launches=self.reason, growth=growth)
