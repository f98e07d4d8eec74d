"""What is said about snapshots outside their store: commits, paths and hashes, and never a file's text."""

import os
from enum import StrEnum

from pipeline.results import Document
from pipeline.results.software import Snapshot

MAX_LISTED = 100  # uncommitted paths in a record, which travels with every result


def printable(path: str) -> str:
    """Spell a file's name so that JSON can hold it. Bytes that are not UTF-8 become escapes such as \\xe9."""
    return os.fsencode(path).decode(errors="backslashreplace")


class FileChange(Document):
    """A file that differs between two snapshots. The hash is empty on the side that lacks the file."""

    path: str
    before: str
    after: str  # equal to `before` where only the file's mode changed


class Commit(Document):
    hash: str
    parent: str  # the first one
    subject: str
    author: str
    files: list[str]  # those that differ from the parent's, with the files of submodules
    link: str = ""  # its page on GitHub or GitLab


class StepKind(StrEnum):
    REWIND = "rewind"  # takes out the commits that only the good snapshot has, as after a force-push
    COMMIT = "commit"
    UNCOMMITTED = "uncommitted"  # one file that either snapshot had not committed
    FILE = "file"  # one file whose history is not known


class Step(Document):
    """One change on the way from a good snapshot to a bad one."""

    kind: StepKind
    paths: list[str]
    commit: Commit | None = None
    snapshot: Snapshot  # has this change and all those before it
