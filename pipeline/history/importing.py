"""The second half of an import: files become series and points, all or nothing, and are judged with no alerts."""

import logging
import time
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline.detect.points import points_of
from pipeline.errors import InputError, nearest
from pipeline.formats import Readings, cells
from pipeline.formats.meaning import check_one_meaning
from pipeline.formats.source import opened
from pipeline.formatting import count, rough_time
from pipeline.history import import_runs, import_series, revising
from pipeline.history.import_files import Files, is_ours
from pipeline.history.import_series import Wanted
from pipeline.results import now
from pipeline.store import VERDICTS, Database, connect, imports, results, runs, transfer
from pipeline.store.imports import OpenedIncident, Placement
from pipeline.suite import Suite

_SERIES = ["case", "hardware", "metric"]
CLOCK_SKEW = timedelta(days=1)  # a time with no offset may be this far ahead of UTC

# Storing and judging are each a few long statements, whose progress cannot be seen. So a large import says which of
# the two it is at, and estimates the second from the first. The ratios were measured on 200,000 points.
_MANY_READINGS = 100_000
_LARGE_EXPORT = 2**24  # bytes
_JUDGING_OVER_STORING = 2.5
_JUDGING_OVER_RESTORING = 0.4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Imported:
    """What an import made."""

    stored: int  # the points and result documents that were new
    readings: list[Readings]  # with their cases named as they are in the store
    placements: list[Placement]
    incidents: list[OpenedIncident]


@dataclass(frozen=True)
class _Added:
    """What the readings of other tools' files added."""

    points: int = 0
    runs: list[str] = field(default_factory=list)
    series: list[int] = field(default_factory=list)
    past_changed: bool = False  # a stored point or direction was replaced


def store(files: Files, suite: Suite, replace: bool = False, executor: str | None = None) -> Imported:
    """Store all that the files hold and is not stored yet, and judge it."""
    ours = [readings for readings in files.readings if is_ours(readings)]
    foreign = [readings for readings in files.readings if not is_ours(readings)]
    if any(not readings.results for readings in ours) and not files.exports:
        raise InputError("an export must be imported from a file, not from a pipe")
    if executor is not None:
        _check_executor(executor, suite, has_ours=bool(ours or files.exports))
    documents = [result for readings in ours for result in readings.results]

    with connect() as db, db.lock(VERDICTS):
        before = imports.last_ids(db)
        # The gate has a connection of its own, so it sees only what is committed. Until it passes, nothing counts.
        stored = results.load(db, documents) if documents else 0
        unchecked_runs = results.unchecked_runs(db) & {result.run for result in documents}
        with db.transaction():
            stored += sum(_restore(db, path) for path in files.exports)
            foreign = import_series.named_as_stored(db, foreign)
            added = _add_readings(db, foreign, suite, replace, executor)
            _judge(db, sorted(unchecked_runs), added)
        placements = imports.placements(db, added.series, sorted(unchecked_runs), before)
        return Imported(stored + added.points, ours + foreign, placements, imports.opened_incidents(db, before))


def _check_executor(executor: str, suite: Suite, has_ours: bool) -> None:
    if has_ours:
        raise InputError("our own results are stored as they are; leave out --executor")
    known = list({*suite.executors, *(case.executor.name for case in suite.cases)})
    if executor not in known:
        raise InputError(f"--executor: the suite has no executor {executor!r}; {nearest(executor, known)}")


def _judge(db: Database, unchecked_runs: list[str], added: _Added) -> None:
    new_runs = added.runs
    if added.past_changed:
        runs.finish(db, new_runs)
        revising.take_in(db, [])  # with no runs named, it judges everything again
        new_runs = []
    if unchecked_runs or new_runs:
        revising.take_in(db, [*unchecked_runs, *new_runs])


def _restore(db: Database, path: Path) -> int:
    started, is_large = time.monotonic(), path.stat().st_size >= _LARGE_EXPORT
    if is_large:
        log.info("Restoring %s", path)
    with opened(path) as file:
        try:
            with transfer.restored(db, file) as added:
                if is_large:
                    _announce_judging(added, _JUDGING_OVER_RESTORING * (time.monotonic() - started))
                revising.take_in(db, [])
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return added


def _announce_judging(points: int, seconds: float) -> None:
    log.info("Judging %s, about %s left", count(points, "point"), rough_time(seconds))


