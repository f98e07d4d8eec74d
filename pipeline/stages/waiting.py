"""The files in which a night's work waits until the night is over, so that no kill or lost database loses any of it.

A file that cannot be read, as a power cut may leave it, is set aside under `damaged/`. It never stops a later night.
"""

import hashlib
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from pipeline.errors import InputError
from pipeline.files import sync_folder, write_durably
from pipeline.paths import home
from pipeline.results import Result
from pipeline.stages import handover
from pipeline.stages.documents import Investigation
from pipeline.suite import Suite, load_suite

D = TypeVar("D")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WaitingFolder:
    """One run's folder: its results, its investigations, and a link to its suite."""

    path: Path

    @classmethod
    def create(cls, run: str, suite: Suite) -> Self:
        path = home() / "waiting" / run
        path.mkdir(parents=True)
        if suite.path:
            (path / "suite").symlink_to(suite.path)
        for folder in (path, path.parent, home()):
            sync_folder(folder)
        return cls(path)

    @classmethod
    def left_behind(cls) -> list[Self]:
        """The folders of the nights that have not ended, oldest first."""
        return [cls(path) for path in sorted((home() / "waiting").glob("*/"))]

    @property
    def run(self) -> str:
        return self.path.name

    def suite(self) -> Suite | None:
        """The suite that the run was planned from, if it can still be read."""
        try:
            return load_suite(self.path / "suite")
        except InputError:
            return None

    def save_result(self, result: Result) -> None:
        result.save(self.path)

    def save_investigation(self, investigation: Investigation) -> None:
        """A later state of it replaces an earlier one. Its rerun is kept apart too, as that needs no suite to read."""
        if investigation.rerun:
            self.save_result(investigation.rerun)
        name = hashlib.sha256(repr(investigation.suspect.key).encode()).hexdigest()[:16]
        write_durably(self.path / f"{name}.investigation", handover.encode(investigation))

    def results(self) -> list[Result]:
        return list(self._read(self.path.glob("*.json"), Result.model_validate_json))

    def investigations(self, suite: Suite) -> list[Investigation]:
        files = self.path.glob("*.investigation")
        return list(self._read(files, lambda text: handover.decode(text, Investigation, suite)))

    def remove(self) -> None:
        shutil.rmtree(self.path)

    def _read(self, files: Iterable[Path], parse: Callable[[str], D]) -> Iterator[D]:
        for file in sorted(files):
            try:
                yield parse(file.read_text("utf-8"))
            except (ValueError, OSError, InputError):  # the last: its case has left the suite
                self._set_aside(file)

    def _set_aside(self, file: Path) -> None:
        folder = home() / "damaged" / self.run
        folder.mkdir(parents=True, exist_ok=True)
        file.replace(folder / file.name)
        log.warning("%s cannot be read, so it was moved to %s and the night goes on without it", file, folder)


def damaged_files() -> list[Path]:
    """The files that were set aside, and the results that the next night will set aside."""
    found = list(home().glob("damaged/*/*"))
    for file in home().glob("waiting/*/*.json"):
        try:
            Result.model_validate_json(file.read_bytes())
        except FileNotFoundError:  # its night has just ended
            continue
        except (ValueError, OSError):
            found.append(file)
    return sorted(found)
