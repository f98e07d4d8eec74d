"""One rank on another node than the host's. Its requests come on standard input, and its answers go to the output."""

from __future__ import annotations

import os
import select
import socket
import sys
from typing import NoReturn

from . import launch

_CHUNK = 2**16


def serve() -> NoReturn:
    """Run the launch in a child, so that nothing it prints can mix with its answers. Exit as it does."""
    ours, theirs = socket.socketpair()
    child = os.fork()
    if child == 0:
        ours.close()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        launch.main(theirs.detach())
    theirs.close()
    with ours:
        _relay(ours)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    sys.exit(128 - status if status < 0 else status)


def _relay(channel: socket.socket) -> None:
    """Copy both ways until either end closes."""
    while True:
        if channel in select.select([sys.stdin, channel], [], [])[0]:
            chunk = channel.recv(_CHUNK)
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
        else:
            chunk = os.read(sys.stdin.fileno(), _CHUNK)
            channel.sendall(chunk)
        if not chunk:
            return
