"""Why a launch or a case gave no measurement."""

import re
import signal
from typing import Any

_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|MemoryError|ResourceExhausted|can.?not allocate|can't allocate", re.I)


class Fault(Exception):
    """`state`, `failure` and `reason` are those of a Result."""

    def __init__(self, reason: str, state: str = "failed", failure: str | None = None) -> None:
        # Neither JSON nor Postgres takes every character that an error may hold.
        reason = reason.encode(errors="backslashreplace").decode().replace("\0", "")
        super().__init__(reason)
        self.reason, self.state, self.failure = reason, state, failure

    @property
    def fields(self) -> dict[str, Any]:
        return {"state": self.state, "failure": self.failure, "reason": self.reason}

    @classmethod
    def crash(cls, reason: str) -> "Fault":
        failure = "out_of_memory" if _OUT_OF_MEMORY.search(reason) else "crashed"
        return cls(reason[:2000], failure=failure)

    @classmethod
    def death(cls, status: int | None, log: str) -> "Fault":
        """A process ended when it should not have."""
        if status == -signal.SIGKILL:
            return cls("killed by SIGKILL, as the kernel does when out of memory", failure="out_of_memory")
        if status is None:
            how = "the process was killed"
        elif status < 0:
            how = f"killed by {signal.Signals(-status).name if -status < signal.SIGRTMIN else f'signal {-status}'}"
        else:
            how = f"exited with status {status}"
        # A stack dump says where, at length; the lines above it say why.
        lines = [line.strip() for line in log.partition("Fatal Python error")[0].splitlines() if line.strip()]
        return cls.crash(f"{how}; the log ends: {' | '.join(lines[-3:])[-600:]}" if lines else how)
