"""Finds the tree that holds a suite, and decides which of its files belong in a snapshot."""

import heapq
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pipeline import paths
from pipeline.errors import InputError
from pipeline.formatting import count, quantity
from pipeline.snapshots.documents import printable
from pipeline.snapshots.git import Git
from pipeline.snapshots.store import GITLINK, Store

# Above this a file is taken for data. Generated source files stay well below it.
LARGE_FILE = 10 * 2**20
# A tree past these is taken for a data set that nobody has ignored yet. The Linux kernel has about 90,000 files.
MAX_FILES = 200_000
MAX_BYTES = 2 * 2**30
_MAX_NAMED = 5

SHARED_FOLDER = "nightbench-snapshots"  # ours, at the suite's `artifacts` location

# The next two lists are patterns as in .gitignore. They apply to untracked files only.
_CLUTTER = [
    *("__pycache__", "*.pyc", "*.egg-info", ".venv", ".tox", ".nox", "node_modules", ".cache", ".ipynb_checkpoints"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis", ".DS_Store", "*.swp", ".hg", ".svn"),
    *("nightbench-artifacts", SHARED_FOLDER),
]
_CREDENTIALS = [
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".pgpass", ".pypirc", ".npmrc", ".git-credentials", ".htpasswd"),
    *(".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", ".s3cfg", ".boto", "kubeconfig", "*.tfvars", "*.tfstate"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keytab"),
    *("*.token", ".token", "token.txt", "token.json", "kaggle.json", "service[-_]account*.json", "client_secret*.json"),
    *("secrets", ".secrets", "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml", "*.secret"),
    *("credentials", "*credentials.json", "credentials.toml", "credentials.yaml", "credentials.yml"),
]
# A folder that holds one of these is an environment or a cache, whatever its name.
_CLUTTER_MARKERS = ("/pyvenv.cfg", "/conda-meta/history", "/CACHEDIR.TAG")


@dataclass(frozen=True)
class WorkTree:
    root: Path
    suite_folder: str  # from the root
    git: Git | None  # None for a folder that is in no repository

    @classmethod
    def holding(cls, folder: Path) -> "WorkTree":
        folder = folder.resolve()
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        for root in (folder, *folder.parents):
            if git := repository_at(root):
                if root == folder or _belongs_to(folder, root, git):
                    return cls(root, str(folder.relative_to(root)), git)
                break
        return cls(folder, ".", None)


def repository_at(folder: Path) -> Git | None:
    """The repository whose work tree starts at this folder. In a submodule or a linked worktree, .git is a file."""
    git = Git(folder / ".git", folder)
    return git if os.path.lexists(git.git_dir) and git.ask("rev-parse", "--git-dir") else None


def _belongs_to(folder: Path, root: Path, git: Git) -> bool:
    """Whether a folder is part of the repository above it, and does not just happen to lie below it."""
    if git.run("--literal-pathspecs", "ls-files", "--", folder):
        return True
    is_someone_elses = git.git_dir.stat().st_uid != folder.stat().st_uid
    holds_dotfiles = root == Path.home().resolve()
    return not (is_someone_elses or holds_dotfiles or git.ask("check-ignore", "--", folder))


@dataclass
class Listing:
    """The files of a work tree that belong in a snapshot, by their path from its root."""

    root: Path
    files: dict[str, os.stat_result] = field(default_factory=dict)
    repositories: dict[str, Git] = field(default_factory=dict)  # by the prefix of their paths: "", "vendor/lib/"
    left_out: set[str] = field(default_factory=set)  # tracked files that a sparse checkout does not have

    @classmethod
    def of(cls, tree: WorkTree) -> "Listing":
        listing = cls(tree.root)
        if tree.git:
            listing.repositories[""] = tree.git
        # The store has no index, so it takes every file of a plain folder for untracked.
        listing._add_repository("", tree.git or Store().working_in(tree.root))
        return listing

    def _add_repository(self, prefix: str, git: Git) -> None:
        tracked = []
        for line in git.fields("ls-files", "-z", "-t", "--cached"):
            tracked.append(prefix + line[2:])
            if line.startswith("S"):
                self.left_out.add(prefix + line[2:])
        untracked = [prefix + path for path in _untracked(git, self.root / prefix)]

        untracked_links = []
        for path, status in self._files_among(untracked, prefix, git):
            if stat.S_ISLNK(status.st_mode):
                untracked_links.append(f"{path}/")
            if status.st_size <= LARGE_FILE:
                self.files[path] = status
        # Where a link has replaced a tracked folder, the files seen through it are not the tree's own.
        replaced_folders = tuple(untracked_links)
        tracked = [path for path in tracked if not path.startswith(replaced_folders)]
        self.files.update(self._files_among(tracked, prefix, git))

    def _files_among(self, candidates: list[str], prefix: str, git: Git) -> Iterator[tuple[str, os.stat_result]]:
        """Yield the files and links. A folder here is a submodule or a nested repository, and is added whole."""
        root = f"{self.root}/"
        for path in candidates:
            try:
                status = os.lstat(root + path)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                yield path, status
            elif nested := repository_at(self.root / path):
                nested_prefix = path.removesuffix("/") + "/"
                self.repositories[nested_prefix] = nested
                self._add_repository(nested_prefix, nested)
            elif stat.S_ISDIR(status.st_mode) and _is_submodule(git, path.removeprefix(prefix)):
                # Its files were copied without their repository, as into an image. They still run.
                self._add_repository(f"{path}/", Store().working_in(self.root / path))
            if len(self.files) > MAX_FILES:
                folder, files = Counter(printable(each.partition("/")[0]) for each in candidates).most_common(1)[0]
                raise self._too_big(f"more than {count(MAX_FILES, 'file')}, with {files:,} in {folder}")

    def check_size(self) -> None:
        total = sum(status.st_size for status in self.files.values() if status.st_size <= LARGE_FILE)
        if total > MAX_BYTES:
            raise self._too_big(
                f"{quantity(total, 'B')} of files to store, and the limit is {quantity(MAX_BYTES, 'B')}"
            )

    def _too_big(self, what: str) -> InputError:
        sizes = ((status.st_size, path) for path, status in self.files.items() if status.st_size <= LARGE_FILE)
        largest = [f"{printable(path)} ({quantity(size, 'B')})" for size, path in heapq.nlargest(_MAX_NAMED, sizes)]
        return InputError(
            f"cannot record {self.root}: it has {what}. The largest files are {', '.join(largest)}. "
            "Name data and outputs in a .gitignore file, and they are linked instead of stored"
        )

    def by_repository(self, files: list[str]) -> Iterator[tuple[str, Git, list[str]]]:
        """Group files by their innermost repository. Yields its prefix, itself, and the paths within it."""
        for prefix in sorted(self.repositories, key=len, reverse=True):
            if inside := [path.removeprefix(prefix) for path in files if path.startswith(prefix)]:
                yield prefix, self.repositories[prefix], inside
                files = [path for path in files if not path.startswith(prefix)]


def _is_submodule(git: Git, path: str) -> bool:
    return git.text("--literal-pathspecs", "ls-files", "--stage", "--", path).startswith(GITLINK)


def _untracked(git: Git, root: Path) -> list[str]:
    patterns = _CLUTTER + _CREDENTIALS
    for ours in (paths.home(), paths.cache()):
        if ours == root:
            raise InputError(f"cannot record {root}: give NIGHTBENCH_HOME and NIGHTBENCH_CACHE folders of their own")
        if ours.is_relative_to(root):
            patterns.append("/" + re.sub(r"[*?\[\\ ]", r"\\\g<0>", str(ours.relative_to(root))))
    excludes = [f"--exclude={pattern}" for pattern in patterns]
    found = git.fields("ls-files", "-z", "--others", "--exclude-standard", *excludes)
    markers = [path for path in found if path.endswith(_CLUTTER_MARKERS)]
    clutter = tuple(path.removesuffix(end) + "/" for path in markers for end in _CLUTTER_MARKERS if path.endswith(end))
    return [path for path in found if not path.startswith(clutter)]
