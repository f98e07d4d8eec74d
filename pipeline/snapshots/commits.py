"""Reads the user's commits, with the files of their submodules, from whichever repository has them."""

import os
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from pipeline.errors import SetupError
from pipeline.snapshots import filters, remotes
from pipeline.snapshots.git import Git, lines_of
from pipeline.snapshots.store import (
    GITLINK,
    HASH_LENGTH,
    LINKED,
    SYMLINK,
    Difference,
    Entry,
    Store,
    diff_trees,
    list_tree,
    read_files,
)
from pipeline.snapshots.worktree import LARGE_FILE, repository_at


class CommittedFile(NamedTuple):
    git: Git  # the repository that has its content
    path: str  # within that repository
    entry: Entry


CommittedFiles = Mapping[str, CommittedFile | None]  # by path from the root of the work tree; None is a deletion


@dataclass(frozen=True)
class Commits:
    """The commits of the repository at `folder`: those that it has itself, and those fetched privately."""

    folder: Path
    user: Git | None
    address: str = ""  # of its remote, where a missing commit may be fetched
    lenient: bool = False  # take a submodule whose commit is missing for empty

    def holder(self, commit: str) -> Git | None:
        if self.user and self.user.has(commit):
            return self.user
        fetched = remotes.fetched_commits(self.user)
        if not fetched.has(commit) and self.address:
            remotes.fetch_ref(self.user or fetched, self.address, commit)
        return fetched if fetched.has(commit) else None

    def changes(self, old: str, new: str) -> dict[str, CommittedFile | None]:
        """The files that differ between two commits, as the new one has them. Either may be "", for no commit."""
        new_git, differences = self._differences(old, new)
        changes: dict[str, CommittedFile | None] = {}
        for path, (before, after) in differences.items():
            old_pin = before.hash if before and before.mode == GITLINK else ""
            new_pin = after.hash if after and after.mode == GITLINK else ""
            if after and not new_pin:
                changes[path] = CommittedFile(new_git, path, after)
            elif before and not old_pin:
                changes[path] = None
            if (old_pin or new_pin) and (submodule := self._submodule(path, new if new_pin else old)):
                for inner, file in submodule.changes(old_pin, new_pin).items():
                    changes[f"{path}/{inner}"] = file
        return changes

    def _differences(self, old: str, new: str) -> tuple[Git, dict[str, Difference]]:
        old_git, new_git = self._required(old), self._required(new)
        if new_git and new_git == old_git:
            return new_git, diff_trees(new_git, old, new)
        before = list_tree(old_git, old) if old_git else {}
        after = list_tree(new_git, new) if new_git else {}
        differences = {path: Difference(before.get(path), after.get(path)) for path in before | after}
        changed = {path: pair for path, pair in differences.items() if pair.before != pair.after}
        return new_git or remotes.fetched_commits(None), changed

    def _required(self, commit: str) -> Git | None:
        git = self.holder(commit) if commit else None
        if commit and not git and not self.lenient:
            raise SetupError(missing_revision(self.folder, self.user, commit))
        return git

    def _submodule(self, path: str, commit: str) -> "Commits | None":
        """None for a submodule that the user has chosen not to check out: no workload can depend on that."""
        folder = self.folder / path
        user = repository_at(folder)
        if not user and folder.is_dir() and not any(folder.iterdir()):
            return None
        name, address = self._declared_submodule(path, commit)
        if not user and self.user and name:
            # Git keeps the repository of a submodule that has since been moved or removed.
            kept = Path(self.user.text("rev-parse", "--absolute-git-dir"), "modules", name)
            user = Git(kept, self.user.work_tree) if kept.is_dir() else None
        if self.address and user:
            address = remotes.remote_address(user) or address
        return Commits(folder, user, address if self.address else "", self.lenient)

    def _declared_submodule(self, path: str, commit: str) -> tuple[str, str]:
        """The name and address that the commit's .gitmodules gives the submodule."""
        git = self.holder(commit)
        listed = git.ask("config", "-z", f"--blob={commit}:.gitmodules", "--list") if git else ""
        settings = dict(line.partition("\n")[::2] for line in listed.split("\0"))
        for key, value in settings.items():
            if key.endswith(".path") and value == path:
                name = key.removeprefix("submodule.").removesuffix(".path")
                return name, _resolved(settings.get(f"submodule.{name}.url", ""), self.address)
        return "", ""


