"""The names of the things that have a page."""

from pipeline.page_names import Kind
from pipeline.store.database import Database

_PLANNED = "SELECT {0} AS name FROM series UNION ALL SELECT {0} FROM tracked"
# These may know a case or an executor that no night has measured yet.
_TRIED = """
    SELECT {0} FROM comparison UNION ALL SELECT {0} FROM tuning
    UNION ALL SELECT {0} FROM outcome WHERE run = ANY(ARRAY(SELECT id FROM run WHERE kind = 'trial'))"""

_NAMES = {
    Kind.CASE: f"{_PLANNED} UNION ALL {_TRIED}".format("case_name"),
    Kind.EXECUTOR: f"{_PLANNED} UNION ALL {_TRIED}".format("executor"),
    Kind.RUN: "SELECT id AS name FROM run",
    Kind.INCIDENT: "SELECT id::text AS name FROM incident",
    Kind.TUNING: "SELECT id AS name FROM tuning",
    Kind.COMPARISON: "SELECT id AS name FROM comparison",
}


def names(db: Database, kind: Kind) -> list[str]:
    return db.column(f"SELECT DISTINCT name FROM ({_NAMES[kind]}) named ORDER BY name")


def find_name(db: Database, kind: Kind, digest: str) -> str | None:
    """The name whose MD5 digest starts so."""
    if kind not in _NAMES:
        return None
    query = f"SELECT name FROM ({_NAMES[kind]}) named WHERE starts_with(md5(name), %(digest)s) LIMIT 1"
    return next(iter(db.column(query, digest=digest)), None)
