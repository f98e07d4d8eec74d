"""What all commands share. Commands import the rest inside their bodies, so that `--help` stays instant."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipeline.errors import InputError, nearest
from pipeline.masking import mask_document, mask_text

if TYPE_CHECKING:
    from rich.console import Console

    from pipeline.suite import Case

SuiteOption = Annotated[
    Path | None, typer.Option("--suite", help="The suite file.", show_default="./nightbench.toml, else built in")
]
CasesOption = Annotated[list[str] | None, typer.Option("--case", metavar="GLOB", help="Only these cases. Repeatable.")]
ExecutorOption = Annotated[str | None, typer.Option("--executor", help="Which of the suite's executors.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


@cache
def console(stderr: bool = False) -> "Console":
    """The terminal. It masks secrets, and its markup is off, so that users' names and log lines stay text."""
    from rich.console import Console

    class MaskingConsole(Console):
        def print(self, *objects: Any, **options: Any) -> None:
            super().print(*(mask_text(each) if isinstance(each, str) else each for each in objects), **options)

    made = MaskingConsole(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = 200
    return made


def print_json(document: object, masked: bool = False) -> None:
    """Print a document. One that is `masked` already, as the store's rows are, is not searched for secrets again."""
    from pydantic_core import to_json

    plain = json.loads(to_json(document, inf_nan_mode="null"))
    print(json.dumps(plain if masked else mask_document(plain), indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Print a table. A column whose name starts with ">" is set to the right."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    def as_text(cell: object) -> Text:
        if isinstance(cell, Text):
            return cell
        return Text("" if cell is None else mask_text(str(cell)))

    table = Table(box=box.SIMPLE_HEAD, title=title and Text(title, "bold"), title_justify="left", pad_edge=False)
    for name in columns:
        table.add_column(Text(name.removeprefix(">")), justify="right" if name[:1] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(as_text, row))
    console().print(table, soft_wrap=False)


def share(option: str, text: str) -> float:
    """Read an option's value, such as "5%"."""
    from pipeline.suite import model

    try:
        return model.share(text)
    except ValueError:
        raise InputError(f'{option}: {text!r} is not a share below 100%; write it like "5%"') from None


def duration(option: str, text: str) -> float:
    """Read an option's value, such as "15m", as seconds."""
    from pipeline.suite import seconds

    try:
        return seconds(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def on_one_executor(cases: "list[Case]", executor: str | None) -> "list[Case]":
    """The cases of the executor that this machine is. It must not file its numbers under several."""
    names = list(dict.fromkeys(case.executor.name for case in cases))
    if executor is None and len(names) > 1:
        raise InputError(f"say with --executor which this machine is; choose from {', '.join(names)}")
    if executor is not None and executor not in names:
        raise InputError(f"--executor: no chosen case runs on {executor!r}; {nearest(executor, names)}")
    return [case for case in cases if executor in (None, case.executor.name)]


def writable(folder: Path) -> Path:
    """Make a folder that the user named. One that cannot be written in is wrong input, and is found before any work."""
    import tempfile

    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None
    return folder
