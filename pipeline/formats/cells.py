"""Numbers, times and names as people and spreadsheets write them. Each column is read as a whole."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pipeline.errors import InputError

_NO_NUMBER = r"|-+|—|n/?a|nan|null|none|nil|error|failed|oom|timeout|#[a-z0-9/]+[!?]?"
_POINT = r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_COMMA = r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?(?:e[-+]?\d+)?"
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)\b(.*)")


def each_distinct(column: pd.Series, change: Callable[[Any], Any]) -> pd.Series:
    """A column of a million cells holds few distinct names."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return pd.Series(np.array([change(cell) for cell in distinct], object)[codes], column.index, object)


def name(cell: object) -> str:
    text = re.sub(r"\x1b\[[\d;]*m|[\0\u200b\ufeff\ud800-\udfff]", "", "" if pd.isna([cell])[0] else str(cell))
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(f"{_POINT}|{_COMMA}", _squeezed(cell)))


def is_blank(cell: str) -> bool:
    return bool(re.fullmatch(_NO_NUMBER, _squeezed(cell)))


def _squeezed(cell: str) -> str:
    return re.sub(r"(?<=\d)[ '\u2019](?=\d{3}\b)", "", unicodedata.normalize("NFKC", cell).strip().lower())


def numbers(cells: pd.Series) -> pd.Series:
    """NaN where a cell says that there is no number. The index holds line numbers."""
    try:
        return cells.where(cells != "", "nan").astype(float)
    except ValueError:
        texts = each_distinct(cells, _squeezed)
    texts = texts.mask(texts.str.fullmatch(_NO_NUMBER), "nan")
    special = texts.str.fullmatch(r"nan|[-+]?inf(inity)?")
    point, comma = special | texts.str.fullmatch(_POINT), special | texts.str.fullmatch(_COMMA)
    _refuse(cells, ~point & ~comma, "is not a number")
    if point.all() and comma.all():
        _refuse(cells, texts.str.contains(","), "may hold a decimal or a thousands comma; write it with no comma")
    if point.all():
        return texts.str.replace(",", "").astype(float)
    _refuse(cells, ~comma, f"has a decimal point, but {cells[~point].iloc[0]!r} has a decimal comma")
    return texts.str.replace(".", "").str.replace(",", ".").astype(float)


def times(cells: pd.Series) -> pd.Series:
    """In UTC, which is also what a time with no offset is taken to be. An empty cell gives NaT."""
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    texts = pd.Series([str(cell).strip() for cell in distinct.to_numpy(object)], dtype=object)
    texts[pd.isna(distinct.to_numpy(object))] = ""
    counted = pd.to_numeric(texts[[":" not in text for text in texts.tolist()]], errors="coerce").reindex(texts.index)
    found = _counted(counted)
    spelled = counted.isna() & (texts != "") | counted.between(19700101, 21000101)
    found[spelled] = _spelled(texts[spelled])
    wrong = (texts != "") & ~found.dt.year.between(1971, 2199)
    _refuse(cells, wrong.to_numpy()[codes], "is not a time; write it like 2026-01-31T02:00:00Z")
    return found.take(codes).set_axis(cells.index)


def _counted(counts: pd.Series) -> pd.Series:
    """Days as a spreadsheet counts them, or seconds, milliseconds, microseconds or nanoseconds since 1970."""
    seconds = ((counts - 25569) * 86400).round().where(counts.between(30000, 80000))
    for scale in (1, 1e3, 1e6, 1e9):
        seconds = seconds.mask(counts.between(3e8 * scale, 7e9 * scale), counts / scale)
    return pd.to_datetime((seconds * 1e6).round(), unit="us", utc=True).dt.as_unit("us")


def _spelled(texts: pd.Series) -> pd.Series:
    found = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    rest = _year_first(texts[found.isna()])
    with warnings.catch_warnings(action="error"):  # such as a time zone that it would leave out
        # Without a year, pandas would fill in today's.
        dated = rest.where(rest.str.contains(r"\d{4}|\d-[A-Za-z]{3}-\d"))
        found[rest.index] = pd.to_datetime(dated, format="mixed", utc=True, errors="coerce").dt.as_unit("us")
    return found


def _year_first(texts: pd.Series) -> pd.Series:
    dates = [date for text in texts if (date := _DAY_AND_MONTH.fullmatch(text))]
    day_first = any(int(date[1]) > 12 or date[2] == "." for date in dates)
    unclear = [date[0] for date in dates if int(date[1]) != int(date[3])]
    if unclear and day_first == any(int(date[3]) > 12 for date in dates):
        raise InputError(f"the date {unclear[0]!r} is ambiguous: day or month first? Write dates like 2026-01-31")

    def turned(date: re.Match[str]) -> str:
        day, month = (date[1], date[3]) if day_first else (date[3], date[1])
        return f"{date[4] if len(date[4]) == 4 else '20' + date[4]}-{month:0>2}-{day:0>2}{date[5]}"

    return texts.str.replace(f"^{_DAY_AND_MONTH.pattern}", turned, regex=True)


def _refuse(cells: pd.Series, wrong: Any, why: str) -> None:
    if wrong.any():
        line = f"line {cells[wrong].index[0]}: " if cells.index.name == "line" else ""
        raise InputError(f"{line}{str(cells[wrong].iloc[0])[:60]!r} {why}")
