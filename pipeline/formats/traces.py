"""Reduce a Chrome trace from PyTorch's or Paddle's profiler to where one step's time goes."""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import InputError
from pipeline.formats.trace_events import COPIES, LAUNCHES, PADDLE_PHASES, Event, Id, Trace, load, with_parents
from pipeline.formats.trace_locations import NOWHERE, Location, locate
from pipeline.results import Profile, ProfileRow

_COLLECTIVE = re.compile(r"nccl|rccl|gloo|c10d::|cross_device_reduce|all_?(reduce|gather)|reduce_?scatter", re.I)
# Paddle's durations, C++ namespaces and addresses: parts of a name that differ between traces or say nothing.
_CLUTTER = re.compile(r"\[[\d.]+ [mun]?s\]$|^void |at::native::|\(anonymous namespace\)::| at 0x[0-9a-f]+")
_LONGEST_NAME = 200
_KERNEL_NAME_HEAD = 120  # After this come a kernel's template arguments, which may mention anything.
_CACHED_NAMES = 2**14
_QUEUED_US = 1000  # A kernel that starts this long after its launch was waiting behind other work.
_CLOCK_TICK_US = 1e-3


class _Span(NamedTuple):
    """A stretch of time, in microseconds."""

    start: float
    end: float

    def holds(self, event: Event) -> bool:
        return self.start <= event.ts <= self.end


class _RowKey(NamedTuple):
    kind: str
    name: str
    operator: str
    phase: str


class _Work(NamedTuple):
    """One kernel, copy or operator that ran."""

    row: _RowKey
    micros: float
    call: Event  # on the host


@dataclass(slots=True)
class _Total:
    calls: float = 0
    micros: float = 0

    def add(self, micros: float) -> None:
        self.calls += 1
        self.micros += micros


def read_trace(path: Path) -> Profile:
    """Reduce a trace to one average step.

    With work on a device, the rows are its kernels, copies and idle time. Without, they are the host's operators and
    the time between them.
    """
    trace = load(path)
    if not trace.device_work and not trace.operators:
        raise InputError(f"{path}: this trace holds no kernels or operators from PyTorch's or Paddle's profiler")
    timeline = _Timeline(trace)
    steps = timeline.timed_steps()
    span = _extent(steps or trace.operators + trace.launches + trace.device_work)

    device_work = timeline.device_work_launched_in(span, drop_earlier=bool(steps))
    locations = timeline.totals_by_location(span, on_device=bool(device_work))
    if device_work:
        busy_events, idle_name = device_work, "device idle"
        work = timeline.on_device(device_work, span)
        span = timeline.as_the_device_saw(span, device_work)
    else:
        busy_events, idle_name = list(filter(span.holds, trace.operators)), "outside operators"
        work = timeline.on_host(busy_events)

    totals: dict[_RowKey, _Total] = defaultdict(_Total)
    for each in work:
        totals[each.row].add(each.micros)
    idle_micros = 0.0
    for gap in _gaps(busy_events, span):
        idle_micros += gap.end - gap.start
        for phase, micros in timeline.phases.across(gap):
            totals[_RowKey("idle", idle_name, "", phase)].add(micros)

    count = len(steps) or 1
    return Profile(
        hardware=_hardware(trace, device_work),
        steps=count,
        step_ms=(span.end - span.start) / 1e3 / count,
        busy_ms=(span.end - span.start - idle_micros) / 1e3 / count if device_work else 0,
        rows=_rows(totals, locations, count),
    )


