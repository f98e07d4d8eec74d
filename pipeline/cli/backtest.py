"""`nightbench backtest`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.cli import reading_options as options
from pipeline.cli.common import JsonOption, console, print_json, print_table, share
from pipeline.errors import InputError
from pipeline.formatting import count, percent, quantity

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.formats import Hints
    from pipeline.history.backtest import Backtest

app = typer.Typer()


@app.command()
def backtest(
    file: Annotated[
        Path | None,
        typer.Argument(help="A history in any format that `import` reads.", show_default="the store"),
    ] = None,
    min_change: Annotated[str, typer.Option(help="The smallest change worth a report.")] = "2%",
    format: options.Format = None,
    time: options.Time = None,
    unit: options.Units = None,
    higher_is_better: options.Direction = None,
    setting: options.Settings = None,
    value: options.Values = None,
    ignore: options.Ignored = None,
    pattern: options.Pattern = None,
    as_json: JsonOption = False,
) -> None:
    """Replay a history night by night, and list what would have been reported."""
    from pipeline.history import backtest as replaying

    smallest = share("--min-change", min_change)
    hints = options.hints(
        format=format,
        time=time,
        pattern=pattern,
        units=unit,
        higher_is_better=higher_is_better,
        settings=setting,
        values=value,
        ignored=ignore,
    )
    result = replaying.backtest(_read(file, hints) if file else _stored(), smallest)
    if as_json:
        print_json(result)
    else:
        show(result)


def _stored() -> "pd.DataFrame":
    from pipeline.store import connect, history

    with connect() as db:
        if (table := history.readings(db)).empty:
            raise InputError("nothing is stored yet; give a file to replay")
    return table


def _read(file: Path, hints: "Hints") -> "pd.DataFrame":
    from pipeline import formats

    with options.remedies_as_commands():
        readings = formats.read(file, hints)
    if not readings.dated:
        raise InputError(f"{file}: a history needs a time for each reading")
    if left_out := len(readings.rejected):
        reason = readings.rejected["reason"].iloc[0]
        logging.getLogger(__name__).warning("left out %s; the first: %s", count(left_out, "row"), reason)
    return readings.table


def show(result: "Backtest") -> None:
    """Print a backtest's reports in order of time, and their count."""
    reports = sorted(result.regressions + result.recoveries + result.improvements, key=lambda one: one.reported_at)
    rows = [
        (
            f"{report.reported_at:%Y-%m-%d %H:%M}",
            report.event,
            report.case,
            report.hardware,
            report.metric,
            percent(report.change),
            quantity(report.reference, report.unit),
            f"{report.onset:%Y-%m-%d %H:%M}",
        )
        for report in reports
    ]
    if rows:
        print_table(["reported (UTC)", "event", "case", "hardware", "metric", ">change", ">reference", "onset"], rows)
    found = count(len(result.regressions), "regression")
    console().print(f"{found} in {result.series:,} series over {count(result.nights, 'night')}")
