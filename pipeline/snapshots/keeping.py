"""How long this machine keeps a snapshot, and the archive in which snapshots go into a backup.

Every use of a snapshot renews its term, so this works on a GPU host that has no database to ask.
"""

import time
from collections.abc import Iterable
from typing import IO

from pipeline.snapshots.git import lines_of, private_folder
from pipeline.snapshots.store import DAY, Store

DAYS_BASELINE = 365  # as for a baseline's image
_DAYS_BETWEEN_PRUNINGS = 7  # A pruning writes the whole store anew.


def keep(trees: Iterable[str], days: int) -> None:
    """Keep these snapshots for at least this many days from now."""
    store = Store()
    for tree in trees:
        store.keep(tree, days)


def prune() -> None:
    """Delete the snapshots whose term had ended at the last pruning, unless that was recent or the store is in use.

    Going by the last pruning, and not by today, gives the nights after a long pause a week to renew what they need.
    """
    stamp = private_folder() / "pruned"
    if not stamp.exists() or stamp.stat().st_mtime > time.time() + DAY:  # The clock may have been wrong.
        stamp.touch()
    last_pruning = stamp.stat().st_mtime
    if time.time() - last_pruning > _DAYS_BETWEEN_PRUNINGS * DAY and Store().delete_expired(last_pruning):
        stamp.touch()


def write_archive(trees: Iterable[str], archive: IO[bytes]) -> list[str]:
    """Write those of the snapshots that this machine has to a file, as one git pack, and return them."""
    store = Store()
    present = store.present(trees)
    store.git.run_into(archive, "pack-objects", "--quiet", "--revs", "--stdout", stdin=lines_of(present))
    return present


def read_archive(trees: Iterable[str], archive: IO[bytes]) -> None:
    """Add what `write_archive` wrote to this machine's snapshots."""
    store = Store()
    store.add_pack(archive)
    for tree in trees:
        store.keep(tree)
