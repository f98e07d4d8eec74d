"""Write a Chrome trace of a few steps, and label one more step with the user's own names for what it runs.

Labels cost host time, and a slower host leaves the device idle. So the steps that a profile's times come from run
with no labels. One further step is labelled, and `formats.traces` uses it only to say where each operator was called.
"""

from __future__ import annotations

import contextlib
import os
import sys
import sysconfig
from collections.abc import Collection
from pathlib import Path
from types import FrameType
from typing import Any, Callable
from urllib.parse import urlencode

from . import frameworks
from .contract import Unsupported

# A label is an annotation in the trace. Its name is this prefix, followed by its fields as in a URL's query.
LABEL_PREFIX = "nightbench?"
LABELLED_STEP = "nightbench: labelled step"

# A hot loop in plain Python would otherwise fill the trace. This many labels take about a second to record.
MOST_LINE_LABELS = 20_000

# What a trace can hold besides times. Each makes the traced steps slower, so none is recorded unless it is asked for.
SHAPES, MEMORY, STACKS = "shapes", "memory", "stacks"

_Tracer = Callable[[FrameType, str, Any], Any]


def profile_steps(step: Callable[[], object], count: int, path: Path | None, details: Collection[str] = ()) -> None:
    """Write a trace of `count` steps to `path`, after one step that absorbs the profiler's own start.

    `details` holds any of SHAPES, MEMORY and STACKS.
    Ranks that keep no trace pass None. They take just as many steps, so that collectives stay matched.
    """
    on_paddle = "paddle" in sys.modules and not frameworks.torch_on_gpu()
    if not on_paddle and "torch" not in sys.modules:
        raise RuntimeError("only workloads on torch or Paddle can be profiled")
    if on_paddle and STACKS in details:
        raise Unsupported("Paddle's profiler cannot record stacks")
    if path is None:
        for _ in range(count + (1 if on_paddle else 2)):
            step()
    elif on_paddle:
        _profile_paddle(step, count, path, details)
    else:
        _profile_torch(step, count, path, details)


def _profile_paddle(step: Callable[[], object], count: int, path: Path, details: Collection[str]) -> None:
    from paddle import profiler

    targets = [profiler.ProfilerTarget.CPU]
    if frameworks.paddle_on_gpu():
        targets.append(profiler.ProfilerTarget.GPU)
    with profiler.Profiler(
        targets=targets,
        scheduler=(1, 1 + count),
        on_trace_ready=lambda done: done.export(str(path), "json"),
        record_shapes=SHAPES in details,
        profile_memory=MEMORY in details,
    ) as recorder:
        for _ in range(1 + count):
            step()
            recorder.step()


def _profile_torch(step: Callable[[], object], count: int, path: Path, details: Collection[str]) -> None:
    from torch import profiler

    activities = [profiler.ProfilerActivity.CPU]
    if frameworks.torch_on_gpu():
        activities.append(profiler.ProfilerActivity.CUDA)
    with profiler.profile(
        activities=activities,
        schedule=profiler.schedule(wait=0, warmup=1, active=count + 1, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(str(path)),
        record_shapes=SHAPES in details,
        profile_memory=MEMORY in details,
        with_stack=STACKS in details,
    ) as recorder:
        for _ in range(1 + count):
            step()
            recorder.step()
        with profiler.record_function(LABELLED_STEP):
            if frameworks.has_compiled():
                step()  # Dynamo would take the labelling code for part of the model, and compile again.
            else:
                _Labeller().run(step)
        recorder.step()


class _Labeller:
    """Puts an annotation around each call of a torch module, and around each line of the user's own code.

    It follows the step as a debugger does, with `sys.settrace`. Module hooks would be simpler, but torch leaves some
    of its fast paths when a module has one, so other kernels would run.
    """

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._module_call = self._torch.nn.Module._call_impl.__code__
        self._paths: dict[int, tuple[str, Any]] = {}  # by id; holding the module keeps its id from being reused
        self._own_files: dict[str, str | None] = {}
        self._lines_left = MOST_LINE_LABELS

    def run(self, step: Callable[[], object]) -> None:
        previous = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            step()
        finally:
            sys.settrace(previous)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> _Tracer | None:
        if frame.f_code is self._module_call:
            return self._follow_module(frame)
        name = frame.f_code.co_filename
        if name not in self._own_files:
            self._own_files[name] = _own_file(name)
        file = self._own_files[name]
        return self._follow_lines(file) if file and self._lines_left else None

    def _follow_module(self, frame: FrameType) -> _Tracer:
        call = frame.f_locals
        inputs = [*call.get("args", ()), *call.get("kwargs", {}).values()]
        label = contextlib.ExitStack()
        label.enter_context(self._label(module=self._path_of(call["self"]), shape=self._shape_of(inputs)))
        frame.f_trace_lines = False

        def on_event(frame: FrameType, event: str, argument: Any) -> _Tracer:
            if event == "return":  # This comes after an exception too.
                label.close()
            return on_event

        return on_event

    def _follow_lines(self, file: str) -> _Tracer:
        label = contextlib.ExitStack()

        def on_event(frame: FrameType, event: str, argument: Any) -> _Tracer:
            if event in ("line", "return"):
                label.close()
            if event == "line" and self._lines_left:
                self._lines_left -= 1
                source, function = f"{file}:{frame.f_lineno}", f"{file}:{frame.f_code.co_name}"
                label.enter_context(self._label(source=source, function=function))
            elif event == "line":
                frame.f_trace_lines = False
            return on_event

        return on_event

    def _label(self, **fields: str) -> Any:
        # The profiler does not escape the names that it writes, so they must hold no quote or backslash.
        text = urlencode(fields, safe="/:", errors="replace")
        return self._torch.profiler.record_function(LABEL_PREFIX + text)

    def _path_of(self, module: Any) -> str:
        """Its path from the outermost module that was called, which itself goes by the name of its class."""
        if id(module) not in self._paths:
            root = type(module).__name__
            for path, each in module.named_modules():
                if path[:1].isdigit():  # A bare index, as in a Sequential, would mean nothing to a reader.
                    path = f"{root}.{path}"
                self._paths.setdefault(id(each), (path or root, each))
        return self._paths[id(module)][0]

    def _shape_of(self, inputs: list[Any]) -> str:
        for each in inputs:
            if isinstance(each, self._torch.Tensor) and not each.is_nested:
                return "x".join(map(str, each.shape))
        return ""


def _own_file(name: str) -> str | None:
    """The short name of a file of the user's own. None for Python's files, installed packages and nightbench's."""
    path = Path(name).absolute()
    foreign = (Path(sysconfig.get_path("stdlib")), Path(os.__file__).parent, Path(__file__).parents[1])
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    if name.startswith("<") or installed or any(map(path.is_relative_to, foreign)):
        return None
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else path.name
