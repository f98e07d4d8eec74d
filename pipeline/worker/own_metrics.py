"""Call a user's `step.metrics`, and check that it returned numbers by name."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any


def collect(step: Any) -> tuple[dict[str, float], str]:
    """Return the numbers, or else what is wrong with them."""
    report = getattr(step, "metrics", None)
    if report is None:
        return {}, ""
    if not callable(report):
        return {}, f"it must be a function that returns a dict, and is a {type(report).__name__}"
    returned = report()
    if not isinstance(returned, Mapping):
        return {}, f"it must return a dict of numbers by name, and returned a {type(returned).__name__}"
    values = {}
    for name, value in returned.items():
        if not isinstance(name, str):
            return {}, f"a metric's name must be text, and {name!r} is not"
        number = value.item() if _is_array_of_one(value) else value
        if isinstance(number, bool) or not isinstance(number, numbers.Real):
            return {}, f"{name} must be one number, and is a {type(value).__name__}"
        values[name] = float(number)
    return values, ""


def _is_array_of_one(value: Any) -> bool:
    return hasattr(value, "item") and all(size == 1 for size in getattr(value, "shape", ()))
