"""Users' own queries, and the role that they and dashboards run as."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg2
from psycopg2 import errorcodes
from psycopg2.extensions import encrypt_password

from pipeline.errors import InputError, SetupError
from pipeline.store.database import SCHEMA, Database
from pipeline.store.schema import READER

_ONE_SELECT = "Give one SELECT: queries cannot change the store."
# Postgres' own hints for these are meant for whoever owns the schema.
_HINTS = {
    errorcodes.INVALID_CURSOR_DEFINITION: _ONE_SELECT,
    errorcodes.OBJECT_NOT_IN_PREREQUISITE_STATE: _ONE_SELECT,
    errorcodes.UNDEFINED_TABLE: "SELECT table_name FROM information_schema.views"
    f" WHERE table_schema = '{SCHEMA}' lists the views.",
}


@contextmanager
def query(db: Database, text: str) -> Iterator[tuple[list[str], Iterator[tuple[Any, ...]]]]:
    """Run a user's query as the read-only role. Gives the names of the columns, and the rows as they arrive."""
    with db.transaction(), db.connection.cursor() as cursor:
        try:
            cursor.execute(f"SET TRANSACTION READ ONLY; SET LOCAL ROLE {READER}")
        except psycopg2.DatabaseError as error:
            raise SetupError(
                f"{error.diag.message_primary}; "
                "give the output of `nightbench database schema --pending` to an administrator"
            ) from None

        def fetch() -> list[tuple[Any, ...]]:
            cursor.execute("FETCH 10000 FROM answer")
            return cursor.fetchall()

        def rows(batch: list[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
            while batch:
                yield from batch
                batch = fetch()

        try:
            # A cursor opened this way takes one statement, so the text cannot end the transaction and go on.
            cursor.execute("SELECT set_config('nightbench.query', %s, true)", [text])
            cursor.execute(
                "DO $$ DECLARE answer refcursor := 'answer';"
                " BEGIN OPEN answer FOR EXECUTE current_setting('nightbench.query'); END $$"
            )
            first = fetch()
            yield [column.name for column in cursor.description], rows(first)
        except psycopg2.DatabaseError as error:
            if not error.pgcode:
                raise
            hint = _HINTS.get(error.pgcode, error.diag.message_hint)
            raise InputError(" ".join(filter(None, [f"{error.diag.message_primary}.", hint]))) from None


def allow_login(db: Database, password: str) -> None:
    """Give the read-only role a password, so that dashboards can log in as it."""
    try:
        db.execute(
            f"ALTER ROLE {READER} LOGIN PASSWORD %(hashed)s; ALTER ROLE {READER} SET search_path = {SCHEMA};"
            f" ALTER ROLE {READER} SET jit = off",
            hashed=encrypt_password(password, READER, db.connection),
        )
    except psycopg2.ProgrammingError as error:
        raise SetupError(f"{error.diag.message_primary}; an administrator can give {READER} a password") from None
