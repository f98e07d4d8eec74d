"""Restores snapshots into folders in the cache.

A project has a few such folders, and each is leased to one user at a time. Git brings a folder to the wanted snapshot
by writing only the files that differ, which also undoes whatever an earlier workload wrote there.
"""

import itertools
import os
from pathlib import Path
from typing import Self

from filelock import BaseFileLock, FileLock, Timeout

from pipeline import paths
from pipeline.environments.building import digest, made_once
from pipeline.results.software import Snapshot
from pipeline.snapshots import linking, secrets
from pipeline.snapshots.documents import printable
from pipeline.snapshots.store import LINKED, SYMLINK, Store, list_tree
from pipeline.snapshots.worktree import WorkTree

_SHELF = "checkouts"
_DAYS_KEPT = 14
# Files beside a checkout. The second names what it last held, as a hint for choosing one, and is never trusted.
_INDEX, _LAST_TREE = ".checkout-index", ".checkout-tree"


class Checkout:
    """A restored snapshot. Nobody else uses its files until it is closed, or dropped, or the process ends."""

    def __init__(self, snapshot: Snapshot, today: WorkTree | None, place: Path, lease: BaseFileLock) -> None:
        self.snapshot = snapshot
        self.root = place / "files"
        self.suite_folder = self.root / snapshot.suite_folder
        self.links: dict[str, Path] = {}  # the files and folders that are linked, with where each really is
        self.missing: dict[str, str] = {}  # files that could not be restored, with the reason
        self._today, self._place, self._lease = today, place, lease

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lease.release()

    def reset(self) -> None:
        """Make the files those of the snapshot again, and drop all others, bytecode included."""
        store, index = Store(), self._place / _INDEX
        entries = list_tree(store.git, self.snapshot.tree)
        unstored = {path: entry.hash for path, entry in entries.items() if entry.mode == LINKED}
        tree = store.edit(self.snapshot.tree, dict.fromkeys(unstored)) if unstored else self.snapshot.tree

        self.root.mkdir(exist_ok=True)
        index.with_suffix(".lock").unlink(missing_ok=True)  # only a killed git can have left it, as we hold the lease
        git = store.working_in(self.root).with_variables({"GIT_INDEX_FILE": str(index)})
        git.run("clean", "-ffdxq")  # first, so that no link to the user's files is there to be written through
        git.run("read-tree", "--reset", "-u", tree)
        self.suite_folder.mkdir(parents=True, exist_ok=True)
        (self._place / _LAST_TREE).write_text(self.snapshot.tree)

        linker = linking.Linker(self.snapshot, self.root, self._today)
        linker.redirect_symlinks([path for path, entry in entries.items() if entry.mode == SYMLINK])
        linker.link_versions(unstored)
        linker.put_back_secrets(store.files_holding(tree, [secrets.LABEL_START]))
        linker.link_unrecorded()
        linker.link_neighbours()
        self.links, self.missing = linker.links, linker.missing

    def path_in_tree(self, file: Path) -> str | None:
        """The path by which snapshots know a file that a workload opened, or None if it is not in this checkout."""
        file = Path(os.path.normpath(self.suite_folder / file))
        return printable(str(file.relative_to(self.root))) if file.is_relative_to(self.root) else None

    def is_linked(self, path: str) -> bool:
        return any(str(part) in self.links for part in (Path(path), *Path(path).parents))


def restore(snapshot: Snapshot, folder: Path | None) -> Checkout:
    """Lease a checkout of the snapshot. What snapshots do not store is linked from `folder`, if this machine has it."""
    Store().require(snapshot.tree)
    today = WorkTree.holding(folder) if folder and folder.is_dir() else None
    project = digest(snapshot.remote or (today and today.root))
    place, lease = _lease_folder(project, snapshot.tree)
    checkout = Checkout(snapshot, today, place, lease)
    try:
        checkout.reset()
    except BaseException:
        checkout.close()
        raise
    return checkout


def shelf() -> Path:
    """The folder that holds all checkouts."""
    return paths.cache() / _SHELF


def _lease_folder(project: str, tree: str) -> tuple[Path, BaseFileLock]:
    """Take a free folder: one that holds this tree already, else any of the project's, else a new one."""
    shelf().mkdir(exist_ok=True)
    matching = [hint.parent.name for hint in shelf().glob(f"{project}-*/{_LAST_TREE}") if _read(hint) == tree]
    names = itertools.chain(matching, (f"{project}-{number}" for number in itertools.count()))
    while True:
        name = next(names)
        lease = FileLock(shelf() / f"{name}.lease", thread_local=False)
        try:
            lease.acquire(blocking=False)
        except Timeout:
            continue
        return made_once(_SHELF, name, lambda _: None, days=_DAYS_KEPT), lease


def _read(hint: Path) -> str:
    try:
        return hint.read_text()
    except FileNotFoundError:  # its folder has just been pruned
        return ""
