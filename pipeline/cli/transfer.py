"""`nightbench import` and `nightbench export`."""

import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli.common import JsonOption, SuiteOption, console, print_table
from pipeline.errors import InputError
from pipeline.formatting import count, quantity

if TYPE_CHECKING:
    import pandas as pd

app = typer.Typer()

MOST_SHOWN = 60  # series; --json has every reading
LARGEST_LISTED = 2**24  # bytes of an export whose points --json lists

UnitOption = Annotated[
    list[str] | None,
    typer.Option("--unit", metavar="[METRIC=]UNIT", help="Of one metric, or of all that have none. Repeatable."),
]
DirectionOption = Annotated[
    bool | None,
    typer.Option("--higher-is-better/--lower-is-better", help="For metrics that are neither times nor rates."),
]


class Written(StrEnum):
    csv = "csv"
    jsonl = "jsonl"


@app.command("import")
def import_files(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="A folder stands for its JSON files.")],
    format: Annotated[str | None, typer.Option(help="Where it is not recognised.")] = None,
    case: Annotated[str | None, typer.Option(help="The case that the readings belong to.")] = None,
    hardware: Annotated[str | None, typer.Option(help='As nights name it, such as "NVIDIA H200".')] = None,
    time: Annotated[str | None, typer.Option(help="Of readings that have none; UTC unless it has an offset.")] = None,
    unit: UnitOption = None,
    higher_is_better: DirectionOption = None,
    pattern: Annotated[str | None, typer.Option(help="For a log: a regular expression that names its numbers.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Correct the values of an earlier import.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what was read, and store nothing.")] = False,
    suite: SuiteOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load results, ours or another tool's: all or nothing, each once, and with no alerts."""
    import pandas as pd

    from pipeline.formats import Hints, own
    from pipeline.history import importing
    from pipeline.suite import load_suite

    hints = Hints(format, case, hardware, time, higher_is_better=higher_is_better, pattern=pattern).with_units(
        unit or []
    )
    paths = [path for given in files for path in _files_in(given)]
    # An export may be of any size, so the store reads it as a stream. It is read here only to be shown.
    exports = [path for path in paths if own.is_export(path)]
    shown = [
        path for path in paths if path not in exports or dry_run or (as_json and path.stat().st_size < LARGEST_LISTED)
    ]
    read = importing.read_all(shown, hints)
    stored = 0 if dry_run else importing.store(list(read.values()), exports, load_suite(suite), replace)

    tables = [readings.table for readings in read.values()]
    rejected = [readings.rejected.assign(file=str(path)) for path, readings in read.items()]
    if as_json:
        return _print_json(stored, {"results": tables, "rejected": rejected})
    if tables:
        _show(pd.concat(tables), pd.concat(rejected))
    new = f"Stored {stored:,} new." if stored else "Nothing was new."
    return console().print("Nothing was stored." if dry_run else new)


def _files_in(path: Path) -> list[Path]:
    if path.is_dir() and not any(path.glob("*.json")):
        raise InputError(f"{path}: this folder has no JSON files; name the files to import")
    return sorted(path.glob("*.json")) if path.is_dir() else [path]


def _print_json(stored: int, lists: "dict[str, list[pd.DataFrame]]") -> None:
    """Row by row, as a million of them would not fit in memory as one document."""
    from msgspec.json import encode

    write = sys.stdout.buffer.write
    write(b'{"stored": %d' % stored)
    for key, tables in lists.items():
        write(b',\n"%b": [' % key.encode())
        comma = b"\n  "
        for part in (table[start : start + 10_000] for table in tables for start in range(0, len(table), 10_000)):
            columns = {name: c.dt.to_pydatetime() if name == "time" else c for name, c in part.items()}
            for row in zip(*(column.tolist() for column in columns.values()), strict=True):
                write(comma + encode(dict(zip(columns, row, strict=True))))
                comma = b",\n  "
        write(b"\n]")
    write(b"}\n")


def _show(table: "pd.DataFrame", rejected: "pd.DataFrame") -> None:
    series = table.groupby(["case", "hardware", "metric", "unit", "better"], sort=False, dropna=False, as_index=False)
    summary = series.agg(
        readings=("value", "size"), first=("time", "min"), last=("time", "max"), value=("value", "last")
    )
    shown = summary.head(MOST_SHOWN).fillna({"better": ""}).itertuples(index=False)
    print_table(
        ["case", "hardware", "metric", ">last value", "better", ">readings", "from", "to (UTC)"],
        (
            (case, hardware, metric, quantity(value, unit), better, readings, f"{first:%F %R}", f"{last:%F %R}")
            for case, hardware, metric, unit, better, readings, first, last, value in shown
        ),
    )
    more = f" ({MOST_SHOWN} shown; --json lists all)" if len(summary) > MOST_SHOWN else ""
    console().print(f"Read {count(len(table), 'reading')} of {len(summary):,} series{more}.")
    if len(rejected):
        lines = (f"\n  {one.file}: {one.case}, {one.metric}: {one.reason}" for one in rejected.head(5).itertuples())
        logging.getLogger(__name__).warning("Left out as no measurement: %s%s", f"{len(rejected):,}", "".join(lines))


@app.command()
def export(
    out: Annotated[Path | None, typer.Option(help="The file to write.", show_default="standard output")] = None,
    format: Annotated[
        Written | None, typer.Option(help="CSV is for spreadsheets; JSON Lines restores a store.", show_default="jsonl")
    ] = None,
) -> None:
    """Write out the whole history."""
    from pipeline.store import connect, transfer

    as_csv = format == Written.csv or (not format and out is not None and out.suffix.lower() == ".csv")
    write = transfer.write_csv if as_csv else transfer.write_lines
    with connect() as db:
        if out is None:
            return write(db, sys.stdout.buffer)
        # A failed export must not take the place of the last good one. A device or a pipe has none.
        draft = out if out.exists() and not out.is_file() else out.with_name(f".{out.name}.part")
        try:
            with draft.open("wb") as file:
                write(db, file)
            if draft != out:
                draft.replace(out)
        except OSError as error:
            raise InputError(f"{out}: {error.strerror}") from None
        finally:
            if draft != out:
                draft.unlink(missing_ok=True)
    return None
