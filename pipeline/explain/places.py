"""Group a profile's rows by the part of the user's model or code that ran them."""

from collections import defaultdict
from collections.abc import Iterable

from pipeline.results import ProfileRow

_MOST_OF_THE_TIME = 0.6  # A line is named only if it holds this share of the time in question.


def place_of(row: ProfileRow) -> str:
    """The row's module, or else its function. It is never a line, as any edit above a line changes its number."""
    return row.module or row.function


def by_place(rows: Iterable[ProfileRow]) -> defaultdict[str, list[ProfileRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[place_of(row)].append(row)
    return groups


def has_places(rows: Iterable[ProfileRow]) -> bool:
    """False for compiled code, Paddle, most traces made by hand, and the profiles that older releases stored."""
    return any(map(place_of, rows))


def is_within(place: str, outer: str) -> bool:
    return place == outer or place.startswith(f"{outer}.")


def describe_place(place: str, rows: list[ProfileRow]) -> str:
    """Name a place for people, with the line that most of the rows' time comes from: "blocks.*.mlp (model.py:42)"."""
    ms_by_line: dict[str, float] = defaultdict(float)
    for row in rows:
        ms_by_line[row.source] += row.ms
    line = max(ms_by_line, key=ms_by_line.__getitem__, default="")
    if not line or ms_by_line[line] < _MOST_OF_THE_TIME * total_ms(rows):
        return place
    return f"{place} ({line})" if rows[0].module else line


def total_ms(rows: Iterable[ProfileRow]) -> float:
    return sum(row.ms for row in rows)


def total_calls(rows: Iterable[ProfileRow]) -> float:
    return sum(row.calls for row in rows)
