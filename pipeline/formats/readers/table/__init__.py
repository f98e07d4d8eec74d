"""CSV: long (a `value` column, one reading a row) or wide (a column for each metric, as Apache Otava reads it).

`sections` finds the file's tables, `layout` their headers and cells, `labels` reads the columns whose headers we know,
and `columns` decides which of the others are settings and which are measurements.
"""

import re

import pandas as pd

from pipeline.formats import cells, vocabulary
from pipeline.formats.model import CONTEXT_PREFIX, SETTING_PREFIX, SHOWN, Hints
from pipeline.formats.readers.table import columns, labels, layout, sections
from pipeline.formats.readers.table.columns import Kind
from pipeline.formats.readers.table.labels import Role
from pipeline.formats.refusals import NeedsOption, NoReadings, Option, Remedy
from pipeline.formats.source import Source
from pipeline.formats.units import unit_in_name, unit_of

# Beside a `mean` or a `score`, this is the margin of error that JMH and BenchmarkDotNet print.
_MARGIN = re.compile(r"(score )?error( \([\d.]+%\))?", re.I)


def recognises(source: Source) -> bool:
    return not source.documents and layout.find_header(source) is not None


def rows(source: Source, hints: Hints) -> pd.DataFrame:
    tables = [table for table in sections.read_tables(source) if not table.body.empty]
    if not tables:
        raise NoReadings("it has a header but no rows")
    headers = list(dict.fromkeys(header for table in tables for header in table.body.columns))
    columns.check_hinted(headers, hints)
    parts = [part for table in tables for part in _table_rows(table, source, hints)]
    if not parts:
        raise NeedsOption(
            f"no column holds measurements; the columns are {', '.join(headers)}",
            Remedy("to say which one does", [Option("value", "COLUMN")]),
        )
    found = pd.concat(parts)
    if "time" not in found:  # Only the order of its lines can then show which readings were appended to the file.
        found = found.sort_index(kind="stable")
    return found.reset_index(drop=True)


def _table_rows(table: sections.Table, source: Source, hints: Hints) -> list[pd.DataFrame]:
    """Give the rows of each measured column of one table."""
    body, units_row = layout.split_units_row(table.body)
    roles = labels.find_roles(body, hints)
    body = labels.join_date_and_hour(body, roles)
    row_labels = labels.read(body, roles, hints)
    kinds = columns.classify(body, roles, row_labels, hints)
    measured = [header for header, kind in kinds.items() if kind is Kind.MEASUREMENT]
    if not measured:
        return []
    if table.headings is not None:  # as context, since they may as well be the dates of a history
        row_labels[CONTEXT_PREFIX + "section"] = table.headings
    for header, kind in kinds.items():
        if kind is Kind.SETTING:
            row_labels[SETTING_PREFIX + header.lower()] = labels.setting(body[header])
        elif kind is Kind.CONTEXT:
            row_labels[CONTEXT_PREFIX + header.lower()] = body[header]
    labels.unify_spellings(row_labels)
    if Role.CASE in roles and labels.is_late_name_for_case(roles[Role.CASE]):
        row_labels["former_case"] = source.stem
        row_labels[SETTING_PREFIX + roles[Role.CASE].lower()] = row_labels["case"]
    return _measurements(body, measured, row_labels, roles, units_row, hints)


def _measurements(
    body: pd.DataFrame,
    measured: list[str],
    row_labels: pd.DataFrame,
    roles: dict[Role, str],
    units_row: dict[str, str],
    hints: Hints,
) -> list[pd.DataFrame]:
    """Make one row of each cell of the measured columns."""
    # All the numbers are read at once, so that one column's "10,43" says what another's "154.023" means.
    values, cell_units = cells.quantities(pd.concat([body[header] for header in measured]))
    has_estimate = any(header.lower() in ("mean", "score") for header in measured)
    parts = []
    for place, header in enumerate(measured):
        own_cells = slice(place * len(body), (place + 1) * len(body))
        part = row_labels.assign(value=values.iloc[own_cells])
        unit_column = _unit_column(part, header, roles)
        unit_of_cell = None if cell_units is None else cell_units.iloc[own_cells]
        if header == roles.get(Role.VALUE):
            parts.append(_long_rows(part, header, unit_column, unit_of_cell, units_row.get(header, "")))
        else:
            part = _wide_rows(part, header, unit_column, unit_of_cell, units_row.get(header, ""), hints)
            if has_estimate and _MARGIN.fullmatch(header):
                part["better"] = SHOWN
            parts.append(part[body[header] != ""])
    return parts


