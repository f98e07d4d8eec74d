"""`nightbench report`, `sql` and `demo`."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pipeline.cli.common import JsonOption, console, print_json, print_table, writable

app = typer.Typer()

Out = Annotated[Path | None, typer.Option(file_okay=False, help="The folder.", show_default="under NIGHTBENCH_HOME")]


class Form(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


@app.command()
def report(out: Out = None, as_json: JsonOption = False) -> None:
    """Write the pages to a folder that opens from disk and can be shared."""
    from pipeline.web.report import write_report

    _print_path(write_report(out and writable(out)), as_json)


@app.command()
def demo(out: Out = None, as_json: JsonOption = False) -> None:
    """Fill a separate store with synthetic months, and write its report."""
    from pipeline import demo
    from pipeline.paths import home
    from pipeline.web.report import write_report

    os.environ["NIGHTBENCH_HOME"] = str(home() / "demo")
    os.environ.pop("NIGHTBENCH_DATABASE_URL", None)
    out = out and writable(out)
    demo.fill()
    _print_path(write_report(out, notice="Synthetic data: nothing here was measured"), as_json)
    if not as_json:
        console().print(f"Other commands see this store with NIGHTBENCH_HOME={home()}")


@app.command()
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help='Such as "SELECT * FROM verdicts".')],
    form: Annotated[Form, typer.Option("--format")] = Form.table,
    as_json: JsonOption = False,
) -> None:
    """Run one query over the views, as the read-only role."""
    import csv

    from pipeline.store import connect, reader

    with connect() as db, reader.query(db, query) as (names, rows):
        if as_json or form == Form.json:
            keys = _distinct(names)
            print_json({"rows": [dict(zip(keys, row, strict=True)) for row in rows]}, masked=True)
        elif form == Form.csv:
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerow(map(_inert, names))
            writer.writerows(map(_inert, row) for row in rows)
        else:
            print_table(names, ([f"{cell:.6g}" if isinstance(cell, float) else cell for cell in row] for row in rows))


def _distinct(names: list[str]) -> list[str]:
    """Number the columns whose name an earlier one has, as JSON keeps only one of each."""
    return [f"{name}_{place + 1}" if name in names[:place] else name for place, name in enumerate(names)]


def _inert(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    import json

    cell = json.dumps(cell, default=str) if isinstance(cell, dict | list) else cell
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell


def _print_path(index: Path, as_json: bool) -> None:
    if as_json:
        print_json({"report": index.resolve()})
    else:
        console().print(f"Report: {index.resolve()}")
