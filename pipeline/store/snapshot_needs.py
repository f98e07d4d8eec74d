"""Which snapshots the stored results still need. A snapshot is known by the hash of its tree."""

from datetime import datetime

from pipeline.store.database import Database

_TREE = "software.document #>> '{files,tree}'"
_CURRENT_STANDINGS = """
    SELECT document FROM standing WHERE (case_name, executor) NOT IN (
        SELECT case_name, executor FROM tracked GROUP BY case_name, executor HAVING bool_and(dropped))"""


def _trees(db: Database, software_ids: str, **values: object) -> set[str]:
    query = f"SELECT {_TREE} FROM software WHERE id IN ({software_ids}) AND {_TREE} IS NOT NULL"
    return set(db.column(query, **values))


def of_all_results(db: Database) -> set[str]:
    return _trees(db, "SELECT id FROM software")


def of_runs_since(db: Database, time: datetime) -> set[str]:
    recent = "SELECT result.software FROM run JOIN result ON result.run = run.id WHERE run.started_at > %(time)s"
    return _trees(db, recent, time=time)


def of_baselines(db: Database) -> set[str]:
    """The baselines of the cases that are still in their suite."""
    return _trees(db, f"SELECT document #>> '{{baseline,software}}' FROM ({_CURRENT_STANDINGS}) current")


def of_open_questions(db: Database) -> set[str]:
    """What those cases last ran in turns, and both ends of each loss that has not ended."""
    return _trees(
        db,
        f"""
        SELECT document -> version ->> 'software'
        FROM ({_CURRENT_STANDINGS}) current, unnest(ARRAY['judged', 'pending']) version
        UNION ALL
        SELECT result.software FROM incident_series held JOIN series ON series.id = held.series
        JOIN result ON result.id = held.good_result
            OR (result.run, result.case_name) = (held.first_bad_run, series.case_name)
        WHERE held.ended_at IS NULL
        """,
    )


def store_identity(db: Database) -> str:
    """A text that tells this store from any other, also from one that was restored from its backup."""
    return str(db.column("SELECT concat('run'::regclass::oid, (SELECT id FROM run ORDER BY number LIMIT 1))")[0])
