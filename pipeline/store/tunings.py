"""Tunings, and the winner that each case runs as its `tuned` variant."""

from pipeline.store.database import Database, Row, jsonb
from pipeline.store.incidents import UNRESOLVED


def wanted(db: Database, run: str) -> list[Row]:
    """The cases of this run whose speed is in an incident that has not had them tuned, worst first."""
    return db.rows(
        """
        SELECT held.incident, series.case_name, series.executor
        FROM incident_series held
        JOIN incident ON incident.id = held.incident AND incident.state = ANY(%(unresolved)s)
        JOIN series ON series.id = held.series AND series.variant = 'default'
        JOIN outcome ON (outcome.run, outcome.case_name, outcome.executor, outcome.variant, outcome.state)
                      = (%(run)s, series.case_name, series.executor, 'default', 'regressed')
        JOIN run ON run.id = outcome.run AND run.kind = 'night'
        WHERE held.ended_at IS NULL AND held.breach IS NULL AND outcome.muted IS NULL
          AND (series.better = 'higher' OR series.unit = 's' AND series.metric !~ '^(setup|compile)_time')
          AND NOT EXISTS (
              SELECT FROM tuning
              WHERE (tuning.incident, tuning.case_name, tuning.executor)
                  = (held.incident, series.case_name, series.executor)
                AND document -> 'trials' <> '[]')
        GROUP BY 1, 2, 3
        ORDER BY max(abs(held.change)) DESC, 2, 3
        """,
        run=run,
        unresolved=UNRESOLVED,
    )


def order(db: Database, tuning: str, run: str, wish: Row, budget: float) -> None:
    """One that was ordered before and never ran moves to this run, under the id by which it resumes."""
    db.execute(
        """
        INSERT INTO tuning (id, run, incident, case_name, executor, budget)
        VALUES (%(id)s, %(run)s, %(incident)s, %(case_name)s, %(executor)s, %(budget)s)
        ON CONFLICT (id) DO UPDATE SET run = excluded.run, budget = excluded.budget
        """,
        id=tuning,
        run=run,
        budget=budget,
        **wish,
    )


def find(db: Database, tuning: str) -> Row | None:
    """With the start of its run, and the last good result of the incident that asked for it."""
    return db.row(
        """
        SELECT tuning.*, run.started_at AS run_started_at, (
            SELECT good_result FROM incident_series held JOIN series ON series.id = held.series
            WHERE held.incident = tuning.incident
              AND (series.case_name, series.executor, series.variant) = (tuning.case_name, tuning.executor, 'default')
            ORDER BY onset_at LIMIT 1)
        FROM tuning LEFT JOIN run ON run.id = tuning.run WHERE tuning.id = %(id)s
        """,
        id=tuning,
    )


def save(db: Database, tuning: str, case: str, executor: str, document: object) -> Row:
    return db.rows(
        """
        INSERT INTO tuning (id, case_name, executor, document) VALUES (%(id)s, %(case)s, %(executor)s, %(document)s)
        ON CONFLICT (id) DO UPDATE SET document = excluded.document RETURNING *
        """,
        id=tuning,
        case=case,
        executor=executor,
        document=jsonb(document),
    )[0]


def finished(db: Database, **equal: object) -> list[Row]:
    """Oldest first, where these columns have these values."""
    conditions = "".join(f" AND {column} = %({column})s" for column in equal)
    return db.rows(f"SELECT * FROM tuning WHERE document IS NOT NULL{conditions} ORDER BY started_at", **equal)


def winners(db: Database) -> dict[tuple[str, str], Row]:
    """By case and executor."""
    rows = db.rows(
        """
        SELECT id, case_name, executor, incident, promoted_at, document -> 'tuned' AS tuned,
               document -> 'params' AS params, document -> 'hardware' ->> 'model' AS hardware
        FROM tuning WHERE promoted_at IS NOT NULL AND retired_at IS NULL
        """
    )
    return {(row["case_name"], row["executor"]): row for row in rows}


def fingerprints(db: Database, winner: Row) -> list[Row]:
    """A winner's and its default's, on each night that has both, oldest first."""
    return db.rows(
        """
        SELECT d.outputs AS "default", t.outputs AS tuned, greatest(d.tolerance, t.tolerance) AS tolerance
        FROM outcome a JOIN outcome b USING (run, case_name, executor)
        JOIN run ON run.id = a.run AND run.counts
        JOIN result d ON d.id = coalesce(a.rerun, a.result) AND a.variant = 'default' AND d.outputs <> '{}'
        JOIN result t ON t.id = coalesce(b.rerun, b.result) AND b.tuned = %(tuned)s AND t.outputs <> '{}'
        WHERE (a.case_name, a.executor) = (%(case_name)s, %(executor)s) AND run.started_at >= %(promoted_at)s
        ORDER BY run.started_at
        """,
        **winner | {"tuned": jsonb(winner["tuned"])},
    )


def promote(db: Database, tuning: str) -> None:
    db.execute(
        "UPDATE tuning SET promoted_at = coalesce(promoted_at, now()), retired_at = NULL, retired_why = NULL"
        " WHERE id = %(id)s",
        id=tuning,
    )


def retire(db: Database, tuning: str, why: str) -> None:
    db.execute("UPDATE tuning SET retired_at = now(), retired_why = %(why)s WHERE id = %(id)s", id=tuning, why=why)
