"""Decode a Chrome trace from PyTorch's or Paddle's profiler, and sort its events by their role."""

import codecs
import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from pipeline.errors import InputError
from pipeline.worker.profiling import LABEL_PREFIX, LABELLED_STEP

MOST_BYTES = 2 * 2**30

# The categories of today's PyTorch, of its first Kineto releases, and of Paddle.
KERNELS = {"kernel", "Kernel"}
COPIES = {"gpu_memcpy", "gpu_memset", "Memcpy", "Memset"}
LAUNCHES = {"cuda_runtime", "cuda_driver", "Runtime", "CudaRuntime"}
OPERATORS = {"cpu_op", "Operator", "Communication"}
PADDLE_PHASES = {"Dataloader", "Forward", "Backward", "Optimization"}

MODULE_FRAME_PREFIX = "nn.Module: "  # With `with_stack=True`, PyTorch names the call of a module like this.

_STEP_NAME = re.compile(r"Profiler?Step#\d")
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 2**24
_FRAME_NAME = re.compile(
    rb'("cat":\s*"python_function",\s*"name":\s*")(?!nn\.Module: \w+").{0,4096}?(",\s*"pid":)', re.DOTALL
)


Id = int | float | str | None  # Profilers write numbers or names.


class Arguments(msgspec.Struct, gc=False, frozen=True):
    correlation: Id = None
    paddle_correlation: Id = msgspec.field(default=None, name="correlation id")
    device: Any = None
    # Autograd gives a backward operator the number of its forward operator, and the thread that it ran on.
    sequence_number: Any = msgspec.field(default=None, name="Sequence number")
    forward_thread: Any = msgspec.field(default=None, name="Fwd thread id")


class Event(msgspec.Struct, gc=False):
    """Only these keys are ever built, which is what makes a large trace cheap. Times are in microseconds."""

    ph: str = ""  # "X" for an event that has a duration
    cat: str = ""
    name: str = ""
    pid: Id = None
    tid: Id = None
    ts: float = 0
    dur: float = 0
    args: Arguments | None = None

    @property
    def end(self) -> float:
        return self.ts + self.dur

    @property
    def correlation(self) -> Id:
        """The id that a kernel or a copy shares with the host's call that launched it."""
        return (self.args.correlation or self.args.paddle_correlation) if self.args else None


class _TraceFile(msgspec.Struct, rename="camel"):
    trace_events: list[Event]
    device_properties: list[dict[str, Any]] = []
    compute_properties: list[dict[str, Any]] = []  # the older name


@dataclass
class Trace:
    """The events of a trace that a profile is made from."""

    cards: list[dict[str, Any]]
    steps: list[Event] = field(default_factory=list)
    device_work: list[Event] = field(default_factory=list)  # kernels and copies
    launches: list[Event] = field(default_factory=list)  # the host's calls to the device's runtime
    operators: list[Event] = field(default_factory=list)
    annotations: list[Event] = field(default_factory=list)
    labels: list[Event] = field(default_factory=list)  # of modules and of source lines
    labelled_step: Event | None = None  # see `worker.profiling`


def load(path: Path) -> Trace:
    """Read a trace, gzipped or not. Raises InputError with the cause if it is none."""
    try:
        decoded = _decode(_read_bytes(path))
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path}: this is not a whole Chrome trace: {error}") from None
    return _sort_by_role(decoded if isinstance(decoded, _TraceFile) else _TraceFile(decoded))


def with_parents(events: list[Event]) -> Iterator[tuple[Event, Event | None]]:
    """Yield the events in order of time, each with the one that encloses it on its thread. A launch encloses none."""
    stacks: dict[tuple[Id, Id], list[Event]] = defaultdict(list)
    for event in sorted(events, key=lambda event: (event.ts, -event.dur)):
        stack = stacks[event.pid, event.tid]
        # An event is placed by its middle, because some profilers round the start and not the duration.
        middle = event.ts + event.dur / 2
        while stack and stack[-1].end <= middle:
            stack.pop()
        yield event, stack[-1] if stack else None
        if event.cat not in LAUNCHES:
            stack.append(event)


def _read_bytes(path: Path) -> memoryview:
    data = bytearray()
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
        while chunk := stream.read(_CHUNK_BYTES):
            data += chunk
            if max(len(data), path.stat().st_size) > MOST_BYTES:
                raise InputError(f"{path}: a trace may hold {MOST_BYTES // 2**30} GiB at most; profile fewer steps")
    start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    return memoryview(data)[start:]


def _decode(text: memoryview) -> _TraceFile | list[Event]:
    decoder = msgspec.json.Decoder(_TraceFile | list[Event], strict=False)
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # With `with_stack=True`, PyTorch writes the names of Python frames unescaped, which can break the JSON.
        # A profile does not use those names, so they are left out.
        return decoder.decode(_FRAME_NAME.sub(rb"\1\2", text.tobytes()))


def _sort_by_role(file: _TraceFile) -> Trace:
    trace = Trace(cards=file.device_properties or file.compute_properties)
    for event in file.trace_events:
        if event.ph != "X" or not event.dur >= 0:
            continue
        category = event.cat
        # Older PyTorch files its annotations as operators.
        if category in OPERATORS and "#" not in event.name:
            trace.operators.append(event)
        elif category in LAUNCHES:
            trace.launches.append(event)
        elif category in KERNELS or category in COPIES:
            trace.device_work.append(event)
        elif category == "ProfileStep":
            trace.steps.append(event)
        elif category == "python_function" and event.name.startswith(MODULE_FRAME_PREFIX):
            trace.labels.append(event)
        elif category == "user_annotation" or category in OPERATORS or category in PADDLE_PHASES:
            _add_annotation(trace, event)
    # Several ranks may each mark the same step.
    trace.steps = [step for step in trace.steps if step.pid == trace.steps[0].pid]
    return trace


def _add_annotation(trace: Trace, event: Event) -> None:
    if _STEP_NAME.match(event.name):
        trace.steps.append(event)
    elif event.name == LABELLED_STEP:
        trace.labelled_step = event
    elif event.name.startswith(LABEL_PREFIX):
        trace.labels.append(event)
    else:
        trace.annotations.append(event)
