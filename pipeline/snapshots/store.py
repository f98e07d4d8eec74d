"""The private git repository that holds the files of every snapshot, byte for byte.

A snapshot is one git tree, with the files of submodules in their places. Objects are only ever added, and a tree is
written after all that it names. So the store needs no lock, and a tree that is there is whole.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import SetupError
from pipeline.snapshots.git import Git, private_repository, quoted

# Git's modes for the entries of a tree.
FILE, EXECUTABLE, SYMLINK, GITLINK = "100644", "100755", "120000", "160000"
ABSENT = "000000"
# A gitlink is the one kind of entry whose object may be missing. In the store it stands for a tracked file that is
# linked and not stored, and holds the hash that the user's repository has for that file.
LINKED = GITLINK

HASH_LENGTH = 40
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"

_NO_CONVERSIONS = "* -text -eol -filter -ident -working-tree-encoding\n"
_NO_USER_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Entry(NamedTuple):
    mode: str
    hash: str


class Difference(NamedTuple):
    before: Entry | None
    after: Entry | None


Edits = Mapping[str, Entry | None]  # by path; None deletes the file


def blob_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def list_tree(git: Git, tree: str) -> dict[str, Entry]:
    """Every file of a tree or a commit, by path."""
    entries = {}
    for line in git.fields("ls-tree", "-r", "-z", "--full-tree", tree):
        description, _, path = line.partition("\t")
        mode, _, name = description.split()
        entries[path] = Entry(mode, name)
    return entries


def diff_trees(git: Git, old: str, new: str) -> dict[str, Difference]:
    """The files that differ between two trees or commits, by path."""
    fields = git.fields("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new, "--")
    differences = {}
    for description, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_hash, new_hash, _ = description.removeprefix(":").split()
        before = None if old_mode == ABSENT else Entry(old_mode, old_hash)
        after = None if new_mode == ABSENT else Entry(new_mode, new_hash)
        differences[path] = Difference(before, after)
    return differences


def read_file(file: Path) -> tuple[str, bytes]:
    """A file's mode and content as git sees them: the content of a symbolic link is its target."""
    mode = file.lstat().st_mode
    if stat.S_ISLNK(mode):
        return SYMLINK, os.readlink(os.fsencode(file))  # noqa: PTH115 (a Path would tidy the target's spelling)
    return EXECUTABLE if mode & stat.S_IXUSR else FILE, file.read_bytes()


class Store:
    def __init__(self) -> None:
        self.git = Git(private_repository("files.git", _NO_CONVERSIONS)).with_variables(_NO_USER_SETTINGS)

    def working_in(self, folder: Path) -> Git:
        return Git(self.git.git_dir, folder, self.git.variables)

    def require(self, tree: str) -> None:
        if not self.git.has(tree):
            raise SetupError(
                f"snapshot {tree[:10]} is not on this machine: "
                "set `artifacts` to a location that the machine which recorded it can reach too"
            )

    def add_files(self, root: Path, paths: Iterable[str]) -> dict[str, Entry]:
        """Store files from disk. One that has vanished, or that no workload could read either, is left out."""

        def readable() -> Iterator[tuple[str, str, bytes]]:
            for path in paths:
                try:
                    mode, content = read_file(root / path)
                except (FileNotFoundError, PermissionError):
                    continue
                yield path, mode, content

        return self.add(readable())

    def add(self, files: Iterable[tuple[str, str, bytes]]) -> dict[str, Entry]:
        """Store each (path, mode, content), and return the entries that a tree needs for them."""
        entries = {}

        def commands() -> Iterator[bytes]:
            for path, mode, content in files:
                entries[path] = Entry(mode, blob_hash(content))
                yield b"blob\ndata %d\n%b\n" % (len(content), content)
            yield b"done\n"

        self._import(commands())
        return entries

    def edit(self, tree: str, edits: Edits) -> str:
        """Return the tree that results from the edits."""
        return self.edit_in_steps(tree, [edits])[0]

    def edit_in_steps(self, tree: str, steps: Sequence[Edits]) -> list[str]:
        """Apply each set of edits on top of the one before, and return the tree after each."""

        def commands() -> Iterator[bytes]:
            for number, edits in enumerate(steps):
                # fast-import only writes trees as part of a commit. Nothing refers to that commit afterwards.
                yield b"commit refs/draft\nmark :1\ncommitter nightbench <> 0 +0000\ndata 0\n"
                if number == 0 and tree != EMPTY_TREE:
                    yield b'M 040000 %b ""\n' % tree.encode()
                # Deletions come first, as a file may take the place of a folder.
                yield from (b"D %b\n" % quoted(path) for path, entry in edits.items() if not entry)
                for path, entry in edits.items():
                    if entry:
                        yield b"M %b %b %b\n" % (entry.mode.encode(), entry.hash.encode(), quoted(path))
                yield b'\nls :1 ""\n'
            yield b"reset refs/draft\n\ndone\n"

        listed = self._import(commands()).decode().splitlines()
        return [EMPTY_TREE if line.startswith("missing") else line.split()[2] for line in listed]

    def _import(self, commands: Iterable[bytes]) -> bytes:
        return self.git.run("fast-import", "--quiet", "--done", stdin=commands)
