"""What is done for every format: choose the reader, fill in what the file leaves unsaid, and settle the units."""

import importlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from pydantic import ValidationError

from pipeline.errors import InputError, nearest
from pipeline.formats import cells, own
from pipeline.formats.model import FORMATS, SUITES, Hints, Reader, Readings, Row, Source
from pipeline.formats.units import direction_in_name, unit_in_name, unit_of
from pipeline.results import METRICS

COLUMNS = ["time", "case", "hardware", "metric", "value", "unit", "better", "revision"]
LONGEST_NAME = 500

_SERIES = ["case", "hardware", "metric"]
_TEXTS = [*_SERIES, "unit", "better", "revision", "fault", "params"]
_DATE = re.compile(
    r"(?<!\d)(20\d\d)[-_.]?(0\d|1[0-2])[-_.]?([0-3]\d)(?:[-_T]?([0-2]\d)[-_:]?([0-5]\d)[-_:]?([0-5]\d))?(?!\d)"
)


def parse(source: Source, hints: Hints) -> Readings:
    try:
        return _parse(source, hints)
    except InputError as error:
        why = str(error)
    except UnicodeDecodeError:
        why = "this is not UTF-8 text; save it as UTF-8"
    except json.JSONDecodeError as error:
        why = f"line {error.lineno}: this is not valid JSON ({error.msg.lower()})"
    except RecursionError:
        why = "the JSON is nested too deeply"
    raise InputError(f"{source.name}: {why}")


def _reader(name: str) -> Reader:
    if name not in FORMATS:
        raise InputError(f"the format {name!r} is unknown; {nearest(name, list(FORMATS))}")
    return cast(Reader, importlib.import_module(f"{__package__}.{FORMATS[name]}"))


def _format_of(source: Source) -> str:
    if found := next((name for name in FORMATS if _reader(name).recognises(source)), None):
        return found
    source.data.decode()  # the likeliest reason is another encoding, which this raises
    raise InputError(f"the format is not recognised; add --format ({', '.join(FORMATS)}), or --pattern for log lines")


def _parse(source: Source, hints: Hints) -> Readings:
    if not source.data.strip():
        raise InputError("it is empty")
    name = hints.format or ("pattern" if hints.pattern else _format_of(source))
    reader = _reader(name)
    try:
        found = reader.rows(source, hints)
        rows = found if isinstance(found, pd.DataFrame) else _frame(found)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"as {name}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    except KeyError as error:
        raise InputError(f"as {name}: {error} is missing") from None
    except (UnicodeDecodeError, json.JSONDecodeError):
        raise
    except (TypeError, AttributeError, ValueError, OverflowError) as error:
        raise InputError(f"as {name}: a value is of the wrong kind ({error})") from None
    if rows.empty:
        raise InputError(f"as {name}: it holds no readings")

    for column in _TEXTS:
        rows[column] = cells.each_distinct(rows[column], _name) if column in rows else pd.Series("", rows.index, object)
    if (rows["metric"] == "").any():
        raise InputError("a reading has no metric name")
    dated = _fill_times(rows, source, hints)
    _settle_units(rows, hints)
    _fill_names(rows, source, hints, nest=name in SUITES)
    return Readings(name, *_sift(rows), own.results(source) if reader is own else [], dated)


def _frame(found: Iterable[Row]) -> pd.DataFrame:
    texts = [["" if cell is None else str(cell) for cell in row] for row in found]
    rows = pd.DataFrame(texts, columns=Row._fields, dtype=object)
    return rows.assign(value=cells.numbers(rows["value"]))


def _name(cell: object) -> str:
    if len(name := cells.name(cell)) > LONGEST_NAME:
        raise InputError(f"the name {name[:40]!r}... is longer than {LONGEST_NAME} characters")
    return name


def _fill_times(rows: pd.DataFrame, source: Source, hints: Hints) -> bool:
    """From the hint, else from a date in the file's name, else from when it was written."""
    times = rows["time"] if "time" in rows else pd.Series(None, rows.index, object)
    rows["time"] = times if isinstance(times.dtype, pd.DatetimeTZDtype) else cells.times(times)
    if not rows["time"].isna().any():
        return True
    named = _DATE.search("/".join(Path(source.name).parts[-2:]))
    given = hints.time or (named and "{}-{}-{} {}:{}:{}".format(*named.groups("00")))
    rows["time"] = rows["time"].fillna(cells.times(pd.Series([given or source.modified])).iloc[0])
    return bool(given)


