"""Runtime knobs: settings of a framework, of Python or of the C library, which need no change to the user's code.

They stand among a function's parameters, under names with a hyphen, which no argument can have. A value of None leaves
the setting as the user's code has it. Any other value stands for variables, which the launch has from its start, and
for lines of Python, which run between the user's set-up and the first step. A winner's owner is shown those very
variables and lines, so what a job adopts is what was measured.
"""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Callable

from .contract import Context, Unsupported, Workload


@dataclass(frozen=True)
class Effect:
    """What one value of a knob does."""

    lines: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RuntimeKnob:
    module: str  # the one that its lines use, or whose import reads its variables; empty if there is none
    effects: Mapping[Any, Effect] = field(default_factory=dict)  # by value
    count_line: str = ""  # for a knob that takes any count in place of those values: its line, with {} for the count
    needs_gpu: bool = False
    precision: str = ""  # what it lowers fp32 to, when it is true
    changes_compiled_code: bool = False


def _switch(*lines: str) -> dict[bool, Effect]:
    """The effects of true and false, from lines that have {} in place of the value."""
    return {value: Effect(tuple(line.replace("{}", str(value)) for line in lines)) for value in (True, False)}


def _attention_effects() -> dict[str, Effect]:
    # One back end is chosen by switching the others off. torch resets an order of priority at the first call.
    switches = {"flash": "flash", "efficient": "mem_efficient", "cudnn": "cudnn", "math": "math"}
    effects = {}
    for value, chosen in switches.items():
        lines = [f"torch.backends.cuda.enable_{each}_sdp({each == chosen})" for each in switches.values()]
        effects[value] = Effect(tuple(lines))
    # This one gives the choice back to torch, also inside an `sdpa_kernel` block of the user's own.
    effects["auto"] = Effect(
        (
            "from torch.nn.attention import SDPBackend as B, sdpa_kernel",
            "any_kernel = sdpa_kernel([B.CUDNN_ATTENTION, B.FLASH_ATTENTION, B.EFFICIENT_ATTENTION, B.MATH])",
            "F = torch.nn.functional",
            "F.scaled_dot_product_attention = any_kernel(F.scaled_dot_product_attention)",
        )
    )
    return effects


_CUDA_GRAPHS = {"TORCHINDUCTOR_CUDAGRAPHS": "1"}
_MAX_AUTOTUNE = {"TORCHINDUCTOR_MAX_AUTOTUNE": "1", "TORCHINDUCTOR_COORDINATE_DESCENT_TUNING": "1"}

