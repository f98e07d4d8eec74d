"""A connection to the store, and the few ways in which the rest of this package talks SQL."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import psycopg2
from pydantic_core import to_json

from pipeline.errors import SetupError
from pipeline.store import embedded, schema

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

VERDICTS = "verdicts"  # the lock that whatever changes results, baselines or incidents holds


def database_url() -> str:
    # Airflow and SQLAlchemy spell the driver into the scheme; libpq does not take that.
    return re.sub(r"^postgres(ql)?\+\w+", "postgresql", os.environ.get("NIGHTBENCH_DATABASE_URL") or embedded.url())


def jsonb(value: object) -> str:
    """JSON that Postgres takes: it has no NaN, and no NUL, which a crashed program's log may hold."""
    text = to_json(value, inf_nan_mode="strings").decode()
    return re.sub(r"\\\\|\\u0000", lambda found: found[0].replace("u0000", "ufffd"), text) if "u0000" in text else text


class Database:
    """Each statement commits by itself unless it stands in a `transaction`."""

    def __init__(self, url: str, connection: Any) -> None:
        self.url = url
        self.connection = connection
        self._depth = 0

    def rows(self, query: str, **values: object) -> list[Row]:
        with self.connection.cursor() as cursor:
            cursor.execute(query, values or None)
            if cursor.description is None:
                return []
            names = [column.name for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def row(self, query: str, **values: object) -> Row | None:
        return next(iter(self.rows(query, **values)), None)

    def column(self, query: str, **values: object) -> list[Any]:
        return [next(iter(row.values())) for row in self.rows(query, **values)]

    def execute(self, query: str, **values: object) -> None:
        self.rows(query, **values)

    def answers(self) -> bool:
        try:
            return bool(self.rows("SELECT"))
        except psycopg2.Error:
            return False

    def insert(self, table: str, rows: list[Row]) -> int:
        """Add the rows that are not there yet, and count them."""
        if not rows:
            return 0
        columns = ", ".join(rows[0])
        with self.connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {table} ({columns}) SELECT {columns}"
                f" FROM jsonb_populate_recordset(NULL::{schema.NAME}.{table}, %s) ON CONFLICT DO NOTHING",
                [jsonb(rows)],
            )
            return cursor.rowcount

    def frame(self, query: str, **values: object) -> "pd.DataFrame":
        """Many rows of numbers and flags, through COPY."""
        import pandas as pd

        buffer = io.BytesIO()
        with self.connection.cursor() as cursor:
            cursor.copy_expert(b"COPY (%b) TO STDOUT (FORMAT csv, HEADER)" % cursor.mogrify(query, values), buffer)
        buffer.seek(0)
        return pd.read_csv(buffer, true_values=["t"], false_values=["f"])

    def copy(self, table: str, frame: "pd.DataFrame") -> None:
        from pipeline.store.binary import encode

        with self.connection.cursor() as cursor:
            statement = f"COPY {table} ({', '.join(frame.columns)}) FROM STDIN (FORMAT binary)"
            cursor.copy_expert(statement, io.BytesIO(encode(frame)), size=2**20)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One inside another is part of the outer one."""
        self._depth += 1
        try:
            if self._depth > 1:
                yield
            else:
                with self.connection:
                    yield
        finally:
            self._depth -= 1

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """One holder at a time over all machines. It ends with the connection, so a crash leaves none behind."""
        self.execute("SELECT pg_advisory_lock(hashtext(%(name)s))", name=f"nightbench {name}")
        try:
            yield
        finally:
            if not self.connection.closed:
                self.execute("SELECT pg_advisory_unlock(hashtext(%(name)s))", name=f"nightbench {name}")


@contextmanager
def connect(url: str | None = None, migrate: bool = True) -> Iterator[Database]:
    """The store, brought up to this version's schema."""
    url = url or database_url()
    try:
        with closing(psycopg2.connect(url, connect_timeout=10, application_name="nightbench")) as connection:
            connection.autocommit = True
            db = Database(url, connection)
            db.execute(f"SET search_path = {schema.NAME}; SET timezone = 'UTC'; SET jit = off")
            if migrate:
                schema.migrate(db)
            yield db
    except (psycopg2.OperationalError, psycopg2.InterfaceError) as error:
        raise SetupError(f"the database cannot be used: {str(error).strip()}") from error
    except psycopg2.ProgrammingError as error:
        if str(error).startswith("invalid dsn"):  # the rest of that message would repeat the password
            raise SetupError("the database URL is not of the form postgresql://user:password@host/name") from None
        raise