def _add_readings(db: Database, files: list[Readings], suite: Suite, replace: bool, executor: str | None) -> _Added:
    tables = []
    for number, readings in enumerate(files):
        if readings.table.empty:
            continue
        run_of_row = import_runs.name_runs(readings, executor)
        table = readings.table.assign(run=run_of_row, file=number, identity=readings.identity_of_row)
        already_stored = 0 if readings.dated else _undated_rows_stored(db, readings, run_of_row[0], executor)
        if already_stored < len(table):
            tables.append(table.iloc[already_stored:])
    if not tables:
        return _Added()
    table = tables[0] if len(tables) == 1 else _joined(tables)
    _refuse_future(table, suite)
    started = time.monotonic()
    if len(table) >= _MANY_READINGS:
        log.info("Storing %s", count(len(table), "reading"))

    place_of_row, first_rows = cells.distinct_rows(table[_SERIES])
    wanted = _wanted(table.loc[first_rows.index], files)
    placed = import_series.place(db, wanted, suite, executor, replace)
    rows = table[["time", "run", "value"]].assign(series=np.array(placed.ids)[place_of_row])
    points, replaced = _less_stored(db, points_of(rows), dict(zip(placed.ids, wanted, strict=True)), replace)

    starts = points.groupby("run", observed=True)["time"].min().sort_values()
    imports.add_runs(db, dict(zip(starts.index, starts, strict=True)))
    if len(points):
        imports.add_points(db, points)
    if len(points) >= _MANY_READINGS:
        _announce_judging(len(points), _JUDGING_OVER_STORING * (time.monotonic() - started))
    return _Added(len(points), list(starts.index), placed.ids, placed.direction_changed or replaced)


def _undated_rows_stored(db: Database, readings: Readings, run: str, executor: str | None) -> int:
    """Count the rows at the start of an undated file that earlier imports have stored.

    Such a file seems newer each time that it is copied or appended to, so it is known by the name of its run. If its
    old rows were stored again with the new ones, their median would hide tonight's loss.
    """
    if runs.find(db, run):
        return len(readings.table)
    earlier_runs = runs.last_imports(db, readings.table["case"].unique().tolist())
    return import_runs.rows_of_earlier_run(readings, executor, earlier_runs)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Join the files' tables. What two files both say is said once, and what they add to each other are repetitions."""
    table = pd.concat(tables, ignore_index=True)
    check_one_meaning(table)
    first_file = table.groupby([*_SERIES, "time", "value"])["file"].transform("min")
    return table[table["file"] == first_file]


def _refuse_future(table: pd.DataFrame, suite: Suite) -> None:
    ahead = set(table.loc[table["time"] > now() + CLOCK_SKEW, "case"])
    for case in suite.cases:
        if case.name in ahead:
            raise InputError(
                f"{case.name} has readings dated after today, which would hide what its next nights measure"
            )


def _wanted(first_rows: pd.DataFrame, files: list[Readings]) -> list[Wanted]:
    columns = first_rows[[*_SERIES, "unit", "better", "file", "identity"]].to_numpy()
    wanted = []
    for case, hardware, metric, unit, better, file, identity in columns:
        origin = import_series.origin_of(files[file].identities[identity], files[file])
        wanted.append(Wanted(case, hardware, metric, unit, better, origin))
    return wanted


def _less_stored(
    db: Database, points: pd.DataFrame, series: dict[int, Wanted], replace: bool
) -> tuple[pd.DataFrame, bool]:
    """Keep the points to add, and say whether any replaces an earlier import's. A night's own always stays."""
    stored = imports.stored_points(db, list(series))
    if stored.empty:
        return points, False
    stored["time"] = pd.to_datetime(stored["time"], unit="us", utc=True)
    old = points[["series", "time"]].merge(stored, "left")
    differs = old["imported"].eq(True) & ~np.isclose(old["value"], points["value"], rtol=1e-9, atol=0)
    if differs.any() and not replace:
        first = points[differs].iloc[0]
        example = series[first["series"]]
        raise InputError(
            f"an earlier import gave other values for {count(differs.sum(), 'point')}, such as {example.metric} of "
            f"{example.case} at {first['time']:%Y-%m-%d %H:%M}; "
            "add --replace to take the new ones, or --case to keep both"
        )
    imports.drop_points(db, points[differs])
    return points[old["value"].isna() | differs], bool(differs.any())