KNOBS = {
    "torch-attention": RuntimeKnob("torch", _attention_effects(), changes_compiled_code=True),
    "torch-tf32": RuntimeKnob(
        "torch",
        _switch("torch.backends.cuda.matmul.allow_tf32 = {}", "torch.backends.cudnn.allow_tf32 = {}"),
        needs_gpu=True,
        precision="tf32",
        changes_compiled_code=True,
    ),
    "torch-blas": RuntimeKnob(
        "torch",
        {name: Effect((f'torch.backends.cuda.preferred_blas_library("{name}")',)) for name in ("cublas", "cublaslt")},
        needs_gpu=True,
    ),
    "torch-cudnn-benchmark": RuntimeKnob("torch", _switch("torch.backends.cudnn.benchmark = {}"), needs_gpu=True),
    "torch-allocator": RuntimeKnob(
        "torch",
        {
            "expandable": Effect(variables={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}),
            "async": Effect(variables={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}),
        },
        needs_gpu=True,
    ),
    "torch-threads": RuntimeKnob("torch", count_line="torch.set_num_threads({})"),
    # The values are the modes of `torch.compile`, and the variables are the options that each mode sets.
    "torch-inductor": RuntimeKnob(
        "torch",
        {
            "reduce-overhead": Effect(variables=_CUDA_GRAPHS),
            "max-autotune-no-cudagraphs": Effect(variables=_MAX_AUTOTUNE),
            "max-autotune": Effect(variables=_MAX_AUTOTUNE | _CUDA_GRAPHS),
        },
        changes_compiled_code=True,
    ),
    "paddle-tf32": RuntimeKnob(
        "paddle",
        _switch("paddle.base.core.set_cublas_switch({})", 'paddle.set_flags({"FLAGS_cublas_allow_tf32": {}})'),
        needs_gpu=True,
        precision="tf32",
    ),
    "paddle-cudnn-search": RuntimeKnob(
        "paddle", _switch('paddle.set_flags({"FLAGS_cudnn_exhaustive_search": {}})'), needs_gpu=True
    ),
    "paddle-allocator": RuntimeKnob(
        "paddle", {"async": Effect(variables={"FLAGS_use_cuda_malloc_async_allocator": "1"})}, needs_gpu=True
    ),
    "paddle-threads": RuntimeKnob("paddle", count_line="paddle.base.core.set_num_threads({})"),
    # Python looks for cycles after every 700 or 2,000 new objects. It is not switched off, or a long job would leak.
    "python-gc": RuntimeKnob("gc", {"rare": Effect(("gc.set_threshold(50_000)",))}),
    # glibc hands large blocks back to the kernel when they are freed, so each step faults their pages in again.
    "glibc-malloc": RuntimeKnob(
        "", {"keep": Effect(variables={"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)})}
    ),
}


def setting_in(params: Mapping[str, Any]) -> dict[str, Any]:
    """The runtime knobs that these parameters set."""
    return {name: params[name] for name in KNOBS if params.get(name) is not None}


def compile_setting_in(params: Mapping[str, Any]) -> dict[str, Any]:
    """Those that change what a compile makes. torch's own cache does not tell all of them apart."""
    return {name: value for name, value in setting_in(params).items() if KNOBS[name].changes_compiled_code}


def effect_of(params: Mapping[str, Any]) -> Effect:
    """All the variables and lines of these parameters' runtime knobs. Raises ValueError for an unknown value."""
    imports: dict[str, None] = {}
    lines: list[str] = []
    variables: dict[str, str] = {}
    for name, value in setting_in(params).items():
        effect = _effect(name, value)
        if effect.lines:
            imports[f"import {KNOBS[name].module}"] = None
        lines += effect.lines
        variables |= effect.variables
    return Effect((*imports, *lines), variables)


def _effect(name: str, value: Any) -> Effect:
    knob = KNOBS[name]
    if knob.count_line:
        if type(value) is not int or value < 1:
            raise ValueError(f"{name} must be a whole number above 0, not {json.dumps(value)}")
        return Effect((knob.count_line.format(value),))
    if not isinstance(value, (str, bool)) or value not in knob.effects:
        choices = ", ".join(map(json.dumps, knob.effects))
        raise ValueError(f"{name} cannot be {json.dumps(value)}; choose from {choices}")
    return knob.effects[value]


def arguments_for(function: Callable[..., Any], params: Mapping[str, Any], in_env: Collection[str]) -> dict[str, Any]:
    """The parameters that the function is called with. One that fills a variable is passed only if it is named."""
    named = inspect.signature(function).parameters
    withheld = {*KNOBS, *(name for name in in_env if name not in named)}
    return {name: value for name, value in params.items() if name not in withheld}


def apply(params: Mapping[str, Any], workload: Workload, context: Context) -> Workload:
    """Run the knobs' lines, and return the workload with the precision that it now has.

    The user's set-up has run by now, so these lines win over any of its own that set the same thing.
    """
    for name, value in setting_in(params).items():
        knob = KNOBS[name]
        if knob.module and knob.module not in sys.modules:
            raise Unsupported(f"{name} has no effect, as the function does not use {knob.module}")
        if knob.needs_gpu and not context.gpus:
            raise Unsupported(f"{name} has no effect without a GPU")
        if knob.precision and value and workload.precision == "fp32":
            workload = replace(workload, precision=knob.precision)
    exec("\n".join(effect_of(params).lines), {})
    return workload
