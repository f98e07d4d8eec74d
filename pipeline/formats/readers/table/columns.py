"""Decide whether each further column of a table is a setting or a measurement, or ask where that is unclear.

The user's word comes first, then the header, then the cells. The two mistakes are not alike: a setting taken for a
measurement merges different benchmarks without a trace, so a column that might tell rows apart is asked about.
"""

import re
from enum import Enum, auto

import numpy as np
import pandas as pd

from pipeline.errors import InputError, nearest
from pipeline.formats import cells, vocabulary
from pipeline.formats.model import SETTING_PREFIX, Hints
from pipeline.formats.readers.table.labels import Role, key_of
from pipeline.formats.refusals import NeedsOption, Option, Remedy
from pipeline.formats.settings import FEWEST_DAYS_OF_A_HISTORY, SWEEP_RATIO
from pipeline.formats.units import unit_in_name

# A text is a remark on its row, and no setting, if at least this share of the rows have one that never comes back.
REMARK_SHARE = 0.9
_CELLS_SAMPLED = 200
_TIMESTAMP = re.compile(r"\d{4}[-/]\d\d[-/]\d\d([ T]\d.*)?")
_VERSION = re.compile(r"v?\d+\.\d+\.\d+([-+.a-z][-+.\w]*)?|v\d+\.\d+|[0-9a-f]{40}")  # or a commit
# Our own CSV export says what was judged, and where each series ran.
_EXPORT_ONLY = ("verdict", "launches", "reference", "change", "run")
_EXPORT_CONTEXT = ("executor", "variant", "params")


class Kind(Enum):
    SETTING = auto()
    CONTEXT = auto()  # see `formats.settings`
    MEASUREMENT = auto()
    IGNORED = auto()
    UNCLEAR = auto()


def check_hinted(headers: list[str], hints: Hints) -> None:
    """Refuse a hint about a column that the table does not have."""
    known = [header.lower() for header in headers]
    for column in (*hints.settings, *hints.values):
        if column.lower() not in known:
            raise InputError(f"it has no column {column!r}; {nearest(column, headers)}")
        if hints.says_setting(column) and hints.says_value(column):
            raise InputError(f"the column {column!r} is given both as a setting and as a measurement")


def classify(body: pd.DataFrame, roles: dict[Role, str], labels: pd.DataFrame, hints: Hints) -> dict[str, Kind]:
    """Give the kind of the `value` column and of each that has no role. Raises NeedsOption if any is unclear."""
    is_long = Role.VALUE in roles
    is_export = set(_EXPORT_ONLY) <= set(map(key_of, body.columns))
    kinds = {roles[Role.VALUE]: Kind.MEASUREMENT} if is_long else {}
    for header in body.columns:
        if header not in roles.values():
            kinds[header] = _hinted(header, hints) or _by_name(header, body[header], is_long, is_export)

    settings = [header for header, kind in kinds.items() if kind is Kind.SETTING]
    doubtful = [header for header, kind in kinds.items() if kind is Kind.UNCLEAR]
    if not settings and not doubtful:
        return kinds
    table = _Table(body, labels)
    _refuse_remarks([header for header in settings if not hints.says_setting(header) and table.is_remark(header)])
    if len(doubtful) == 1 and Kind.MEASUREMENT not in kinds.values():  # it is all that the table could be about
        return kinds | {doubtful[0]: Kind.MEASUREMENT}

    table.tell_apart_by(settings)
    # Settings usually stand first. Once one is taken into account, the measurements beside it no longer scatter.
    for header in sorted(doubtful, key=lambda header: bool(unit_in_name(header).unit)):
        kinds[header] = _by_cells(header, table.facts(header), is_long, hints)
        if kinds[header] in (Kind.SETTING, Kind.UNCLEAR):
            table.tell_apart_by([header])
    _refuse_unclear([header for header in doubtful if kinds[header] is Kind.UNCLEAR])
    return kinds


