"""The private git repository that holds the files of every snapshot, byte for byte.

A snapshot is one git tree, with the files of submodules in their places. A tree is written after all that it names, so
one that is there is whole, and any number of processes can add to the store at once. Only deleting needs it alone.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import stat
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from pipeline.errors import SetupError
from pipeline.files import sync_folder
from pipeline.snapshots.git import Git, lines_of, private_repository, quoted

# Git's modes for the entries of a tree.
FILE, EXECUTABLE, SYMLINK, GITLINK = "100644", "100755", "120000", "160000"
ABSENT = "000000"
# A gitlink is the one kind of entry whose object may be missing. In the store it stands for a tracked file that is
# linked and not stored, and holds the hash that the user's repository has for that file.
LINKED = GITLINK

HASH_LENGTH = 40
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"

DAY = 86400
DAYS_USED = 60  # how long a snapshot is kept after its last use; the same as for a pinned environment

_CHUNK_BYTES = 2**20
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


def read_files(root: Path, paths: Iterable[str]) -> Iterator[tuple[str, str, bytes]]:
    """Yield each (path, mode, content). A file that has vanished, or that no workload could read, is left out."""
    for path in paths:
        try:
            mode, content = read_file(root / path)
        except (FileNotFoundError, PermissionError):
            continue
        yield path, mode, content


class Store:
    """Nothing is deleted while such an object exists. A tree that it has made or found is kept for `DAYS_USED`."""

    def __init__(self) -> None:
        folder = private_repository("files.git", _NO_CONVERSIONS)
        self.git = Git(folder).with_variables(_NO_USER_SETTINGS)
        self._objects, self._new_objects = folder / "objects", folder / "objects.new"
        self._terms = folder / "kept"  # an empty file for each tree, whose time of change is the end of its term
        self._lock = os.open(folder / "in-use", os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._lock)
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        self._terms.mkdir(exist_ok=True)
        if not self._objects.exists():  # `delete_expired` was killed between its two renames.
            with contextlib.suppress(FileNotFoundError):
                self._new_objects.rename(self._objects)

    def working_in(self, folder: Path) -> Git:
        return Git(self.git.git_dir, folder, self.git.variables)

    def find(self, tree: str) -> bool:
        """Whether the tree is here. Asking counts as a use."""
        is_here = self.git.has(tree)
        if is_here:
            self.keep(tree)
        return is_here

    def require(self, tree: str) -> None:
        if not self.find(tree):
            raise SetupError(
                f"snapshot {tree[:10]} is not on this machine. Either it was deleted after {DAYS_USED} days unused, "
                "or another machine recorded it: then set `artifacts` to a location that both can reach"
            )

    def present(self, trees: Iterable[str]) -> list[str]:
        """Those of the trees that are here."""
        answers = self.git.run("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=lines_of(sorted(trees)))
        return [line.split()[0] for line in answers.decode().splitlines() if line.endswith(" tree")]

    def files_holding(self, tree: str, texts: Iterable[str], *, skip_binary: bool = False) -> list[str]:
        """The paths of the tree's regular files that hold any of the texts."""
        options = ["-I"] if skip_binary else []
        patterns = [argument for text in texts for argument in ("-e", text)]
        found = self.git.fields("grep", "-l", "-z", "--fixed-strings", *options, *patterns, tree, "--", none_status=1)
        return [name.removeprefix(f"{tree}:") for name in found]

    def keep(self, tree: str, days: int = DAYS_USED) -> None:
        """Keep a tree for at least this many days from now."""
        term, until = self._terms / tree, time.time() + days * DAY
        if not term.exists() or term.stat().st_mtime < until:
            term.touch()
            os.utime(term, (until, until))

    def delete_expired(self, moment: float) -> bool:
        """Delete the trees whose term had ended by that time. It returns False if someone else is using the store."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        terms = set(self._terms.iterdir())
        expired = {term for term in terms if term.stat().st_mtime < moment}
        if expired:
            self._keep_only(self.present(term.name for term in terms - expired))
        for term in expired:
            term.unlink()
        return True

    def _keep_only(self, trees: list[str]) -> None:
        """Replace the whole folder of objects. Deleting them one by one could leave half a tree after a kill."""
        old_objects, packs = self._objects.with_suffix(".old"), self._new_objects / "pack"
        for left_by_a_kill in (old_objects, self._new_objects):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        packs.mkdir(parents=True)
        self.git.run("pack-objects", "--quiet", "--revs", packs / "pack", stdin=lines_of(trees))
        sync_folder(packs)
        sync_folder(self._new_objects)
        self._objects.rename(old_objects)
        self._new_objects.rename(self._objects)
        sync_folder(self.git.git_dir)
        shutil.rmtree(old_objects)

    def add_pack(self, pack: IO[bytes]) -> None:
        """Store the objects of a git pack. A damaged pack is refused whole."""
        self.git.run("index-pack", "--stdin", stdin=iter(lambda: pack.read(_CHUNK_BYTES), b""))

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
        trees = [EMPTY_TREE if line.startswith("missing") else line.split()[2] for line in listed]
        for made in trees:
            self.keep(made)
        return trees

    def _import(self, commands: Iterable[bytes]) -> bytes:
        return self.git.run("fast-import", "--quiet", "--done", stdin=commands)
