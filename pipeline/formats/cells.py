"""Numbers, times and names as people and spreadsheets write them. Each column is read as a whole."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pipeline.errors import InputError
from pipeline.formats.units import unit_of

_NO_NUMBER = r"|-+|—|n/?a|n\.a\.?|nan|null|none|nil|error|failed|oom|timeout|#[a-z0-9/]+[!?]?"
_WITH_DECIMAL_POINT = r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_WITH_DECIMAL_COMMA = r"[-+]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,\d+)?(?:e[-+]?\d+)?"
_NUMBER = re.compile(f"{_WITH_DECIMAL_POINT}|{_WITH_DECIMAL_COMMA}")
# A number, perhaps its uncertainty, and perhaps a unit: "33.5 ms", "131.4 ± 0.6".
_QUANTITY = re.compile(r"([-+]?[\d.,' ]*\d(?:[eE][-+]?\d+)?)\s*(?:(?:±|\+/?-)\s*[\d.,]+\s*)?([^\d\s].*)?")
_LONGEST_QUANTITY = 60
_UNITS_WITHOUT_DIRECTION = ("%", "x", "W", "J")
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0\u200b\ufeff\ud800-\udfff]")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)\b(.*)")

# The form in which `date` is often asked to write a time, so that it fits a file's name.
_TIME_WITHOUT_COLONS = re.compile(r"^(\d{4}-\d\d-\d\d)[_T -](\d\d)[-_]?(\d\d)[-_]?(\d\d)$")

_SPREADSHEET_DAY_OF_1970 = 25569
_SPREADSHEET_DAYS = (30_000, 80_000)  # 1982 to 2119
_EPOCH_SECONDS = (3e8, 7e9)  # 1979 to 2191
_COMPACT_DATES = (1970_01_01, 2100_01_01)


def each_distinct(column: pd.Series, change: Callable[[Any], Any]) -> pd.Series:
    """Change every cell, calling `change` once for each distinct one: a million cells hold few distinct names."""
    places, distinct = pd.factorize(column, use_na_sentinel=False)
    return spread([change(cell) for cell in distinct], places, column.index)


def distinct_rows(table: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Find the distinct rows, in order of appearance. Returns each row's place among them, and those rows."""
    places = np.zeros(len(table), np.int64)
    for _, column in table.items():
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        if len(distinct) > 1:
            places = pd.factorize(places * len(distinct) + codes)[0]
    first_rows = np.unique(places, return_index=True)[1]
    return places, table.iloc[first_rows].copy()


def spread(values: list[Any], places: np.ndarray, index: pd.Index) -> pd.Series:
    """Make a column that holds `values[place]` for each of the places."""
    return pd.Series(np.array(values, object)[places], index, object)


def name(cell: object) -> str:
    """Clean a name of what cannot be seen: colours, zero-width characters and runs of spaces."""
    text = _INVISIBLE.sub("", "" if pd.isna([cell])[0] else str(cell))
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_squeezed(cell)))


def is_quantity(cell: str) -> bool:
    """Say whether a cell is a number, with or without a unit."""
    return is_number(_split_unit(cell)[0])


def is_blank(cell: str) -> bool:
    """Say whether a cell is empty, or says that there is no number."""
    return bool(re.fullmatch(_NO_NUMBER, _squeezed(cell)))


def _squeezed(cell: str) -> str:
    """In lower case, and without the spaces or apostrophes that group thousands."""
    return re.sub(r"(?<=\d)[ '\u2019](?=\d{3}\b)", "", unicodedata.normalize("NFKC", cell).strip().lower())


def _split_unit(cell: str) -> tuple[str, str]:
    """Split "33.5 ms" into its number and its unit. A cell that does not end in a known unit stays whole."""
    found = _QUANTITY.fullmatch(cell.strip()) if len(cell) <= _LONGEST_QUANTITY else None
    if not found:
        return cell, ""
    number, unit = found.groups("")
    is_known = not unit or unit in _UNITS_WITHOUT_DIRECTION or unit_of(unit).better
    return (number, unit) if is_known else (cell, "")


def quantities(cells: pd.Series) -> tuple[pd.Series, pd.Series | None]:
    """Read cells that may hold a unit after the number. Returns the numbers, and the units if any cell has one."""
    plain = _plain_numbers(cells)
    if plain is not None:
        return plain, None
    places, distinct = pd.factorize(cells)
    texts, units = zip(*map(_split_unit, distinct), strict=True)
    values = numbers(spread(list(texts), places, cells.index))
    return values, spread(list(units), places, cells.index) if any(units) else None


def _plain_numbers(cells: pd.Series) -> pd.Series | None:
    """Read the cells quickly if all are written as Python writes numbers."""
    try:
        return cells.where(cells != "", "nan").astype(float)
    except ValueError:
        return None


