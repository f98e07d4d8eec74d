"""A connection to the store, and the few ways in which the rest of this package talks SQL.

Secrets are masked here, on their way in: documents and rows by `jsonb`, and people's own words by `Database.rows`.
"""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg2
from psycopg2.extensions import TRANSACTION_STATUS_IDLE
from pydantic_core import to_json, to_jsonable_python

from pipeline.masking import mask_document, mask_text

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
R = TypeVar("R")

SCHEMA = "nightbench"
VERDICTS = "verdicts"  # the lock that whatever changes results, baselines or incidents holds

_FREE_TEXT = ("why", "summary")  # the names under which a query is given a sentence
_BATCH = 1000  # rows that `stream` holds at a time


def jsonb(value: object, has_words: bool = True) -> str:
    """Encode a value as JSON that Postgres takes. Secrets are masked, unless it holds only numbers and their names."""
    if has_words:
        value = mask_document(to_jsonable_python(value, inf_nan_mode="constants"))
    text = to_json(value, inf_nan_mode="strings").decode()
    if "u0000" not in text:
        return text
    # Postgres has no NUL, which a crashed program's log may hold. Escaped backslashes are matched to skip them.
    return re.sub(r"\\\\|\\u0000", lambda found: found[0].replace("u0000", "ufffd"), text)


class Database:
    """Each statement commits by itself unless it stands in a `transaction`."""

    def __init__(self, url: str, connection: Any) -> None:
        self.url = url
        self.connection = connection

    def rows(self, query: str, **values: Any) -> list[Row]:
        values |= {name: mask_text(values[name]) for name in _FREE_TEXT if values.get(name)}
        with self.connection.cursor() as cursor:
            cursor.execute(query, values or None)
            if cursor.description is None:
                return []
            names = [column.name for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def row(self, query: str, **values: object) -> Row | None:
        return next(iter(self.rows(query, **values)), None)

    def records(self, record: Callable[..., R], query: str, /, **values: object) -> list[R]:
        """Make a record of each row. The query's columns are the record's fields."""
        return [record(**row) for row in self.rows(query, **values)]

    def record(self, record: Callable[..., R], query: str, /, **values: object) -> R | None:
        return next(iter(self.records(record, query, **values)), None)

    def column(self, query: str, **values: object) -> list[Any]:
        return [next(iter(row.values())) for row in self.rows(query, **values)]

    def execute(self, query: str, **values: object) -> None:
        self.rows(query, **values)

    def stream(self, query: str, **values: object) -> Iterator[Row]:
        """Yield rows that may not all fit in memory. It needs a transaction, and does not see later changes."""
        self.execute(f"DECLARE streamed CURSOR FOR {query}", **values)
        while batch := self.rows(f"FETCH {_BATCH} FROM streamed"):
            yield from batch
        self.execute("CLOSE streamed")

    def answers(self) -> bool:
        """Whether the connection still works."""
        try:
            return bool(self.rows("SELECT"))
        except psycopg2.Error:
            return False

    def insert(self, table: str, rows: list[Row], has_words: bool = True) -> int:
        """Add the rows that are not there yet, and count them."""
        if not rows:
            return 0
        columns = ", ".join(rows[0])
        with self.connection.cursor() as cursor:
            cursor.execute(
                f"INSERT INTO {table} ({columns}) SELECT {columns}"
                f" FROM jsonb_populate_recordset(NULL::{SCHEMA}.{table}, %s) ON CONFLICT DO NOTHING",
                [jsonb(rows, has_words)],
            )
            return cursor.rowcount

    def frame(self, query: str, **values: object) -> "pd.DataFrame":
        """Read many rows of numbers and flags, through COPY."""
        import pandas as pd

        buffer = io.BytesIO()
        with self.connection.cursor() as cursor:
            cursor.copy_expert(b"COPY (%b) TO STDOUT (FORMAT csv, HEADER)" % cursor.mogrify(query, values), buffer)
        buffer.seek(0)
        return pd.read_csv(buffer, true_values=["t"], false_values=["f"])

    def copy(self, table: str, frame: "pd.DataFrame") -> None:
        """Write many rows of numbers, flags and ids, through COPY. Nothing is masked."""
        from pipeline.store.copy_format import encode

        with self.connection.cursor() as cursor:
            statement = f"COPY {table} ({', '.join(frame.columns)}) FROM STDIN (FORMAT binary)"
            cursor.copy_expert(statement, io.BytesIO(encode(frame)), size=2**20)

    @property
    def in_transaction(self) -> bool:
        return self.connection.info.transaction_status != TRANSACTION_STATUS_IDLE

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the block all or nothing. One inside another is part of the outer one."""
        if self.in_transaction:
            yield
            return
        self.execute("BEGIN")
        try:
            yield
        except BaseException:
            with suppress(psycopg2.Error):  # a lost connection must not hide the error that says why
                self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Admit one holder at a time, over all machines. A lock ends with its connection, so a crash leaves none."""
        name = f"nightbench {name}"
        if self.in_transaction:
            # A failed transaction refuses to unlock, so this lock is one that ends with the transaction.
            self.execute("SELECT pg_advisory_xact_lock(hashtext(%(name)s))", name=name)
            yield
            return
        self.execute("SELECT pg_advisory_lock(hashtext(%(name)s))", name=name)
        try:
            yield
        finally:
            with suppress(psycopg2.Error):  # the connection is lost, and the lock with it
                self.execute("SELECT pg_advisory_unlock(hashtext(%(name)s))", name=name)
