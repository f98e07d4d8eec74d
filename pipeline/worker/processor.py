"""Count the processor's time in a launch. A compiler does much of its work in child processes."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

# After the name in /proc/PID/stat: the process's user and system time, and those of the children that it has reaped.
_TIMES = slice(11, 15)


def seconds_with_descendants() -> float:
    """The processor's seconds so far, in this process and in all that it has started."""
    ticks, waiting = 0, [str(os.getpid())]
    for pid in waiting:
        with contextlib.suppress(OSError):  # It has just ended.
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            ticks += sum(map(int, fields[_TIMES]))
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                waiting += children.read_text().split()
    return ticks / os.sysconf("SC_CLK_TCK")
