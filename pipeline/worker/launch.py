"""One launch: build a workload, then do what the host asks. Each request and answer is a line of JSON."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import functools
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
import traceback
from pathlib import Path
from time import perf_counter, process_time, thread_time
from typing import Any, Callable, NoReturn

from . import frameworks, layout, loaders, own_files, own_metrics, processor, profiling, runtime_knobs
from .clock import Clock, host_loop
from .contract import Context, Unsupported, Workload
from .fingerprint import fingerprint, precision
from .protocol import (
    Answer,
    BuildAnswer,
    ErrorAnswer,
    LoadAnswer,
    PrefetchAnswer,
    ReportAnswer,
    StateAnswer,
    StepsAnswer,
)

_HOST_LOOP_EVERY = 0.1  # seconds between two probes of the host's speed
_ONE_CORE = 1.3  # steps that use less processor time than this many times their wall time run on one core


def main(descriptor: int) -> NoReturn:
    """Answer the host's requests until it closes the channel."""
    try:
        layout.randomize()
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
                answer = ErrorAnswer(_describe(error), unsupported=isinstance(error, Unsupported))
            channel.sendall(answer.to_line())
        frameworks.abandon_compile_workers()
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
        self._is_users = False  # whether the workload is a function of the user's
        self._samples: list[float] = []
        self._host_loops: list[float] = []
        self._next_host_loop = 0.0
        self._processor_seconds = 0.0  # of all its threads, in its steps
        self._wall_seconds = 0.0
        self._output: Any = None
        self._users_step: Any = None

    def load(
        self,
        variables: dict[str, str],
        context: dict[str, Any],
        params: dict[str, Any],
        params_in_env: list[str],
        target: dict[str, Any],
    ) -> LoadAnswer:
        """Import the workload's module."""
        os.environ.update(variables)
        if own_files.SETTINGS in variables:
            sys.audit(own_files.NEW_SETTINGS)
        self._context = Context(**{**context, "scratch": Path(context["scratch"])})
        self._build: Callable[[], Workload]
        if "builtin" in target:
            package = f"{__name__.partition('.')[0]}.workloads"
            builtin = importlib.import_module(f"{package}.catalog").BUILTINS[target["builtin"]]
            module = importlib.import_module(f"{package}.{builtin.module}")
            self._build = lambda: module.build(builtin.resolve(params), self._context)
            return LoadAnswer(parameters=[], defaults={}, takes_any=False)
        function = self._users_function(**target)
        arguments = runtime_knobs.arguments_for(function, params, params_in_env)

        def build() -> Workload:
            self._users_step = function(**arguments)
            return runtime_knobs.apply(params, _wrap(self._users_step, target["function"]), self._context)

        self._build = build
        parameters = inspect.signature(function).parameters.values()
        return LoadAnswer(
            parameters=[each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)],
            defaults=_defaults(function),
            takes_any=any(each.kind is each.VAR_KEYWORD for each in parameters),
        )

    def _users_function(self, file: str, function: str, folders: list[str], late: list[str]) -> Any:
        self._is_users = True
        sys.path[:0] = folders[::-1]
        sys.argv = [file]
        self._set_randomness()
        # Under its own name, so that pickles and spawned processes find it, unless that name is a library's.
        name = Path(file).stem
        spec = own_files.spec_of(f"{name}_workload" if name in sys.modules else name, file)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        assert spec.loader
        spec.loader.exec_module(module)
        for library in late:  # the function would import these: do it now, off the clock and in time to be seeded
            with contextlib.suppress(ImportError, AttributeError):
                pkgutil.resolve_name(library)
        return getattr(module, function)

    def _set_randomness(self) -> None:
        frameworks.seed()
        if self._context.checking and self._is_users:
            frameworks.switch_dropout_off()

    def build(self) -> BuildAnswer:
        """Call the workload's function, which makes its step."""
        self._set_randomness()
        started = perf_counter()
        self._workload = workload = self._build()
        frameworks.device_wait()()
        self._clock = Clock(workload)
        return BuildAnswer(perf_counter() - started, workload.items, workload.flops, workload.devices)

    def steps(self, count: int, outputs: bool = False, same_core: bool = False, memory: bool = False) -> StepsAnswer:
        """Time one block of steps."""
        uses_one_core = self._processor_seconds < _ONE_CORE * self._wall_seconds
        if same_core and uses_one_core:  # work on several cores would collide with its own threads
            _move_to_core(self._context.rank)
        if perf_counter() > self._next_host_loop:
            self._host_loops.append(host_loop())
            self._next_host_loop = perf_counter() + _HOST_LOOP_EVERY
        self._output = None  # or it would count towards this block's memory
        is_first = not self._samples
        cpu_before = processor.seconds_with_descendants() if is_first else 0
        processor_before, thread_before, started = process_time(), thread_time(), perf_counter()
        samples, drain, self._output = self._clock.run(count)
        waited = perf_counter() - started - (thread_time() - thread_before)
        if not is_first:  # That step loads kernels and compiles, which says nothing about the others.
            self._processor_seconds += process_time() - processor_before
            self._wall_seconds += perf_counter() - started
        if inspect.isawaitable(self._output) or inspect.isgenerator(self._output) or inspect.isasyncgen(self._output):
            raise TypeError("the step returned a coroutine or a generator, so timing it would do no work")
        self._samples += samples
        on_host, on_device = (frameworks.host_memory(), frameworks.device_memory()) if memory else (0, 0)
        cpu_seconds = processor.seconds_with_descendants() - cpu_before if is_first else 0
        returned = fingerprint(self._output) if outputs else []
        return StepsAnswer(samples, drain, waited, returned, on_host, on_device, cpu_seconds)

    def prefetched(self) -> PrefetchAnswer:
        """How far ahead its loaders may be. It may be asked at any time after the first step."""
        return PrefetchAnswer(loaders.prefetched_batches())

    @functools.cached_property
    def _times_kernels(self) -> bool:
        return frameworks.times_kernels()

    def state(self) -> StateAnswer:
        """What the steps so far have shown. It may be asked at any time after the first."""
        workload, is_users = self._workload, self._is_users
        return StateAnswer(
            peak_memory=workload.peak_memory() if workload.peak_memory else frameworks.peak_memory(self._context.gpus),
            host_loop=statistics.median(self._host_loops or [host_loop()]),
            compiles=workload.compiles or frameworks.has_compiled(),
            precision=precision(self._output) if is_users and workload.precision == "fp32" else workload.precision,
            has_threads=loaders.has_threads(),
            peak_host_memory=frameworks.peak_host_memory(),
            times_kernels=self._times_kernels,
            has_cuda_graphs=bool(self._context.gpus) and frameworks.has_cuda_graphs(),
            busy_cores=self._processor_seconds / self._wall_seconds if self._wall_seconds else 0,
        )

    def report(self, warmup: int) -> ReportAnswer:
        """The workload's own metrics, once the timed steps are over."""
        readings = self._workload.report(self._samples[warmup:]) if self._workload.report else {}
        is_finite = all(map(math.isfinite, fingerprint(self._output)))  # `step.metrics` may reuse its buffer
        own, problem = own_metrics.collect(self._users_step)
        return ReportAnswer(
            readings={name: (float(value), unit, better) for name, (value, unit, better) in readings.items()},
            finite=is_finite,
            own=own,
            problem=problem,
        )

    def trace(self, count: int, path: str, details: list[str]) -> Answer:
        """Profile that many steps. Every rank takes them, and the first writes the trace."""
        file = Path(path) if self._context.rank == 0 else None
        profiling.profile_steps(lambda: self._clock.run(1), count, file, details)
        return Answer()


def _move_to_core(rank: int) -> None:
    """Move this thread to the rank's core, without pinning it there.

    It stays until the kernel has a reason to move it. Pinned, it would pin the threads it starts.
    """
    allowed = sorted(os.sched_getaffinity(0), reverse=True)
    os.sched_setaffinity(0, [allowed[rank % len(allowed)]])
    os.sched_setaffinity(0, allowed)


def _wrap(step: Any, function: str) -> Workload:
    if not callable(step):
        raise TypeError(f"{function} must return the function to time, but it returned {type(step).__name__}")
    declared = getattr(step, "precision", None)
    return Workload(step, precision=declared if declared in ("tf32", "fp16", "bf16") else "fp32")


def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    """The function's defaults that a suite file could spell."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        with contextlib.suppress(TypeError, ValueError):
            found[name] = json.loads(json.dumps(parameter.default, allow_nan=False))
    return found
