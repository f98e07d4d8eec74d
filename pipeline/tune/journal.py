"""A tuning's progress on disk, beside its logs, so that a killed one goes on where it was."""

import hashlib
from datetime import timedelta
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from pipeline import paths
from pipeline.results import now
from pipeline.suite import Case
from pipeline.tune.documents import Tuning

FRESH = timedelta(days=1)


class Journal:
    """It holds the tuning so far. One with a `reason` has ended."""

    def __init__(self, tuning: str) -> None:
        self.run = f"tuning-{hashlib.sha256(tuning.encode()).hexdigest()[:16]}"  # names its folder of artifacts
        self._path = paths.home() / "artifacts" / self.run / "journal.json"
        self.lock = FileLock(self._path.with_suffix(".lock"))

    def read(self) -> Tuning | None:
        return _read(self._path)

    def write(self, tuning: Tuning) -> None:
        draft = self._path.with_suffix(".part")
        draft.write_text(tuning.model_dump_json(), "utf-8")
        draft.replace(self._path)


def interrupted(case: Case, prefix: str) -> str | None:
    """The id, starting with `prefix`, of a recent tuning of this case that has not ended and is not running."""
    for tuning in filter(None, map(_read, paths.home().glob("artifacts/tuning-*/journal.json"))):
        ours = (tuning.case, tuning.executor) == (case.name, case.executor.name) and tuning.id.startswith(prefix)
        if ours and not tuning.reason and now() - tuning.started_at < FRESH:
            try:
                with Journal(tuning.id).lock.acquire(blocking=False):
                    return tuning.id
            except Timeout:
                continue
    return None


def _read(path: Path) -> Tuning | None:
    try:
        return Tuning.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):  # a power cut can leave it empty
        return None
