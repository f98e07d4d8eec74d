"""Import: files become series and points, all or nothing, and are judged without telling anybody."""

import ast
import contextlib
import hashlib
import itertools
import logging
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline import formats
from pipeline.detect.points import points_of
from pipeline.errors import InputError
from pipeline.formats import Hints, Readings
from pipeline.formats.model import opened
from pipeline.formats.reading import check_one_meaning
from pipeline.formatting import count
from pipeline.history import revising
from pipeline.results import LOCAL, METRICS, Params, now
from pipeline.store import VERDICTS, Database, Row, connect, imports, results, runs, transfer
from pipeline.suite import Case, Suite
from pipeline.workloads.catalog import BUILTINS

log = logging.getLogger(__name__)

_SERIES = ["case", "hardware", "metric"]


def read_all(paths: Sequence[Path], hints: Hints) -> dict[Path, Readings]:
    """Every file, so that a bad one stops the import before anything is stored."""
    files = {path: formats.read(path, hints) for path in paths}
    written: dict[str, list[tuple[pd.Timestamp, Path]]] = {}
    for path, readings in files.items():
        if readings.table.empty and readings.format != "nightbench":
            raise InputError(f"{path}: it holds no measurement: {readings.rejected['reason'].iloc[0]}")
        if readings.format == "nightbench" and (hints.case or hints.hardware):
            raise InputError(f"{path}: our own results are stored as they are; leave out --case and --hardware")
        if not readings.dated:
            time = readings.table["time"].iloc[0]
            log.info("%s has no date, so it counts as of when it was written; --time says otherwise", path)
            for case in readings.table["case"].unique():
                written.setdefault(case, []).append((time, path))
    # Files that were copied or checked out together all seem to be of that one moment.
    for same_case in map(sorted, written.values()):
        for (before, first), (after, second) in itertools.pairwise(same_case):
            if after - before < timedelta(seconds=2):
                raise InputError(
                    f"{first} and {second} have no date and were written at the same moment; "
                    "put dates in their names, or import each with --time"
                )
    return files


def store(files: Sequence[Readings], exports: Sequence[Path], suite: Suite, replace: bool = False) -> int:
    """Returns how many points and result documents were new."""
    if any(readings.format == "nightbench" and not readings.results for readings in files) and not exports:
        raise InputError("an export must be imported from a file, not from a pipe")
    documents = [result for readings in files for result in readings.results]
    foreign = [readings for readings in files if readings.format != "nightbench"]
    with connect() as db, db.lock(VERDICTS):
        # The gate has a connection of its own, so it sees only what is committed. Until it passes, nothing counts.
        added = results.load(db, documents) if documents else 0
        waiting = {row["run"] for row in results.unchecked(db)} & {result.run for result in documents}
        with db.transaction():
            for path in exports:
                added += _restore(db, path)
            points, new_runs, past_changed = _add_readings(db, foreign, suite, replace)
            if past_changed:
                runs.finish(db, new_runs)
                revising.take_in(db, [])
                new_runs = []
            if waiting or new_runs:
                revising.take_in(db, [*waiting, *new_runs])
    return added + points


def _restore(db: Database, path: Path) -> int:
    with opened(path) as file:
        try:
            with transfer.restored(db, file) as added:
                revising.take_in(db, [])
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return added


def _add_readings(db: Database, files: list[Readings], suite: Suite, replace: bool) -> tuple[int, list[str], bool]:
    """How many points were new, their runs, and whether something stored was replaced."""
    tables = [readings.table.assign(run=_runs(readings), file=number) for number, readings in enumerate(files)]
    # An undated file seems newer each time that it is copied.
    tables = [t for t, readings in zip(tables, files, strict=True) if readings.dated or not runs.find(db, t["run"][0])]
    if not tables:
        return 0, [], False
    table = pd.concat(tables, ignore_index=True)
    if len(tables) > 1:  # what two files both say is said once; what they add to each other are repetitions
        check_one_meaning(table)
        table = table[table["file"] == table.groupby([*_SERIES, "time", "value"])["file"].transform("min")]
    ahead = table[table["time"] > now() + timedelta(days=1)]
    for case in set(ahead["case"].unique()) & {case.name for case in suite.cases}:
        raise InputError(f"{case} has readings dated after today, which would hide what its next nights measure")

    table["series"], turned = _series(db, table, suite, replace)
    points, replaced = _less_stored(db, points_of(table[["series", "time", "run", "value"]]), table, replace)
    starts = points.groupby("run", observed=True)["time"].min().sort_values()
    db.insert("run", [{"id": run, "kind": "import", "started_at": time.isoformat()} for run, time in starts.items()])
    if len(points):
        imports.add_points(db, points)
    return len(points), list(starts.index), turned or replaced


