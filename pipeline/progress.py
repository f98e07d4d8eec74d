"""Tells the user how far long work has come, and how long the rest will take. Quick work says nothing."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from pipeline.formatting import rough_time

QUIET_SECONDS = 3  # before the first line, and between two lines

Item = TypeVar("Item")

log = logging.getLogger(__name__)


class Progress:
    """Counts the parts of some work, which are taken to be of about equal length."""

    def __init__(self, what: str, total: int) -> None:
        self._what, self._total = what, total
        self._done = 0
        self._started = self._last_line = time.monotonic()

    def advance(self, parts: int = 1) -> None:
        """Count parts as done, and log a line such as "Reading files: 40 of 100, about 6 s left" if one is due."""
        self._done += parts
        clock = time.monotonic()
        if clock - self._last_line < QUIET_SECONDS or not 0 < self._done < self._total:
            return
        self._last_line = clock
        seconds_left = (clock - self._started) / self._done * (self._total - self._done)
        left = rough_time(seconds_left)
        log.info("%s: %s of %s, about %s left", self._what, f"{self._done:,}", f"{self._total:,}", left)


def track(what: str, items: Collection[Item]) -> Iterator[Item]:
    """Yield the items, and count each as done when the next is asked for."""
    progress = Progress(what, len(items))
    for item in items:
        yield item
        progress.advance()