def numbers(cells: pd.Series) -> pd.Series:
    """Read numbers, with NaN where a cell says that there is none. The index holds line numbers, for messages."""
    plain = _plain_numbers(cells)
    if plain is not None:
        return plain
    texts = each_distinct(cells, _squeezed)
    texts = texts.mask(texts.str.fullmatch(_NO_NUMBER), "nan")
    not_finite = texts.str.fullmatch(r"nan|[-+]?inf(inity)?")
    fits_point = not_finite | texts.str.fullmatch(_WITH_DECIMAL_POINT)
    fits_comma = not_finite | texts.str.fullmatch(_WITH_DECIMAL_COMMA)
    _refuse(cells, ~fits_point & ~fits_comma, "is not a number")
    if fits_point.all() and fits_comma.all():
        _refuse(cells, texts.str.contains(","), "may hold a decimal or a thousands comma; write it with no comma")
    if fits_point.all():
        return texts.str.replace(",", "").astype(float)
    _refuse(cells, ~fits_comma, f"has a decimal point, but {cells[~fits_point].iloc[0]!r} has a decimal comma")
    return texts.str.replace(".", "").str.replace(",", ".").astype(float)


def times(cells: pd.Series) -> pd.Series:
    """Read times into UTC, which is also what a time with no offset is taken to be. An empty cell gives NaT."""
    places, distinct = pd.factorize(cells, use_na_sentinel=False)
    texts = pd.Series([str(cell).strip() for cell in distinct.to_numpy(object)], dtype=object)
    texts[pd.isna(distinct.to_numpy(object))] = ""
    may_be_count = [":" not in text for text in texts.tolist()]
    counts = pd.to_numeric(texts[may_be_count], errors="coerce").reindex(texts.index)
    found = _counted_times(counts)
    is_spelled = (counts.isna() & (texts != "")) | counts.between(*_COMPACT_DATES)
    found[is_spelled] = _spelled_times(texts[is_spelled])
    is_wrong = (texts != "") & ~found.dt.year.between(1971, 2199)
    _refuse(cells, is_wrong.to_numpy()[places], "is not a time; write it like 2026-01-31T02:00:00Z")
    return found.take(places).set_axis(cells.index)


def _counted_times(counts: pd.Series) -> pd.Series:
    """Read days as a spreadsheet counts them, or seconds, milliseconds, microseconds or nanoseconds since 1970."""
    days = counts.where(counts.between(*_SPREADSHEET_DAYS)) - _SPREADSHEET_DAY_OF_1970
    seconds = (days * 86400).round()
    earliest, latest = _EPOCH_SECONDS
    for per_second in (1, 1e3, 1e6, 1e9):
        seconds = seconds.mask(counts.between(earliest * per_second, latest * per_second), counts / per_second)
    return pd.to_datetime((seconds * 1e6).round(), unit="us", utc=True).dt.as_unit("us")


def _spelled_times(texts: pd.Series) -> pd.Series:
    found = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    rest = _year_first(texts[found.isna()]).str.replace(_TIME_WITHOUT_COLONS, r"\1 \2:\3:\4", regex=True)
    with warnings.catch_warnings(action="error"):  # such as about a time zone that it would leave out
        # Without a year, pandas would fill in today's.
        with_year = rest.where(rest.str.contains(r"\d{4}|\d-[A-Za-z]{3}-\d"))
        found[rest.index] = pd.to_datetime(with_year, format="mixed", utc=True, errors="coerce").dt.as_unit("us")
    return found


def _year_first(texts: pd.Series) -> pd.Series:
    """Rewrite dates such as 31/01/2026 with the year first. The column as a whole must show where the day stands."""
    dates = [date for text in texts if (date := _DAY_AND_MONTH.fullmatch(text))]
    day_first = any(int(date[1]) > 12 or date[2] == "." for date in dates)
    month_first = any(int(date[3]) > 12 for date in dates)
    order_matters = [date[0] for date in dates if int(date[1]) != int(date[3])]
    if order_matters and day_first == month_first:
        raise InputError(f"the date {order_matters[0]!r} is ambiguous: day or month first? Write dates like 2026-01-31")

    def rewritten(date: re.Match[str]) -> str:
        day, month = (date[1], date[3]) if day_first else (date[3], date[1])
        year = date[4] if len(date[4]) == 4 else f"20{date[4]}"
        return f"{year}-{month:0>2}-{day:0>2}{date[5]}"

    return texts.str.replace(f"^{_DAY_AND_MONTH.pattern}", rewritten, regex=True)


def _refuse(cells: pd.Series, wrong: Any, why: str) -> None:
    """Raise an error about the first of the cells that are wrong, if any is."""
    if wrong.any():
        line = f"line {cells[wrong].index[0]}: " if cells.index.name == "line" else ""
        raise InputError(f"{line}{str(cells[wrong].iloc[0])[:60]!r} {why}")
