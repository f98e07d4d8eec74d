"""Reduce a Chrome trace from PyTorch's or Paddle's profiler to where one step's time goes."""

import codecs
import gzip
import re
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from pipeline.errors import InputError
from pipeline.results import Profile, ProfileRow

MOST_BYTES = 2 * 2**30

# The categories of today's PyTorch, of its first Kineto releases, and of Paddle.
_KERNELS = {"kernel", "Kernel"}
_COPIES = {"gpu_memcpy", "gpu_memset", "Memcpy", "Memset"}
_LAUNCHES = {"cuda_runtime", "cuda_driver", "Runtime", "CudaRuntime"}
_OPERATORS = {"cpu_op", "Operator", "Communication"}
_PHASES = {"user_annotation", "Dataloader", "Forward", "Backward", "Optimization"}
_STEP = re.compile(r"Profiler?Step#\d")
_COLLECTIVE = re.compile(r"nccl|rccl|gloo|c10d::|cross_device_reduce|all_?(reduce|gather)|reduce_?scatter", re.I)
_CLUTTER = re.compile(r"\[[\d.]+ [mun]?s\]$|^void |at::native::|\(anonymous namespace\)::| at 0x[0-9a-f]+")
_QUEUED_US = 1000  # a kernel that starts this long after its launch was waiting behind other work

_Span = tuple[float, float]


class _Args(msgspec.Struct, gc=False, frozen=True):
    correlation: Any = None
    paddle_correlation: Any = msgspec.field(default=None, name="correlation id")
    device: Any = None


class _Event(msgspec.Struct, gc=False):
    """Only these keys are ever built, which is what makes a large trace cheap. Times are in microseconds."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: Any = None
    tid: Any = None
    ts: float = 0
    dur: float = 0
    args: _Args | None = None

    @property
    def end(self) -> float:
        return self.ts + self.dur

    @property
    def correlation(self) -> str:
        return str(self.args.correlation or self.args.paddle_correlation or "") if self.args else ""


class _Trace(msgspec.Struct, rename="camel"):
    trace_events: list[_Event]
    device_properties: list[dict[str, Any]] = []
    compute_properties: list[dict[str, Any]] = []


class _Table:
    def __init__(self) -> None:
        self._totals: dict[tuple[Any, str, str, str], list[float]] = defaultdict(lambda: [0, 0])
        self.tidy = cache(lambda name: _CLUTTER.sub("", name).removesuffix(" dygraph")[:200])

    def add(self, kind: str, name: str, operator: str, phase: str, micros: float) -> None:
        total = self._totals[kind, self.tidy(name), self.tidy(operator), phase]
        total[0] += 1
        total[1] += micros

    def rows(self, steps: int) -> list[ProfileRow]:
        return [
            ProfileRow(kind=kind, name=name, operator=operator, phase=phase, calls=calls / steps, ms=us / 1e3 / steps)
            for (kind, name, operator, phase), (calls, us) in sorted(self._totals.items(), key=lambda row: -row[1][1])
        ]


def read_trace(path: Path) -> Profile:
    """With work on a device, the rows are its kernels, copies and gaps; else the host's operators and gaps."""
    trace = _decode(path)
    steps, device, launches, operators, annotations = _sort_out(trace.trace_events)
    if not device and not operators:
        raise InputError(f"{path}: this trace holds no kernels or operators from PyTorch's or Paddle's profiler")
    launch_of = {launch.correlation: launch for launch in launches if launch.correlation}
    table = _Table()
    phases = _Phases(annotations, table)

    # A profiler that is stepped at the end of a loop leaves a last step with nothing in it.
    starts = sorted(event.ts for event in operators + [launch_of.get(each.correlation, each) for each in device])
    steps = [step for step in steps if bisect_right(starts, step.end) > bisect_right(starts, step.ts - 1e-3)]
    extent = steps or operators + launches + device
    start, end = min(event.ts for event in extent), max(event.end for event in extent)

    # The device runs behind the host, so work belongs to the step that launched it.
    device.sort(key=lambda event: event.ts)
    first = next((event.ts for event in device if event.correlation in launch_of), start) if steps else start
    device = [each for each in device if each.ts >= first and start <= launch_of.get(each.correlation, each).ts <= end]
    if device:
        if device[0].ts - launch_of.get(device[0].correlation, device[0]).end > _QUEUED_US:
            start = device[0].ts
        end = max(end, max(event.end for event in device))
        _add_device_work(table, device, launch_of, operators, phases)
    else:
        operators = [event for event in operators if start <= event.ts <= end]
        _add_operators(table, operators, phases)

    idle = 0.0
    for gap in _gaps(device or operators, start, end):
        idle += gap[1] - gap[0]
        for phase, micros in phases.across(gap):
            table.add("idle", "device idle" if device else "outside operators", "", phase, micros)
    count = len(steps) or 1
    return Profile(
        hardware=_hardware(trace, device),
        steps=count,
        step_ms=(end - start) / 1e3 / count,
        busy_ms=(end - start - idle) / 1e3 / count if device else 0,
        rows=table.rows(count),
    )


