"""One launch: build a workload, then do what the host asks. Each request and answer is a line of JSON."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import importlib
import importlib.util
import inspect
import json
import math
import os
import pkgutil
import signal
import socket
import statistics
import sys
import threading
import traceback
from pathlib import Path
from time import perf_counter, process_time
from typing import Any, Callable, NoReturn

from . import frameworks
from .clock import Clock, host_loop
from .contract import Context, Unsupported, Workload
from .fingerprint import fingerprint, precision
from .sources import OwnModules

Answer = dict[str, Any]


def main(descriptor: int) -> NoReturn:
    try:
        faulthandler.enable()
        faulthandler.register(signal.SIGTERM, chain=True)  # the log of a time-out shows where it hung
        os.set_inheritable(descriptor, False)
        channel, launch, pid = socket.socket(fileno=descriptor), LaunchHandler(), os.getpid()
        for line in channel.makefile("rb"):
            request = json.loads(line)
            try:
                answer = getattr(launch, request.pop("do"))(**request)
            except BaseException as error:
                if os.getpid() != pid:  # a fork of the workload's own, on its way out
                    break
                traceback.print_exc()
                answer = {"error": _describe(error), "unsupported": isinstance(error, Unsupported)}
            channel.sendall(json.dumps(answer).encode() + b"\n")
        atexit._run_exitfuncs()
        sys.stdout.flush()
    finally:
        os._exit(0)  # unloading a framework takes longer than a launch


def _describe(error: BaseException) -> str:
    if isinstance(error, Unsupported):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class LaunchHandler:
    """Each public method is a request. They come in the order below."""

    def __init__(self) -> None:
        self._modules = OwnModules([])
        self._samples: list[float] = []
        self._loops: list[float] = []
        self._next_loop = 0.0
        self._busy = self._elapsed = 0.0  # in its steps: seconds of all its threads, and of the clock
        self._output: Any = None

    def load(self, variables: dict[str, str], context: dict[str, Any], params: Answer, target: Answer) -> Answer:
        os.environ.update(variables)
        self._context = Context(**{**context, "scratch": Path(context["scratch"])})
        self._build: Callable[[], Workload]
        if "builtin" in target:
            package = f"{__name__.partition('.')[0]}.workloads"
            builtin = importlib.import_module(f"{package}.catalog").BUILTINS[target["builtin"]]
            module = importlib.import_module(f"{package}.{builtin.module}")
            self._build = lambda: module.build(builtin.resolve(params), self._context)
            return {"defaults": {}}
        function = self._users_function(**target)
        self._build = lambda: _wrap(function(**params), target["function"])
        return {"defaults": _defaults(function), "sources": self._modules.seen}

    def _users_function(self, file: str, function: str, folders: list[str], old: Answer, late: list[str]) -> Any:
        self._modules = OwnModules(folders, old).__enter__()
        sys.path[:0] = folders[::-1]
        sys.argv = [file]
        self._set_randomness()
        # Under its own name, so that pickles and spawned processes find it, unless that name is a library's.
        name = Path(file).stem
        spec = self._modules.spec(f"{name}_workload" if name in sys.modules else name, Path(file))
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        assert spec.loader
        spec.loader.exec_module(module)
        for library in late:  # the function would import these: do it now, off the clock and in time to be seeded
            with contextlib.suppress(ImportError, AttributeError):
                pkgutil.resolve_name(library)
        return getattr(module, function)

    def _set_randomness(self) -> None:
        frameworks.seed()
        if self._context.checking and self._modules.folders:
            frameworks.switch_dropout_off()

    def build(self) -> Answer:
        self._set_randomness()
        started = perf_counter()
        self._workload = self._build()
        frameworks.device_wait()()
        self._clock = Clock(self._workload)
        return {
            "seconds": perf_counter() - started,
            "items": self._workload.items,
            "flops": self._workload.flops,
            "devices": self._workload.devices,
        }

    def steps(self, count: int, outputs: bool = False, same_core: bool = False) -> Answer:
        if same_core and self._busy < 1.3 * self._elapsed:  # work on several cores would collide with its own threads
            _move_to_core(self._context.rank)
        if perf_counter() > self._next_loop:
            self._loops.append(host_loop())
            self._next_loop = perf_counter() + 0.1
        self._output = None
        busy, started = process_time(), perf_counter()
        samples, drain, self._output = self._clock.run(count)
        self._busy += process_time() - busy
        self._elapsed += perf_counter() - started
        if inspect.iscoroutine(self._output) or inspect.isgenerator(self._output) or inspect.isasyncgen(self._output):
            raise TypeError("the step returned a coroutine or a generator, so timing it would do no work")
        self._samples += samples
        answer: Answer = {"samples": samples, "drain": drain}
        if outputs:
            answer["outputs"] = fingerprint(self._output)
        return answer

    def state(self) -> Answer:
        declared = self._workload.precision
        return {
            "peak_memory": self._workload.peak_memory()
            if self._workload.peak_memory
            else frameworks.peak_memory(self._context.gpus),
            "host_loop": statistics.median(self._loops or [host_loop()]),
            "compiles": self._workload.compiles or frameworks.has_compiled(),
            "precision": precision(self._output) if declared == "fp32" and self._modules.folders else declared,
            "background": threading.active_count() > 1,
            "sources": self._modules.seen,
        }

    def report(self, warmup: int) -> Answer:
        readings = self._workload.report(self._samples[warmup:]) if self._workload.report else {}
        return {
            "readings": {name: [float(value), unit, better] for name, (value, unit, better) in readings.items()},
            "finite": all(map(math.isfinite, fingerprint(self._output))),
        }

    def trace(self, count: int, path: str) -> Answer:
        def step() -> None:
            self._clock.run(1)

        if self._context.rank == 0:
            frameworks.write_trace(step, count, Path(path))
        else:
            for _ in range(1 + count):
                step()
        return {}


def _move_to_core(rank: int) -> None:
    """The thread stays there until the kernel has a reason to move it. Pinned, it would pin the threads it starts."""
    allowed = sorted(os.sched_getaffinity(0), reverse=True)
    os.sched_setaffinity(0, [allowed[rank % len(allowed)]])
    os.sched_setaffinity(0, allowed)


def _wrap(step: Any, function: str) -> Workload:
    if not callable(step):
        raise TypeError(f"{function} must return the function to time, but it returned {type(step).__name__}")
    declared = getattr(step, "precision", None)
    return Workload(step, precision=declared if declared in ("tf32", "fp16", "bf16") else "fp32")


def _defaults(function: Callable[..., Any]) -> Answer:
    """Those that a suite file could spell."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        with contextlib.suppress(TypeError, ValueError):
            found[name] = json.loads(json.dumps(parameter.default, allow_nan=False))
    return found
