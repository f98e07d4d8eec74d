"""What a worker answers. Each answer travels to the host as one line of JSON, and both ends use these classes."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Answer:
    """Also the whole answer to a request that only has to be done."""

    def to_line(self) -> bytes:
        return json.dumps(vars(self)).encode() + b"\n"


@dataclass(frozen=True)
class ErrorAnswer(Answer):
    """Takes the place of any other answer."""

    error: str
    unsupported: bool


@dataclass(frozen=True)
class Greeting(Answer):
    """A fork server has done its imports."""

    import_seconds: float
    spoiled_by: str  # the import after which it could no longer fork; empty if it can


@dataclass(frozen=True)
class LoadAnswer(Answer):
    """The workload's module is imported. All of this describes a user's function, and is empty for a built-in."""

    parameters: list[str]
    defaults: dict[str, Any]  # those that a suite file could spell
    takes_any: bool  # it has `**options`


@dataclass(frozen=True)
class BuildAnswer(Answer):
    """The workload is built, and has taken no step. The fields after `seconds` are those of `Workload`."""

    seconds: float
    items: float
    flops: float | None
    devices: int | None


@dataclass(frozen=True)
class StepsAnswer(Answer):
    samples: list[float]  # the seconds of each step
    drain: float  # the seconds that were spent waiting for the device after the last step
    waited: float  # the seconds of the block in which the stepping thread was off the processor
    outputs: list[float]  # the last step's fingerprint, if it was asked for
    # The bytes in use after the last step, if they were asked for.
    host_memory: float = 0
    device_memory: float = 0
    cpu_seconds: float = 0  # of a launch's first step alone, with those of its child processes


@dataclass(frozen=True)
class PrefetchAnswer(Answer):
    batches: int  # how far ahead of the steps a loader may be


@dataclass(frozen=True)
class StateAnswer(Answer):
    peak_memory: float | None  # None where the memory is not a framework's
    host_loop: float
    compiles: bool
    precision: str
    has_threads: bool  # such as a loader's, which work between the steps
    peak_host_memory: float
    times_kernels: bool  # each launch chooses some of its kernels by timing them
    has_cuda_graphs: bool
    busy_cores: float  # how many its steps keep busy, on average


@dataclass(frozen=True)
class ReportAnswer(Answer):
    readings: dict[str, tuple[float, str, Any]]  # the fields of a `Reading`, by metric
    finite: bool  # whether the last step's output was
    own: dict[str, float]  # what a user's `step.metrics` returned
    problem: str  # why that is no table of numbers
