"""The workloads on Paddle. This file is read by the host, so it imports no framework."""

from typing import Any

from ..builtin import Builtin

BUILTINS: list[Builtin] = []


def cases(gpus: int) -> dict[str, dict[str, Any]]:
    """This framework's part of the built-in suite. Without a GPU the catalog makes each case tiny."""
    return {}
