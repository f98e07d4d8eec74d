"""The first half of an import: read every file, so that a bad one stops it before anything is stored."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from pipeline import formats
from pipeline.errors import InputError
from pipeline.formats import Hints, Readings, together
from pipeline.formats.readers import own
from pipeline.formats.refusals import NoReadings, UnknownFormat
from pipeline.progress import track

log = logging.getLogger(__name__)

# Files that were copied or checked out together are written within this time of each other.
SAME_MOMENT = timedelta(seconds=2)
_MAY_HOLD_RESULTS = (".csv", ".tsv", ".md", ".js", ".log", ".out", ".txt")
_MOST_NAMED = 3  # undated files, in the note about them


@dataclass
class Files:
    """What the files and folders of one import hold."""

    readings: list[Readings] = field(default_factory=list)
    exports: list[Path] = field(default_factory=list)  # an export may be of any size, so the store streams it
    left_out: dict[Path, str] = field(default_factory=dict)  # the files with no measurement, and why


def read(paths: Sequence[Path], hints: Hints, largest_export_read: float = 0) -> Files:
    """Read files, and the results below folders. An export is read too if its bytes do not pass the given size."""
    reader = _Reader(hints, largest_export_read)
    reader.read([path for path in paths if not path.is_dir()], were_named=True)
    for folder in filter(Path.is_dir, paths):
        reader.read_folder(folder)
    files = reader.files

    ours = [readings for readings in files.readings if is_ours(readings)]
    foreign = [readings for readings in files.readings if not is_ours(readings)]
    _check_ours(ours, hints)
    if not ours and not files.exports:
        _require_a_measurement(foreign, files.left_out)
    if not hints.case:
        foreign = together.told_apart_by_folder(foreign)
    foreign = together.named_together(foreign)
    _check_undated([readings for readings in foreign if not readings.dated and len(readings.table)])
    files.readings = ours + foreign
    return files


def is_ours(readings: Readings) -> bool:
    return readings.format == "nightbench"


class _Reader:
    """Reads each file once, and sorts it into `files`."""

    def __init__(self, hints: Hints, largest_export_read: float) -> None:
        self.files = Files()
        self._hints, self._largest_export_read = hints, largest_export_read
        self._seen: set[Path] = set()

    def read_folder(self, folder: Path) -> None:
        """Read the JSON and CSV files below a folder, and list as left out the others that may hold results."""
        below = sorted(path for path in folder.rglob("*") if path.is_file())
        json_files = [path for path in below if _suffix(path) in (".json", ".jsonl")]
        csv_files = [path for path in below if _suffix(path) == ".csv"]
        if not json_files and not csv_files:
            raise InputError(f"{folder}: this folder has no JSON files and no CSV files; name the files to import")

        self.read(json_files, were_named=False)
        # A CSV beside results in JSON is usually a summary of them.
        if all(path in self.files.left_out for path in json_files):
            self.read(csv_files, were_named=False)
        for path in below:
            if path not in self._seen and _suffix(path) in _MAY_HOLD_RESULTS:
                self.files.left_out[path] = "its folder does not stand for it; name it to have it read"

    def read(self, paths: list[Path], were_named: bool) -> None:
        for path in track("Reading files", paths):
            if path not in self._seen:
                self._seen.add(path)
                self._read_one(path, were_named)

    def _read_one(self, path: Path, was_named: bool) -> None:
        if own.is_export(path):
            self.files.exports.append(path)
            if path.stat().st_size > self._largest_export_read:
                return
        try:
            self.files.readings.append(formats.read(path, self._hints))
        except NoReadings as refusal:
            self.files.left_out[path] = refusal.problem
        except UnknownFormat as refusal:
            if was_named:
                raise
            self.files.left_out[path] = refusal.problem  # tools keep other files beside their results


def _suffix(path: Path) -> str:
    """The suffix that a file has once it is unpacked."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _check_ours(ours: list[Readings], hints: Hints) -> None:
    for readings in ours:
        if hints.case or hints.hardware:
            raise InputError(
                f"{readings.path}: our own results are stored as they are; leave out --case and --hardware"
            )


def _require_a_measurement(files: list[Readings], left_out: dict[Path, str]) -> None:
    if any(len(readings.table) for readings in files):
        return
    for readings in files:
        raise InputError(f"{readings.path}: it holds no measurement: {readings.rejected['reason'].iloc[0]}")
    for path, reason in left_out.items():
        raise InputError(f"{path}: {reason}")


def _check_undated(files: list[Readings]) -> None:
    """Refuse undated files of one series whose order cannot be told from when they were written."""
    written: dict[tuple[str, ...], list[tuple[datetime, Path]]] = defaultdict(list)
    for readings in files:
        time = readings.table["time"].iloc[0]
        for series in readings.table[["case", "hardware", "metric"]].drop_duplicates().itertuples(index=False):
            written[tuple(series)].append((time, readings.path))
    for history in written.values():
        for (earlier, first), (later, second) in itertools.pairwise(sorted(history)):
            if later - earlier < SAME_MOMENT:
                raise InputError(
                    f"{first} and {second} have no date and were written at the same moment; "
                    "put dates in their names, or import each with --time"
                )
    for readings in files[:_MOST_NAMED]:
        log.info("%s has no date, so it counts as of when it was written; --time says otherwise", readings.path)
    if len(files) > _MOST_NAMED:
        log.info("The same goes for %d more.", len(files) - _MOST_NAMED)
