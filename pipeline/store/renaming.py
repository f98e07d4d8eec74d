"""A case keeps its history under a new name."""

from pipeline.errors import InputError
from pipeline.store.database import Database


def rename(db: Database, old: str, new: str) -> bool:
    """Move all that is stored under the old name to the new one, and return whether there was anything.

    The case's standings must then be worked out anew.
    """
    uses = "SELECT FROM outcome WHERE case_name = %(old)s UNION SELECT FROM series WHERE case_name = %(old)s"
    if not db.rows(uses, old=old):
        return False
    with db.transaction():
        # The new name may have run for some nights before its old one was declared.
        twins = _twin_series(db, old, new)
        if _planned_together(db, old, new) or any(_share_a_night(db, *pair) for pair in twins):
            raise InputError(
                f"cases.{new}.previous_names: {old} and {new} ran on the same night, so they are two cases"
            )
        for kept, merged in twins:
            merge_series(db, kept, merged)
        db.execute("DELETE FROM tracked WHERE case_name = %(old)s", old=old)
        for table in ("series", "result", "outcome", "tuning", "comparison"):
            db.execute(f"UPDATE {table} SET case_name = %(new)s WHERE case_name = %(old)s", old=old, new=new)
        db.execute(
            """
            DELETE FROM standing WHERE case_name IN (%(old)s, %(new)s);
            DELETE FROM succession WHERE case_name = %(new)s;
            UPDATE succession SET case_name = %(new)s WHERE case_name = %(old)s;
            UPDATE succession SET old_case_name = %(new)s WHERE old_case_name = %(old)s
            """,
            old=old,
            new=new,
        )
    return True


def merge_series(db: Database, kept: int, merged: int) -> None:
    """Make two series one, which the next night replays. Where both have a row for one time, `kept`'s stays."""
    unique_with_series = {"point": "time", "judgement": "time", "acceptance": "time", "incident_series": "incident"}
    for table, column in unique_with_series.items():
        db.execute(
            f"""
            DELETE FROM {table}
            WHERE series = %(merged)s AND {column} IN (SELECT {column} FROM {table} WHERE series = %(kept)s);
            UPDATE {table} SET series = %(kept)s WHERE series = %(merged)s
            """,
            kept=kept,
            merged=merged,
        )
    db.execute(
        """
        WITH merged AS (DELETE FROM series WHERE id = %(merged)s RETURNING latest_at)
        UPDATE series SET memory_version = NULL, latest_at = greatest(series.latest_at, merged.latest_at)
        FROM merged WHERE id = %(kept)s
        """,
        kept=kept,
        merged=merged,
    )


def _twin_series(db: Database, old: str, new: str) -> list[tuple[int, int]]:
    """The pairs of series that differ only in the case's name, with the old name's first."""
    rows = db.rows(
        """
        SELECT before.id AS old, after.id AS new
        FROM series before JOIN series after USING (executor, hardware, metric, unit, params, tuned)
        WHERE before.case_name = %(old)s AND after.case_name = %(new)s
        """,
        old=old,
        new=new,
    )
    return [(row["old"], row["new"]) for row in rows]


def _planned_together(db: Database, old: str, new: str) -> bool:
    query = """
        SELECT FROM outcome a JOIN outcome b USING (run, executor, variant)
        WHERE a.case_name = %(old)s AND b.case_name = %(new)s LIMIT 1"""
    return bool(db.rows(query, old=old, new=new))


def _share_a_night(db: Database, one: int, other: int) -> bool:
    query = "SELECT FROM point a JOIN point b USING (time) WHERE a.series = %(one)s AND b.series = %(other)s LIMIT 1"
    return bool(db.rows(query, one=one, other=other))
