"""Applies sql/migrations once each, in order, and sql/views whenever their text changes.

Migration libraries keep their lock in a table, which a killed night would leave taken, and cannot print plain SQL
for an administrator.
"""

import hashlib
from functools import cache

from psycopg2.errors import InsufficientPrivilege, UndefinedTable

from pipeline import paths
from pipeline.errors import SetupError
from pipeline.store.database import SCHEMA, VERDICTS, Database

READER = "nightbench_reader"  # the role that sees the views and nothing else
# CREATE SCHEMA IF NOT EXISTS would ask for a right that the owner of an existing schema need not have.
_CREATE_SCHEMA = f"DO $$ BEGIN IF to_regnamespace('{SCHEMA}') IS NULL THEN CREATE SCHEMA {SCHEMA}; END IF; END $$;"


@cache
def _steps() -> dict[str, str]:
    """Each step's SQL, by the name under which it is recorded."""
    folder = paths.shipped("sql")
    steps = {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("migrations/*.sql"))}
    views = "\n".join(path.read_text("utf-8") for path in sorted(folder.glob("views/*.sql")))
    digest = hashlib.sha256(views.encode()).hexdigest()[:16]
    return steps | {f"views {digest}": views}


def script(applied: frozenset[str] = frozenset()) -> str:
    """The SQL that brings a store with these steps applied up to date."""
    parts = [
        _CREATE_SCHEMA,
        f"SET search_path = {SCHEMA};",
        "CREATE TABLE IF NOT EXISTS migration (name text PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());",
        "DELETE FROM migration WHERE name LIKE 'views %';",
    ]
    for name, text in _steps().items():
        if name not in applied or name.startswith("views"):
            parts += [text, f"INSERT INTO migration (name) VALUES ('{name}');"]
    return "\n".join(parts)


def script_for_administrator(owner: str, applied: frozenset[str]) -> str:
    """The same in one transaction, with everything owned by the role that nightbench logs in as."""
    role = '"' + owner.replace('"', '""') + '"'
    return "\n".join(
        [
            "BEGIN;",
            f"CREATE SCHEMA IF NOT EXISTS {SCHEMA} AUTHORIZATION {role};",
            f"DO $$ BEGIN IF to_regrole('{READER}') IS NULL THEN CREATE ROLE {READER}; END IF; END $$;",
            f"GRANT {READER} TO {role};",
            f"SET LOCAL ROLE {role};",
            script(applied),
            "COMMIT;",
        ]
    )


def applied(db: Database) -> frozenset[str]:
    """The names of the steps that the store has. One that a newer version wrote is refused."""
    try:
        names = frozenset(db.column("SELECT name FROM migration"))
    except UndefinedTable:
        return frozenset()
    if newer := [name for name in names - _steps().keys() if not name.startswith("views")]:
        raise SetupError(f"this store was written by a newer nightbench (migration {max(newer)}); upgrade nightbench")
    return names


def empty(db: Database) -> None:
    """Leave the schema there, with nothing in it. Its owner need not have the right to create it again."""
    db.execute(_CREATE_SCHEMA)
    if tables := db.column("SELECT quote_ident(tablename) FROM pg_tables WHERE schemaname = %(name)s", name=SCHEMA):
        db.execute(f"DROP TABLE {', '.join(tables)} CASCADE")
    for function in db.column(f"SELECT oid::regprocedure FROM pg_proc WHERE pronamespace = '{SCHEMA}'::regnamespace"):
        db.execute(f"DROP FUNCTION {function}")


def migrate(db: Database, again: bool = False) -> None:
    """Bring the store up to this version. With `again`, the views are applied even if they are current."""
    if again or not applied(db) >= _steps().keys():
        _apply_steps(db)
    if db.rows("SELECT FROM pending_upgrade"):
        _upgrade_data(db)


def _upgrade_data(db: Database) -> None:
    """Do what SQL cannot. It needs no right to change the schema, so it also follows an administrator's script."""
    from pipeline.store import old_secrets

    with db.lock(VERDICTS), db.transaction():
        if db.rows("DELETE FROM pending_upgrade WHERE name = 'mask secrets' RETURNING name"):
            old_secrets.mask_store(db)


def _apply_steps(db: Database) -> None:
    try:
        with db.lock("migration"):
            pending = script(applied(db))
            with db.transaction():
                db.execute(pending)
    except InsufficientPrivilege as error:
        raise SetupError(
            f"this database user may not update the schema ({error.diag.message_primary}); "
            "give the output of `nightbench database schema` to an administrator"
        ) from error
