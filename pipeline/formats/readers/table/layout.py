"""Find a table's header and its cells, among the titles, units, comments and totals that people put around them."""

import csv
import io
import math
import re
from collections.abc import Iterable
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
HEADING = re.compile(r"#+ (.*)")
_TOTAL = re.compile(r"(grand )?totals?:?", re.I)
_ASIDE = re.compile(rf"```|{HEADING.pattern}|{_TOTAL.pattern}", re.I)
_MARKDOWN_RULE = re.compile(r":?-+:?")
_BOLD_CELL = re.compile(rb"(\| *)\*\*([^|*\n]+)\*\*")
_SUM_TOLERANCE = 0.01  # the rows above a total may have been rounded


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


def head_lines(source: Source) -> list[str]:
    return _lines(source.head)


def all_lines(source: Source) -> list[str]:
    return _lines(source.data.decode("utf-8-sig"))


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", _less_bold(text.encode()).decode())


def _less_bold(data: bytes) -> bytes:
    """Take off the stars with which a Markdown table marks its best results."""
    return _BOLD_CELL.sub(rb"\1\2", data)


def find_header(source: Source) -> Header | None:
    """Find the line that is most like a header. A title may stand above it."""
    lines = head_lines(source)[: _LINES_SEARCHED + _LINES_CHECKED]
    candidates = [header for separator in _SEPARATORS for header in _candidates(lines, separator)]
    candidates.sort(key=lambda header: header.lines_above)
    return max(candidates, key=lambda header: header.score, default=None)


def split_fields(lines: list[str], separator: str) -> list[list[str]]:
    return [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]


def header_at(table: list[list[str]], number: int, separator: str) -> Header | None:
    """Take one line of `table` for a header, if it has names and rows follow it."""
    if any(_DATUM.search(field.strip()) or _is_measured_quantity(field) for field in table[number]):
        return None
    header = Header(number, separator, [cells.name(field) for field in table[number]])
    lines_below = table[number + 1 : number + _LINES_SEARCHED + _LINES_CHECKED]
    return header if header.filled and _heads_a_table(header, lines_below) else None


def _is_measured_quantity(field: str) -> bool:
    """Say whether a field is like "2.486 ms". A round one such as "4 KB" may head a column."""
    return bool(re.match(r"\s*[\d,]+\.\d\d", field)) and "%" not in field and cells.is_quantity(field)


def is_markdown_rule(fields: Iterable[str]) -> bool:
    """Say whether a line is the one that Markdown puts below a header."""
    filled = [field.strip() for field in fields if field.strip()]
    return bool(filled) and all(map(_MARKDOWN_RULE.fullmatch, filled))


def _candidates(lines: list[str], separator: str) -> list[Header]:
    table = split_fields(lines, separator)
    found: list[Header] = []
    for number, fields in enumerate(table[:_LINES_SEARCHED]):
        header = header_at(table, number, separator)
        if header is None:
            continue
        # A row of units, or a row that says "OOM" for its number, may score higher than the real header above it.
        lines_since = table[found[-1].lines_above : number] if found else []
        is_below_header = bool(found) and all(len(line) == len(fields) and any(line) for line in lines_since)
        is_row = all(unit_of(name).better for name in header.filled) or holds_a_result(fields)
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
        return any(len(fields) >= width and holds_a_result(fields) for fields in rows)
    fitting = [fields for fields in rows if width <= len(fields) <= len(header.names) + 1]
    return 2 * len(fitting) >= len(rows) and any(map(holds_a_result, fitting))


def holds_a_result(fields: list[str]) -> bool:
    """Say whether a line has a number, or a word such as "OOM" in place of one."""
    filled = [field.strip() for field in fields if field.strip()]
    return any(cells.is_quantity(field) or cells.is_blank(field) or field.lower() == "inf" for field in filled)


def read_cells(data: bytes, header: Header) -> pd.DataFrame:
    """Read every cell below a header as text. The columns are the headers, and the index holds line numbers."""
    keys = pd.Index([key_of(name) for name in header.filled])
    if keys.has_duplicates:
        raise InputError(f"the column {keys[keys.duplicated()][0]!r} stands twice")
    line_count = max(data.count(b"\n"), data.count(b"\r"))
    if line_count * len(header.names) > MOST_CELLS:
        raise InputError(f"a table may hold {MOST_CELLS:,} cells at most; split it")

    if header.separator == "|":
        data = _less_bold(data)
    spare_column = len(header.names)  # it takes a trailing separator, and shows a row that is too long
    try:
        body = pd.read_csv(
            io.BytesIO(data.replace(b"\0", b"")),  # pandas would end a cell at one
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
    distinct = [cell for cell in first.unique() if not cell[:1].isdigit()]  # this spares a million dates the tests
    is_other = pd.Series(False, body.index)
    if repeats := [cell for cell in distinct if cell.strip("\ufeff ") == first_header]:
        is_other = first.isin(repeats) & (body[last_header].str.strip() == last_header)
    if asides := [cell for cell in distinct if _ASIDE.fullmatch(cell.strip())]:
        # A case may well be called "total", but then its row is as full as the others.
        is_partial = (body == "").any(axis=1)
        is_other |= first.isin(asides) & (is_partial | (key_of(first_header) in HEADERS[Role.TIME]))
    if rules := [cell for cell in distinct if _MARKDOWN_RULE.fullmatch(cell.strip())]:
        is_other |= body[first.isin(rules)].apply(is_markdown_rule, axis=1).reindex(body.index, fill_value=False)
    starts_blank = body[first == ""]
    body = body[~is_other].drop(starts_blank.index[(starts_blank == "").all(axis=1)])
    return body.iloc[:-1] if _ends_in_its_sum(body) else body


def _ends_in_its_sum(body: pd.DataFrame) -> bool:
    """Say whether the last row is called "Total" and has, in some column, the sum of the rows above it."""
    if len(body) < 3 or not _TOTAL.fullmatch(body.iloc[-1].iloc[0].strip()):
        return False
    if (body.iloc[:-1, 0] == body.iloc[-1, 0]).any():  # it is measured again and again, like any other case
        return False
    for _, column in body.items():
        try:
            values = cells.quantities(column)[0]
        except InputError:  # a column of text
            continue
        if values.iloc[-1] > 0 and math.isclose(values.iloc[:-1].sum(), values.iloc[-1], rel_tol=_SUM_TOLERANCE):
            return True
    return False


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
