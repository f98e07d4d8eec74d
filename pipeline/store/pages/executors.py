"""How fast an executor's host has been, and what was said about it."""

from dataclasses import dataclass
from datetime import datetime

from pipeline.store.database import Database
from pipeline.store.pages.series import FEWER_POINTS

# Every launch times the same loop, so the median of a few cases is as good as that of hundreds.
SAMPLED_CASES = 15
_MOST_NOTICES = 20


@dataclass(frozen=True)
class HostSpeed:
    """The time of the fixed Python loop, on one night and one model of hardware."""

    hardware: str
    run: str
    time: datetime
    seconds: float
    in_baseline: bool


@dataclass(frozen=True)
class Notice:
    executor: str
    hardware: str
    run: str
    time: datetime
    ended_at: datetime | None
    summary: str


def host_speed(db: Database, executor: str) -> list[HostSpeed]:
    """Oldest first."""
    return db.records(
        HostSpeed,
        f"""
        SELECT sampled.hardware, run, min(point.time) AS time, bool_or(in_baseline) AS in_baseline,
               percentile_cont(0.5) WITHIN GROUP (ORDER BY point.value) AS seconds
        FROM (SELECT series, hardware, row_number() OVER (PARTITION BY hardware ORDER BY time DESC, series) AS place
              FROM latest WHERE (executor, metric, variant) = (%(executor)s, 'host_loop', 'default')) sampled,
        LATERAL (SELECT run, time, value, in_baseline FROM history WHERE series = sampled.series
                 ORDER BY time DESC LIMIT {FEWER_POINTS}) point
        WHERE place <= {SAMPLED_CASES} GROUP BY 1, 2 ORDER BY time
        """,
        executor=executor,
    )


def notices(db: Database, executor: str | None = None) -> list[Notice]:
    """The latest ones of an executor or, with none named, all that still stand."""
    wanted = "executor = %(executor)s" if executor else "ended_at IS NULL"
    return db.records(
        Notice,
        f"""
        SELECT executor, hardware, run, time, ended_at, summary FROM host_notices
        WHERE {wanted} ORDER BY time DESC LIMIT {_MOST_NOTICES}
        """,
        executor=executor,
    )
