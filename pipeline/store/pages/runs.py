"""Runs: their list, their neighbours, and the commits that they measured."""

from dataclasses import dataclass
from datetime import datetime

from pipeline.results.software import Snapshot
from pipeline.states import RunKind
from pipeline.store.database import Database

_COLUMNS = "run, kind, started_at, finished_at, in_baseline, excluded_by, excluded_why"


@dataclass(frozen=True)
class Run:
    run: str
    kind: RunKind
    started_at: datetime
    finished_at: datetime | None
    in_baseline: bool
    excluded_by: str | None
    excluded_why: str | None


@dataclass(frozen=True)
class RunSummary:
    """How many cases ended in each state, and on what."""

    run: str
    states: dict[str, int]
    places: list[list[str]]  # each a model of hardware and an executor
    commit: str | None  # one of them, where its cases ran several
    dirty: bool


def find(db: Database, run: str) -> Run | None:
    return db.record(Run, f"SELECT {_COLUMNS} FROM runs WHERE run = %(run)s", run=run)


def latest(db: Database, limit: int, before: Run | None = None) -> list[Run]:
    """Newest first, from the newest of all or from the one before this."""
    older = "(started_at, run) < (%(time)s, %(run)s)" if before else "true"
    return db.records(
        Run,
        f"SELECT {_COLUMNS} FROM runs WHERE {older} ORDER BY started_at DESC, run DESC LIMIT %(limit)s",
        time=before and before.started_at,
        run=before and before.run,
        limit=limit,
    )


def previous(db: Database, run: Run) -> Run | None:
    return next(iter(latest(db, 1, before=run)), None)


def following(db: Database, run: Run) -> Run | None:
    later = "(started_at, run) > (%(time)s, %(run)s)"
    query = f"SELECT {_COLUMNS} FROM runs WHERE {later} ORDER BY started_at, run LIMIT 1"
    return db.record(Run, query, time=run.started_at, run=run.run)


def summaries(db: Database, runs: list[Run]) -> dict[str, RunSummary]:
    """A run that holds only imported points has none."""
    found = db.records(
        RunSummary,
        """
        SELECT wanted AS run, (SELECT jsonb_object_agg(state, cases) FROM (
                   SELECT CASE WHEN muted IS NULL THEN state ELSE state || ', muted' END AS state, count(*) AS cases
                   FROM verdicts WHERE run = wanted GROUP BY 1) counted) AS states,
               ran.*
        FROM unnest(%(runs)s::text[]) wanted, LATERAL (
            SELECT coalesce(array_agg(DISTINCT ARRAY[hardware, executor]) FILTER (WHERE hardware <> 'unknown'), '{}')
                       AS places,
                   max(commit) AS commit, bool_or(dirty) IS TRUE AS dirty
            FROM (SELECT executor, hardware, commit, dirty FROM result WHERE run = wanted GROUP BY 1, 2, 3, 4) kinds
        ) ran
        """,
        runs=[run.run for run in runs],
    )
    return {summary.run: summary for summary in found if summary.states}


def gpu_seconds(db: Database, run: str) -> float:
    return db.column("SELECT coalesce(sum(hours), 0) * 3600 FROM gpu_hours WHERE run = %(run)s", run=run)[0]


def snapshots(db: Database, run: str) -> list[Snapshot]:
    """The user's files as the run found them: once for each commit, clean or dirty."""
    documents = db.column(
        """
        SELECT (SELECT document -> 'files' FROM software WHERE id = one.software) FROM (
            SELECT min(software) AS software FROM result
            WHERE run = %(run)s AND purpose = 'measure' AND commit IS NOT NULL GROUP BY commit, dirty) one
        """,
        run=run,
    )
    return [Snapshot.model_validate(document) for document in documents if document]
