"""Supervise one child, and leave none of its descendants alive, however it or nightbench ends.

The supervisor holds one end of a socket, the lifeline. It writes the child's id there, and at the end its exit status.
When the other end closes, as it does when nightbench is killed, the child's time is up.
As a program: `supervisor.py LIFELINE CORES HELD HANDED_ON ARGV...`, the first four being lists of numbers.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import sys
import time
from collections.abc import Sequence
from typing import Callable, NoReturn

GRACE = 5.0  # seconds between SIGTERM and SIGKILL
_PR_SET_CHILD_SUBREAPER = 36
_WAKING = (signal.SIGCHLD, signal.SIGTERM)


def supervise(lifeline: int, work: Callable[[], NoReturn], handed_on: Sequence[int] = ()) -> NoReturn:
    """Run `work` in a child. The descriptors in `handed_on` are the child's alone."""
    # Orphans come to us and not to init, so neither setsid nor a double fork escapes.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    child = os.fork()
    if child == 0:
        os.close(lifeline)
        os.setpgid(0, 0)
        work()
    for descriptor in handed_on:
        os.close(descriptor)
    tree = _ProcessTree(child)
    try:
        os.write(lifeline, b"%d\n" % child)
        tree.watch(lifeline)
    finally:
        tree.end()
        with contextlib.suppress(OSError):
            os.write(lifeline, b"%d\n" % tree.status)
        os._exit(0)


class _ProcessTree:
    def __init__(self, child: int) -> None:
        self.child, self.status, self.ended = child, 0, False
        self.signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in _WAKING:
            signal.signal(number, lambda *_: None)

    def watch(self, lifeline: int) -> None:
        """Return when the child has ended, the lifeline has closed, or this process is told to stop."""
        while self._reap() and not self.ended:
            if lifeline in select.select([lifeline, self.signals], [], [])[0]:
                return
            if signal.SIGTERM in os.read(self.signals, 4096):
                return

    def end(self) -> None:
        """Send SIGTERM, and SIGKILL after the grace period, until no descendant is left."""
        kill_at = time.monotonic() + GRACE
        if self._reap():
            _signal_descendants(signal.SIGTERM, signal.SIGCONT)
        while self._reap():
            if time.monotonic() > kill_at:
                _signal_descendants(signal.SIGKILL)
            time.sleep(0.005)

    def _reap(self) -> bool:
        """Collect the children that have ended, and say whether any descendant is left."""
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return True
                if pid == self.child:
                    self.ended, self.status = True, os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False


def _signal_descendants(*numbers: int) -> None:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 (pathlib would double the start-up time)
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            after_name = stat.read().rpartition(b")")[2].split()  # the state, the parent's id, and more
            children.setdefault(int(after_name[1]), []).append(int(name))
    waiting = children.pop(os.getpid(), [])
    for pid in waiting:
        waiting += children.pop(pid, [])
        for number in numbers:
            with contextlib.suppress(OSError):
                os.kill(pid, number)


def _execute(argv: list[str]) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"cannot run {argv[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


if __name__ == "__main__":
    _lifeline, _cores, _held, _handed_on = ([int(n) for n in arg.split(",") if n] for arg in sys.argv[1:5])
    if _cores:
        os.sched_setaffinity(0, _cores)
    for _descriptor in _held:
        os.set_inheritable(_descriptor, False)
    supervise(_lifeline[0], lambda: _execute(sys.argv[5:]), _handed_on)
