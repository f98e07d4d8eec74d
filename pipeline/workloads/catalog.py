"""All the built-in workloads, and the suite that runs where there is no suite file."""

import os
from pathlib import Path
from typing import Any

from . import paddle, torch, vllm
from .builtin import Builtin, CaseTables
from .params import Knob

__all__ = ["BUILTINS", "Builtin", "Knob", "default_suite"]

_FRAMEWORKS = (torch, paddle, vllm)

BUILTINS: dict[str, Builtin] = {builtin.module: builtin for framework in _FRAMEWORKS for builtin in framework.BUILTINS}


def default_suite(gpus: int | None = None) -> dict[str, Any]:
    """Return the built-in suite as the tables of a suite file: full sizes with a GPU, and tiny ones without."""
    if gpus is None:
        gpus = count_gpus()
    cases: CaseTables = {}
    for framework in _FRAMEWORKS:
        cases |= framework.cases(gpus)
    if not gpus:
        for case in cases.values():
            case["params"] = case.get("params", {}) | {"size": "tiny"}
    return {"cases": cases}


def count_gpus() -> int:
    """Count the visible GPUs by their device files, because NVML would slow every command that reads the suite."""
    present = len(list(Path("/dev").glob("nvidia[0-9]*")))
    if not present and Path("/usr/lib/wsl/lib/libcuda.so").exists():
        present = 1  # WSL has no device file for each GPU.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    named = [name for name in visible.split(",") if name not in ("", "-1")]
    return min(present, len(named))
