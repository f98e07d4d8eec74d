"""Keeps nights in the order in which they ran, whatever a clock said.

A series stands where its latest point does. So a night that is dated before an earlier one would change nothing: it
could be regressed, and still open no incident.
"""

import logging
from datetime import datetime, timedelta

from pipeline.formatting import quantity
from pipeline.store import Database, dates

CLOCK_SKEW = timedelta(hours=1)  # hosts whose clocks differ by less are not corrected; a night's order still holds
_A_MOMENT = timedelta(seconds=1)

log = logging.getLogger(__name__)


def date_new_run(db: Database, clock: datetime, case_names: list[str]) -> datetime:
    """Return the time for a run that starts now, which is after all that its cases have.

    Runs that a wrong clock dated ahead are moved back first. If it is this clock that is wrong, the past stays as it
    is, and the new run is dated just after it.
    """
    ahead = dates.runs_after(db, clock)
    if error := clock_error(list(ahead.values()), dates.last_start(db, not_after=clock), clock):
        how_far = quantity(error.total_seconds(), "s")
        log.warning("A wrong clock dated %s in the future. Moving that back by %s.", ", ".join(ahead), how_far)
        dates.move_back(db, list(ahead), error, clock)

    end = dates.end_of_history(db, case_names)
    if end is None or end < clock:
        return clock
    if end - clock > CLOCK_SKEW:
        log.warning("The history reaches to %s, so this run is dated after that. Check this machine's clock.", end)
    return end + _A_MOMENT


def clock_error(ahead: list[datetime], previous: datetime | None, clock: datetime) -> timedelta | None:
    """How far back to move the runs that are dated `ahead` of the clock, or None to leave them.

    They truly ran between the `previous` run and now, and are put in the middle of that gap. If they do not fit into
    it, then it is this clock that is behind.
    """
    if not ahead or max(ahead) - clock <= CLOCK_SKEW:
        return None
    if previous is None and len(ahead) > 1:  # the whole history disagrees with this clock
        return None
    gap = clock - previous if previous else _A_MOMENT
    span = max(ahead) - min(ahead)
    if span >= gap:
        return None
    last_true_start = clock - (gap - span) / 2
    return max(ahead) - last_true_start