def _unit_column(part: pd.DataFrame, header: str, roles: dict[Role, str]) -> pd.Series | None:
    """Give the table's column of units, if it speaks of this column: a `time_unit` speaks only of times."""
    if Role.UNIT not in roles:
        return None
    if header == roles.get(Role.VALUE):
        return part["unit"]
    is_duration = not vocabulary.DURATION_WORDS.isdisjoint(vocabulary.words(header))
    is_rate = unit_of(unit_in_name(header).unit).better == "higher"
    only_times = "time" in vocabulary.words(roles[Role.UNIT])
    return None if is_rate or (only_times and not is_duration) else part["unit"]


def _first_given(index: pd.Index, *units: pd.Series | str | None) -> pd.Series:
    """For each row, take the first of the units that is not empty."""
    given = [pd.Series(unit, index, object) for unit in units if unit is not None]
    chosen = given[0]
    for fallback in given[1:]:
        chosen = chosen.where(chosen != "", fallback)
    return chosen


def _long_rows(
    part: pd.DataFrame, header: str, unit_column: pd.Series | None, unit_of_cell: pd.Series | None, unit_below: str
) -> pd.DataFrame:
    if "metric" not in part:
        part["metric"] = "value"
    part["unit"] = _first_given(part.index, unit_of_cell, unit_column, unit_below or unit_in_name(header).unit)
    return part


def _wide_rows(
    part: pd.DataFrame,
    header: str,
    unit_column: pd.Series | None,
    unit_of_cell: pd.Series | None,
    unit_below: str,
    hints: Hints,
) -> pd.DataFrame:
    """The header names the metric. It has the same name whether its unit stands in the header, below it or in cells."""
    metric = header.lower()
    name, unit_in_header = unit_in_name(metric)
    if not unit_in_header:
        unit_below = unit_below or unit_in_name(header).unit  # "TokensPerSec" can be read only in its own letter case
    has_unit_apart = bool(unit_below) or (unit_of_cell is not None and (unit_of_cell != "").any())
    if has_unit_apart and unit_in_header and hints.unit_of(metric):
        has_unit_apart, unit_of_cell = False, None
    if has_unit_apart:
        metric = name
    default_unit = (unit_below or unit_in_header) if has_unit_apart else ""

    if "metric" in part:
        # After the slash, a header such as "min" or "ms" must not read as "per minute" or "per millisecond".
        if unit_in_header and name == metric:
            default_unit = default_unit or unit_in_header
        if not unit_in_header and unit_column is None:
            part["better"] = _shown_where_setting(part)
        part["metric"] = part["metric"] + ("/minimum" if metric == "min" else f"/{metric}")
    else:
        part["metric"] = metric
    part["unit"] = _first_given(part.index, unit_of_cell, unit_column, default_unit)
    if _is_only_shown(header, hints):
        part["better"] = SHOWN
    return part


def _shown_where_setting(part: pd.DataFrame) -> pd.Series:
    """Give the rows' directions. The statistics of a row such as "Input Sequence Length" only describe the load."""

    def direction(metric: str) -> str:
        return SHOWN if vocabulary.is_setting(metric) and not unit_in_name(metric).unit else ""

    return _first_given(part.index, part.get("better"), cells.each_distinct(part["metric"], direction))


def _is_only_shown(header: str, hints: Hints) -> bool:
    """A standard deviation, a count of errors or a temperature is no result to hold a night to."""
    if vocabulary.is_spread(header) or vocabulary.counts_failures(header):
        return True
    has_direction = hints.higher_is_better is not None or unit_of(unit_in_name(header).unit).better
    return (vocabulary.is_telemetry(header) or vocabulary.is_outcome(header)) and not has_direction