def _hinted(header: str, hints: Hints) -> Kind | None:
    if hints.says_ignored(header):
        return Kind.IGNORED
    if hints.says_setting(header):
        return Kind.SETTING
    name = unit_in_name(header).name
    return Kind.MEASUREMENT if hints.says_value(header) or hints.says_value(name) else None


def _by_name(header: str, column: pd.Series, is_long: bool, is_export: bool) -> Kind:
    """Judge a column by its header and by whether it holds numbers. UNCLEAR leaves it to `_by_cells`."""
    if is_export and key_of(header) in _EXPORT_CONTEXT:
        return Kind.CONTEXT
    if vocabulary.is_housekeeping(header) or (is_export and key_of(header) in _EXPORT_ONLY):
        return Kind.IGNORED
    if vocabulary.is_context(header):
        return Kind.CONTEXT

    sample = [cell.strip() for cell in column[column != ""].head(_CELLS_SAMPLED).unique() if not cells.is_blank(cell)]
    numbers = sum(map(cells.is_quantity, sample))
    has_unit = bool(unit_in_name(header).unit)
    measurement = Kind.IGNORED if is_long else Kind.MEASUREMENT  # a long table has one, and the rest describes it
    if not sample:
        if has_unit:  # every row failed, and is to be listed as left out
            return measurement
        return Kind.SETTING if column.nunique() > 1 else Kind.IGNORED  # "none" and "" may be two settings
    if vocabulary.is_counter(header):
        return Kind.IGNORED if numbers == len(sample) else Kind.CONTEXT
    if all(map(_TIMESTAMP.fullmatch, sample)):
        return Kind.IGNORED
    if numbers < len(sample) and (vocabulary.is_software(header) or all(map(_VERSION.fullmatch, sample))):
        return Kind.CONTEXT

    is_named_result = has_unit or vocabulary.is_measurement(header)
    is_text = numbers == 0 if is_named_result else 2 * numbers <= len(sample)
    if is_text or (vocabulary.is_setting(header) and not has_unit):
        return Kind.SETTING
    if vocabulary.is_measurement(header) and not vocabulary.may_be_requested(header):
        return measurement
    return Kind.UNCLEAR


class _Facts:
    """How the numbers of one column behave, among rows that nothing else tells apart."""

    def __init__(self, values: pd.Series, series: np.ndarray, night: np.ndarray) -> None:
        known = values.dropna()
        in_night = values.groupby(night).agg(["min", "max", "count"])
        repeated = in_night[in_night["count"] > 1]
        in_series = values.groupby(series).agg(["min", "max", "count"])

        self.are_whole = bool((known % 1 == 0).all())
        self.are_switches = len(known) > 1 and bool(known.isin([0, 1]).all())
        self.are_all_equal = len(known) > 1 and known.nunique() == 1
        self.some_recur = known.nunique() < len(known)
        self.are_one_to_a_series = bool((in_series["count"] <= 1).all())
        self.come_back = 2 * known.nunique() <= len(known)
        self.differ_in_a_night = bool((repeated["max"] > repeated["min"]).any())
        self.far_apart_in_a_night = len(repeated) > 0 and _far_apart(repeated).mean() >= 0.5
        self.far_apart_over_time = bool(_far_apart(in_series).any())
        self.never_change = bool((in_series["count"] > 1).any() and not (in_series["max"] > in_series["min"]).any())


def _far_apart(ranges: pd.DataFrame) -> pd.Series:
    return (ranges["max"] > ranges["min"]) & (ranges["max"] >= SWEEP_RATIO * ranges["min"])


