"""Masks what release 0.1.0 stored: once in its store, and in each of its exports as that is read.

Names and parameters are masked just as a suite masks them today, so each case goes on in its series.
"""

import re
from collections import defaultdict

from pipeline.masking import mask_by_place, mask_document, mask_params, remember_secrets
from pipeline.store.database import SCHEMA, Database, Row, jsonb
from pipeline.store.renaming import merge_series

# The columns that hold names, parameters or words.
_COLUMNS = {
    "run": ["excluded_why"],
    "software": ["document"],
    "result": ["case_name", "params", "tuned", "reason", "rejected", "document"],
    "outcome": ["case_name", "tuned", "speedup_over", "muted", "unchecked", "explanation", "reason"],
    "tracked": ["case_name"],
    "series": ["case_name", "params", "tuned"],
    "point": ["breach"],
    "validation": ["result"],
    "incident": ["summary", "explanation", "changed_why"],
    "incident_series": ["breach"],
    "acceptance": ["why"],
    "tuning": ["case_name", "document", "retired_why"],
    "message": ["title", "body"],
}
_MATRIX_NAME = re.compile(r"(?P<table>.*?)\[(?P<labels>[\w-]+=.*)\]", re.DOTALL)
_NEXT_LABEL = re.compile(r",(?=[\w-]+=)")


def mask_store(db: Database) -> None:
    """Mask every table. It needs a transaction."""
    names = _learn_secrets(db, {table: table for table in _COLUMNS})
    for table, columns in _COLUMNS.items():
        listed = ", ".join(columns)
        for row in db.stream(f"SELECT ctid, {listed} FROM {table} WHERE num_nonnulls({listed}) > 0"):
            place = row.pop("ctid")
            masked = _masked(row, names)
            if masked == row:
                continue
            if table == "series" and _merge_into_twin(db, place, masked):
                continue
            db.execute(
                f"UPDATE {table} SET ({listed}) = (SELECT {listed} FROM {_as_record(table)}) WHERE ctid = %(place)s",
                row=jsonb(masked),
                place=place,
            )


def mask_export(db: Database) -> None:
    """Mask the lines of an export, which lie in the temporary table `line`. It needs a transaction."""
    tables = {
        table: f"(SELECT r.* FROM line, jsonb_populate_record(NULL::{SCHEMA}.{table}, line -> 'row') r"
        f" WHERE line ->> 'table' = '{table}') {table}"
        for table in _COLUMNS
    }
    names = _learn_secrets(db, tables)
    # Most lines are readings and points, which hold only numbers.
    has_words = "line ->> 'table' NOT IN ('reading', 'point', 'end') OR line #>> '{row,breach}' IS NOT NULL"
    for line in db.stream(f"SELECT ctid, line -> 'row' AS row FROM line WHERE {has_words}"):
        if isinstance(line["row"], dict) and (masked := _masked(line["row"], names)) != line["row"]:
            query = "UPDATE line SET line = jsonb_set(line, '{row}', %(row)s) WHERE ctid = %(place)s"
            db.execute(query, row=jsonb(masked), place=line["ctid"])


def masked_case_names(names: list[str]) -> dict[str, str]:
    """Map each name that holds a secret to the one that a suite gives its case today.

    A suite numbers the values of a matrix that differ only in a secret, so `names` must be in the matrix's order.
    """
    seen: dict[tuple[str, str], list[str]] = defaultdict(list)  # the labels of one table that are masked alike

    def mask_label(table: str, label: str) -> str:
        if mask_by_place(label) == label:
            return label
        key, _, value = label.partition("=")
        masked = f"{key}={mask_params({key: value})[key]}"
        alike = seen[table, masked]
        if label not in alike:
            alike.append(label)
        number = alike.index(label) + 1
        return masked if number == 1 else f"{masked}{number}"

    renamed = {}
    for name in names:
        if mask_by_place(name) != name and (matrix := _MATRIX_NAME.fullmatch(name)):
            labels = [mask_label(matrix["table"], label) for label in _NEXT_LABEL.split(matrix["labels"])]
            renamed[name] = f"{matrix['table']}[{','.join(labels)}]"
    return renamed


def _learn_secrets(db: Database, tables: dict[str, str]) -> dict[str, str]:
    """Have this process mask the secrets of stored parameters and variables in any text, and return the new names."""
    settings = db.column(
        f"""
        SELECT params FROM {tables["result"]} UNION SELECT params FROM {tables["series"]}
        UNION SELECT document -> 'params' FROM {tables["tuning"]}
        UNION SELECT document -> 'variables' FROM {tables["software"]}
        """
    )
    for each in filter(None, settings):
        remember_secrets(each)

    # A night starts its cases in the matrix's order, and the latest night has the matrix as it is now.
    measured = db.column(
        f"""
        SELECT case_name FROM (
            SELECT DISTINCT ON (case_name) case_name, started_at, max(started_at) OVER (PARTITION BY run) AS night
            FROM {tables["result"]} WHERE purpose = 'measure' ORDER BY case_name, started_at DESC) latest
        ORDER BY night DESC, started_at
        """
    )
    others = " UNION ".join(f"SELECT case_name FROM {tables[table]}" for table in ("outcome", "series", "tuning"))
    return masked_case_names([*measured, *db.column(f"{others} ORDER BY 1")])


def _masked(row: Row, names: dict[str, str]) -> Row:
    renamed = {column: names[row[column]] for column in ("case_name", "speedup_over") if row.get(column) in names}
    return mask_document(row | renamed)


def _merge_into_twin(db: Database, place: str, masked: Row) -> bool:
    """A secret that was replaced started a new series. Masked, the two are one. Returns whether there was such a twin.

    The twin was masked already, so it is not among the rows that are still to come.
    """
    pair = db.row(
        f"""
        SELECT twin.id AS kept, old.id AS merged FROM series old, {_as_record("series")} new, series twin
        WHERE old.ctid = %(place)s AND twin.id <> old.id
          AND (twin.case_name, twin.params, twin.tuned) = (new.case_name, new.params, new.tuned)
          AND (twin.executor, twin.hardware, twin.metric, twin.unit)
            = (old.executor, old.hardware, old.metric, old.unit)
        """,
        row=jsonb(masked),
        place=place,
    )
    if pair:
        merge_series(db, **pair)
    return pair is not None


def _as_record(table: str) -> str:
    return f"jsonb_populate_record(NULL::{SCHEMA}.{table}, %(row)s)"
