"""Fork servers: interpreters that have imported a framework, so that a launch need not.

A server's launches inherit its random layout in memory, and that has a speed of its own: mostly within 1%, now and
then 18% slower. They cannot see this in each other, so a server is kept only where it saves real time.
"""

import contextlib
import json
import logging
import socket
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pipeline import worker
from pipeline.faults import Fault, FaultKind
from pipeline.processes.process import Process, readable
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

MOST_IDLE = 3  # for each set of cores: a server holds up to a gigabyte
SLOW_IMPORT = 0.3  # seconds


@dataclass(frozen=True)
class Worker:
    """A process that answers each line of JSON with another."""

    process: Process
    channel: socket.socket

    def close(self, patience: float = 0) -> None:
        self.channel.close()
        self.process.ends_within(patience)
        self.process.stop()


def ask(workers: Sequence[Worker], requests: Sequence[Mapping[str, Any]], limit: TimeLimit) -> list[dict[str, Any]]:
    """Each worker's answer. The first to fail is the Fault, without waiting for the ranks that it leaves hanging."""
    for each, request in zip(workers, requests, strict=True):
        if each.channel.fileno() < 0:
            raise each.process.death()
        with contextlib.suppress(ConnectionError):  # found below, with its cause
            each.channel.sendall(json.dumps(request).encode() + b"\n")
    received = {each.channel: bytearray() for each in workers}
    waiting = {each.channel: each.process for each in workers}
    answers = {}
    while waiting:
        if not (ready := readable(list(waiting), limit.left)):
            limit.check()
        for channel in ready:
            chunk = b""
            with contextlib.suppress(ConnectionError):
                chunk = channel.recv(2**20)
            if not chunk:
                raise waiting[channel].death()
            received[channel] += chunk
            if chunk.endswith(b"\n"):
                process = waiting.pop(channel)
                answer = answers[channel] = json.loads(received[channel])
                if "error" in answer:
                    reason = process.mask(answer["error"])
                    raise Fault(reason, FaultKind.UNSUPPORTED) if answer["unsupported"] else Fault.crash(reason)
    return [answers[each.channel] for each in workers]


@dataclass(frozen=True)
class Recipe:
    """All that is fixed once a framework is imported."""

    python: Path
    variables: tuple[tuple[str, str], ...]
    cwd: Path
    cores: tuple[int, ...]
    folders: tuple[str, ...] = ()  # of the user's own modules
    preload: tuple[str, ...] = ()  # with none, every library is left to the launch
    trusted: bool = False  # the preloaded modules are known to survive a fork


class Server:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.about: dict[str, Any] = {}
        ours, theirs = socket.socketpair()
        with theirs:
            process = Process.spawn(
                [recipe.python, Path(worker.__file__).with_name("__main__.py"), str(theirs.fileno())],
                variables=dict(recipe.variables),
                cwd=recipe.cwd,
                cores=recipe.cores,
                inherits=[theirs.fileno()],
            )
        self.worker = Worker(process, ours)
        self._greeting = threading.Lock()

    def greet(self, limit: TimeLimit) -> None:
        """Wait for its imports. One that fails them, or cannot fork after them, is ended."""
        request = {key: getattr(self.recipe, key) for key in ("folders", "preload", "trusted")}
        with self._greeting:
            try:
                self.about = self.about or ask([self.worker], [request], limit)[0]
            finally:
                if not self.about.get("forkable"):
                    self.close()

    @property
    def worth_keeping(self) -> bool:
        return bool(self.about["import_seconds"] > SLOW_IMPORT)

    def release(self) -> None:
        """Once its launches are over."""
        if not self.worth_keeping:
            self.close()

    def close(self) -> None:
        """Its launches end with it. The next one gets a new server."""
        self.worker.close()

    def fork(self, leases: Sequence[int]) -> Worker:
        process = Process(dict(self.recipe.variables))
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(self.worker.channel, [b"+"], [*process.keepers_ends, theirs.fileno(), *leases])
        process.handed_over()
        forked = Worker(process, ours)
        if process.pid is None:
            forked.close()
            raise self.worker.process.death()
        return forked


class Servers:
    """The servers of one task. Threads may share it."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._servers: dict[Recipe, Server] = {}  # the last used is last
        self._unforkable: set[Recipe] = set()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Launches end with their server, so this also interrupts whoever waits for one."""
        with self._lock:
            self.closed.set()
            servers = list(self._servers.values())
        for server in servers:
            server.worker.process.ask_to_stop()
        for server in servers:
            server.close()

    def get(self, recipe: Recipe, limit: TimeLimit) -> Server:
        if recipe in self._unforkable:
            recipe = replace(recipe, preload=())
        with self._lock:
            if self.closed.is_set():
                raise Fault("cancelled", FaultKind.CANCELLED)
            server = self._servers.pop(recipe, None)
            if server is None or server.worker.process.ends_within(0):
                server = Server(recipe)
            for old in [each for each in self._servers if each.cores == recipe.cores][:-MOST_IDLE]:
                self._servers.pop(old).close()
            self._servers[recipe] = server
        server.greet(limit)
        if server.about["forkable"]:
            return server
        log.info("importing %s starts threads or CUDA, so each launch imports anew", recipe.preload[0])
        self._unforkable.add(recipe)
        return self.get(recipe, limit)
