"""What `nightbench import` prints: the readings, what was left out, and what was made of them."""

import logging
import sys
from typing import TYPE_CHECKING

from pipeline.cli.common import console, print_table
from pipeline.formatting import count, quantity

# Every module of this package is imported for `--help`, so pandas must wait until it is needed.
if TYPE_CHECKING:
    import pandas as pd

    from pipeline.formats import Readings
    from pipeline.history.import_files import Files
    from pipeline.history.importing import Imported

log = logging.getLogger(__name__)

MOST_ROWS = 60  # of a table; --json has everything
MOST_LISTED = 5  # of the readings and the files that were left out
MOST_INCIDENTS = 10
_ROWS_AT_ONCE = 10_000


def show(files: "Files", imported: "Imported | None") -> None:
    """Print the report for a person. `imported` is None after a dry run."""
    readings = imported.readings if imported else files.readings
    if readings:
        _show_series(readings)
        _warn_of_rejected(readings)
    if files.left_out:
        lines = [f"{path}: {reason}" for path, reason in files.left_out.items()]
        _warn(f"Left out {count(len(lines), 'file')}:", lines)
    if imported is None:
        console().print("Nothing was stored.")
    elif imported.stored or imported.incidents:
        _show_made(imported)
    else:
        console().print("Nothing was new.")


def _show_series(files: "list[Readings]") -> None:
    import pandas as pd

    table = pd.concat([readings.table for readings in files])
    if len(files) > 1:
        table = table.sort_values("time", kind="stable")
    series = table.groupby(["case", "hardware", "metric", "unit", "better"], sort=False, dropna=False, as_index=False)
    summary = series.agg(
        readings=("value", "size"), first=("time", "min"), last=("time", "max"), value=("value", "last")
    )
    shown = summary.head(MOST_ROWS).fillna({"better": "not judged"}).itertuples(index=False)
    print_table(
        ["case", "hardware", "metric", ">last value", "better", ">readings", "from", "to (UTC)"],
        (
            (case, hardware, metric, quantity(value, unit), better, readings, f"{first:%F %R}", f"{last:%F %R}")
            for case, hardware, metric, unit, better, readings, first, last, value in shown
        ),
    )
    cases = count(summary["case"].nunique(), "case")
    console().print(f"Read {count(len(table), 'reading')} of {len(summary):,} series in {cases}{_cut(len(summary))}.")


def _cut(rows: int) -> str:
    return f" ({MOST_ROWS} rows shown; --json lists all)" if rows > MOST_ROWS else ""


def _warn_of_rejected(files: "list[Readings]") -> None:
    lines = [
        f"{readings.path}: {row.case}, {row.metric}: {row.reason}"
        for readings in files
        for row in readings.rejected.head(MOST_LISTED).itertuples()
    ]
    if lines:
        _warn(f"Left out as no measurement: {sum(len(readings.rejected) for readings in files):,}", lines)


def _warn(heading: str, lines: list[str]) -> None:
    log.warning("%s", "\n  ".join([heading, *lines[:MOST_LISTED]]))


def _show_made(imported: "Imported") -> None:
    placements = imported.placements
    if placements:
        print_table(
            ["case", "hardware", "executor", ">series", ">of them new"],
            ((one.case, one.hardware, one.executor, one.series, one.new_series) for one in placements[:MOST_ROWS]),
        )
    series = sum(one.series for one in placements)
    new_series = sum(one.new_series for one in placements)
    cases = count(len({one.case for one in placements}), "case")
    console().print(
        f"Stored {imported.stored:,} new, in {series:,} series ({new_series:,} new) of {cases}{_cut(len(placements))}."
    )
    if not imported.incidents:
        console().print("No incident was opened.")
        return
    console().print(
        f"Opened {count(len(imported.incidents), 'incident')}, and told nobody; see `nightbench incidents`:"
    )
    for incident in imported.incidents[:MOST_INCIDENTS]:
        console().print(f"  {incident.id}: {incident.summary}")


def print_json(files: "Files", imported: "Imported | None") -> None:
    """Print the report as JSON, row by row, since a million rows would not fit in memory as one document."""
    from msgspec.json import encode

    readings = imported.readings if imported else files.readings
    summary = {
        "stored": imported.stored if imported else 0,
        "cases": [placement.model_dump() for placement in imported.placements] if imported else [],
        "incidents": [incident.model_dump() for incident in imported.incidents] if imported else [],
        "left_out": [{"file": str(path), "reason": reason} for path, reason in files.left_out.items()],
    }
    rejected = [one.rejected.drop(columns="spoils").assign(file=str(one.path)) for one in readings]
    sys.stdout.buffer.write(encode(summary).removesuffix(b"}"))
    _write_list("results", [one.table for one in readings])
    _write_list("rejected", rejected)
    sys.stdout.buffer.write(b"}\n")


def _write_list(key: str, tables: "list[pd.DataFrame]") -> None:
    from msgspec.json import encode

    write = sys.stdout.buffer.write
    write(b',\n"%b": [' % key.encode())
    separator = b"\n  "
    for table in tables:
        for start in range(0, len(table), _ROWS_AT_ONCE):
            part = table[start : start + _ROWS_AT_ONCE]
            columns = [cells.dt.to_pydatetime() if name == "time" else cells for name, cells in part.items()]
            for row in zip(*(column.tolist() for column in columns), strict=True):
                write(separator + encode(dict(zip(table.columns, row, strict=True))))
                separator = b",\n  "
    write(b"\n]")
