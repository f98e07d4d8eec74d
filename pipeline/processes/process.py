"""Any program, run under a supervisor: its log is bounded and masked, and none of its descendants outlives it."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Self

from pipeline.faults import Fault
from pipeline.masking import Mask
from pipeline.time_limit import TimeLimit
from pipeline.worker import supervisor

LOG_BYTES = 256 * 2**10  # the end is kept
_LONGEST_SECRET = 8192  # this much is dropped after a cut, which may have halved one
_STUCK_SECONDS = 60  # a process that outlasts SIGKILL by this long is given up


class Process:
    """The host's handle on a supervised program. It is made first, and then `spawn` or a fork server starts that."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.mask = Mask(variables)
        self.pid: int | None = None
        self.status: int | None = None  # negative for a signal
        self._lifeline, far = socket.socketpair()
        reading, writing = os.pipe()
        self.supervisors_ends = [far.detach(), writing]
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._log = bytearray()
        self._bytes_kept = 2 * LOG_BYTES
        self._bytes_logged = 0
        self._reader = threading.Thread(target=self._read_log, args=[reading], daemon=True)
        self._reader.start()
        self._stopping = threading.Lock()

    @classmethod
    def spawn(
        cls,
        argv: Sequence[str | Path],
        *,
        variables: Mapping[str, str],
        cwd: Path,
        cores: Sequence[int] = (),
        leases: Sequence[int] = (),
        inherits: Sequence[int] = (),
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
    ) -> Self:
        """Start a program. Its supervisor holds the descriptors in `leases` to the end; it gets those in `inherits`."""
        process = cls(variables)
        lifeline, log = process.supervisors_ends
        lists = [",".join(map(str, numbers)) for numbers in ([lifeline], cores, leases, inherits)]
        try:
            process._supervisor = subprocess.Popen(
                [sys.executable, "-IS", supervisor.__file__, *lists, *argv],
                env=variables,
                cwd=cwd,
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout or log,
                stderr=log,
                pass_fds=[lifeline, *leases, *inherits],
                start_new_session=True,  # a signal to our whole group must leave the supervisor to clean up
            )
        finally:
            process.handed_over()
        return process

    def handed_over(self) -> None:
        """Close our copies of the supervisor's descriptors, and wait for it to tell the program's id."""
        for descriptor in self.supervisors_ends:
            os.close(descriptor)
        self.pid = self._read_number()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def log(self) -> str:
        """The end of the log, for people to read."""
        end = bytes(self._log[-LOG_BYTES - 1 :])
        text = self.mask(end[-LOG_BYTES:].decode(errors="replace"))
        if len(end) <= LOG_BYTES:
            return text
        return f"[the start of this log was dropped]\n{text[_LONGEST_SECRET:]}"

    def keep_whole_log(self, most_bytes: int) -> None:
        """Keep more than the end of the log, as results are to be read from it."""
        self._bytes_kept = most_bytes

    @property
    def whole_log(self) -> bytes | None:
        """All that the ended program logged, unmasked, or None if some of it was dropped."""
        return bytes(self._log) if self._bytes_logged == len(self._log) else None

    def ends_within(self, seconds: float) -> bool:
        return self._lifeline.fileno() < 0 or bool(readable([self._lifeline], seconds))

    def wait(self, limit: TimeLimit) -> int | None:
        """Its exit status. At the limit it is stopped, and that is a Fault."""
        try:
            while not self.ends_within(limit.left):
                limit.check()
        finally:
            self.stop()
        return self.status

    def death(self) -> Fault:
        """Clean up after a program that ended too early, and return the fault that says how it did."""
        self.ends_within(1)  # or our own SIGTERM could pass for the cause
        self.stop()
        return Fault.death(self.status, self.log)

    def pause(self, paused: bool) -> None:
        if self.pid and self._lifeline.fileno() >= 0:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGSTOP if paused else signal.SIGCONT)

    def ask_to_stop(self) -> None:
        """Have the supervisor begin to stop it, and do not wait."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def stop(self) -> None:
        """SIGTERM, then SIGKILL. It returns when the last descendant is gone."""
        with self._stopping:
            if self._lifeline.fileno() < 0:
                return
            self.ask_to_stop()
            # A process stuck in the driver cannot be killed. Its supervisor stays, and so does the lease on that card.
            if self.ends_within(supervisor.GRACE + _STUCK_SECONDS):
                self.status = self._read_number()
                self.ends_within(1)
                if self._supervisor:
                    self._supervisor.wait()
            self._lifeline.close()
            self._reader.join(1)

    def _read_number(self) -> int | None:
        line = b""
        with contextlib.suppress(ConnectionError):
            while (byte := self._lifeline.recv(1)) not in (b"", b"\n"):
                line += byte
        return int(line) if line else None

    def _read_log(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb", buffering=0) as pipe:
            while chunk := pipe.read(2**16):
                self._log += chunk
                self._bytes_logged += len(chunk)
                del self._log[: -self._bytes_kept]


def readable(sockets: Sequence[socket.socket], seconds: float) -> list[socket.socket]:
    """Wait that long, and an hour at most, for any of the sockets to have data or to close."""
    poll = select.poll()
    for each in sockets:
        poll.register(each, select.POLLIN)
    ready = dict(poll.poll(1000 * min(max(seconds, 0), 3600)))
    return [each for each in sockets if each.fileno() in ready]