def _fill_names(rows: pd.DataFrame, source: Source, hints: Hints, nest: bool) -> None:
    """Under one given case, the file's own names become part of the metrics', as they do for a command case."""
    if hints.case:
        if nest or rows["case"].nunique() > 1:
            rows["metric"] = (rows["case"] + "/").where(rows["case"] != "", "") + rows["metric"]
        rows["case"] = _name(hints.case)
    stem = _DATE.sub("", Path(re.sub(r"(?i)\.gz$", "", source.name)).stem).strip("-_. ")
    rows["case"] = rows["case"].mask(rows["case"] == "", _name(stem) or "imported")
    if (varied := rows["params"] != "").any():
        rows.loc[varied, "case"] += "[" + rows["params"][varied] + "]"
    if hints.hardware and rows["hardware"].nunique() == 1:
        rows["hardware"] = ""
    rows["hardware"] = rows["hardware"].mask(rows["hardware"] == "", _name(hints.hardware) or "unknown")


def _settle_units(rows: pd.DataFrame, hints: Hints) -> None:
    keys = ["case", "metric", "unit", "better"]
    kind = rows.groupby(keys, sort=False).ngroup().to_numpy()
    kinds = rows[keys].iloc[np.unique(kind, return_index=True)[1]]
    names, units, scales, directions = zip(*(_meaning(hints, *each) for each in kinds.to_numpy()), strict=True)
    known = {name.lower() for name in (*kinds["metric"], *names)}
    for metric in (metric for metric in hints.units if metric.lower() not in known):
        raise InputError(f"a unit is given for {metric!r}, which it does not hold; {nearest(metric, list(known))}")
    for column, settled in (("metric", names), ("unit", units), ("better", directions)):
        rows[column] = pd.Series(np.array(settled, object)[kind], rows.index, object)
    scale = np.array(scales)[kind]
    # Dividing by 1000 rounds better than multiplying by 0.001, which no float holds.
    with np.errstate(over="ignore"):
        rows["value"] = np.where(scale < 1, rows["value"] / (1 / scale).round(3), rows["value"] * scale)


def _meaning(hints: Hints, case: str, metric: str, spelled: str, better: str) -> tuple[str, str, float, str | None]:
    """The name, unit, scale and direction that a metric is kept under."""
    name, in_name = (metric, "") if spelled else unit_in_name(metric)
    if given := hints.unit_of(metric) or hints.unit_of(name):
        better = ""
    elif not spelled and (not in_name or (metric in METRICS and _alike(in_name, hints.unit or ""))):
        given = hints.unit
    given, said = re.fullmatch(r"(.*?)(?::?\b(higher|lower|shown))?", given or "", re.S).groups("")  # type: ignore[union-attr]
    unit = unit_of(given or spelled or in_name)
    better = said or better or direction_in_name(f"{case} {metric}")
    if not better and hints.higher_is_better is not None and not unit.certain:
        better = "higher" if hints.higher_is_better else "lower"
    if not better and name in METRICS and METRICS[name].unit == unit.name:
        better = METRICS[name].better or "shown"
    if not (better := better or unit.better):
        problem = f"the unit {unit.name!r} of {metric!r} is unknown" if unit.name else f"{metric!r} has no unit"
        raise InputError(
            f"{problem}, so nothing says which way is better; add --unit (such as --unit '{metric}=ms'), "
            "--higher-is-better or --lower-is-better"
        )
    return name, unit.name, unit.scale, None if better == "shown" else better


def _alike(ours: str, given: str) -> bool:
    """A unit for all metrics may scale a `step_time`, but never turns a `throughput` into a time."""
    one, other = unit_of(ours), unit_of(given)
    return one.name == other.name or one.better == other.better == "higher"


def _sift(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The measurements, and the rest."""
    sound = (rows["fault"] == "") & np.isfinite(rows["value"]) & (rows["value"] > 0)
    bad = rows[~sound]
    reasons = [fault or f"the value is {value:g}" for fault, value in zip(bad["fault"], bad["value"], strict=True)]
    table = rows.loc[sound, COLUMNS].sort_values("time", kind="stable", ignore_index=True)
    check_one_meaning(table)
    return table, bad[["case", "metric", "better"]].assign(reason=reasons)


def check_one_meaning(table: pd.DataFrame) -> None:
    meanings = table[[*_SERIES, "unit", "better"]].drop_duplicates()
    for (case, _, metric), rivals in meanings[meanings.duplicated(_SERIES, keep=False)].groupby(_SERIES):
        listed = " and ".join(f"{unit!r} ({better or 'shown'})" for unit, better in rivals[["unit", "better"]].values)
        raise InputError(f"{metric} of {case} is given in {listed}, which cannot be one series")
