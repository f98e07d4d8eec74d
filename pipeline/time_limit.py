"""The moment at which work must end, and what it is called when it does."""

import math
import time
from dataclasses import dataclass
from datetime import datetime

from pipeline.faults import Fault, FaultKind
from pipeline.formatting import quantity
from pipeline.results import now


@dataclass(frozen=True)
class TimeLimit:
    end: float = math.inf  # on the monotonic clock
    timeout: float | None = None  # set where the end is a time limit's, and not the night's

    @classmethod
    def at(cls, deadline: datetime | None) -> "TimeLimit":
        """The limit of a night that must end at `deadline`."""
        return cls(time.monotonic() + (deadline - now()).total_seconds()) if deadline else cls()

    def within(self, timeout: float) -> "TimeLimit":
        """This limit, or one `timeout` seconds from now if that is sooner."""
        end = time.monotonic() + timeout
        return TimeLimit(end, timeout) if end < self.end else self

    @property
    def left(self) -> float:
        return self.end - time.monotonic()

    def check(self) -> None:
        """Raise a Fault if the time is up."""
        if self.left > 0:
            return
        if self.timeout is None:
            raise Fault("out of time", FaultKind.OUT_OF_TIME)
        raise Fault(f"timed out: the time limit is {quantity(self.timeout, 's')}", FaultKind.TIMED_OUT)
