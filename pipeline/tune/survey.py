"""What a trace of a function's default setting says about the settings that could matter to it."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pipeline.errors import InputError
from pipeline.faults import Fault, FaultKind
from pipeline.formats import trace_events
from pipeline.formats.traces import read_trace
from pipeline.launchers.launch import ActiveLaunch
from pipeline.results import ProfileRow

TRACED_STEPS = 2

# The operators of torch and of Paddle, forward and backward.
MATRIX_PRODUCT = re.compile(r"(^|::|_)(add|b|baddb)?mm$|matmul|(?<!bi)(?<!tri)linear|gemm", re.I)
CONVOLUTION = re.compile(r"conv(olution|\dd)", re.I)
ATTENTION = re.compile(r"attention|attn", re.I)

# How the names of the kernels of cuBLAS, cuDNN, CUTLASS and FlashAttention give their inputs' type, coarsest first.
_KERNELS_BY_PRECISION = {
    "bf16": re.compile(r"bf16|bfloat16|nvjet_(sm\d+_)?t", re.I),
    "fp16": re.compile(r"fp?16|half|nvjet_(sm\d+_)?h|_h\d+gemm", re.I),
    "tf32": re.compile(r"tf32|s1688gemm|tensorop", re.I),
    "fp32": re.compile(r"f32|sgemm|scudnn", re.I),
}


class NoFramework(Exception):
    """A function's steps could not be seen to use torch or Paddle. The message says why."""


@dataclass(frozen=True)
class Survey:
    framework: Literal["torch", "paddle"]
    on_gpu: bool
    cores: int
    step_ms: float  # with no profiler
    host_share: float  # of a step: the time for which the GPU idles or, on a CPU, no operator runs
    rows: list[ProfileRow]
    calls: frozenset[str]  # the names of all operators, annotations and calls to CUDA, also the outer ones

    @classmethod
    def of_trace(cls, path: Path, step_ms: float, cores: int) -> Self:
        profile, trace = read_trace(path), trace_events.load(path)
        on_gpu = profile.busy_ms > 0
        if on_gpu:  # The profiler slows the host, so the trace's own idle time is too long.
            host_share = 1 - profile.busy_ms / step_ms
        else:
            host_share = sum(row.ms for row in profile.rows if row.kind == "idle") / profile.step_ms
        return cls(
            framework="paddle" if any(step.cat == "ProfileStep" for step in trace.steps) else "torch",
            on_gpu=on_gpu,
            cores=cores,
            step_ms=step_ms,
            host_share=host_share,
            rows=profile.rows,
            calls=frozenset(event.name for event in trace.operators + trace.annotations + trace.launches),
        )

    def saw(self, pattern: str) -> bool:
        """Whether the name of any call matches this regular expression."""
        return any(re.search(pattern, name) for name in self.calls)

    def share_of(self, operators: re.Pattern[str], precision: str | None = None) -> float:
        """The share of a step that these operators take, or only their kernels of one precision."""
        rows = [row for row in self.rows if operators.search(row.operator)]
        return sum(row.ms for row in rows if precision in (None, _precision_of(row.name))) / self.step_ms

    @property
    def precision(self) -> str:
        """The coarsest that its heavy kernels compute in. A loss is in fp32 whatever came before it."""
        for precision in _KERNELS_BY_PRECISION:
            if any(self.share_of(operators, precision) for operators in (MATRIX_PRODUCT, CONVOLUTION, ATTENTION)):
                return precision
        return "fp32"


def take_survey(running: ActiveLaunch, cores: int) -> Survey:
    """Trace a launch that has taken its first steps. Raises NoFramework if that shows neither framework."""
    step_ms = 1000 * min(running.samples)
    with tempfile.TemporaryDirectory(prefix="nightbench-") as folder:
        path = Path(folder, "trace.json")
        try:
            running.trace(TRACED_STEPS, path)
            return Survey.of_trace(path, step_ms, cores)
        except InputError:
            raise NoFramework("its steps run no operator of torch or Paddle") from None
        except Fault as fault:
            if fault.kind is not FaultKind.CRASHED:
                raise
            raise NoFramework(f"it gave no profile ({fault})") from None


def _precision_of(kernel: str) -> str | None:
    return next((precision for precision, names in _KERNELS_BY_PRECISION.items() if names.search(kernel)), None)
