"""`nightbench import` and `nightbench export`."""

import math
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from pipeline.cli import reading_options as options
from pipeline.cli.common import JsonOption, SuiteOption
from pipeline.errors import InputError

app = typer.Typer()

LARGEST_EXPORT_LISTED = 2**24  # bytes of an export whose points --json lists


class ExportFormat(StrEnum):
    csv = "csv"
    jsonl = "jsonl"


@app.command("import")
def import_command(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="A folder stands for the JSON, else the CSV, files below it."),
    ],
    format: options.Format = None,
    case: Annotated[str | None, typer.Option(help="The case that the readings belong to.")] = None,
    hardware: Annotated[str | None, typer.Option(help='As nights name it, such as "NVIDIA H200".')] = None,
    executor: Annotated[str | None, typer.Option(help="The suite's executor that continues this history.")] = None,
    time: options.Time = None,
    unit: options.Units = None,
    higher_is_better: options.Direction = None,
    setting: options.Settings = None,
    value: options.Values = None,
    ignore: options.Ignored = None,
    pattern: options.Pattern = None,
    replace: Annotated[bool, typer.Option("--replace", help="Correct the values of an earlier import.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what was read, and store nothing.")] = False,
    suite: SuiteOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load results, ours or another tool's: all or nothing, each once, and with no alerts."""
    from pipeline.cli import import_report
    from pipeline.history import import_files, importing
    from pipeline.suite import load_suite

    hints = options.hints(
        format=format,
        time=time,
        pattern=pattern,
        units=unit,
        higher_is_better=higher_is_better,
        settings=setting,
        values=value,
        ignored=ignore,
        case=case,
        hardware=hardware,
    )
    # The store reads an export as a stream. It is read here only to be shown.
    largest_export_read = LARGEST_EXPORT_LISTED if as_json else 0
    with options.remedies_as_commands():
        read = import_files.read(files, hints, math.inf if dry_run else largest_export_read)
    imported = None if dry_run else importing.store(read, load_suite(suite), replace, executor)
    if as_json:
        import_report.print_json(read, imported)
    else:
        import_report.show(read, imported)


@app.command()
def export(
    out: Annotated[Path | None, typer.Option(help="The file to write.", show_default="standard output")] = None,
    format: Annotated[
        ExportFormat | None,
        typer.Option(help="CSV is for spreadsheets; JSON Lines restores a store.", show_default="jsonl"),
    ] = None,
) -> None:
    """Write out the whole history."""
    from pipeline.store import connect, transfer

    as_csv = format == ExportFormat.csv or (not format and out is not None and out.suffix.lower() == ".csv")
    write = transfer.write_csv if as_csv else transfer.write_lines
    with connect() as db:
        if out is None:
            write(db, sys.stdout.buffer)
            return
        try:
            with _written_whole(out) as file:
                write(db, file)
        except OSError as error:
            raise InputError(f"{out}: {error.strerror}") from None


@contextmanager
def _written_whole(path: Path) -> Iterator[BinaryIO]:
    """Open a file so that a failed export does not take the place of the last good one."""
    if path.exists() and not path.is_file():  # A device or a pipe holds nothing to lose.
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()  # so that a link stays a link
    draft = target.with_name(f".{target.name}.part")
    try:
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
