"""A step that returns a future has only handed its work over, so the clock waits for it."""

from __future__ import annotations

import concurrent.futures
import sys
from typing import Any, Callable


def waiting(step: Callable[[], Any]) -> Callable[[], Any]:
    """Wrap a step so that it returns the results of its futures, and raises their errors."""
    kinds = _kinds_of_future()
    may_hold_futures = True

    def step_and_wait() -> Any:
        nonlocal may_hold_futures
        output = step()
        # Searching a large output would add to every step's time, so the first step decides whether that is needed.
        if may_hold_futures:
            may_hold_futures = _holds_future(output, kinds)
        return _resolved(output, kinds) if may_hold_futures or isinstance(output, kinds) else output

    return step_and_wait


def _kinds_of_future() -> tuple[type, ...]:
    of_torch = getattr(sys.modules.get("torch._C"), "Future", None)
    of_a_pool = getattr(sys.modules.get("multiprocessing.pool"), "ApplyResult", None)
    return tuple(filter(None, [concurrent.futures.Future, of_torch, of_a_pool]))


def _holds_future(output: Any, kinds: tuple[type, ...]) -> bool:
    if isinstance(output, dict):
        output = list(output.values())
    if isinstance(output, (list, tuple)):
        return any(_holds_future(part, kinds) for part in output)
    return isinstance(output, kinds)


def _resolved(output: Any, kinds: tuple[type, ...]) -> Any:
    if isinstance(output, dict):
        return {key: _resolved(part, kinds) for key, part in output.items()}
    if isinstance(output, (list, tuple)):
        return tuple(_resolved(part, kinds) for part in output)
    if not isinstance(output, kinds):
        return output
    future: Any = output
    if isinstance(future, concurrent.futures.Future):
        return future.result()
    return future.get() if hasattr(future, "get") else future.wait()
