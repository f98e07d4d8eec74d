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


def _stop_with_the_keeper() -> None:
    """Or a killed keeper would leave a server that nobody ever stops."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGINT))


def keep(users_lock: str, launch: dict) -> None:
    launch |= {"preexec_fn": _stop_with_the_keeper}
    with open(users_lock) as users, subprocess.Popen(**launch) as server:  # noqa: PTH123
        while server.poll() is None:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                server.send_signal(signal.SIGINT)
                return
            time.sleep(0.05)


if __name__ == "__main__":
    keep(sys.argv[1], json.loads(sys.argv[2]))
