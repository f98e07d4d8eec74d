"""What a built-in workload is given and what it hands back. A user's bare `step` is wrapped in the same shape."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, NamedTuple

TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 1e-2, "bf16": 3e-2}  # how far outputs may move, relatively


class Unsupported(Exception):
    """This machine or build cannot do what was asked, or would silently do something else."""


@dataclass(frozen=True)
class Context:
    scratch: Path  # an empty folder that all ranks share and that ends with the launch
    gpus: int = 0  # how many are leased and visible; 0 means the CPU
    rank: int = 0
    ranks: int = 1
    nodes: int = 1  # each has as many ranks, with consecutive numbers, and `gpus` cards
    address: str = "127.0.0.1"  # of the first node
    port: int = 0  # free there, for the ranks to meet at
    checking: bool = False  # this launch only yields outputs to compare, so dropout is off

    @property
    def local_ranks(self) -> int:
        """How many ranks run on this node."""
        return self.ranks // self.nodes

    @property
    def local_rank(self) -> int:
        """The number of this rank among those of its node, and so that of its card."""
        return self.rank % self.local_ranks


class Reading(NamedTuple):
    """A number that a workload measured itself. Times are in seconds."""

    value: float
    unit: str
    better: str | None = None  # "higher" or "lower"; None is shown and never judged


@dataclass(frozen=True)
class Workload:
    # Returns what the fingerprint is made of: a number, a tensor, a list of those, or None. It need not wait
    # for the device. Compiling belongs in the first call, which is timed as such.
    step: Callable[[], Any]
    items: float = 1  # processed by one step, over all ranks
    precision: str = "fp32"  # fp32, tf32, fp16 or bf16: sets the tolerance of outputs and the card's peak
    flops: float | None = None  # of one step, over all ranks
    compiles: bool = False  # the first step compiles or captures
    between: Callable[[], None] | None = None  # runs after each step, off the clock: checkpoints
    # Called once after the timed steps, with their seconds, for further metrics and for exports.
    report: Callable[[list[float]], dict[str, Reading]] | None = None
    # These two are for a workload that computes in processes of its own.
    devices: int | None = None  # how many of the leased cards it computes on; by default, one for each rank
    peak_memory: Callable[[], float | None] | None = None  # bytes on the fullest card