def _runs(readings: Readings) -> pd.Series:
    """Each day of a file is a run that can be excluded. Its name holds the commit, where the day had only one."""
    table = readings.table
    content = table[[*_SERIES, "value", *["time"] * readings.dated]]
    digest = hashlib.sha256(pd.util.hash_pandas_object(content, index=False).to_numpy().tobytes()).hexdigest()[:8]
    codes, days = pd.factorize(table["time"].dt.floor("D"))
    commits = table["revision"].groupby(codes).unique()
    names = [
        f"import-{format(day, '%Y%m%d') if readings.dated else 'undated'}-{digest}"
        + (f"@{found[0][:10]}" if len(found) == 1 and found[0].isalnum() else "")
        for day, found in zip(days, commits, strict=True)
    ]
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(names)))


def _series(db: Database, table: pd.DataFrame, suite: Suite, replace: bool) -> tuple[np.ndarray, bool]:
    """The id for each row: of the series that nights add to, or will, where case, hardware and metric agree."""
    codes = table.groupby(_SERIES, sort=False).ngroup().to_numpy()
    wanted = table.iloc[np.unique(codes, return_index=True)[1]][[*_SERIES, "unit", "better"]].values.tolist()
    names = list({case for case, *_ in wanted})
    declared = {case.name: (case.executor.name, _declared(case)) for case in suite.cases[::-1] if case.name in names}

    def stored() -> dict[tuple[str, ...], Row]:
        return {(row["case_name"], row["hardware"], row["metric"]): row for row in imports.default_series(db, names)}

    known, new, turned = stored(), [], False
    for case, hardware, metric, unit, better in wanted:
        ours = METRICS.get(metric)
        if (row := known.get((case, hardware, metric))) is None:
            executor, params = declared.get(case, (LOCAL, {}))
            meaning = ours if ours and case in declared and _same_unit(unit, ours.unit) else None
            new.append(
                {"case_name": case, "hardware": hardware, "metric": metric, "executor": executor, "params": params}
                | {"unit": meaning.unit if meaning else unit, "better": better}
                | {"floor": ours.floor if ours and ours.unit == unit else 0}
            )
        elif not _same_unit(unit, row["unit"]):
            raise InputError(f"{metric} of {case} is stored in {row['unit']!r}, not in {unit!r}; add --unit or --case")
        elif better and row["better"] not in (None, better):
            if row["live"] or not replace:
                raise InputError(f"{metric} of {case} is stored as {row['better']} is better; check, or add --replace")
            imports.set_direction(db, row["id"], better)
            turned = True
    for case in declared.keys() & {case for case, hardware, *_ in wanted if hardware == "unknown"}:
        log.warning("%s will start a new series on its first night; --hardware lets it continue this one", case)
    db.insert("series", new)
    known = stored()
    return np.array([known[tuple(series[:3])]["id"] for series in wanted])[codes], turned


def _same_unit(one: str, other: str) -> bool:
    """Our own throughput is in items, whatever a case's items are."""
    counted = all(unit.endswith("/s") and unit not in ("B/s", "TFLOP/s") for unit in (one, other))
    return one == other or (counted and "items/s" in (one, other))


def _declared(case: Case) -> Params:
    """The parameters that its results will carry: those that do not just spell out a default."""
    if case.builtin:
        return BUILTINS[case.workload or ""].declared(case.params)
    file, _, name = (case.workload or "").rpartition(":")
    defaults = {}
    with contextlib.suppress(OSError, SyntaxError):  # read, not run: its framework is in another environment
        for node in ast.parse((case.root / Path(file).expanduser()).read_bytes()).body:
            if isinstance(node, ast.FunctionDef) and node.name == name:
                given = node.args
                pairs = [*zip(given.args[::-1], given.defaults[::-1], strict=False)]
                for argument, default in [*pairs, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]:
                    with contextlib.suppress(ValueError):
                        defaults[argument.arg] = ast.literal_eval(default or ast.Name("required"))
    return {key: value for key, value in case.params.items() if key not in defaults or defaults[key] != value}


def _less_stored(db: Database, points: pd.DataFrame, table: pd.DataFrame, replace: bool) -> tuple[pd.DataFrame, bool]:
    """The points to add, and whether any takes the place of an earlier import's. A night's own point always stays."""
    stored = imports.stored_points(db, points["series"].unique().tolist())
    if stored.empty:
        return points, False
    stored["time"] = pd.to_datetime(stored["time"], unit="us", utc=True)
    old = points[["series", "time"]].merge(stored, "left")
    differs = old["imported"].eq(True) & ~np.isclose(old["value"], points["value"], rtol=1e-9, atol=0)
    if differs.any() and not replace:
        first = points[differs].iloc[0]
        case, _, metric = table.loc[table["series"] == first["series"], _SERIES].iloc[0]
        raise InputError(
            f"an earlier import gave other values for {count(differs.sum(), 'point')}, such as {metric} of {case} at "
            f"{first['time']:%Y-%m-%d %H:%M}; add --replace to take the new ones, or --case to keep both"
        )
    imports.drop_points(db, points[differs])
    return points[old["value"].isna() | differs], bool(differs.any())
