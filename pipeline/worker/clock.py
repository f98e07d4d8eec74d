"""Time a block of steps. The device is waited for only at the two ends, as in a real training loop."""

from __future__ import annotations

from time import perf_counter
from typing import Any, NamedTuple

from . import frameworks, futures
from .contract import Workload

_LEAST_EXPLAINED = 0.9  # of a block's wall time; samples that sum to less timed the queueing and not the work


class Block(NamedTuple):
    samples: list[float]  # they sum to the block's wall time
    drain: float  # the part of it that was spent waiting for the device at the end
    output: Any  # of the last step


class Clock:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._events: list[Any] = []
        self._first = True
        self._step = futures.waiting(workload.step)

    def run(self, steps: int) -> Block:
        """Time that many steps. Where the workload has work to do between steps, each is a block of its own."""
        if self._workload.between is None:
            return self._block(steps)
        samples: list[float] = []
        for _ in range(steps):
            block = self._block(1)
            samples += block.samples
            self._workload.between()
        return Block(samples, 0, block.output)

    def _block(self, steps: int) -> Block:
        step = self._step
        torch = frameworks.torch_on_gpu() if steps > 1 else None
        # On torch's GPU, device events time each step, as the host's clock would see only the queueing.
        events = self._made_events(torch, steps + 1) if torch else []
        stream = torch.cuda.current_stream() if torch else None
        wait = frameworks.device_wait()
        self._wait_for(None)
        wait()

        output = None
        marks = [perf_counter()]
        if torch:
            events[0].record(stream)
            for event in events[1:]:
                output = None  # a loop that kept it would hold two steps' results at once
                output = step()
                event.record(stream)
        else:
            for _ in range(steps - 1):
                step()
                marks.append(perf_counter())
            output = step()
        queued = perf_counter()
        self._wait_for(output)
        wait()
        if self._first:
            frameworks.device_wait()()  # this step may be the one that woke the device
        ended, self._first = perf_counter(), False

        if torch:
            samples = [before.elapsed_time(after) / 1000 for before, after in zip(events, events[1:])]
        else:
            samples = [after - before for before, after in zip(marks, [*marks[1:], queued])]
        return Block(scale_to_wall(samples, ended - marks[0]), ended - queued, output)

    def _wait_for(self, output: Any) -> None:
        """Wait for a device other than torch's or Paddle's: by the step's `wait`, or by the output, as in JAX."""
        if wait := getattr(self._workload.step, "wait", None):
            wait()
        if isinstance(output, dict):
            output = tuple(output.values())
        for part in output if isinstance(output, tuple) else [output]:
            if hasattr(type(part), "block_until_ready"):
                part.block_until_ready()

    def _made_events(self, torch: Any, count: int) -> list[Any]:
        while len(self._events) < count:
            self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[-1].record()  # the first record is what creates it
        return self._events[:count]


def scale_to_wall(samples: list[float], wall: float) -> list[float]:
    """Make the samples sum to the wall time. If much of it is left over, they all become its mean."""
    seen = sum(samples)
    if seen < _LEAST_EXPLAINED * wall:
        return [wall / len(samples)] * len(samples)
    return [sample * wall / seen for sample in samples]


def host_loop() -> float:
    """Seconds for a fixed piece of Python: the host's speed at this moment."""
    started, total = perf_counter(), 0
    for number in range(20_000):
        total += number & 3
    return perf_counter() - started
