"""Completes a checkout with what snapshots do not store: data, weights, built extensions and secrets."""

import logging
import os
from pathlib import Path

from pipeline import paths
from pipeline.environments.building import digest, made_once
from pipeline.errors import SetupError
from pipeline.masking import known_secrets
from pipeline.results.software import Snapshot
from pipeline.snapshots import filters, remotes, secrets
from pipeline.snapshots.documents import printable
from pipeline.snapshots.recording import record_tree
from pipeline.snapshots.store import LINKED, Entry
from pipeline.snapshots.worktree import Listing, WorkTree

log = logging.getLogger(__name__)

_DAYS_KEPT = 14  # for an earlier version of a large file
_MOST_NEIGHBOURS = 1000  # a folder with more is shared scratch space, and no part of a project
# Python trusts bytecode whose source has the right size and second, so today's could run in place of the snapshot's.
_NEVER_LINKED = (".git", "__pycache__")


class Linker:
    def __init__(self, snapshot: Snapshot, root: Path, today: WorkTree | None) -> None:
        self.links: dict[str, Path] = {}
        self.missing: dict[str, str] = {}
        self._root, self._today = root, today
        # The roots of the two trees correspond. Unless both are whole repositories, their suite folders do instead.
        self._here, self._there = root, today.root if today else root
        if today and not (today.git and snapshot.commit):
            self._here, self._there = root / snapshot.suite_folder, today.root / today.suite_folder

    def _in_users_tree(self, path: str) -> Path:
        return Path(os.path.normpath(self._there / os.path.relpath(self._root / path, self._here)))

    def _in_checkout(self, file: Path) -> str | None:
        """The path that a file of the user's has in the checkout, or None if it lies outside."""
        place = Path(os.path.normpath(self._here / os.path.relpath(file, self._there)))
        return str(place.relative_to(self._root)) if place.is_relative_to(self._root) else None

    def redirect_symlinks(self, symlinks: list[str]) -> None:
        """Make a link that leaves the tree still reach its target, and keep one that stays away from today's files."""
        if not self._today:
            return
        for path in symlinks:
            link = self._root / path
            written = link.readlink()
            target = Path(os.path.normpath(self._in_users_tree(path).parent / written))
            if inside := self._in_checkout(target):
                target = self._root / inside
            else:
                self.links[printable(path)] = target
            if target != Path(os.path.normpath(link.parent / written)):
                link.unlink()
                link.symlink_to(target)

    def link_versions(self, hashes: dict[str, str]) -> None:
        """Link each tracked file that is not stored to the very version that the snapshot names."""
        today = record_tree(self._today) if hashes and self._today else None
        for path, blob in hashes.items():
            try:
                if not today:
                    raise SetupError("the suite's folder is not on this machine")
                path_today = os.path.relpath(self._in_users_tree(path), today.listing.root)
                if today.entries.get(path_today) == Entry(LINKED, blob):
                    self._link(path, self._in_users_tree(path))
                else:
                    self._link(path, _earlier_version(today.listing, path_today, blob))
            except SetupError as error:
                self.missing[printable(path)] = str(error)
                log.warning("%s is missing from the restored files: %s", printable(path), error)

    def put_back_secrets(self, labelled: list[str]) -> None:
        """Replace the labels in these files by their secrets. A file that cannot be made whole is missing."""
        for path in labelled:
            file, todays_file = self._root / path, self._in_users_tree(path)
            todays_content = todays_file.read_bytes() if self._today and todays_file.is_file() else b""
            try:
                file.write_bytes(secrets.with_values(file.read_bytes(), known_secrets(), todays_content))
            except SetupError as error:
                file.unlink()
                self.missing[printable(path)] = str(error)

    def link_unrecorded(self) -> None:
        """Link all that the user's tree has today and that a snapshot of it would leave out."""
        if not self._today:
            return
        recorded = Listing.of(self._today).files
        folders = {""}
        for path in recorded:
            while (path := path.rpartition("/")[0]) not in folders:
                folders.add(path)
        ours = (paths.home(), paths.cache())
        for folder in folders:
            for name in _linkable_names(self._today.root / folder):
                path = f"{folder}/{name}" if folder else name
                if path in recorded or path in folders:
                    continue
                source = self._today.root / path
                if source not in ours and (inside := self._in_checkout(source)):
                    self._link(inside, source)

    def link_neighbours(self) -> None:
        """Link what lies beside the user's tree, so that a path such as ../data reaches it from the checkout too."""
        beside = self._root.parent
        for stale in filter(Path.is_symlink, beside.iterdir()):
            stale.unlink()
        if not self._today or self._here != self._root or self._there != self._today.root:
            return
        names = [name for name in _linkable_names(self._there.parent) if not name.startswith(".")]
        for name in names if len(names) <= _MOST_NEIGHBOURS else []:
            if name != self._root.name:
                (beside / name).symlink_to(self._root if name == self._there.name else self._there.parent / name)

    def _link(self, path: str, source: Path) -> None:
        """The snapshot's own files always win. Nothing is made below a link, as that would land in the user's tree."""
        link = self._root / path
        for parent in (self._root / each for each in Path(path).parents[:-1]):
            if parent.is_symlink() or parent.is_file():
                return
        if printable(path) in self.missing or link.is_symlink():
            return
        if not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)
            self.links[printable(path)] = source
        elif link.is_dir() and source.is_dir():
            for name in _linkable_names(source):
                self._link(f"{path}/{name}", source / name)


def _linkable_names(folder: Path) -> list[str]:
    try:
        names = os.listdir(folder)  # noqa: PTH208 (a Path for each of many files is slow)
    except OSError:
        return []
    return [name for name in names if name not in _NEVER_LINKED and not name.endswith(".pyc")]


def _earlier_version(listing: Listing, path: str, blob: str) -> Path:
    """Take a committed version of a file out of the user's repository, once, into the cache."""

    def extract(folder: Path) -> None:
        for _, git, (inside,) in listing.by_repository([path]):
            for holder in (git, remotes.fetched_commits(git)):
                if holder.has(blob):
                    filters.extract(holder, inside, blob, folder / name, lfs_from=git)
                    (folder / name).chmod(0o500)  # it may be a program, and no workload should change it
                    return
        raise SetupError(f"it has changed since, and {listing.root} has no commit with that version")

    name = Path(path).name
    return made_once("large-files", digest(blob, name), extract, days=_DAYS_KEPT) / name
