"""Why a launch or a case gave no measurement."""

import re
import signal
from enum import StrEnum, auto
from typing import Any

from pipeline.masking import mask_text
from pipeline.results import Failure, State

_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|MemoryError|ResourceExhausted|can.?not allocate|can't allocate", re.I)
_LONGEST_REASON = 2000  # characters
_LOG_LINES_QUOTED, _LONGEST_QUOTE = 3, 600


class FaultKind(StrEnum):
    """What went wrong. Code decides by this, and never by a fault's reason, which is written for people."""

    SETUP = auto()  # the case, its environment or the machine is not as it must be
    CRASHED = auto()
    OUT_OF_MEMORY = auto()
    TIMED_OUT = auto()  # at a time limit of its own
    OUT_OF_TIME = auto()  # at the night's deadline
    CANCELLED = auto()
    NOT_FINITE = auto()  # it returned or reported NaN or infinity
    BAD_OUTPUT = auto()  # what a command wrote is no measurement
    THROTTLED = auto()
    CONTAMINATED = auto()  # another process used the GPU
    UNSUPPORTED = auto()  # this machine or build cannot run it


_STATES = {
    FaultKind.OUT_OF_TIME: State.MISSING,
    FaultKind.CANCELLED: State.MISSING,
    FaultKind.NOT_FINITE: State.INVALID,
    FaultKind.BAD_OUTPUT: State.INVALID,
    FaultKind.THROTTLED: State.INVALID,
    FaultKind.CONTAMINATED: State.CONTAMINATED,
    FaultKind.UNSUPPORTED: State.UNSUPPORTED,
}
_FAILURES = {
    FaultKind.CRASHED: Failure.CRASHED,
    FaultKind.OUT_OF_MEMORY: Failure.OUT_OF_MEMORY,
    FaultKind.TIMED_OUT: Failure.TIMED_OUT,
}


class Fault(Exception):
    """Ends a measurement. Its `state`, `failure` and `reason` become those of the Result."""

    def __init__(self, reason: str, kind: FaultKind = FaultKind.SETUP) -> None:
        # Neither JSON nor Postgres takes every character that an error may hold.
        self.reason = mask_text(reason).encode(errors="backslashreplace").decode().replace("\0", "")
        self.kind = FaultKind(kind)
        super().__init__(self.reason)

    @property
    def state(self) -> State:
        return _STATES.get(self.kind, State.FAILED)

    @property
    def failure(self) -> Failure | None:
        return _FAILURES.get(self.kind)

    @property
    def fields(self) -> dict[str, Any]:
        """The fields of a Result that ended in this fault."""
        return {"state": self.state, "failure": self.failure, "reason": self.reason}

    @classmethod
    def crash(cls, error: str) -> "Fault":
        """The fault of a workload that ended with this error. Frameworks report a lack of memory only in words."""
        kind = FaultKind.OUT_OF_MEMORY if _OUT_OF_MEMORY.search(error) else FaultKind.CRASHED
        return cls(mask_text(error)[:_LONGEST_REASON], kind)  # masked first, as the cut could halve a secret

    @classmethod
    def death(cls, status: int | None, log: str) -> "Fault":
        """The fault of a process that ended when it should not have."""
        if status == -signal.SIGKILL:
            return cls("killed by SIGKILL, as the kernel does when out of memory", FaultKind.OUT_OF_MEMORY)
        ending = _describe_exit(status)
        # A stack dump says where, at length; the lines above it say why.
        before_dump = log.partition("Fatal Python error")[0]
        lines = [line.strip() for line in before_dump.splitlines() if line.strip()]
        if not lines:
            return cls.crash(ending)
        quote = " | ".join(lines[-_LOG_LINES_QUOTED:])[-_LONGEST_QUOTE:]
        return cls.crash(f"{ending}; the log ends: {quote}")


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "the process was killed"
    if status >= 0:
        return f"exited with status {status}"
    number = -status
    return f"killed by {signal.Signals(number).name}" if number < signal.SIGRTMIN else f"killed by signal {number}"
