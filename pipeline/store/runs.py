"""Runs, and which of them last planned each case."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from pipeline.results import Document
from pipeline.states import CaseKey, RunKind
from pipeline.store.database import Database, jsonb

if TYPE_CHECKING:
    from pipeline.suite import Suite

_COLUMNS = "id, number, kind, started_at, finished_at, suite, stale_after"


class Run(Document):
    id: str
    number: int
    kind: RunKind
    started_at: datetime
    finished_at: datetime | None
    suite: str | None  # the file that it was planned from
    stale_after: timedelta | None  # how long its verdicts stay current


def suite_name(suite: "Suite") -> str:
    """What tells a suite from the others that share its store."""
    return str(suite.path or "built in")


def start(db: Database, run: str, kind: RunKind, started_at: datetime, suite: str, stale_after: timedelta) -> Run:
    """Record a run. Starting it twice keeps the first start."""
    [started] = db.records(
        Run,
        f"""
        INSERT INTO run (id, kind, started_at, suite, stale_after)
        VALUES (%(run)s, %(kind)s, %(started_at)s, %(suite)s, %(stale_after)s) ON CONFLICT DO NOTHING;
        SELECT {_COLUMNS} FROM run WHERE id = %(run)s
        """,
        run=run,
        kind=kind,
        started_at=started_at,
        suite=suite,
        stale_after=stale_after,
    )
    return started


def find(db: Database, run: str) -> Run | None:
    return db.record(Run, f"SELECT {_COLUMNS} FROM run WHERE id = %(run)s", run=run)


def recent(db: Database, limit: int) -> list[str]:
    return db.column("SELECT id FROM run ORDER BY started_at DESC LIMIT %(limit)s", limit=limit)


def last_imports(db: Database, case_names: list[str]) -> set[str]:
    """For each series of these cases, the run of its latest point that came from another tool's file."""
    query = """
        SELECT latest.run FROM series, LATERAL (
            SELECT run FROM point WHERE point.series = series.id AND result IS NULL ORDER BY time DESC LIMIT 1
        ) AS latest
        WHERE case_name = ANY(%(names)s)
    """
    return set(db.column(query, names=case_names))


def last_night_of_each_suite(db: Database, before: datetime) -> list[Run]:
    """The last finished night of each suite that still has a case. One that was moved or emptied has none."""
    return db.records(
        Run,
        f"""
        SELECT * FROM (
            SELECT DISTINCT ON (suite) {_COLUMNS} FROM run
            WHERE kind = 'night' AND finished_at IS NOT NULL AND started_at < %(before)s
            ORDER BY suite, started_at DESC) night
        WHERE EXISTS (SELECT FROM tracked WHERE NOT dropped AND (tracked.suite = night.suite OR tracked.run = night.id))
        """,
        before=before,
    )


def finish(db: Database, runs: list[str]) -> None:
    db.execute("UPDATE run SET finished_at = now() WHERE id = ANY(%(runs)s)", runs=runs)


def exclude(db: Database, run: str, who: str, why: str | None) -> None:
    query = "UPDATE run SET (excluded_at, excluded_by, excluded_why) = (now(), %(who)s, %(why)s) WHERE id = %(run)s"
    db.execute(query, run=run, who=who, why=why)


def include(db: Database, run: str) -> None:
    query = "UPDATE run SET (excluded_at, excluded_by, excluded_why) = (NULL, NULL, NULL) WHERE id = %(run)s"
    db.execute(query, run=run)


def track(db: Database, runs: list[str] | None) -> None:
    """Note the latest of these runs for each case that they planned, or with None the latest that is not excluded."""
    db.execute(
        """
        INSERT INTO tracked (case_name, executor, variant, run)
        SELECT DISTINCT ON (1, 2, 3) case_name, executor, variant, run FROM outcome JOIN run ON run.id = outcome.run
        WHERE kind <> 'trial' AND (%(anew)s OR run.id = ANY(%(runs)s))
        ORDER BY 1, 2, 3, excluded_at IS NOT NULL, started_at DESC
        ON CONFLICT (case_name, executor, variant) DO UPDATE
        SET run = excluded.run, dropped = tracked.dropped AND %(anew)s
        WHERE %(anew)s
           OR (SELECT started_at FROM run WHERE id = excluded.run) > (SELECT started_at FROM run WHERE id = tracked.run)
        """,
        runs=runs or [],
        anew=runs is None,
    )


def keep_tracking(db: Database, suite: str, present: list[CaseKey]) -> None:
    """Record what the suite holds now. Whatever else it once held is dropped, so its silence is not staleness."""
    db.execute(
        """
        UPDATE tracked SET dropped = true WHERE suite = %(suite)s;
        UPDATE tracked SET dropped = tracked.variant <> ALL(present.variants), suite = %(suite)s
        FROM (SELECT case_name, executor, array_agg(variant) AS variants
              FROM jsonb_populate_recordset(NULL::tracked, %(present)s) GROUP BY 1, 2) present
        WHERE (tracked.case_name, tracked.executor) = (present.case_name, present.executor)
        """,
        suite=suite,
        present=jsonb([key._asdict() for key in present]),
    )