class _Timeline:
    """Ties the events of a trace together: device work to its launch, and a launch to its operator and phase."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._launches: dict[Id, Event] = {call.correlation: call for call in trace.launches if call.correlation}
        self._device_work = sorted(trace.device_work, key=lambda event: event.ts)
        self.phases = _Phases(trace.annotations)

    def timed_steps(self) -> list[Event]:
        """The steps that the profile's times come from."""
        trace = self._trace
        calls = trace.operators + [self._launch_of(event) for event in self._device_work]
        starts = sorted(call.ts for call in calls)
        # A profiler that is stepped at the end of a loop leaves a last step with nothing in it.
        steps = [
            step
            for step in trace.steps
            if bisect_right(starts, step.end) > bisect_right(starts, step.ts - _CLOCK_TICK_US)
        ]
        if labelled := trace.labelled_step:
            return [step for step in steps if step.end < labelled.end]
        return steps

    def device_work_launched_in(self, span: _Span, drop_earlier: bool) -> list[Event]:
        """The device runs behind the host, so work belongs to the step that launched it.

        `drop_earlier` leaves out what ran before the first known launch, as it is left over from the warm-up.
        """
        first = span.start
        if drop_earlier:
            first = next((event.ts for event in self._device_work if event.correlation in self._launches), first)
        return [event for event in self._device_work if event.ts >= first and span.holds(self._launch_of(event))]

    def as_the_device_saw(self, span: _Span, device_work: list[Event]) -> _Span:
        """The host's span, moved to where the device worked on it."""
        first = device_work[0]
        was_queued = first.ts - self._launch_of(first).end > _QUEUED_US
        return _Span(first.ts if was_queued else span.start, max(span.end, _extent(device_work).end))

    def on_device(self, device_work: list[Event], span: _Span) -> Iterator[_Work]:
        """Each kernel and copy, with the innermost operator that launched it."""
        launched = {event.correlation for event in device_work} & self._launches.keys()
        calls = [event for event in self._trace.operators if event.end >= span.start]
        calls += [self._launches[correlation] for correlation in launched]
        operators = {
            event.correlation: parent.name for event, parent in with_parents(calls) if parent and event.cat in LAUNCHES
        }
        for event in device_work:
            launch, operator = self._launch_of(event), operators.get(event.correlation, "")
            yield _Work(_device_row(event.cat, event.name, operator, self.phases.at(launch.ts)), event.dur, launch)

    def on_host(self, operators: list[Event]) -> Iterator[_Work]:
        """Each operator with its self time: its duration, less that of the operators which it calls."""
        in_children: dict[int, float] = defaultdict(float)
        for event, parent in with_parents(operators):
            in_children[id(parent)] += event.dur
        for event in operators:
            kind = "communication" if event.cat == "Communication" or _is_collective(event.name) else "operator"
            name, self_time = _tidy(event.name), max(0, event.dur - in_children.get(id(event), 0))
            yield _Work(_RowKey(kind, name, name, self.phases.at(event.ts)), self_time, event)

    def totals_by_location(self, timed: _Span, on_device: bool) -> dict[_RowKey, dict[Location, _Total]]:
        """How each row's work is spread over locations: in the labelled step, or else in the timed ones."""
        trace = self._trace
        if not trace.labels:
            return {}
        span = _extent([trace.labelled_step]) if trace.labelled_step else timed
        operators = list(filter(span.holds, trace.operators))
        locations = locate(operators + list(filter(span.holds, trace.launches)), trace.labels)
        if on_device:
            work = self.on_device(self.device_work_launched_in(span, drop_earlier=False), span)
        else:
            work = self.on_host(operators)

        totals: dict[_RowKey, dict[Location, _Total]] = defaultdict(lambda: defaultdict(_Total))
        # A module may see a new shape at every call, as in decoding. Its first stands for all, to keep the rows few.
        first_shapes: dict[str, str] = {}
        for location in locations.values():
            first_shapes.setdefault(location.module, location.shape)
        for each in work:
            location = locations.get(id(each.call), NOWHERE)
            totals[each.row][location._replace(shape=first_shapes.get(location.module, ""))].add(each.micros)
        return totals

    def _launch_of(self, event: Event) -> Event:
        """The host's call that launched this work, or the work itself if the trace lacks that call."""
        return self._launches.get(event.correlation, event)