def _resolved(address: str, parent: str) -> str:
    """A submodule's address may be relative to that of the repository around it."""
    if not address.startswith(("./", "../")):
        return address
    site, separator, path = parent.rpartition(":")
    return site + separator + urljoin(f"{path.rstrip('/')}/", address)


def missing_revision(folder: Path, git: Git | None, ref: str) -> str:
    """A message that says what to fetch."""
    problem = f"{folder} has no revision {ref}"
    if not git:
        return f"{problem}, as it is not a git repository. If it is a submodule, run `git submodule update --init`"
    if is_shallow(git):
        return (
            f"{problem}, and is a shallow clone. Run `git fetch --unshallow origin "
            "'+refs/heads/*:refs/remotes/origin/*'` there. In CI, set `fetch-depth: 0` for GitHub's checkout action, "
            "or `GIT_DEPTH: 0` on GitLab"
        )
    name = ref.removeprefix("origin/").partition("~")[0].partition("^")[0]
    if not name or git.find_commit(name):
        return problem  # fetching would not help
    return f"{problem}. Check the spelling, or run `git fetch origin {shlex.quote(name)}` there"


def is_shallow(git: Git) -> bool:
    return git.text("rev-parse", "--is-shallow-repository") == "true"


def subject_and_author(git: Git, commit: str) -> tuple[str, str]:
    described = git.text("rev-list", "--max-count=1", "--encoding=UTF-8", "--format=%x00%s%x00%an", commit, "--")
    _, subject, author = described.split("\0")
    return subject, author


def store_committed(store: Store, files: CommittedFiles) -> dict[str, Entry | None]:
    """Store committed files as a checkout would write them, with their line endings and filters applied."""
    edits: dict[str, Entry | None] = {path: None for path, file in files.items() if not file}
    by_repository: dict[Git, dict[str, CommittedFile]] = defaultdict(dict)
    for path, file in files.items():
        if file:
            by_repository[file.git][path] = file
    for git, group in by_repository.items():
        with tempfile.TemporaryDirectory() as scratch:
            stored = _store_from(store, git, {file.path: file.entry for file in group.values()}, Path(scratch))
        edits |= {path: stored[file.path] for path, file in group.items()}
    return edits


def _store_from(store: Store, git: Git, entries: dict[str, Entry], scratch: Path) -> dict[str, Entry]:
    git = Git(git.git_dir, git.work_tree or scratch, git.variables)
    git = git.with_variables({"GIT_INDEX_FILE": str(scratch / "index")})
    lines = (os.fsencode(f"{entry.mode} {entry.hash}\t{path}\0") for path, entry in entries.items())
    git.run("update-index", "-z", "--index-info", stdin=lines)

    # A commit that brings its own .gitattributes is asked too, as today's may not know of its filters.
    managed = filters.linked_filters(git, list(entries)) | filters.linked_filters(git, list(entries), cached=True)
    linked = {
        path: Entry(LINKED, entry.hash[:HASH_LENGTH])
        for (path, entry), size in zip(entries.items(), _sizes(git, entries), strict=True)
        if entry.mode != SYMLINK and (size > LARGE_FILE or path in managed)
    }
    wanted = [path for path in entries if path not in linked]
    names = (os.fsencode(path) + b"\0" for path in wanted)
    git.run("checkout-index", f"--prefix={scratch}/files/", "-z", "--stdin", stdin=names)
    return linked | store.add(read_files(scratch / "files", wanted))


def _sizes(git: Git, entries: dict[str, Entry]) -> Iterator[int]:
    lacking = SetupError(
        f"{git.work_tree} lacks the files of that revision. "
        "If it is a partial clone, run `git fetch --refetch --no-filter` there"
    )
    names = lines_of(entry.hash for entry in entries.values())
    try:
        sizes = git.run("cat-file", "--batch-check=%(objectsize)", stdin=names).splitlines()
    except SetupError as error:
        raise lacking from error
    if not all(size.isdigit() for size in sizes):
        raise lacking
    return map(int, sizes)
