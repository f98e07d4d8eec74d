"""Decides whether a case would run just what it ran before. In doubt the answer is no, which costs only GPU time."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import SetupError
from pipeline.results.software import Reads, Snapshot, Software
from pipeline.snapshots.documents import FileChange
from pipeline.snapshots.history import diff
from pipeline.snapshots.store import Store, blob_hash
from pipeline.worker.own_files import PACKAGE_FOLDERS


def same_software(earlier: Software, tonight: Software) -> bool:
    """Ask `runs_the_same`, with the files that differ. The answer is no where this machine lacks a snapshot."""
    if not earlier.used_files or not tonight.used_files:
        return earlier.used_files == tonight.used_files and runs_the_same(earlier, tonight, [])
    try:
        return runs_the_same(earlier, tonight, diff(earlier.used_files, tonight.used_files))
    except SetupError:
        return False


def runs_the_same(earlier: Software, tonight: Software, changed_files: Sequence[FileChange]) -> bool:
    """Whether tonight's software is an earlier result's, but for files that the case provably never reads."""
    if not earlier.is_recorded or _apart_from_files(earlier) != _apart_from_files(tonight):
        return False
    return all(is_never_read(change, earlier.reads) for change in changed_files)


def is_never_read(change: FileChange, reads: Reads | None) -> bool:
    """Whether launches that read `reads` cannot have depended on this change."""
    if reads is None or reads.unwatched or change.path in reads.files:
        return False
    if any(folder in f"/{change.path}" for folder in PACKAGE_FOLDERS):
        return False  # What is opened there is not reported.
    is_an_edit = bool(change.before and change.after) and change.before != change.after
    if not is_an_edit:
        return False  # A program can ask whether a file exists, or is executable, without opening it.
    # Native code opens files unseen. But Python source only runs through the interpreter, where we see it.
    return not reads.native_code or change.path.endswith(".py")


def _apart_from_files(software: Software) -> tuple[object, ...]:
    suite_folder = software.used_files and software.used_files.suite_folder  # it is the working directory
    return software.but(environment="", files=None, reads=None), suite_folder


def has_same_file(snapshot: Snapshot, file: Path) -> bool:
    """Whether the snapshot has this file of the suite's folder with the very bytes that it has now."""
    try:
        content = file.read_bytes()
    except OSError:
        return False
    in_tree = Path(snapshot.suite_folder, file.name)
    return Store().git.find_object(f"{snapshot.tree}:{in_tree}") == blob_hash(content)
