"""Gives each launch a layout in memory of its own.

Where objects lie decides which of them collide in a processor's caches. Forks of one interpreter that run the same code
would put them in the same places every time, and a harmless edit moves them all. Its luck would then look like a change
in speed that no number of launches averages out. With random padding, it is noise between launches.
"""

from __future__ import annotations

import random

_SMALL_SIZES = range(16, 513, 16)  # Python's own allocator keeps a pool for each of these sizes, in bytes.
_PAGE = 4096
_padding: list[bytes] = []


def randomize() -> None:
    """Fill a random part of a page in each of Python's pools, and in the heap of `malloc`."""
    generator = random.SystemRandom()  # The workload's own generator is seeded, and must not be drawn from.
    for size in _SMALL_SIZES:
        _padding.extend(bytes(size) for _ in range(generator.randrange(_PAGE // size)))
    _padding.append(bytes(_PAGE + generator.randrange(_PAGE)))
