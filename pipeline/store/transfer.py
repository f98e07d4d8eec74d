"""The CSV export, and the JSON Lines export with its way back in."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import psycopg2

from pipeline.errors import InputError
from pipeline.results import OUTPUTS
from pipeline.store import old_secrets, sources
from pipeline.store.database import SCHEMA, Database

# Each table of an export with the order of its rows. A table refers only to those before it.
_TABLES = {
    "run": "number",
    "software": "id",
    "result": "started_at, id",
    "reading": "result, metric",
    "outcome": "run, case_name, executor, variant",
    "series": "id",
    "point": "series, time",
    "acceptance": "series, time",
    "incident": "id",
    "incident_series": "incident, series",
    "tuning": "started_at, id",
    "succession": "case_name, executor",
    "comparison": "started_at, id",
}
_REPLAYED = ("latest_at", "regressed", "memory", "memory_version")
# Series and incidents are numbered by each store, so these columns say which is which.
_IDENTITY = {
    "series": ["case_name", "executor", "hardware", "metric", "unit", "params", "tuned"],
    "incident": ["cause", "opened_at"],
}
_SOURCES_AT = {"software": "{sources}", "tuning": "{software,sources}"}  # within the table's `document`
_WHOLE_LINES = r"(FORMAT csv, QUOTE e'\x01', DELIMITER e'\x02')"  # JSON holds neither, so nothing is escaped


def write_csv(db: Database, file: IO[bytes]) -> None:
    """Write one row for each point, for a spreadsheet."""

    def text(column: str, name: str = "") -> str:
        """An apostrophe keeps a spreadsheet from running a name as a formula."""
        return rf"""regexp_replace({column}, '^(?=\s*[-=+@''])', '''') AS "{name or column}" """

    query = f"""
        SELECT to_json(point.time) #>> '{{}}' AS time, {text("case_name", "case")}, {text("hardware")},
               {text("metric")}, value, {text("unit")}, coalesce(better, 'shown') AS better, {text("executor")},
               variant, params || tuned AS params, {text("run")}, launches,
               CASE WHEN excluded_at IS NOT NULL THEN 'excluded' WHEN counts THEN 'ok' ELSE 'trial' END AS state,
               CASE WHEN breach IS NULL THEN judgement.state ELSE 'regressed' END AS verdict, reference,
               change + 0 AS change
        FROM point
        LEFT JOIN judgement USING (series, time)
        JOIN series ON series.id = point.series AND metric <> '{OUTPUTS}'
        JOIN run ON run.id = point.run
        ORDER BY point.time, case_name, hardware, metric, variant, executor"""
    file.write("\ufeff".encode())  # without it, Excel takes UTF-8 for the local code page
    _copy(db, f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)", file)


def write_lines(db: Database, file: IO[bytes]) -> None:
    """Write the facts and what people decided. Judgements follow from those, so they are left out."""
    with db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")  # one moment, even during a night
        file.write(b'{"nightbench_export":1,"masked":true}\n')
        for table, order in _TABLES.items():
            rows = f"SELECT {', '.join(_exported_columns(db, table))} FROM {table} ORDER BY {order}"
            lines = f"""SELECT '{{"table":"{table}","row":' || row_to_json(r) || '}}' FROM ({rows}) r"""
            _copy(db, f"COPY ({lines}) TO STDOUT {_WHOLE_LINES}", file)
        file.write(b'{"table":"end"}\n')


def _exported_columns(db: Database, table: str) -> Iterator[str]:
    if table in _IDENTITY:
        yield "id"
    for column in _columns(db, table):
        if column == "document" and table in _SOURCES_AT:
            yield f"{sources.without_text(column, _SOURCES_AT[table])} AS {column}"
        else:
            yield column


@contextmanager
def restored(db: Database, file: IO[bytes]) -> Iterator[int]:
    """Add what an export holds and the store lacks, and count the points that are new.

    It needs a transaction. The caller replays the history inside the block.
    """
    db.execute("CREATE TEMP TABLE line (number serial, line jsonb)")
    try:
        _copy(db, f"COPY line (line) FROM STDIN {_WHOLE_LINES}", file)
        if not db.rows("SELECT 1 FROM line WHERE line ->> 'table' = 'end'"):
            raise InputError("the export is cut short")
        if not db.rows("SELECT FROM line WHERE number = 1 AND line ? 'masked'"):
            old_secrets.mask_export(db)
        db.execute("CREATE TEMP TABLE numbered (name text, theirs jsonb, ours integer, new boolean); ANALYZE line")
        added = {table: _restore(db, table) for table in _TABLES}
    except (psycopg2.DataError, psycopg2.IntegrityError) as error:
        raise InputError(f"the export is damaged: {error.diag.message_primary}") from None
    db.execute("ANALYZE run, result, outcome, series, point")
    yield added["point"]
    # The replay takes the last worsening for news, and news reopens an incident.
    db.execute(
        """
        UPDATE incident
        SET (state, changed_at, changed_by, changed_why) = (r.state, r.changed_at, r.changed_by, r.changed_why)
        FROM line, jsonb_populate_record(NULL::incident, line -> 'row') r, numbered
        WHERE line ->> 'table' = 'incident' AND (name, theirs, ours) = ('incident', to_jsonb(r.id), incident.id)
          AND new AND r.state = 'acknowledged' AND incident.state = 'open';
        DROP TABLE line, numbered
        """
    )


def _restore(db: Database, table: str) -> int:
    """Add one table's lines, and count those that were new."""
    first_line = db.row(f"SELECT line -> 'row' AS row FROM line WHERE line ->> 'table' = '{table}' LIMIT 1")
    if first_line is None:
        return 0
    columns = [column for column in _columns(db, table) if column in first_line["row"]]  # newer ones take defaults

    # A column that refers to a series or an incident takes the number which that has in this store.
    values = [f"{column}_ids.ours" if column in _IDENTITY else f"r.{column}" for column in columns]
    joins = [
        f"LEFT JOIN numbered {column}_ids"
        f" ON ({column}_ids.name, {column}_ids.theirs) = ('{column}', to_jsonb(r.{column}))"
        for column in columns
        if column in _IDENTITY
    ]
    is_new, last_id = "true", 0
    if table in _IDENTITY:
        ours, theirs = ", ".join(_IDENTITY[table]), ", ".join(f"r.{column}" for column in _IDENTITY[table])
        is_new = f"NOT EXISTS (SELECT FROM {table} WHERE ({ours}) = ({theirs}))"
        [last_id] = db.column(f"SELECT coalesce(max(id), 0) FROM {table}")

    [added] = db.column(
        f"""
        WITH added AS (
            INSERT INTO {table} ({", ".join(columns)})
            SELECT {", ".join(values)} FROM {_lines_as(table)} {" ".join(joins)}
            WHERE line ->> 'table' = '{table}' AND {is_new}
            ORDER BY line.number ON CONFLICT DO NOTHING RETURNING 1)
        SELECT count(*) FROM added"""
    )
    if table in _IDENTITY:
        _note_numbers(db, table, last_id)
    return added


def _note_numbers(db: Database, table: str, last_id_before: int) -> None:
    """Record which number each of the export's series or incidents has in this store, and whether it is new here."""
    db.execute(
        f"""
        INSERT INTO numbered SELECT '{table}', to_jsonb(r.id), {table}.id, {table}.id > {last_id_before}
        FROM (SELECT r.* FROM {_lines_as(table)} WHERE line ->> 'table' = '{table}') r
        JOIN {table} USING ({", ".join(_IDENTITY[table])});
        ANALYZE numbered"""
    )


def _lines_as(table: str) -> str:
    """SQL for each line with its row, `r`. The schema is named because Postgres has a type `point` of its own."""
    return f"line, jsonb_populate_record(NULL::{SCHEMA}.{table}, line -> 'row') r"


def _columns(db: Database, table: str) -> list[str]:
    """The columns that travel: all but those that Postgres numbers or derives, and those that a replay fills."""
    return db.column(
        "SELECT attname FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attnum > 0 AND NOT attisdropped"
        " AND attidentity = '' AND attgenerated = '' AND attname NOT IN %(replayed)s ORDER BY attnum",
        table=table,
        replayed=_REPLAYED,
    )


def _copy(db: Database, statement: str, file: IO[bytes]) -> None:
    with db.connection.cursor() as cursor:
        cursor.copy_expert(statement, file, size=2**20)
