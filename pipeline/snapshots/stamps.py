"""Notices changes to the linked files that a workload reads, without reading them."""

import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from pipeline.results.software import Stamp
from pipeline.snapshots.documents import printable


def stamp(root: Path, paths: Iterable[str]) -> dict[str, Stamp]:
    """The size and time of the file behind each path from `root`. Folders and missing files are left out."""
    stamps = {}
    for path in sorted(paths):
        try:
            status = (root / path).stat()
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode):
            stamps[printable(path)] = Stamp(size=status.st_size, modified_ns=status.st_mtime_ns)
    return stamps


def changed_stamps(before: Mapping[str, Stamp], after: Mapping[str, Stamp]) -> list[str]:
    """The files that were stamped both times, and differ."""
    return sorted(path for path in before.keys() & after.keys() if before[path] != after[path])
