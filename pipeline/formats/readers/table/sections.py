"""Find all the tables of a file: a README has one under each heading, and GenAI-Perf writes several into one CSV."""

import codecs
import re
from collections import defaultdict
from typing import NamedTuple

import pandas as pd

from pipeline.errors import InputError
from pipeline.formats import cells
from pipeline.formats.readers.table import layout
from pipeline.formats.readers.table.layout import Header
from pipeline.formats.source import HEAD_BYTES, Source

NO_HEADING = "none"

_MARKUP = re.compile(r"<[^<>]*>|^```\w*|\*\*")
# A line with at most one cell, such as an empty one or a title, that has more text below it; or a Markdown rule.
_BEFORE_A_TABLE = re.compile(rb"\n(?:[^,;\t|\n]*+[,;\t| \r]*+\n[ \t]*+\S|[|: ]*+--)")


class Table(NamedTuple):
    """All the rows that stand under one header, however often the file repeats it."""

    body: pd.DataFrame  # as `layout.read_cells` gives it
    headings: pd.Series | None  # those above each row, where the file has tables under several


def read_tables(source: Source) -> list[Table]:
    """Read each table."""
    main = layout.find_header(source)
    if main is None:
        raise InputError("no header was found; the first line must name the columns")
    # Most long files are one table, and are spared the search of all their lines.
    may_go_on = _BEFORE_A_TABLE.search(source.data, HEAD_BYTES // 2) is not None
    lines = layout.all_lines(source) if may_go_on else layout.head_lines(source)
    headers = _headers(lines, main)
    if len(headers) == 1:
        return [Table(layout.read_cells(source.data, main), None)]

    raw_lines = re.split(rb"\r\n?|\n", source.data.removeprefix(codecs.BOM_UTF8), maxsplit=len(lines) - 1)
    headers, sections = _less_continuations(headers, _sections(lines, headers))
    ends = [header.lines_above for header in headers[1:]] + [len(raw_lines)]
    bodies = defaultdict(list)
    for header, end, section in zip(headers, ends, sections, strict=True):
        own_lines = _less_text_below(raw_lines[header.lines_above : end])
        data = b"\n" * header.lines_above + b"\n".join(own_lines)  # the empty lines keep the line numbers right
        body = layout.read_cells(data, header)
        bodies[tuple(header.filled)].append(Table(body, pd.Series(section, body.index, object)))

    has_sections = len(set(sections)) > 1
    tables = []
    for parts in bodies.values():
        body = pd.concat([part.body for part in parts])
        heading_of_row = pd.concat([part.headings for part in parts if part.headings is not None])
        tables.append(Table(body, heading_of_row if has_sections else None))
    return tables


def _headers(lines: list[str], main: Header) -> list[Header]:
    """List the main header and all others that begin a table, in the file's order."""
    table = layout.split_fields(lines, main.separator)
    found = [main]
    for number, fields in enumerate(table[:-1]):
        has_rule = layout.is_markdown_rule(table[number + 1]) and main.separator == "|"
        follows_gap = number == 0 or sum(bool(field.strip()) for field in table[number - 1]) < 2
        if number == main.lines_above or not (has_rule or follows_gap):
            continue
        header = layout.header_at(table, number, main.separator)
        if header and (has_rule or (_is_further_header(header, main) and not layout.holds_a_result(fields))):
            found.append(header)
    return sorted(found)


def _less_continuations(headers: list[Header], sections: list[str]) -> tuple[list[Header], list[str]]:
    """Drop each header that only repeats the one before, as where nightly files were joined. One table reads faster."""
    kept_headers, kept_sections = headers[:1], sections[:1]
    for header, section in zip(headers[1:], sections[1:], strict=True):
        is_repeat = (header.names, section) == (kept_headers[-1].names, kept_sections[-1])
        if not is_repeat or header.separator == "|":  # Markdown may have text between its tables.
            kept_headers.append(header)
            kept_sections.append(section)
    return kept_headers, kept_sections


def _is_further_header(header: Header, main: Header) -> bool:
    """Tell a header from a title such as "Model,bert", and from a row of the main table that has no number."""
    known, width = header.score
    is_title = known == 0 or (width <= 2 and known < width)
    is_row = len(header.names) == len(main.names) and header.names[0] != main.names[0]
    return header.names == main.names or not (width == 1 or is_title or is_row)


def _sections(lines: list[str], headers: list[Header]) -> list[str]:
    """Name each table by its headings. Where those are the same for several, add what their captions say."""
    heading_of_line = _headings(lines)
    headings = [heading_of_line[header.lines_above] for header in headers]
    captions = [_caption(lines, header) for header in headers]
    captions_under = defaultdict(set)
    for heading, caption in zip(headings, captions, strict=True):
        captions_under[heading].add(caption)
    sections = []
    for heading, caption in zip(headings, captions, strict=True):
        needs_caption = len(captions_under[heading]) > 1
        parts = [heading, caption] if needs_caption else [heading]
        sections.append(" / ".join(filter(None, parts)) or NO_HEADING)
    return sections


def _caption(lines: list[str], header: Header) -> str:
    """Give the last line of text above a table. It is empty if that is a heading, or a row of the table before."""
    separator = header.separator
    for number in reversed(range(header.lines_above)):
        line = lines[number]
        if text := cells.name(_MARKUP.sub("", line)).strip(f"{separator}: "):
            is_row = line.lstrip().startswith("|") if separator == "|" else separator in text
            return "" if is_row or layout.HEADING.fullmatch(text) else text
    return ""


def _headings(lines: list[str]) -> list[str]:
    """For each line, give the Markdown headings that it stands under, such as "CUDA / FP16"."""
    open_headings: dict[int, str] = {}  # by level
    found = []
    for line in lines:
        if heading := layout.HEADING.fullmatch(line.strip()):
            level = heading[0].index(" ")
            open_headings = {outer: text for outer, text in open_headings.items() if outer < level}
            open_headings[level] = cells.name(heading[1])
        found.append(" / ".join(open_headings.values()))
    return found


def _less_text_below(lines: list[bytes]) -> list[bytes]:
    """End a Markdown table at its last row, since the text below it may hold bars too."""
    rows = [number for number, line in enumerate(lines) if line.lstrip().startswith(b"|")]
    is_markdown = rows[:1] == [0]
    return lines[: rows[-1] + 1] if is_markdown else lines
