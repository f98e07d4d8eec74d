"""The steps that all formats share, from choosing the reader to a table of named series."""

import importlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from pydantic import ValidationError

from pipeline.errors import InputError, nearest
from pipeline.formats import cells, meaning, settings
from pipeline.formats.identity import LONGEST_NAME, Identity, name_cases, varying_settings
from pipeline.formats.model import FORMATS, SUITES, Hints, Reader, Readings, Row
from pipeline.formats.readers import own
from pipeline.formats.refusals import FileError, NoReadings, Option, Remedy, UnknownFormat
from pipeline.formats.source import Source

COLUMNS = ["time", "case", "hardware", "metric", "value", "unit", "better", "revision"]
UNKNOWN_HARDWARE = "unknown"

_TEXT_COLUMNS = ["case", "hardware", "metric", "unit", "better", "revision", "fault", "former_case"]
_PLAIN_FIELDS = [name for name in Row._fields if name not in ("settings", "context")]


def parse(source: Source, hints: Hints) -> Readings:
    """Read a file, or raise a FileError that names it."""
    try:
        return _parse(source, hints)
    except FileError as error:
        refusal = error
    except InputError as error:
        refusal = FileError(str(error))
    except UnicodeDecodeError:
        refusal = FileError("this is not UTF-8 text; save it as UTF-8")
    except json.JSONDecodeError as error:
        refusal = FileError(f"line {error.lineno}: this is not valid JSON ({error.msg.lower()})")
    except RecursionError:
        refusal = FileError("the JSON is nested too deeply")
    raise refusal.in_file(source.name)


def _parse(source: Source, hints: Hints) -> Readings:
    if not source.data.strip():
        raise NoReadings("it is empty")
    format = hints.format or ("pattern" if hints.pattern else _format_of(source))
    rows = _rows(format, source, hints)
    dated = _fill_times(rows, source, hints)
    _fill_hardware(rows, hints)
    meaning.settle(rows, hints)

    identity_of_row, identities = _identities(rows, hints)
    is_sweep = len({identity.configuration for identity in identities}) > 1
    identities = _with_names(identities, source, hints, is_suite=format in SUITES)
    rows["case"] = cells.spread([named.case for named in name_cases(identities)], identity_of_row, rows.index)
    rows["metric"] = cells.spread([identity.metric for identity in identities], identity_of_row, rows.index)

    is_sound = (rows["fault"] == "") & np.isfinite(rows["value"]) & (rows["value"] > 0)
    table = rows.loc[is_sound, COLUMNS].sort_values("time", kind="stable")
    meaning.check_one_meaning(table)
    return Readings(
        format=format,
        table=table.reset_index(drop=True),
        rejected=_rejected(rows[~is_sound]),
        identities=identities,
        identity_of_row=identity_of_row[table.index],
        path=Path(source.name),
        stem=source.stem,
        folder=source.folder,
        results=own.results(source) if format == "nightbench" else [],
        dated=dated,
        many_benchmarks=format in SUITES or is_sweep,
    )


def _reader(format: str) -> Reader:
    if format not in FORMATS:
        raise InputError(f"the format {format!r} is unknown; {nearest(format, list(FORMATS))}")
    return cast(Reader, importlib.import_module(f"{__package__}.readers.{FORMATS[format]}"))


def _format_of(source: Source) -> str:
    for format in FORMATS:
        if _reader(format).recognises(source):
            return format
    source.data.decode()  # the likeliest reason is another encoding, which this raises
    raise UnknownFormat(
        "the format is not recognised",
        Remedy(r"to read a log, where REGEX is like 'Latency: (?P<latency_ms>\S+) ms'", [Option("pattern", "REGEX")]),
        Remedy(f"if it is one of {', '.join(list(FORMATS)[:-1])}", [Option("format", "FORMAT")]),
    )


def _rows(format: str, source: Source, hints: Hints) -> pd.DataFrame:
    """Run the reader. Readers take a file to be as its tool writes it, so any surprise is reported here."""
    reader = _reader(format)
    try:
        found = reader.rows(source, hints)
        rows = found if isinstance(found, pd.DataFrame) else _frame(found, hints)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"as {format}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    except KeyError as error:
        raise InputError(f"as {format}: {error} is missing") from None
    except (UnicodeDecodeError, json.JSONDecodeError):
        raise
    except (TypeError, AttributeError, ValueError, IndexError, ArithmeticError) as error:
        raise InputError(f"as {format}: a value is of the wrong kind ({error})") from None
    if rows.empty:
        raise NoReadings(f"as {format}: it holds no readings")

    for column in _TEXT_COLUMNS:
        rows[column] = cells.each_distinct(rows[column], _name) if column in rows else pd.Series("", rows.index, object)
    if (rows["metric"] == "").any():
        raise InputError("a reading has no metric name")
    return rows


