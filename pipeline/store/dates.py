"""The dates of runs, and moving those that a wrong clock wrote."""

from datetime import datetime, timedelta

from pipeline.store.database import Database

# Besides points, these columns take their time from a run or from the clock.
_DATED_COLUMNS = [
    ("incident", "opened_at"),
    ("incident", "changed_at"),
    ("incident_series", "onset_at"),
    ("incident_series", "ended_at"),
    ("tuning", "started_at"),
    ("tuning", "promoted_at"),
    ("message", "created_at"),
]


def runs_after(db: Database, time: datetime) -> dict[str, datetime]:
    """The start of each run that was planned here and is dated after `time`."""
    rows = db.rows("SELECT id, started_at FROM run WHERE kind <> 'import' AND started_at > %(time)s", time=time)
    return {row["id"]: row["started_at"] for row in rows}


def last_start(db: Database, not_after: datetime) -> datetime | None:
    return db.column("SELECT max(started_at) FROM run WHERE started_at <= %(time)s", time=not_after)[0]


def end_of_history(db: Database, case_names: list[str]) -> datetime | None:
    """The time of the latest point or planned night of any of these cases."""
    return db.column(
        """
        SELECT greatest(
            (SELECT max(latest_at) FROM series WHERE case_name = ANY(%(names)s)),
            (SELECT max(started_at) FROM tracked JOIN run ON run.id = tracked.run
             WHERE case_name = ANY(%(names)s) AND excluded_at IS NULL))
        """,
        names=case_names,
    )[0]


def move_back(db: Database, runs: list[str], by: timedelta, now: datetime) -> None:
    """Date these runs, and all that they left behind, earlier. Result documents keep the date that they came with."""
    of_these_runs = "IN (SELECT series, time FROM point WHERE run = ANY(%(runs)s))"
    statements = [
        f"UPDATE series SET latest_at = latest_at - %(by)s WHERE (id, latest_at) {of_these_runs}",
        "UPDATE series SET memory_version = NULL WHERE id IN (SELECT series FROM point WHERE run = ANY(%(runs)s))",
        f"UPDATE acceptance SET time = time - %(by)s WHERE (series, time) {of_these_runs}",
        f"UPDATE judgement SET time = time - %(by)s WHERE (series, time) {of_these_runs}",
        "UPDATE point SET time = time - %(by)s WHERE run = ANY(%(runs)s)",
        "UPDATE result SET started_at = started_at - %(by)s WHERE run = ANY(%(runs)s) AND started_at > %(now)s",
        "UPDATE run SET finished_at = finished_at - %(by)s WHERE id = ANY(%(runs)s) AND finished_at > %(now)s",
        "UPDATE run SET started_at = started_at - %(by)s WHERE id = ANY(%(runs)s)",
    ]
    for table, column in _DATED_COLUMNS:
        statements.append(f"UPDATE {table} SET {column} = least({column} - %(by)s, %(now)s) WHERE {column} > %(now)s")
    with db.transaction():
        db.execute(";".join(statements), runs=runs, by=by, now=now)
