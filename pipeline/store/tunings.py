"""Tunings, and the winner that each case runs as its `tuned` variant."""

from datetime import datetime
from typing import Any

from pipeline.results import Document, Params
from pipeline.states import Placement
from pipeline.store import sources
from pipeline.store.database import Database, jsonb
from pipeline.store.records import PlacedRecord

_COLUMNS = f"""id, run, incident, case_name, executor, budget, promoted_at, retired_at,
    {sources.without_text("document", "{software,sources}")} AS document"""


class StoredTuning(PlacedRecord):
    id: str
    run: str | None  # the night that ordered it
    incident: int | None  # the one that it was ordered for
    budget: float | None  # its share of that night's tuning budget, in seconds
    promoted_at: datetime | None
    retired_at: datetime | None
    document: dict[str, Any] | None  # a `tune.Tuning`, once the search has ended

    @property
    def has_trials(self) -> bool:
        """Whether the search ran. One that never got a GPU also leaves a document."""
        return bool(self.document and self.document["trials"])


class Winner(PlacedRecord):
    """The tuning whose setting runs every night."""

    id: str
    incident: int | None
    promoted_at: datetime
    tuned: Params
    params: Params  # of the case, when it was tuned
    hardware: str


class FingerprintPair(Document):
    """The outputs of a winner and of its default on one night."""

    default: list[float]
    tuned: list[float]
    tolerance: float


def order(db: Database, tuning: str, run: str, incident: int, placement: Placement, budget: float) -> None:
    """Record that a night wants a tuning. One that was ordered before moves to this run."""
    case_name, executor = placement
    db.execute(
        """
        INSERT INTO tuning (id, run, incident, case_name, executor, budget)
        VALUES (%(id)s, %(run)s, %(incident)s, %(case_name)s, %(executor)s, %(budget)s)
        ON CONFLICT (id) DO UPDATE SET run = excluded.run, budget = excluded.budget
        """,
        id=tuning,
        run=run,
        incident=incident,
        case_name=case_name,
        executor=executor,
        budget=budget,
    )


def save(db: Database, tuning: str, placement: Placement, document: object) -> StoredTuning:
    case_name, executor = placement
    [saved] = db.records(
        StoredTuning,
        f"""
        INSERT INTO tuning (id, case_name, executor, document)
        VALUES (%(id)s, %(case_name)s, %(executor)s, %(document)s)
        ON CONFLICT (id) DO UPDATE SET document = excluded.document RETURNING {_COLUMNS}
        """,
        id=tuning,
        case_name=case_name,
        executor=executor,
        document=jsonb(document),
    )
    return saved


def listed(db: Database, **equal: object) -> list[StoredTuning]:
    """The tunings whose columns have these values, oldest first."""
    conditions = " AND ".join(f"{column} = %({column})s" for column in equal)
    return db.records(StoredTuning, f"SELECT {_COLUMNS} FROM tuning WHERE {conditions} ORDER BY started_at", **equal)


def finished(db: Database, **equal: object) -> list[StoredTuning]:
    """Like `listed`, less those whose search has not ended."""
    return [tuning for tuning in listed(db, **equal) if tuning.document]


def winners(db: Database) -> dict[Placement, Winner]:
    promoted = db.records(
        Winner,
        """
        SELECT id, case_name, executor, incident, promoted_at, document -> 'tuned' AS tuned,
               document -> 'params' AS params, document -> 'hardware' ->> 'model' AS hardware
        FROM tuning WHERE promoted_at IS NOT NULL AND retired_at IS NULL
        """,
    )
    return {winner.placement: winner for winner in promoted}


def fingerprints(db: Database, winner: Winner) -> list[FingerprintPair]:
    """One for each night since the winner's promotion on which both variants had outputs, oldest first."""
    return db.records(
        FingerprintPair,
        """
        SELECT d.outputs AS "default", t.outputs AS tuned, greatest(d.tolerance, t.tolerance) AS tolerance
        FROM outcome a JOIN outcome b USING (run, case_name, executor)
        JOIN run ON run.id = a.run AND run.counts
        JOIN result d ON d.id = coalesce(a.rerun, a.result) AND a.variant = 'default' AND d.outputs <> '{}'
        JOIN result t ON t.id = coalesce(b.rerun, b.result) AND b.tuned = %(tuned)s AND t.outputs <> '{}'
        WHERE (a.case_name, a.executor) = (%(case_name)s, %(executor)s) AND run.started_at >= %(promoted_at)s
        ORDER BY run.started_at
        """,
        case_name=winner.case_name,
        executor=winner.executor,
        promoted_at=winner.promoted_at,
        tuned=jsonb(winner.tuned),
    )


def promote(db: Database, tuning: str) -> None:
    db.execute(
        "UPDATE tuning SET promoted_at = coalesce(promoted_at, now()), retired_at = NULL, retired_why = NULL"
        " WHERE id = %(id)s",
        id=tuning,
    )


def retire(db: Database, tuning: str, why: str) -> None:
    db.execute("UPDATE tuning SET retired_at = now(), retired_why = %(why)s WHERE id = %(id)s", id=tuning, why=why)
