"""Find a table's header and its cells, among the titles, units, comments and totals that people put around them."""

import csv
import io
import re
from typing import NamedTuple

import pandas as pd

from pipeline.errors import InputError
from pipeline.formats import cells
from pipeline.formats.readers.table.labels import HEADERS, Role, key_of
from pipeline.formats.source import Source
from pipeline.formats.units import unit_in_name, unit_of

MOST_CELLS = 30_000_000

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 50  # for the header
_LINES_CHECKED = 10  # below a header, to see that a table follows
_KNOWN_HEADERS = {header for headers in HEADERS.values() for header in headers}
# A number, a date or a piece of a log line is never a header. A percentile such as "99%" may be one.
_DATUM = re.compile(r"^(?![\d.]+%$)[-+.]?\d[\d\W_TZeE]*$|: \d")
_ASIDE = re.compile(r"```|# .*|(grand )?totals?:?", re.I)
_MARKDOWN_RULE = re.compile(r":?-{3,}:?")


class Header(NamedTuple):
    lines_above: int
    separator: str
    names: list[str]  # some may be empty

    @property
    def filled(self) -> list[str]:
        return [name for name in self.names if name]

    @property
    def score(self) -> tuple[int, int]:
        """How much it looks like a header: by the names that we know, and then by its width."""
        known = sum(key_of(name) in _KNOWN_HEADERS or bool(unit_in_name(name).unit) for name in self.filled)
        return known, len(self.filled)


def find_header(source: Source) -> Header | None:
    """Find the line that is most like a header. A title may stand above it."""
    lines = re.split(r"\r\n?|\n", source.head)[: _LINES_SEARCHED + _LINES_CHECKED]
    candidates = [header for separator in _SEPARATORS for header in _candidates(lines, separator)]
    candidates.sort(key=lambda header: header.lines_above)
    return max(candidates, key=lambda header: header.score, default=None)


def _candidates(lines: list[str], separator: str) -> list[Header]:
    table = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
    found: list[Header] = []
    for number, fields in enumerate(table[:_LINES_SEARCHED]):
        if any(_DATUM.search(field.strip()) for field in fields):
            continue
        header = Header(number, separator, [cells.name(field) for field in fields])
        if not header.filled or not _heads_a_table(header, table[number + 1 :]):
            continue
        # A row of units, or a row that says "OOM" for its number, may score higher than the real header above it.
        is_below_header = bool(found) and found[-1].lines_above == number - 1 and len(found[-1].names) == len(fields)
        is_row = all(unit_of(name).better for name in header.filled) or _holds_a_result(fields)
        if not (is_below_header and is_row):
            found.append(header)
    return found


def _heads_a_table(header: Header, lines_below: list[list[str]]) -> bool:
    """Say whether the lines below have the shape of its rows. Prose and logs also have commas."""
    known, width = header.score
    rows = [fields for fields in lines_below if any(map(str.strip, fields))][:_LINES_CHECKED]
    if not rows:
        return width > 1 and 2 * known > width
    if width == 1:
        return known > 0 and all(cells.is_quantity(fields[0]) or cells.is_blank(fields[0]) for fields in rows)
    if known > 1:
        return any(len(fields) >= width and _holds_a_result(fields) for fields in rows)
    fitting = [fields for fields in rows if width <= len(fields) <= len(header.names) + 1]
    return 2 * len(fitting) >= len(rows) and any(map(_holds_a_result, fitting))


def _holds_a_result(fields: list[str]) -> bool:
    """Say whether a line has a number, or a word such as "OOM" in place of one."""
    filled = [field.strip() for field in fields if field.strip()]
    return any(cells.is_quantity(field) or cells.is_blank(field) or field.lower() == "inf" for field in filled)


def read_cells(source: Source) -> pd.DataFrame:
    """Read every cell as text. The columns are the headers, and the index holds line numbers."""
    header = find_header(source)
    if header is None:
        raise InputError("no header was found; the first line must name the columns")
    keys = pd.Index([key_of(name) for name in header.filled])
    if keys.has_duplicates:
        raise InputError(f"the column {keys[keys.duplicated()][0]!r} stands twice")
    line_count = max(source.data.count(b"\n"), source.data.count(b"\r"))
    if line_count * len(header.names) > MOST_CELLS:
        raise InputError(f"a table may hold {MOST_CELLS:,} cells at most; split it")

    spare_column = len(header.names)  # it takes a trailing separator, and shows a row that is too long
    try:
        body = pd.read_csv(
            io.BytesIO(source.data.replace(b"\0", b"")),  # pandas would end a cell at one
            encoding="utf-8-sig",
            sep=header.separator,
            skiprows=header.lines_above,
            names=range(spare_column + 1),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        ).iloc[1:]
    except pd.errors.ParserError as error:
        raise InputError(f"the rows do not fit the header: {str(error).split('error: ')[-1].strip()}") from None
    first_line = header.lines_above + 2
    body.index = pd.RangeIndex(first_line, first_line + len(body), name="line")
    is_too_long = body[spare_column] != ""
    if is_too_long.any():
        raise InputError(
            f"line {is_too_long.idxmax()} has more fields than the header; quote cells that hold {header.separator!r}"
        )
    named_columns = [position for position, name in enumerate(header.names) if name]
    return _less_other_lines(body[named_columns].set_axis(header.filled, axis=1))


def _less_other_lines(body: pd.DataFrame) -> pd.DataFrame:
    """Drop empty rows, a repeated header where files were joined, comments, Markdown's marks and totals."""
    first_header, last_header = body.columns[0], body.columns[-1]
    first = body[first_header]
    is_other = first.isin([first_header, f"\ufeff{first_header}"]) & body[last_header].isin([last_header])
    distinct = first.unique()
    if asides := [cell for cell in distinct if _ASIDE.fullmatch(cell.strip())]:
        # A case may well be called "total", but then its row is as full as the others.
        is_partial = (body == "").any(axis=1)
        is_other |= first.isin(asides) & (is_partial | (key_of(first_header) in HEADERS[Role.TIME]))
    if len(body) and _MARKDOWN_RULE.fullmatch(first.iloc[0].strip()):
        is_other |= first == first.iloc[0]
    starts_blank = body[first == ""]
    return body[~is_other].drop(starts_blank.index[(starts_blank == "").all(axis=1)])


def split_units_row(body: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """Take off a row of units below the header. Returns the other rows, and the units by header."""
    first, rest = body.iloc[0], body.iloc[1:]
    if rest.empty or any(re.search(r"\d\d", cell) or cells.is_quantity(cell) for cell in first):
        return body, {}
    said = {str(header): cell.strip(" ()[]") for header, cell in first.items() if not cells.is_blank(cell)}
    units = {header: unit for header, unit in said.items() if any(map(cells.is_quantity, rest[header].head(100)))}
    # A row such as "bert,crashed" is no row of units: it has a name, and no unit that we know.
    if units == said or any(unit_of(unit).better for unit in units.values()):
        return rest, units
    return body, {}
