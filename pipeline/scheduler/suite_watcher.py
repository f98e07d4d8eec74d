"""Follows edits to the suite. While it cannot be read Airflow has no DAGs, not even the watchdog, so `up` speaks up."""

import logging
from dataclasses import dataclass

from pipeline.errors import InputError
from pipeline.suite import Suite, load_suite

GRACE = 600  # seconds for someone who is still editing
AGAIN = 3600  # seconds between tries at delivery

log = logging.getLogger(__name__)


@dataclass
class SuiteWatcher:
    suite: Suite  # the last that could be read
    tell_at: float | None = None

    def read(self, time: float) -> Suite:
        """Read the suite again, and return it or else the last good one. `time` is on the monotonic clock."""
        from pipeline.stages import notifying

        try:
            if self.suite.path:
                self.suite = load_suite(self.suite.path)
            self.tell_at = None
        except InputError as error:
            if self.tell_at is None:
                log.warning("%s", error)
                self.tell_at = time + GRACE
            elif time >= self.tell_at:
                self.tell_at = time + AGAIN
                notifying.tell_unreadable(self.suite, str(error))
        return self.suite
