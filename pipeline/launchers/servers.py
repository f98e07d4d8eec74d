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
from typing import Any, Self, TypeVar

from pipeline import worker
from pipeline.containers.base import Container
from pipeline.faults import Fault, FaultKind
from pipeline.launchers.container import spawn
from pipeline.processes.process import Process, readable
from pipeline.time_limit import TimeLimit
from pipeline.worker.protocol import Answer, ErrorAnswer, Greeting

log = logging.getLogger(__name__)

MOST_IDLE = 3  # for each set of cores: a server holds up to a gigabyte
SLOW_IMPORT = 0.3  # seconds; a server whose imports took less is not kept

AnswerType = TypeVar("AnswerType", bound=Answer)


@dataclass(frozen=True)
class Worker:
    """A process that answers each line of JSON with another."""

    process: Process
    channel: socket.socket

    def send(self, request: Mapping[str, Any]) -> None:
        if self.channel.fileno() < 0:
            raise self.process.death()
        with contextlib.suppress(ConnectionError):  # `receive` finds this too, with its cause
            self.channel.sendall(json.dumps(request).encode() + b"\n")

    def receive(self) -> bytes:
        """The next part of an answer. It is a Fault if the worker has ended."""
        with contextlib.suppress(ConnectionError):
            if chunk := self.channel.recv(2**20):
                return chunk
        raise self.process.death()

    def parse(self, line: bytes | bytearray, answer_type: type[AnswerType]) -> AnswerType:
        """The answer in a line. It is a Fault if the worker reports an error."""
        fields = json.loads(line)
        if "error" not in fields:
            return answer_type(**fields)
        failed = ErrorAnswer(**fields)
        reason = self.process.mask(failed.error)
        raise Fault(reason, FaultKind.UNSUPPORTED) if failed.unsupported else Fault.crash(reason)

    def close(self, grace: float = 0) -> None:
        """Give it `grace` seconds to end by itself, and then stop it."""
        self.channel.close()
        self.process.ends_within(grace)
        self.process.stop()


def ask(
    workers: Sequence[Worker], requests: Sequence[Mapping[str, Any]], answer_type: type[AnswerType], limit: TimeLimit
) -> list[AnswerType]:
    """Send each worker its request, and return their answers.

    The first to fail raises a Fault at once, as the other ranks may be waiting for it for ever.
    """
    for each, request in zip(workers, requests, strict=True):
        each.send(request)
    received = {each.channel: bytearray() for each in workers}
    waiting = {each.channel: each for each in workers}
    answers = {}
    while waiting:
        ready = readable(list(waiting), limit.left)
        if not ready:
            limit.check()
        for channel in ready:
            received[channel] += waiting[channel].receive()
            if received[channel].endswith(b"\n"):
                answers[channel] = waiting.pop(channel).parse(received[channel], answer_type)
    return [answers[each.channel] for each in workers]


@dataclass(frozen=True)
class Recipe:
    """All that is fixed once a framework is imported."""

    python: Path
    variables: tuple[tuple[str, str], ...]
    cwd: Path
    cores: tuple[int, ...]
    preload: tuple[str, ...] = ()  # with none, every library is left to the launch
    trusted: bool = False  # the preloaded modules are known to survive a fork
    container: Container | None = None

    @classmethod
    def of(cls, python: Path, variables: Mapping[str, str], cwd: Path, cores: tuple[int, ...], **imports: Any) -> Self:
        """A recipe is the key of its server, so its variables are kept in a form that can be hashed."""
        return cls(python, tuple(sorted(variables.items())), cwd, cores, **imports)


class Server:
    """One fork server. Call `wait_for_imports` before anything else."""

    greeting: Greeting

    def __init__(self, recipe: Recipe, limit: TimeLimit) -> None:
        self.recipe = recipe
        self._greeted = False
        ours, theirs = socket.socketpair()
        with theirs:
            process = spawn(
                recipe.container,
                [recipe.python, Path(worker.__file__).resolve().with_name("__main__.py"), str(theirs.fileno())],
                variables=dict(recipe.variables),
                limit=limit,
                cwd=recipe.cwd,
                cores=recipe.cores,
                inherits=[theirs.fileno()],
            )
        self.worker = Worker(process, ours)
        self._import_lock = threading.Lock()

    def wait_for_imports(self, limit: TimeLimit) -> None:
        """A server that fails its imports, or cannot fork after them, is ended."""
        request = {key: getattr(self.recipe, key) for key in ("preload", "trusted")}
        with self._import_lock:
            try:
                if not self._greeted:
                    [self.greeting] = ask([self.worker], [request], Greeting, limit)
                    self._greeted = True
            finally:
                if not self._greeted or self.greeting.spoiled_by:
                    self.close()

    @property
    def worth_keeping(self) -> bool:
        return self.greeting.import_seconds > SLOW_IMPORT

    def release(self) -> None:
        """Say that its launches are over. It ends unless a new one would be slow to start."""
        if not self.worth_keeping:
            self.close()

    def close(self) -> None:
        """Its launches end with it. The next one gets a new server."""
        self.worker.close()

    def fork(self, leases: Sequence[int]) -> Worker:
        """Fork one rank of a launch. Its supervisor keeps the descriptors in `leases` open to the end."""
        process = Process(dict(self.recipe.variables))
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(self.worker.channel, [b"+"], [*process.supervisors_ends, theirs.fileno(), *leases])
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
        self._shortened: dict[Recipe, Recipe] = {}  # without the imports that a fork does not survive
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
        """A server for the recipe, with its imports done: one that is running, or else a new one."""
        while recipe in self._shortened:
            recipe = self._shortened[recipe]
        with self._lock:
            if self.closed.is_set():
                raise Fault("cancelled", FaultKind.CANCELLED)
            server = self._servers.pop(recipe, None)
            if server is None or server.worker.process.ends_within(0):
                server = Server(recipe, limit)
            on_same_cores = [each for each in self._servers if each.cores == recipe.cores]
            for least_recent in on_same_cores[:-MOST_IDLE]:
                self._servers.pop(least_recent).close()
            self._servers[recipe] = server
        server.wait_for_imports(limit)
        if not (culprit := server.greeting.spoiled_by):
            return server
        log.info("importing %s starts threads or CUDA, so each launch that needs it imports it anew", culprit)
        self._shortened[recipe] = replace(recipe, preload=recipe.preload[: recipe.preload.index(culprit)])
        return self.get(recipe, limit)