def _decode(path: Path) -> _Trace:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            data = bytearray()
            while chunk := stream.read(2**24):
                data += chunk
                if max(len(data), path.stat().st_size) > MOST_BYTES:
                    raise InputError(f"{path}: a trace may hold {MOST_BYTES // 2**30} GiB at most; profile fewer steps")
        text = memoryview(data)[len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8) :]
        found = msgspec.json.decode(text, type=_Trace | list[_Event], strict=False)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path}: this is not a whole Chrome trace: {error}") from None
    return found if isinstance(found, _Trace) else _Trace(found)


def _sort_out(events: list[_Event]) -> list[list[_Event]]:
    steps, device, launches, operators, annotations = piles = [[], [], [], [], []]  # type: ignore[var-annotated]
    pile_of = {
        category: pile
        for pile, categories in zip(piles[1:], (_KERNELS | _COPIES, _LAUNCHES, _OPERATORS, _PHASES), strict=True)
        for category in categories
    } | {"ProfileStep": steps}
    for event in events:
        if event.ph == "X" and event.dur >= 0 and (pile := pile_of.get(event.cat)) is not None:
            if pile is operators and "#" in event.name:  # older PyTorch files its annotations as operators
                pile = annotations
            (steps if pile is annotations and _STEP.match(event.name) else pile).append(event)
    # Several ranks or threads may each mark the same step.
    return [[step for step in steps if step.pid == steps[0].pid], device, launches, operators, annotations]


class _Phases:
    """What the host was doing at each moment: the innermost annotation, on any thread."""

    def __init__(self, annotations: list[_Event], table: _Table) -> None:
        self._starts, self._names = [-float("inf")], [""]
        edges = sorted({edge for event in annotations for edge in (event.ts, event.end)})
        waiting, open_ = sorted(annotations, key=lambda event: (-event.ts, event.dur)), []
        for edge in edges:
            while waiting and waiting[-1].ts <= edge:
                open_.append(waiting.pop())
            while open_ and open_[-1].end <= edge:
                open_.pop()
            # Paddle names each layer, and says the phase in the category.
            name = open_ and (open_[-1].cat if open_[-1].cat in _PHASES - {"user_annotation"} else open_[-1].name)
            self._starts.append(edge)
            self._names.append(table.tidy(name or ""))

    def at(self, moment: float) -> str:
        return self._names[bisect_right(self._starts, moment) - 1]

    def across(self, span: _Span) -> Iterator[tuple[str, float]]:
        start, end = span
        index = bisect_right(self._starts, start)
        while index < len(self._starts) and self._starts[index] < end:
            yield self._names[index - 1], self._starts[index] - start
            start, index = self._starts[index], index + 1
        yield self._names[index - 1], end - start


def _add_device_work(
    table: _Table, device: list[_Event], launch_of: dict[str, _Event], operators: list[_Event], phases: _Phases
) -> None:
    launched = {event.correlation for event in device} & launch_of.keys()
    nested = _nest(operators + [launch_of[correlation] for correlation in launched])
    operator_of = {event.correlation: parent.name for event, parent in nested if parent and event.cat in _LAUNCHES}
    is_collective = cache(lambda name: bool(_COLLECTIVE.search(name[:120])))
    for event in device:
        correlation = event.correlation
        kind = "copy" if event.cat in _COPIES else "communication" if is_collective(event.name) else "kernel"
        phase = phases.at(launch_of.get(correlation, event).ts)
        table.add(kind, event.name, operator_of.get(correlation, ""), phase, event.dur)


def _add_operators(table: _Table, operators: list[_Event], phases: _Phases) -> None:
    """Each with its own time, less that of the operators which it calls."""
    inner: dict[int, float] = defaultdict(float)
    for event, parent in _nest(operators):
        inner[id(parent)] += event.dur
    is_collective = cache(lambda name: bool(_COLLECTIVE.search(name)))
    for event in operators:
        kind = "communication" if event.cat == "Communication" or is_collective(event.name) else "operator"
        table.add(kind, event.name, event.name, phases.at(event.ts), max(0, event.dur - inner.get(id(event), 0)))


def _nest(events: list[_Event]) -> Iterator[tuple[_Event, _Event | None]]:
    """Each event with the operator that encloses it on its thread."""
    stacks: dict[str, list[_Event]] = defaultdict(list)
    for event in sorted(events, key=lambda event: (event.ts, -event.dur)):
        stack = stacks[f"{event.pid} {event.tid}"]
        # By its middle, because some profilers round the start and not the duration.
        while stack and stack[-1].end <= event.ts + event.dur / 2:
            stack.pop()
        yield event, stack[-1] if stack else None
        if event.cat not in _LAUNCHES:
            stack.append(event)


def _gaps(events: Iterable[_Event], start: float, end: float) -> Iterator[_Span]:
    for event in sorted(events, key=lambda event: event.ts):
        if event.ts > start:
            yield start, event.ts
        start = max(start, event.end)
    if end > start:
        yield start, end


def _hardware(trace: _Trace, device: list[_Event]) -> str:
    cards = trace.device_properties or trace.compute_properties
    if not device or not cards:
        return ""
    card = next((card for card in cards if device[0].args and card.get("id") == device[0].args.device), cards[0])
    # ROCm leaves the name empty.
    return str(card.get("name") or f"a GPU of architecture {card.get('computeMajor')}.{card.get('computeMinor')}")
