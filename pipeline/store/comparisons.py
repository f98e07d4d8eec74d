"""The A/B comparisons that were started from Airflow's form. None of them enters a series' history."""

from datetime import datetime

from pipeline.results import Comparison, Document
from pipeline.results.comparison import Verdict
from pipeline.store.database import Database, jsonb
from pipeline.store.records import PlacedRecord

_COLUMNS = """comparison AS id, time AS started_at, started_by, case_name, executor, side_a, side_b, hardware, status,
    verdict"""


class ListedComparison(PlacedRecord):
    id: str
    started_at: datetime
    started_by: str | None
    side_a: list[str]  # the lines of the form, such as "revision=main"
    side_b: list[str]
    hardware: str | None = None
    status: str = "waiting"
    verdict: Verdict | None = None  # of its speed alone


class Checked(Document):
    """A comparison that has ended, with what `measure.pull_request.judge` made of it."""

    comparison: Comparison
    status: str  # failed, undecided, passed or skipped
    failures: list[str] = []  # clauses about B, apart from its speed
    notes: list[str] = []


def start(db: Database, asked: ListedComparison) -> None:
    """Record that a comparison was asked for. Doing so twice keeps the first."""
    db.insert("comparison", [asked.model_dump(exclude={"hardware", "status", "verdict"})])


def finish(db: Database, comparison: str, outcome: Checked) -> None:
    query = "UPDATE comparison SET document = %(document)s WHERE id = %(id)s"
    db.execute(query, id=comparison, document=jsonb(outcome))


def latest(db: Database, limit: int, case: str | None = None) -> list[ListedComparison]:
    """Newest first, of all cases or of one."""
    return db.records(
        ListedComparison,
        f"SELECT {_COLUMNS} FROM comparisons WHERE %(case)s IS NULL OR case_name = %(case)s"
        " ORDER BY time DESC LIMIT %(limit)s",
        case=case,
        limit=limit,
    )


def fetch(db: Database, comparison: str) -> tuple[ListedComparison, Checked | None]:
    """What was asked, and its outcome once it has ended."""
    query = f"SELECT {_COLUMNS} FROM comparisons WHERE comparison = %(id)s"
    [asked] = db.records(ListedComparison, query, id=comparison)
    [document] = db.column("SELECT document::text FROM comparison WHERE id = %(id)s", id=comparison)
    return asked, Checked.model_validate_json(document) if document else None