def _frame(found: Iterable[Row], hints: Hints) -> pd.DataFrame:
    texts = []
    labels = []
    previous = None
    for row in found:
        texts.append(["" if cell is None else str(cell) for cell in row[: len(_PLAIN_FIELDS)]])
        # The rows of one run share these mappings, so they are converted once for the run.
        if previous is None or row.settings is not previous.settings or row.context is not previous.context:
            columns = settings.as_columns(row.settings, row.context, hints)
        labels.append(columns)
        previous = row
    rows = pd.DataFrame(texts, columns=_PLAIN_FIELDS, dtype=object)
    rows["value"] = cells.numbers(rows["value"])
    return rows.join(pd.DataFrame(labels, dtype=object))


def _name(cell: object) -> str:
    name = cells.name(cell)
    if len(name) > LONGEST_NAME:
        raise InputError(f"the name {name[:40]!r}... is longer than {LONGEST_NAME} characters")
    return name


def _fill_times(rows: pd.DataFrame, source: Source, hints: Hints) -> bool:
    """Give every row a time: the hint's, else the path's, else the file's own. Returns False for that last one."""
    times = rows["time"] if "time" in rows else pd.Series(None, rows.index, object)
    rows["time"] = times if isinstance(times.dtype, pd.DatetimeTZDtype) else cells.times(times)
    if rows["time"].notna().all():
        return True
    given = hints.time or source.time_in_path
    default = cells.times(pd.Series([given or source.modified])).iloc[0]
    rows["time"] = rows["time"].fillna(default)
    return bool(given)


def _fill_hardware(rows: pd.DataFrame, hints: Hints) -> None:
    """The hint replaces a file's only hardware name. Among several, it only fills the gaps."""
    default = _name(hints.hardware) or UNKNOWN_HARDWARE
    replace_all = bool(hints.hardware) and rows["hardware"].nunique() == 1
    rows["hardware"] = cells.each_distinct(rows["hardware"], lambda name: default if replace_all else name or default)


def _identities(rows: pd.DataFrame, hints: Hints) -> tuple[np.ndarray, list[Identity]]:
    """Find the distinct identities as the file gives them. Returns each row's place among them, and the identities."""
    settings_of_row, combinations = settings.of_rows(rows, hints)
    labels = rows[["case", "hardware", "metric", "former_case"]].assign(settings=settings_of_row)
    identity_of_row, distinct = cells.distinct_rows(labels)
    return identity_of_row, [
        Identity(case, hardware, metric, combinations[place], former_name=former_case)
        for case, hardware, metric, former_case, place in distinct.to_numpy()
    ]


def _with_names(identities: list[Identity], source: Source, hints: Hints, is_suite: bool) -> list[Identity]:
    """Apply the case that the user gave. Without one, a reading with no name of its own is named after its file."""
    if not hints.case:
        stem = _name(source.stem) or "imported"
        return [one if one.name else one._replace(name=stem, folder=source.folder) for one in identities]

    case = _name(hints.case)
    keeps_names = is_suite or len({identity.name for identity in identities}) > 1
    if hints.one_case:
        return _as_metrics_of(case, identities, keeps_names)
    if keeps_names:
        identities = _with_names_in_metrics(identities)
    return [identity._replace(name=case, former_name="") for identity in identities]


def _with_names_in_metrics(identities: list[Identity]) -> list[Identity]:
    """Put each benchmark's name before its metrics. Settings that merely go with that name have then been said."""
    varying = set().union(*varying_settings(identities).values())
    shared = frozenset.intersection(*(identity.configuration.settings for identity in identities))
    return [
        identity._replace(
            metric=_under(identity.name, identity.metric),
            settings=tuple(pair for pair in identity.settings if pair[0] in varying or pair in shared),
        )
        for identity in identities
    ]


def _as_metrics_of(case: str, identities: list[Identity], keeps_names: bool) -> list[Identity]:
    """Make one case of all readings, as a command's output is. All that tells them apart goes before the metric."""
    labels = [
        Identity(one.name if keeps_names else "", "", one.metric, (*one.settings, ("hardware", one.hardware)))
        for one in identities
    ]
    return [
        Identity(case, identity.hardware, _under(label.case, identity.metric))
        for identity, label in zip(identities, name_cases(labels), strict=True)
    ]


def _under(prefix: str, metric: str) -> str:
    return f"{prefix}/{metric}" if prefix else metric


def _rejected(rows: pd.DataFrame) -> pd.DataFrame:
    reasons = [fault or f"the value is {value:g}" for fault, value in zip(rows["fault"], rows["value"], strict=True)]
    not_finite = (rows["fault"] == "") & ~np.isfinite(rows["value"])
    return rows[["case", "metric", "better"]].assign(reason=reasons, spoils=rows["better"].notna() | not_finite)
