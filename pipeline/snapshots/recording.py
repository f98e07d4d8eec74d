"""Records a work tree as it lies. Only the files that changed since the last recording are read."""

import contextlib
import functools
import json
import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.environments.building import digest
from pipeline.files import write_durably
from pipeline.masking import known_secrets
from pipeline.results.software import Snapshot
from pipeline.snapshots import filters, remotes, secrets
from pipeline.snapshots.commits import Commits, subject_and_author
from pipeline.snapshots.documents import MAX_LISTED, printable
from pipeline.snapshots.git import private_folder
from pipeline.snapshots.store import (
    DAY,
    EMPTY_TREE,
    HASH_LENGTH,
    LINKED,
    SYMLINK,
    Entry,
    Store,
    blob_hash,
    list_tree,
    read_files,
)
from pipeline.snapshots.worktree import LARGE_FILE, Listing, WorkTree

# A file written this recently could be written again without its times changing, so it is read again next time.
# Two seconds is the coarsest tick of any common file system.
SETTLING_NS = 2 * 10**9
_MEMORY_DAYS = 30  # how long the memory of a folder outlasts its last change; CI jobs use ever new folders


@dataclass(frozen=True)
class Recording:
    """A snapshot, with what was learned on the way to it."""

    snapshot: Snapshot
    listing: Listing
    entries: dict[str, Entry]
    uncommitted: list[str]


@dataclass
class _Memory:
    """What the last recording of a work tree found. Losing it costs only time."""

    tree: str = EMPTY_TREE
    entries: dict[str, Entry] = field(default_factory=dict)
    signatures: dict[str, str] = field(default_factory=dict)
    commit: str = ""
    uncommitted: list[str] = field(default_factory=list)
    secrets: str = ""  # a digest of those that were known

    @staticmethod
    def file(root: Path) -> Path:
        return private_folder() / f"last-{digest(root)}.json"

    @classmethod
    def load(cls, root: Path, store: Store) -> "_Memory":
        try:
            memory = cls(**json.loads(cls.file(root).read_bytes()))
        except (OSError, ValueError, TypeError):
            return cls()
        memory.entries = {path: Entry(*entry) for path, entry in memory.entries.items()}
        return memory if store.find(memory.tree) else cls()

    def save(self, root: Path) -> None:
        write_durably(self.file(root), json.dumps(vars(self)))
        for other in private_folder().glob("last-*.json"):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - other.stat().st_mtime > _MEMORY_DAYS * DAY:
                    other.unlink()


def record(folder: Path) -> Snapshot:
    """Store the git work tree that holds the folder, or else the folder itself."""
    return record_tree(WorkTree.holding(folder)).snapshot


def record_tree(work_tree: WorkTree) -> Recording:
    store, git = Store(), work_tree.git
    settled_before = time.time_ns() - SETTLING_NS
    commit = git.find_commit("HEAD") if git else ""
    listing = Listing.of(work_tree)
    listing.check_size()
    last = _Memory.load(work_tree.root, store)

    signatures = {path: _signature(each) for path, each in listing.files.items() if each.st_ctime_ns < settled_before}
    known = digest(known_secrets())
    # A file that was stored earlier may hold a secret that was not known then.
    to_search = set() if known == last.secrets else set(last.uncommitted if last.commit else last.entries)
    entries = {
        path: entry
        for path, entry in last.entries.items()
        if path in signatures and signatures[path] == last.signatures.get(path) and path not in to_search
    }
    if unknown := [path for path in listing.files if path not in entries]:
        entries |= _read(store, listing, unknown)

    edits: dict[str, Entry | None] = dict.fromkeys(last.entries.keys() - entries.keys())
    edits |= {path: entries[path] for path in unknown if path in entries and entries[path] != last.entries.get(path)}
    tree = store.edit(last.tree, edits) if edits else last.tree

    if not git:
        uncommitted = []
    elif commit and (tree, commit) == (last.tree, last.commit):
        uncommitted = last.uncommitted
    else:
        uncommitted = _uncommitted(listing, entries, commit)
    memory = _Memory(tree, entries, signatures, commit, uncommitted, known)
    if memory != last:
        memory.save(work_tree.root)

    subject, author = subject_and_author(git, commit) if git and commit else ("", "")
    snapshot = Snapshot(
        tree=tree,
        suite_folder=printable(work_tree.suite_folder),
        commit=commit,
        subject=subject,
        author=author,
        remote=remotes.without_credentials(remotes.remote_address(git)) if git else "",
        dirty=bool(uncommitted),
        uncommitted=[printable(path) for path in uncommitted[:MAX_LISTED]],
    )
    return Recording(snapshot, listing, entries, uncommitted)


def _signature(status: os.stat_result) -> str:
    """Changes with every write. A program can put a file's mtime back, but not its ctime."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} {status.st_mode}"


def _read(store: Store, listing: Listing, paths: list[str]) -> dict[str, Entry]:
    """Store these files. Of those that are linked, take only the hash."""
    linked = {}
    regular = [path for path in paths if stat.S_ISREG(listing.files[path].st_mode)]
    for prefix, git, inside in listing.by_repository(regular):
        managed = filters.linked_filters(git, inside)
        unstored = [path for path in inside if path in managed or listing.files[prefix + path].st_size > LARGE_FILE]
        if unstored:
            for path, name in filters.hashes_if_committed(git, unstored).items():
                linked[prefix + path] = Entry(LINKED, name[:HASH_LENGTH])
    return linked | store.add(_read_without_secrets(listing, [path for path in paths if path not in linked]))


def _read_without_secrets(listing: Listing, paths: list[str]) -> Iterator[tuple[str, str, bytes]]:
    """Read files as `read_files` does, with a label in place of each known secret. Committed files stay as they are."""
    known = known_secrets()

    @functools.cache
    def committed_blobs() -> set[str]:
        with_commits = [git for git in listing.repositories.values() if git.find_commit("HEAD")]
        return {entry.hash for git in with_commits for entry in list_tree(git, "HEAD").values()}

    for path, mode, content in read_files(listing.root, paths):
        labelled = content if mode == SYMLINK else secrets.with_labels(content, known)
        is_to_hide = labelled != content and blob_hash(content) not in committed_blobs()
        yield path, mode, labelled if is_to_hide else content


def _uncommitted(listing: Listing, entries: dict[str, Entry], commit: str) -> list[str]:
    """The paths at which the work tree differs from the commit, and from the commits that it pins for submodules."""
    git = listing.repositories[""]
    files = Commits(listing.root, git, lenient=True).changes("", commit)
    committed = {path: file.entry for path, file in files.items() if file}
    trusts_modes = git.ask("config", "--type=bool", "core.fileMode") != "false"

    uncommitted = (entries.keys() - committed.keys()) | (committed.keys() - entries.keys() - listing.left_out)
    other_bytes = []
    for path in entries.keys() & committed.keys():
        now, then = entries[path], committed[path]
        if now == then:
            continue
        if now.mode == LINKED:
            differs = now.hash != then.hash[:HASH_LENGTH]
        elif SYMLINK in (now.mode, then.mode):
            differs = now.hash != then.hash
        else:
            differs = trusts_modes and now.mode != then.mode
            if now.hash != then.hash:
                other_bytes.append(path)
        if differs:
            uncommitted.add(path)

    # Line endings and filters let a file have other bytes than its commit without being edited.
    for prefix, repository, inside in listing.by_repository(other_bytes):
        for path, name in filters.hashes_if_committed(repository, inside).items():
            if name != committed[prefix + path].hash:
                uncommitted.add(prefix + path)
    return sorted(uncommitted)
