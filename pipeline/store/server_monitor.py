"""Runs the private Postgres, and stops it once no process uses it, even if the last one was killed.

Every user holds a shared lock on one file, so the exclusive lock is free only when all of them are gone.
It is run by path, to start fast and stay small.
"""

import contextlib
import ctypes
import fcntl
import json
import signal
import subprocess
import sys
import time

PR_SET_PDEATHSIG = 1


def _stop_with_this_process() -> None:
    """Have the kernel stop the server if this process is killed, as nobody else ever would."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGINT))


def run_while_used(users_lock: str, launch: dict) -> None:
    """Start the server with these arguments of `Popen`, and stop it when the lock has no holder left."""
    launch |= {"preexec_fn": _stop_with_this_process}
    with open(users_lock) as users, subprocess.Popen(**launch) as server:  # noqa: PTH123
        while server.poll() is None:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                server.send_signal(signal.SIGINT)
                return
            time.sleep(0.05)


if __name__ == "__main__":
    run_while_used(sys.argv[1], json.loads(sys.argv[2]))
