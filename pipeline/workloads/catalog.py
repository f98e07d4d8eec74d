"""All the built-in workloads, and the suite that runs where there is no suite file."""

import os
from pathlib import Path
from typing import Any

from . import paddle, torch, vllm
from .builtin import Builtin
from .params import Knob

__all__ = ["BUILTINS", "Builtin", "Knob", "default_suite"]

_FRAMEWORKS = (torch, paddle, vllm)

BUILTINS: dict[str, Builtin] = {builtin.module: builtin for each in _FRAMEWORKS for builtin in each.BUILTINS}


def default_suite(gpus: int | None = None) -> dict[str, Any]:
    """In the form of a suite file: full sizes on a machine with a GPU, and tiny ones without."""
    gpus = count_gpus() if gpus is None else gpus
    cases = {name: case for each in _FRAMEWORKS for name, case in each.cases(gpus).items()}
    if not gpus:
        cases = {name: case | {"params": case.get("params", {}) | {"size": "tiny"}} for name, case in cases.items()}
    return {"cases": cases}


def count_gpus() -> int:
    # Device files, as NVML would slow every command that reads the suite. WSL has one file for all its GPUs.
    present = len(list(Path("/dev").glob("nvidia[0-9]*"))) or int(Path("/usr/lib/wsl/lib/libcuda.so").exists())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return present if visible is None else min(present, sum(name not in ("", "-1") for name in visible.split(",")))
