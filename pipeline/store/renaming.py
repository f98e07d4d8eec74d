"""A case keeps its history under a new name."""

from pipeline.errors import InputError
from pipeline.store.database import Database


def rename(db: Database, old: str, new: str) -> None:
    names = {"old": old, "new": new}
    if not db.rows(
        "SELECT FROM outcome WHERE case_name = %(old)s UNION SELECT FROM series WHERE case_name = %(old)s", **names
    ):
        return
    with db.transaction():
        # The new name may have run for some nights before its old one was declared.
        twins = db.rows(
            """
            SELECT before.id AS kept, after.id AS merged
            FROM series before JOIN series after USING (executor, hardware, metric, unit, params, tuned)
            WHERE before.case_name = %(old)s AND after.case_name = %(new)s
            """,
            **names,
        )
        together = db.rows(
            "SELECT FROM outcome a JOIN outcome b USING (run, executor, variant)"
            " WHERE a.case_name = %(old)s AND b.case_name = %(new)s LIMIT 1",
            **names,
        )
        overlap = "SELECT FROM point a JOIN point b USING (time) WHERE a.series = %(kept)s AND b.series = %(merged)s"
        if together or any(db.rows(overlap, **twin) for twin in twins):
            raise InputError(
                f"cases.{new}.previous_names: {old} and {new} ran on the same night, so they are two cases"
            )
        for twin in twins:
            for table in ("point", "judgement", "acceptance", "incident_series"):
                db.execute(f"UPDATE {table} SET series = %(kept)s WHERE series = %(merged)s", **twin)
            db.execute("DELETE FROM series WHERE id = %(merged)s", **twin)
            db.execute("UPDATE series SET memory_version = NULL WHERE id = %(kept)s", **twin)  # so it is replayed
        db.execute("DELETE FROM tracked WHERE case_name = %(old)s", **names)
        for table in ("series", "result", "outcome", "tuning"):
            db.execute(f"UPDATE {table} SET case_name = %(new)s WHERE case_name = %(old)s", **names)
