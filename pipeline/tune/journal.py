"""A tuning's progress on disk, beside its logs, so that a killed one goes on where it was."""

import hashlib
import json
import logging
from datetime import timedelta
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from pipeline import paths
from pipeline.files import write_durably
from pipeline.masking import mask_document
from pipeline.results import now
from pipeline.tune.documents import Tuning
from pipeline.tune.request import TuneRequest

log = logging.getLogger(__name__)

RESUME_BY_HAND_WITHIN = timedelta(days=1)


class Journal:
    """Holds one tuning as far as it has come.

    An id alone may come again, from a new database or another suite. So the journal's folder is named after the id,
    and its file after what was asked.
    """

    def __init__(self, request: TuneRequest) -> None:
        self.run = f"tuning-{_digest(request.id)}"  # names its folder of artifacts
        folder = paths.home() / "artifacts" / self.run
        self._path = folder / _file_name(request)
        self.lock = FileLock(folder / "journal.lock")

    def read(self) -> Tuning | None:
        """The tuning to go on with. None if it never began, or has ended."""
        return _unfinished(self._path)

    def write(self, tuning: Tuning) -> None:
        write_durably(self._path, tuning.without_secrets().model_dump_json())


def interrupted(request: TuneRequest, prefix: str) -> str | None:
    """The id, starting with `prefix`, of a recent tuning that was asked the same, has not ended and is not running."""
    for path in paths.home().glob(f"artifacts/tuning-*/{_file_name(request)}"):
        tuning = _unfinished(path)
        if not tuning or not tuning.id.startswith(prefix) or now() - tuning.started_at > RESUME_BY_HAND_WITHIN:
            continue
        try:
            with Journal(request.but(id=tuning.id)).lock.acquire(blocking=False):
                return tuning.id
        except Timeout:
            continue
    return None


def _file_name(request: TuneRequest) -> str:
    """It leaves out the budget, the deadline and the other limits, as a later night may give the same tuning more."""
    case = request.case.model_dump(mode="json", exclude={"executor"})
    good_result = request.good.id if request.good else None
    asked = mask_document([case, request.case.executor.name, {"tuned": request.current}, good_result])
    return f"journal-{_digest(json.dumps(asked, sort_keys=True))}.json"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _unfinished(path: Path) -> Tuning | None:
    try:
        tuning = Tuning.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        log.warning("%s is damaged, so its tuning starts afresh", path)
        return None
    return None if tuning.reason else tuning
