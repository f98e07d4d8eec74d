"""Tracked files whose content git keeps elsewhere or in cipher, such as those of git-lfs and git-crypt."""

import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import SetupError
from pipeline.snapshots.git import Git, quoted

# What these filters manage is data or a secret. It is linked, as a large file is.
_LINKED_FILTER = re.compile(r"lfs|annex|crypt|sops|secret|agenix")
_LFS_HEADER = b"version https://git-lfs.github.com/spec/v1\n"
_LFS_POINTER = re.compile(re.escape(_LFS_HEADER) + rb"oid sha256:([0-9a-f]{64})\n")
_MAX_POINTER_BYTES = 1024  # from the git-lfs specification


def linked_filters(git: Git, paths: Sequence[str], *, cached: bool = False) -> dict[str, str]:
    """Of these paths, those that such a filter manages, with its name. `cached` asks the index, not the work tree."""
    options = ["--cached"] if cached else []
    names = (os.fsencode(path) + b"\0" for path in paths)
    fields = git.fields("check-attr", *options, "-z", "--stdin", "filter", stdin=names)
    filters = zip(fields[::3], fields[2::3], strict=True)
    return {path: name for path, name in filters if _LINKED_FILTER.search(name)}


def hashes_if_committed(git: Git, paths: Sequence[str]) -> dict[str, str]:
    """The hashes that `git add` would give these regular files, after line endings and filters. Nothing is written."""
    assert git.work_tree
    hashes = {}
    # git-lfs itself is never run, as it copies each file that it sees into the user's repository.
    for path, name in linked_filters(git, paths).items():
        if name == "lfs":
            pointer = _lfs_pointer(git.work_tree / path)
            hashes[path] = git.run("hash-object", "--stdin", stdin=[pointer]).decode().strip()
    others = [path for path in paths if path not in hashes]
    listed = git.run("hash-object", "--stdin-paths", stdin=(quoted(path) + b"\n" for path in others))
    return hashes | dict(zip(others, listed.decode().split(), strict=True))


def extract(git: Git, path: str, blob: str, destination: Path, *, lfs_from: Git) -> None:
    """Write a committed version of a file as a checkout would have it."""
    is_small = int(git.text("cat-file", "-s", blob)) <= _MAX_POINTER_BYTES
    pointer = _LFS_POINTER.match(git.run("cat-file", "blob", blob)) if is_small else None
    if not pointer:
        is_lfs = linked_filters(git, [path]).get(path) == "lfs"  # then it was committed before git-lfs took over
        form = ["blob"] if is_lfs else ["--filters", f"--path={path}"]
        with destination.open("wb") as output:
            git.run_into(output, "cat-file", *form, blob)
        return
    name = pointer[1].decode()
    common_dir = lfs_from.text("rev-parse", "--path-format=absolute", "--git-common-dir")
    stored = Path(common_dir, "lfs/objects", name[:2], name[2:4], name)
    if not stored.exists():
        raise SetupError(f"git-lfs has not downloaded that version: run `git lfs fetch --all` in {git.work_tree}")
    shutil.copyfile(stored, destination)


def _lfs_pointer(file: Path) -> bytes:
    with file.open("rb") as content:
        start = content.read(_MAX_POINTER_BYTES)
        if not start or _LFS_POINTER.match(start):  # git-lfs leaves an empty file, or a pointer, as it is
            return start
        content.seek(0)
        name = hashlib.file_digest(content, "sha256").hexdigest()
        return _LFS_HEADER + f"oid sha256:{name}\nsize {content.tell()}\n".encode()