def _by_cells(header: str, facts: _Facts, is_long: bool, hints: Hints) -> Kind:
    """Judge a column of numbers whose header does not settle what it is."""
    measurement = Kind.IGNORED if is_long else Kind.MEASUREMENT
    if vocabulary.is_outcome(header):
        return measurement
    if unit_in_name(header).unit:  # as in a sweep over `size_mb` or `qps`
        looks_chosen = facts.are_whole or vocabulary.may_be_requested(header)
        if not (looks_chosen and facts.far_apart_in_a_night):
            return measurement
        return Kind.SETTING if is_long and facts.come_back else Kind.UNCLEAR

    if facts.differ_in_a_night and facts.come_back:
        return Kind.SETTING if is_long else Kind.UNCLEAR
    if facts.far_apart_in_a_night or (facts.differ_in_a_night and facts.are_whole and not is_long):
        return Kind.UNCLEAR
    if facts.are_whole and facts.come_back and facts.far_apart_over_time:
        return Kind.UNCLEAR
    is_described = hints.unit or hints.unit_of(header) or hints.higher_is_better is not None
    is_fixed = facts.are_whole and (facts.never_change or facts.are_all_equal)
    if facts.are_switches or (is_fixed and not is_described):
        return Kind.SETTING
    # The other settings already tell all rows apart, so nothing shows whether this is one more. Asking for its unit
    # would suggest that it was measured.
    may_be_implied = facts.are_whole and facts.some_recur and facts.are_one_to_a_series
    if may_be_implied and not (is_long or is_described or vocabulary.is_telemetry(header)):
        return Kind.UNCLEAR
    return measurement


class _Table:
    """A table's cells, with its rows grouped into series by all that is known so far to tell them apart."""

    def __init__(self, body: pd.DataFrame, labels: pd.DataFrame) -> None:
        self._body = body
        names = labels.filter(["case", "hardware", "metric", SETTING_PREFIX + "branch"])
        self._series = cells.distinct_rows(names)[0]
        self._day = np.zeros(len(body), int)
        if "time" in labels:
            self._day = pd.factorize(labels["time"].dt.floor("D"), use_na_sentinel=False)[0]

    def tell_apart_by(self, headers: list[str]) -> None:
        self._series = self._groups(self._series, *(self._body[header].to_numpy() for header in headers))

    def facts(self, header: str) -> _Facts:
        try:
            values = cells.quantities(self._body[header])[0]
        except InputError:  # if it turns out to be a measurement, reading it will name the cell
            values = pd.to_numeric(self._body[header], errors="coerce")
        return _Facts(values, self._series, self._groups(self._series, self._day))

    def is_remark(self, header: str) -> bool:
        """Say whether a history would fall into single readings if this column were a setting."""
        if self._day.max() + 1 < FEWEST_DAYS_OF_A_HISTORY:
            return False
        rows, series = len(self._body), self._series.max() + 1
        cases = self._groups(self._series, self._body[header].to_numpy()).max() + 1
        return bool(rows >= FEWEST_DAYS_OF_A_HISTORY * series and cases >= REMARK_SHARE * rows)

    @staticmethod
    def _groups(*columns: np.ndarray) -> np.ndarray:
        return cells.distinct_rows(pd.DataFrame(dict(enumerate(columns))))[0]


def _refuse_remarks(headers: list[str]) -> None:
    if headers:
        raise NeedsOption(
            f"nearly every row has its own {_listed(headers)}, so as a setting it would leave no history to judge",
            Remedy("if it is only a remark", [Option("ignore", header) for header in headers]),
            Remedy("if each row is another benchmark", [Option("setting", header) for header in headers]),
        )


def _refuse_unclear(headers: list[str]) -> None:
    if not headers:
        return
    if len(headers) == 1:
        problem = f"the column {_listed(headers)} may be a setting or a measurement"
    else:
        problem = f"each of the columns {_listed(headers)} may be a setting or a measurement, and takes its own option"
    raise NeedsOption(
        problem,
        Remedy("if it tells benchmarks apart", [Option("setting", header) for header in headers]),
        Remedy("if it was measured", [Option("value", header) for header in headers]),
    )


def _listed(headers: list[str]) -> str:
    return " and ".join(map(repr, headers))
