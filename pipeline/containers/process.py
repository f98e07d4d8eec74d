"""A program in a container of its own, with the same handle as any other process.

The container's first process is our usual supervisor, and it holds the lifeline and the leases. So the container ends
by itself when the program does, when it is told to, or when nightbench dies. The runtime then removes it.
"""

import contextlib
import json
import os
import shlex
import signal
import socket
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import psutil

from pipeline.containers import entry
from pipeline.containers.base import Container, Mount, new_name
from pipeline.faults import Fault
from pipeline.processes.process import Process, readable
from pipeline.processes.variables import for_launch
from pipeline.time_limit import TimeLimit
from pipeline.worker import supervisor

OUR_CODE = Path(entry.__file__).resolve().parents[1]  # every container has it, at the same path and read-only
_START_SECONDS = 600  # At its first start, a rootless runtime may have to copy the whole image.
_END_SECONDS = 30  # for the runtime to remove a container whose processes have ended
_POLL_SECONDS = 0.05
_PEER = struct.Struct("3i")  # Linux's `struct ucred`: a process id, a user and a group
_STDOUT, _STDERR = 1, 2

_supervisors: set[int] = set()  # of the containers that this process has running


def process_ids() -> set[int]:
    """The processes in our containers. A runtime starts them, so they are not among our descendants."""
    found = set()
    for pid in list(_supervisors):
        with contextlib.suppress(psutil.Error):
            found |= {pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))}
    return found


class ContainerProcess(Process):
    """Make it with `start`."""

    _client: subprocess.Popen[bytes] | None = None  # the runtime's command, which lasts as long as the container
    _supervisor_id = 0

    @classmethod
    def start(
        cls,
        container: Container,
        argv: Sequence[str | Path],
        *,
        variables: Mapping[str, str],
        cwd: Path,
        limit: TimeLimit,
        cores: Sequence[int] = (),
        leases: Sequence[int] = (),
        inherits: Sequence[int] = (),
        stdout: IO[bytes] | None = None,
    ) -> "ContainerProcess":
        """As `Process.spawn`, with `variables` laid over the image's. It returns once the program runs.

        So the container's start is no part of a command's time. It is a Fault if the container cannot start.
        """
        process = cls(variables)
        lifeline, log = process.supervisors_ends
        by_number = {number: number for number in (lifeline, *leases, *inherits)}
        by_number |= {_STDOUT: stdout.fileno() if stdout else log, _STDERR: log}
        own_cores = cores or sorted(os.sched_getaffinity(0))  # A daemon's child would not inherit them.
        lists = [",".join(map(str, numbers)) for numbers in ([lifeline], own_cores, leases, inherits)]
        request = {
            "arguments": ["-IS", str(Path(supervisor.__file__).resolve()), *lists, *map(str, argv)],
            "variables": dict(variables),
            "cwd": str(cwd),
            "umask": _umask(),
            "descriptors": list(by_number),
        }
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(process.stop)
            try:
                process._hand_over(container, request, list(by_number.values()), limit.within(_START_SECONDS))
            finally:
                process.handed_over()
            if process.pid is None:
                process.stop()
                raise Fault(f"the container could not run {argv[0]}: {_last_lines(process.log)}")
            on_failure.pop_all()
        return process

    def _hand_over(
        self, container: Container, request: Mapping[str, Any], descriptors: list[int], limit: TimeLimit
    ) -> None:
        """Start the container, and give its first process the request."""
        program = container.runtime.program
        with _private_socket() as (folder, listener), tempfile.TemporaryFile() as complaints:
            self._client = _start_client(container, folder, complaints)
            while not readable([listener], _POLL_SECONDS):
                if self._client.poll() is not None:
                    complaints.seek(0)
                    said = _last_lines(complaints.read().decode(errors="replace"))
                    raise Fault(f"{program} could not start a container: {said}")
                if limit.left <= 0:
                    os.killpg(self._client.pid, signal.SIGTERM)
                    limit.check()
            with listener.accept()[0] as inside, contextlib.suppress(ConnectionError):
                pid, user, _ = _PEER.unpack(inside.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size))
                # With ids of its own, our signals for it would reach strangers.
                if inside.recv(32) != str(pid).encode() or user != os.getuid():
                    raise Fault(f"{program} does not run containers as this user, with this machine's process ids")
                self._supervisor_id = pid
                _supervisors.add(pid)
                socket.send_fds(inside, [b"+"], descriptors)
                inside.sendall(json.dumps(request).encode() + b"\n")

    def stop(self) -> None:
        """It returns when the container is gone, so that its removal cannot disturb the next launch."""
        super().stop()
        _supervisors.discard(self._supervisor_id)
        if self._client:
            try:
                self._client.wait(_END_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(self._client.pid, signal.SIGKILL)
                self._client.wait()


def _start_client(container: Container, folder: Path, complaints: IO[bytes]) -> subprocess.Popen[bytes]:
    """Run the runtime's command, in a session of its own and under no supervisor.

    It must outlive us: killed halfway, it would leave a container that is made and never started. For the same reason
    a shell stands behind it, which survives a request to stop and then removes the container. It does that in any case,
    as Podman reports success when it is stopped halfway.
    """
    runtime, name = container.runtime, new_name()
    own_mounts = Mount(OUR_CODE, OUR_CODE, read_only=True), Mount(folder, folder)
    mounts = {mount.target: mount for mount in (*container.mounts, *own_mounts)}
    in_order = tuple(mounts[target] for target in sorted(mounts))  # a folder before those within it
    arguments = ["-IS", str(Path(entry.__file__).resolve()), str(folder)]
    run = runtime.run_command(replace(container, mounts=in_order), name, arguments)
    script = f'trap : HUP INT TERM; "$@"; {shlex.join(runtime.remove_command(name))} >/dev/null 2>&1'
    return subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", *run],
        env=for_launch({}),
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=complaints,
        stderr=complaints,
        start_new_session=True,
    )


@contextlib.contextmanager
def _private_socket() -> Iterator[tuple[Path, socket.socket]]:
    """A listening socket, in a new folder that only this user can enter."""
    with tempfile.TemporaryDirectory(prefix="nightbench-") as folder, socket.socket(socket.AF_UNIX) as listener:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            listener.bind(f"/proc/self/fd/{descriptor}/{entry.SOCKET}")  # The folder's own path may be too long.
        finally:
            os.close(descriptor)
        listener.listen()
        yield Path(folder).resolve(), listener


def _umask() -> int:
    """`os.umask` can only read it by changing it, for every thread."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("Umask:")[2].split()[0], 8)


def _last_lines(text: str) -> str:
    return " | ".join(text.strip().splitlines()[-3:]) or "it ended without a word"
