"""Import a framework once, then fork a launch whenever the host asks for one."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import pkgutil
import signal
import socket
import sys
from pathlib import Path
from time import perf_counter
from typing import NoReturn

from . import launch, supervisor
from .protocol import Greeting

_MOST_DESCRIPTORS = 250  # in one message; Linux allows 253


def serve(descriptor: int) -> None:
    """Do the imports that the first line asks for. After that, each message is the descriptors of a launch to fork."""
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    with control.makefile("rb") as lines:
        request = json.loads(lines.readline())
    # Libraries ask on import whether there is a GPU. With this, torch answers without starting CUDA.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    started = perf_counter()
    spoiled_by = _import_while_forkable(request["preload"], request["trusted"])
    seconds = perf_counter() - started
    gc.freeze()  # or the first full collection of each launch would copy every page
    control.sendall(Greeting(seconds, spoiled_by).to_line())

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, _MOST_DESCRIPTORS)[1]:
        if os.fork() == 0:
            control.close()
            _fork_launch(*descriptors)
        for each in descriptors:
            os.close(each)
    os._exit(0)


def _import_while_forkable(names: list[str], trusted: bool) -> str:
    """Import the modules in order. Return the first one after which a fork would not work, if there is one."""
    for name in names:
        modules_before = len(sys.modules)
        # The launch meets the same error, if it needs the module, and reports it in its place.
        with contextlib.suppress(Exception):
            pkgutil.resolve_name(name)
        if len(sys.modules) != modules_before and not _forkable(trusted):
            return name
    return ""


def _fork_launch(lifeline: int, log: int, channel: int, *leases: int) -> NoReturn:
    def work() -> NoReturn:
        for lease in leases:  # only the supervisor holds them, until the last descendant is gone
            os.close(lease)
        launch.main(channel)

    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    supervisor.supervise(lifeline, work, [channel])


def _forkable(trusted: bool) -> bool:
    """Whether a fork of this process would work. It inherits neither a CUDA context nor threads."""
    # The driver opens this device when it starts, whichever library started it.
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if descriptor.readlink().name in ("nvidia-uvm", "dxg"):  # the second is WSL's
                return False
    if trusted or _thread_count() == 1:
        return True
    # Libraries that are ready for a fork, such as OpenBLAS, put their threads away at the first one.
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    return _thread_count() == 1


def _thread_count() -> int:
    threads = [(task / "comm").read_text().strip() for task in Path("/proc/self/task").iterdir()]
    return sum(name != "jemalloc_bg_thd" for name in threads)
