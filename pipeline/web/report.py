"""The pages as a folder that opens from disk and can be shared."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pipeline import page_names
from pipeline.errors import InputError
from pipeline.page_names import Kind
from pipeline.paths import home
from pipeline.store import Database, connect
from pipeline.store.pages import names, runs
from pipeline.web import pages
from pipeline.web.pages import compare
from pipeline.web.site import Site, assets, keep_compiled_templates

MOST_RUNS = 14  # that have a page in a report


def write_report(folder: Path | None = None, notice: str = "") -> Path:
    """Write the report, and return its first page. Only the pages of an earlier report are replaced or deleted."""
    folder = folder or home() / "report"
    for file in pages.FIXED:
        if (folder / file).exists() and b'content="nightbench"' not in (folder / file).read_bytes():
            raise InputError(f"{folder / file} is not a nightbench report; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    keep_compiled_templates()
    with connect() as db, db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")  # one moment, even during a night
        contents = _contents(db)
        site = Site(db, written=frozenset(contents), notice=notice)
        for file, render in contents.items():
            (folder / file).write_text(render(site), "utf-8")
    for name, source in assets().items():
        shutil.copyfile(source, folder / name)
    for old in folder.iterdir():
        if page_names.PAGE.fullmatch(old.name) and old.name not in contents:
            old.unlink()
    return folder / page_names.OVERVIEW


def _contents(db: Database) -> dict[str, Callable[[Site], str]]:
    """How to make each page of the report, by its file name."""
    recent = runs.latest(db, MOST_RUNS)
    contents: dict[str, Callable[[Site], str]] = {}
    for kind, render in pages.OF_KIND.items():
        for name in [run.run for run in recent] if kind is Kind.RUN else names(db, kind):
            contents[page_names.page(kind, name)] = partial(render, name=name)
    for versus in compare.for_a_report(db, recent):
        contents[versus.file] = partial(compare.render_versus, versus=versus)
    return contents | pages.FIXED  # last, so that no link of the overview leads to a page that is not there yet
