"""Which series, on which executor, the readings of another tool's files go to."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import InputError
from pipeline.formats import Readings, together
from pipeline.formats.identity import Identity, StoredSeries
from pipeline.formats.reading import UNKNOWN_HARDWARE
from pipeline.results import LOCAL, METRICS
from pipeline.store import Database, imports
from pipeline.store.imports import NewSeries, Origin, Series
from pipeline.suite import Case, Suite

log = logging.getLogger(__name__)


class Wanted(NamedTuple):
    """A series that has readings in the import."""

    case: str
    hardware: str
    metric: str
    unit: str
    better: str | None
    origin: Origin


class Placed(NamedTuple):
    ids: list[int]  # one for each wanted series
    direction_changed: bool  # of a stored series, whose past must then be judged again


def named_as_stored(db: Database, files: Sequence[Readings]) -> list[Readings]:
    """Name the files' cases so that each continues its own stored series, and no other."""
    names = {name for file in files for one in file.identities for name in (one.name, one.former_name) if name}
    related = imports.related_series(db, names)
    folders = {file.folder for file in files}
    elsewhere = {one.origin.file for one in related if one.origin and one.origin.folder not in ("", *folders)}
    moved = {file for file in elsewhere if _has_moved(Path(file), files)}
    stored = [
        StoredSeries(
            series.case_name,
            series.hardware,
            series.metric,
            _identity(series),
            moved=series.origin is not None and series.origin.file in moved,
        )
        for series in related
    ]
    return together.named_together(files, stored)


def _identity(series: Series) -> Identity | None:
    origin = series.origin
    if origin is None:
        return None
    return Identity(origin.name, series.hardware, series.metric, origin.settings, origin.folder)


def _has_moved(earlier: Path, files: Sequence[Readings]) -> bool:
    """Say whether a file that was imported earlier is gone, or whether one of these is a copy that may have grown."""
    try:
        content = earlier.read_bytes() if earlier.is_file() else None
        namesakes = [file.path for file in files if file.path.name == earlier.name and file.path.is_file()]
        return content is None or any(path.read_bytes().startswith(content) for path in namesakes)
    except OSError:  # it is there, and someone else's
        return False


def origin_of(identity: Identity, file: Readings) -> Origin:
    path = str(file.path.absolute()) if identity.folder else ""
    return Origin(name=identity.name, settings=identity.settings, folder=identity.folder, file=path)


def place(db: Database, wanted: list[Wanted], suite: Suite, executor: str | None, replace: bool) -> Placed:
    """Find or make each series: the one that nights add to, or will, where case, hardware and metric agree."""
    stored = _stored(db, wanted, executor)
    cases = defaultdict(list)
    for case in suite.cases:
        cases[case.name].append(case)
    executors_with = imports.executors_by_hardware(db)

    new = []
    waiting = set()
    direction_changed = False
    for series in wanted:
        if known := stored.get(series[:3]):
            direction_changed |= _continue(db, known, series, replace)
        else:
            placement = _choose_case(cases[series.case], executor, executors_with.get(series.hardware, set()))
            if placement is None and executor is None and cases[series.case]:
                waiting.add(series.hardware)
            new.append(_new_series(series, placement, executor))
    imports.add_series(db, new)
    _warn_of_loose_ends([series for series in wanted if cases[series.case]], waiting)

    stored = _stored(db, wanted, executor)
    ids = [stored[series[:3]].id for series in wanted]
    origins = {stored[one[:3]].id: one.origin for one in wanted if stored[one[:3]].origin != one.origin}
    imports.set_origins(db, origins)
    return Placed(ids, direction_changed)


def _warn_of_loose_ends(of_the_suite: list[Wanted], waiting_hardware: set[str]) -> None:
    """Say which history of the suite's cases is not yet tied to the nights that should continue it."""
    for case in sorted({series.case for series in of_the_suite if series.hardware == UNKNOWN_HARDWARE}):
        log.warning("%s will start a new series on its first night; --hardware lets it continue this one", case)
    for hardware in sorted(waiting_hardware - {UNKNOWN_HARDWARE}):
        log.info("The history on %s waits under %r for the first executor that measures on it.", hardware, LOCAL)


def _choose_case(placements: list[Case], executor: str | None, executors_with_hardware: set[str]) -> Case | None:
    """Of a case's placements on executors, choose the one that some hardware's history belongs to.

    None means that it cannot be told yet. The history then waits for the first executor that measures the case on
    that hardware, which takes it over.
    """
    if executor is not None:
        placements = [case for case in placements if case.executor.name == executor]
    elif len(placements) > 1:
        placements = [case for case in placements if case.executor.name in executors_with_hardware]
    return placements[0] if len(placements) == 1 else None


def _stored(db: Database, wanted: list[Wanted], executor: str | None) -> dict[tuple[str, str, str], Series]:
    related = imports.related_series(db, {series.case for series in wanted})
    return {(one.case_name, one.hardware, one.metric): one for one in related if executor in (None, one.executor)}


def _continue(db: Database, known: Series, wanted: Wanted, replace: bool) -> bool:
    """Check that the readings fit a stored series. Returns whether they changed its direction."""
    subject = f"{wanted.metric} of {wanted.case}"
    if not _same_unit(wanted.unit, known.unit):
        raise InputError(f"{subject} is stored in {known.unit!r}, not in {wanted.unit!r}; add --unit or --case")
    if wanted.better in (None, known.better) or (known.live and known.better is None):
        return False
    if known.better is not None and (known.live or not replace):
        raise InputError(f"{subject} is stored as {known.better} is better; check, or add --replace")
    imports.set_direction(db, known.id, wanted.better)
    return True


def _new_series(wanted: Wanted, case: Case | None, executor: str | None) -> NewSeries:
    unit, better = wanted.unit, wanted.better
    ours = METRICS.get(wanted.metric)
    if case and ours and _same_unit(unit, ours.unit):
        unit = ours.unit
        if ours.better is None and not case.command:  # its nights derive this metric from one that they judge
            better = None
    return NewSeries(
        case_name=wanted.case,
        executor=case.executor.name if case else executor or LOCAL,
        hardware=wanted.hardware,
        metric=wanted.metric,
        unit=unit,
        better=better,
        floor=ours.floor if ours and ours.unit == wanted.unit else 0,
        params=case.target.series_params() if case else {},
    )


def _same_unit(one: str, other: str) -> bool:
    """Our own throughput is in items, whatever a case's items are."""
    both_count = all(unit.endswith("/s") and unit not in ("B/s", "TFLOP/s") for unit in (one, other))
    return one == other or (both_count and "items/s" in (one, other))
