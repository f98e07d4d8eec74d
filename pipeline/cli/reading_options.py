"""The options of `import` and `backtest` that say what a file leaves unclear."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from pipeline.errors import InputError

Format = Annotated[str | None, typer.Option("--format", help="Where it is not recognised.")]
Time = Annotated[str | None, typer.Option("--time", help="Of readings that have none; UTC unless it has an offset.")]
Pattern = Annotated[
    str | None, typer.Option("--pattern", help="For a log: a regular expression that names its numbers.")
]
Units = Annotated[
    list[str] | None,
    typer.Option("--unit", metavar="[METRIC=]UNIT", help="Of one metric, or of all that have none. Repeatable."),
]
Direction = Annotated[
    bool | None,
    typer.Option("--higher-is-better/--lower-is-better", help="For metrics that are neither times nor rates."),
]
Settings = Annotated[
    list[str] | None, typer.Option("--setting", metavar="COLUMN", help="A column that tells cases apart. Repeatable.")
]
Values = Annotated[
    list[str] | None, typer.Option("--value", metavar="COLUMN", help="A column of measurements. Repeatable.")
]
Ignored = Annotated[
    list[str] | None,
    typer.Option("--ignore", metavar="COLUMN", help="A column or a tool's setting to leave out. Repeatable."),
]


@contextmanager
def remedies_as_commands() -> Iterator[None]:
    """Where a file needs more options, show the command as it was typed with those options added."""
    from pipeline.formats import NeedsOption

    try:
        yield
    except NeedsOption as refusal:
        raise InputError(refusal.with_commands(shlex.join(["nightbench", *sys.argv[1:]]))) from None
