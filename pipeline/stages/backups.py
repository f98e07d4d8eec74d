"""A backup of the store together with its snapshots, without which no baseline can be run.

The file is a `pg_dump` archive with a zip archive behind it. `pg_restore` reads from the start and zip from the end,
so each finds its own part, and there is only one file to lose.
"""

import logging
import os
import tempfile
import zipfile
from pathlib import Path

from pipeline import snapshots
from pipeline.errors import InputError
from pipeline.files import sync_folder
from pipeline.formatting import count
from pipeline.store import Database, backup, snapshot_needs

log = logging.getLogger(__name__)

_PACK, _TREES = "snapshots.pack", "snapshots.txt"


def back_up(db: Database, file: Path) -> None:
    """Write the store and its snapshots to a file. An earlier backup there is replaced only by a whole new one."""
    with tempfile.TemporaryDirectory(prefix=f"{file.name}.draft-", dir=file.parent) as folder:
        draft, pack = Path(folder, "backup"), Path(folder, _PACK)
        backup.back_up(db, draft)
        with pack.open("wb") as output:
            trees = snapshots.write_archive(snapshot_needs.of_all_results(db), output)
        with draft.open("r+b") as output:
            with zipfile.ZipFile(output, "a") as archive:
                archive.write(pack, _PACK)
                archive.writestr(_TREES, "\n".join(trees))
            output.flush()
            os.fsync(output.fileno())
        draft.chmod(0o600)  # It holds source code.
        draft.replace(file)
    sync_folder(file.parent)
    _warn_of_lacking_baselines(db, set(trees), "the backup, as this machine does not have them")


def restore(db: Database, file: Path) -> None:
    """Read a backup into an empty store, and its snapshots into this machine's. An older backup has none."""
    # The snapshots go first. If they fail, the store is still empty, and the command can be repeated.
    backup.require_restorable(db, file)
    trees: list[str] = []
    if zipfile.is_zipfile(file):
        try:
            with zipfile.ZipFile(file) as archive, archive.open(_PACK) as pack:
                trees = archive.read(_TREES).decode().split()
                snapshots.read_archive(trees, pack)
        except (zipfile.BadZipFile, KeyError) as error:
            raise InputError(f"the snapshots in {file} are damaged: {error}") from None
    backup.restore(db, file)
    _warn_of_lacking_baselines(db, set(trees), "that backup")


def _warn_of_lacking_baselines(db: Database, trees: set[str], where: str) -> None:
    if lacking := snapshot_needs.of_baselines(db) - trees:
        log.warning(
            "The files of %s are not in %s. Nights fetch them from the suite's `artifacts`, if they are there.",
            count(len(lacking), "baseline"),
            where,
        )