class _Phases:
    """What the host was doing at each moment: the innermost annotation, on any thread."""

    def __init__(self, annotations: list[Event]) -> None:
        self._starts, self._names = [-math.inf], [""]
        not_begun = sorted(annotations, key=lambda event: (-event.ts, event.dur))
        begun: list[Event] = []
        for edge in sorted({edge for event in annotations for edge in (event.ts, event.end)}):
            while not_begun and not_begun[-1].ts <= edge:
                begun.append(not_begun.pop())
            while begun and begun[-1].end <= edge:
                begun.pop()
            self._starts.append(edge)
            self._names.append(_phase_name(begun[-1]) if begun else "")

    def at(self, moment: float) -> str:
        return self._names[bisect_right(self._starts, moment) - 1]

    def across(self, span: _Span) -> Iterator[tuple[str, float]]:
        """Each phase that the span passes through, with the microseconds spent in it."""
        start = span.start
        index = bisect_right(self._starts, start)
        while index < len(self._starts) and self._starts[index] < span.end:
            yield self._names[index - 1], self._starts[index] - start
            start = self._starts[index]
            index += 1
        yield self._names[index - 1], span.end - start


def _phase_name(annotation: Event) -> str:
    # Paddle names each layer, and says the phase in the category.
    return annotation.cat if annotation.cat in PADDLE_PHASES else _tidy(annotation.name)


def _rows(
    totals: dict[_RowKey, _Total], locations: dict[_RowKey, dict[Location, _Total]], steps: int
) -> list[ProfileRow]:
    """The rows of one step, longest first. Each total is shared out over its locations, and keeps its sum."""
    rows = []
    for key, total in totals.items():
        parts = locations.get(key) or {NOWHERE: total}
        all_calls = sum(part.calls for part in parts.values())
        all_micros = sum(part.micros for part in parts.values())
        for location, part in parts.items():
            time_share = part.micros / all_micros if all_micros else part.calls / all_calls
            calls = total.calls * part.calls / all_calls / steps
            ms = total.micros * time_share / 1e3 / steps
            rows.append(ProfileRow(**key._asdict(), **location._asdict(), calls=calls, ms=ms))
    return sorted(rows, key=lambda row: -row.ms)


def _extent(events: list[Event]) -> _Span:
    return _Span(min(event.ts for event in events), max(event.end for event in events))


def _gaps(events: Iterable[Event], span: _Span) -> Iterator[_Span]:
    """The stretches of the span in which none of the events ran."""
    free_from = span.start
    for event in sorted(events, key=lambda event: event.ts):
        if event.ts > free_from:
            yield _Span(free_from, event.ts)
        free_from = max(free_from, event.end)
    if span.end > free_from:
        yield _Span(free_from, span.end)


@lru_cache(_CACHED_NAMES)
def _device_row(category: str, name: str, operator: str, phase: str) -> _RowKey:
    """The row of a kernel or a copy. A trace has the same few again and again."""
    kind = "kernel"
    if category in COPIES:
        kind = "copy"
    elif _is_collective(name[:_KERNEL_NAME_HEAD]):
        kind = "communication"
    return _RowKey(kind, _tidy(name), _tidy(operator), phase)


@lru_cache(_CACHED_NAMES)
def _tidy(name: str) -> str:
    return _CLUTTER.sub("", name).removesuffix(" dygraph")[:_LONGEST_NAME]


@lru_cache(_CACHED_NAMES)
def _is_collective(name: str) -> bool:
    return bool(_COLLECTIVE.search(name))


def _hardware(trace: Trace, device_work: list[Event]) -> str:
    if not device_work or not trace.cards:
        return ""
    arguments = device_work[0].args
    card = next((card for card in trace.cards if arguments and card.get("id") == arguments.device), trace.cards[0])
    # ROCm leaves the name empty.
    return str(card.get("name") or f"a GPU of architecture {card.get('computeMajor')}.{card.get('computeMinor')}")
