"""The spells in which an executor's host was slow."""

from datetime import datetime
from typing import NamedTuple

from pipeline.results import Document
from pipeline.store.database import Database


class HostNight(NamedTuple):
    """One night on one executor and model of hardware."""

    executor: str
    hardware: str
    run: str
    time: datetime
    host_ratio: float | None  # its host's loop over the usual one, if that accounted for any case's loss
    cases: int  # whose loss it accounted for


class HostNotice(Document):
    executor: str
    hardware: str
    run: str  # the first of the spell
    time: datetime
    ended_at: datetime | None = None
    slowdown: float  # of the host's loop, as a share
    summary: str


def nights(db: Database, runs: list[str] | None) -> list[HostNight]:
    """Those of these runs, or of all, that count, oldest first."""
    return db.records(
        HostNight,
        """
        SELECT place.executor, place.hardware, run.id AS run, run.started_at AS time, slow.*
        FROM run,
        LATERAL (SELECT DISTINCT executor, hardware FROM result WHERE result.run = run.id AND state = 'ok') place,
        LATERAL (
            SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY slow_host) AS host_ratio,
                   count(DISTINCT case_name) AS cases
            FROM judgement JOIN series ON series.id = judgement.series
            WHERE judgement.time = run.started_at AND slow_host IS NOT NULL
              AND (series.executor, series.hardware) = (place.executor, place.hardware)) slow
        WHERE run.counts AND (%(runs)s::text[] IS NULL OR run.id = ANY(%(runs)s))
        ORDER BY run.started_at
        """,
        runs=runs,
    )


def latest(db: Database) -> list[HostNotice]:
    """The latest notice of each executor and model of hardware."""
    query = "SELECT DISTINCT ON (executor, hardware) * FROM host_notice ORDER BY executor, hardware, time DESC"
    return db.records(HostNotice, query)


def save(db: Database, notices: list[HostNotice], replace_all: bool) -> None:
    if replace_all:
        db.execute("DELETE FROM host_notice")
    for notice in notices:
        query = "DELETE FROM host_notice WHERE (executor, hardware, time) = (%(executor)s, %(hardware)s, %(time)s)"
        db.execute(query, executor=notice.executor, hardware=notice.hardware, time=notice.time)
    db.insert("host_notice", [dict(notice) for notice in notices])
