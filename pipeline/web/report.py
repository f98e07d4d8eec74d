"""The pages as a folder that opens from disk and can be shared."""

import shutil
from pathlib import Path

from pipeline.errors import InputError
from pipeline.paths import home
from pipeline.store import connect
from pipeline.store import pages as stored
from pipeline.web import links
from pipeline.web.pages import Pages, assets

MOST_RUNS = 14


def write_report(folder: Path | None = None, notice: str = "") -> Path:
    """Returns its first page. Pages of an earlier report in the folder are replaced; other files are left alone."""
    folder = folder or home() / "report"
    index = folder / links.OVERVIEW
    if index.exists() and b'content="nightbench"' not in index.read_bytes():
        raise InputError(f"{index} is not a nightbench report; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    with connect() as db, db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")  # one moment, even during a night
        wanted = {
            links.page(kind, name): (kind, name)
            for kind in ("case", "incident", "tuning", "run")
            for name in stored.names(db, kind, limit=MOST_RUNS if kind == "run" else None)
        }
        pages = Pages(db, set(wanted), notice)
        for file, (kind, name) in wanted.items():
            (folder / file).write_text(pages.of_kind(kind)(name), "utf-8")
        index.write_text(pages.overview(), "utf-8")
    for name, source in assets().items():
        shutil.copyfile(source, folder / name)
    for old in folder.iterdir():
        if links.PAGE.fullmatch(old.name) and old.name not in wanted:
            old.unlink()
    return index
