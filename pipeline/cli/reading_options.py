"""The options of `import` and `backtest` that say what a file leaves unclear."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.errors import InputError

if TYPE_CHECKING:
    from pipeline.formats import Hints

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


def hints(
    *,
    format: str | None,
    time: str | None,
    pattern: str | None,
    units: list[str] | None,
    higher_is_better: bool | None,
    settings: list[str] | None,
    values: list[str] | None,
    ignored: list[str] | None,
    case: str | None = None,
    hardware: str | None = None,
) -> "Hints":
    """Gather the options into what the readers take."""
    from pipeline.formats import Hints

    return Hints(
        format=format,
        case=case,
        hardware=hardware,
        time=time,
        higher_is_better=higher_is_better,
        pattern=pattern,
        settings=tuple(settings or ()),
        values=tuple(values or ()),
        ignored=tuple(ignored or ()),
    ).with_units(units or [])


@contextmanager
def remedies_as_commands() -> Iterator[None]:
    """Where a file needs more options, show the command as it was typed with those options added."""
    from pipeline.formats import NeedsOption

    try:
        yield
    except NeedsOption as refusal:
        raise InputError(refusal.with_commands(shlex.join(["nightbench", *sys.argv[1:]]))) from None
