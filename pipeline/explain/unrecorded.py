"""A hint at what results do not record: the data files beside the suite that were written between two nights."""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pipeline import paths
from pipeline.results import Result
from pipeline.suite import Case

MOST_SEEN = 20_000
MOST_NAMED = 3  # more than that is a fresh checkout or a folder of outputs, and says nothing


def written_between(case: Case, good: Result, bad: Result) -> list[str]:
    """What a workload writes itself is left out, as tonight's launches have written it again."""
    if not case.target.runs_user_code:
        return []
    written = []
    for file in itertools.islice(_files(case.root), MOST_SEEN):
        with suppress(OSError):
            if good.started_at.timestamp() < file.stat().st_mtime < bad.started_at.timestamp() and file != case.suite:
                written.append(str(file.relative_to(case.root)))
    written = sorted(set(written) - bad.software.sources.keys())
    return written if len(written) <= MOST_NAMED else []


def _files(root: Path) -> Iterator[Path]:
    ours = {paths.home(), paths.cache()}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith((".", "__")) and Path(folder, name) not in ours]
        yield from (Path(folder, name) for name in files if not name.startswith("."))
