"""Reduce what a step returned to a few numbers that another run can be held to."""

from __future__ import annotations

import dataclasses
import math
import numbers
import sys
import zlib
from collections.abc import Mapping
from typing import Any

MOST = 64  # numbers kept as they are; more are summarised
_PICKED = 8  # elements of a large array that are kept beside its summary
_PIECE = 2**22  # elements that are summed at once, so that the temporary copy stays small


def fingerprint(output: Any) -> list[float]:
    """The output's numbers, or a summary and a sample of them where they are many."""
    values = _flatten(output)
    if len(values) <= MOST:
        return values
    # The weights make the order count.
    mean_size = sum(map(abs, values)) / len(values)
    weighted = sum(abs(value) * (index % 7) for index, value in enumerate(values)) / (3 * len(values))
    return [mean_size, weighted, *values[:: math.ceil(len(values) / MOST)]]


def precision(output: Any) -> str:
    kind = str(getattr(output, "dtype", "")).lower()
    return "bf16" if "bfloat16" in kind else "fp16" if "float16" in kind else "fp32"


def _flatten(output: Any) -> list[float]:
    """The numbers in an output. Text gives its checksum, and an unknown type gives none."""
    if isinstance(output, numbers.Integral) and abs(int(output)) >= 2**1023:
        return [float(int(output) % 2**32)]
    if isinstance(output, numbers.Real):
        return [float(output)]
    if isinstance(output, (str, bytes)):
        return [float(zlib.crc32(output if isinstance(output, bytes) else output.encode(errors="replace")))]
    if isinstance(output, Mapping):
        return _flatten(list(output.values()))
    if isinstance(output, (list, tuple)):
        return [value for part in output for value in _flatten(part)]
    if dataclasses.is_dataclass(output):
        return _flatten([getattr(output, field.name) for field in dataclasses.fields(output)])
    array = _as_vector(output)
    if array is None:
        return []
    size = int(array.shape[0])
    if size <= MOST:
        return [float(value) for value in array.tolist()]
    picked = array[:: math.ceil(size / _PICKED)].tolist()
    return [*map(_mean_size, (array, array[: size // 2], array[::3])), *map(float, picked)]


def _mean_size(array: Any) -> float:
    pieces = (array[start : start + _PIECE] for start in range(0, int(array.shape[0]), _PIECE))
    return sum(float(abs(piece).mean()) * int(piece.shape[0]) for piece in pieces) / int(array.shape[0])


def _as_vector(output: Any) -> Any:
    """A tensor as a flat, real vector. A copy is avoided where it can be, as it would count as the step's memory."""
    torch, paddle, numpy = map(sys.modules.get, ("torch", "paddle", "numpy"))
    if torch and isinstance(output, torch.Tensor):
        flat = (output.detach().to_dense() if output.is_sparse else output.detach()).reshape(-1)
        if flat.is_complex():
            return flat.abs()
        return flat if flat.is_floating_point() else flat.double()
    if paddle and isinstance(output, paddle.Tensor):
        return output.detach().reshape([-1]).astype("float32")
    if numpy and hasattr(output, "__array__"):
        flat = numpy.asarray(output).reshape(-1)
        if flat.dtype.kind == "c":
            return abs(flat)
        return flat if flat.dtype.kind in "biuf" else None
    return None
