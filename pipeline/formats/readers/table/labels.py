"""The columns that are known by their headers, and say when, on what and of what a row's numbers are."""

import re
import unicodedata
from collections import defaultdict
from enum import StrEnum

import pandas as pd

from pipeline.errors import InputError
from pipeline.formats import cells, vocabulary
from pipeline.formats.model import CONTEXT_PREFIX, SETTING_PREFIX, SHOWN, Hints
from pipeline.formats.refusals import NeedsOption, Option, Remedy
from pipeline.formats.units import unit_in_name


class Role(StrEnum):
    TIME = "time"
    CASE = "case"
    HARDWARE = "hardware"
    METRIC = "metric"
    VALUE = "value"
    UNIT = "unit"
    BETTER = "better"
    REVISION = "revision"
    STATE = "state"
    ERROR = "error"
    BRANCH = "branch"


# Release 0.1.0 did not know these, and named such a table's cases after its file.
_LATE_CASE_HEADERS = ["benchmark_name", "case_name", "kernel_name", "kernel", "op_name", "operator", "model_name"]
# The headers that can fill each role, best first.
HEADERS = {
    Role.TIME: [
        *("timestamp", "datetime", "date_time", "started_at", "date", "night", "day", "time"),
        *("test_time", "start_time", "run_date", "commit_date", "created_at"),
    ],
    Role.CASE: ["case", "benchmark", "test", "test_name", "series", "name", "workload", "model", *_LATE_CASE_HEADERS],
    Role.HARDWARE: ["hardware", "gpu", "device", "gpu_name", "gpu_model", "gpu_type", "gpu_info", "device_name"],
    Role.METRIC: ["metric", "metric_name"],
    Role.VALUE: ["value"],
    Role.UNIT: ["unit", "units", "metric_unit", "time_unit"],
    Role.BETTER: ["better", "direction", "higher_is_better", "lower_is_better"],
    Role.REVISION: ["revision", "commit", "sha", "git_sha", "commit_hash", "git_commit", "build_commit"],
    Role.STATE: ["state", "status"],
    Role.ERROR: ["error_occurred", "error", "error_message"],
    Role.BRANCH: ["branch"],
}
_MAY_BE_DURATIONS = ("time", "test_time", "start_time")
_MAIN_BRANCHES = ("main", "master", "")
_FAILED = re.compile(
    r"fail\w*|error\w*|invalid|contaminated|crash\w*|time[d_ ]*out|oom|skip\w*|missing|unsupported|excluded|trial", re.I
)
_YES, _NO = ("1", "true", "yes", "up"), ("0", "-1", "false", "no", "down")
_NO_ERROR = ("", "-", "false", "no", "none", "null", "nan", "na", "n/a", "ok")
# "1.000" is left as it is, since it may be a thousand.
_WHOLE_NUMBER = re.compile(r"-?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.(?!000$)0+)?")
_LIST_WORDS = frozenset(("shape", "shapes", "dims", "sizes", "resolution"))  # under these, "128,256" is two numbers
_LONGEST_ERROR = 300
_CELLS_SAMPLED = 100


def key_of(header: str) -> str:
    """Bring a header to the form in which HEADERS lists it."""
    if unit_in_name(header).name.lower() == "value":
        return "value"
    return re.sub(r"[\s-]+", "_", header.lower()).removesuffix("_(utc)")


def is_late_name_for_case(header: str) -> bool:
    return key_of(header) in _LATE_CASE_HEADERS


def find_roles(body: pd.DataFrame, hints: Hints) -> dict[Role, str]:
    """Find the header that fills each role. A column that the user calls a setting, or ignores, fills none."""
    header_of = {
        key_of(header): header
        for header in body.columns
        if not hints.says_setting(header) and not hints.says_ignored(header)
    }
    roles = {}
    for role, keys in HEADERS.items():
        headers = (header_of[key] for key in keys if key in header_of)
        if header := next((header for header in headers if _can_fill(role, header, body, hints)), None):
            roles[role] = header
    # A table that names each row's metric and unit is a long one, and the user has said which column is its `value`.
    chosen = [header for header in body.columns if header.lower() in map(str.lower, hints.values)]
    if Role.METRIC in roles and Role.UNIT in roles and len(chosen) == 1:
        roles.setdefault(Role.VALUE, chosen[0])
    return roles


def _can_fill(role: Role, header: str, body: pd.DataFrame, hints: Hints) -> bool:
    key, sample = key_of(header), body[header].head(_CELLS_SAMPLED)
    if role is not Role.VALUE and hints.says_value(header):
        return False
    if role is Role.TIME and key in _MAY_BE_DURATIONS:
        return not _holds_durations(sample, body, header)
    if role is Role.CASE and is_late_name_for_case(header):
        names_every_row = bool((body[header] != "").all()) and not any(map(cells.is_quantity, sample))
        return names_every_row and not hints.case
    if role is Role.HARDWARE:  # "cpu,gpu" may head two columns of timings
        return not any("." in cell and cells.is_quantity(cell) for cell in sample)
    if role is Role.ERROR:  # as a number, it is a measurement's error
        return not any(map(cells.is_quantity, body[header].unique()[:_CELLS_SAMPLED]))
    if role is Role.BETTER and key == "direction":  # it may as well say "forward" and "backward"
        return any(cell.strip().lower() in ("higher", "lower", SHOWN, *_YES, *_NO) for cell in sample)
    return True


def _holds_durations(sample: pd.Series, body: pd.DataFrame, header: str) -> bool:
    """Tell a `time` column that says how long from one that says when."""
    if not any(map(cells.is_quantity, sample)) or "value" in map(key_of, body.columns):
        return False
    try:
        cells.times(sample)
    except InputError:
        return True
    others = body.drop(columns=header).head(_CELLS_SAMPLED)
    return not any(map(cells.is_quantity, others.to_numpy().ravel()))  # nothing else could be the measurement


def join_date_and_hour(body: pd.DataFrame, roles: dict[Role, str]) -> pd.DataFrame:
    """Where the date and the hour have a column each, make them one."""
    hour = next((header for header in body.columns if key_of(header) == "time"), None)
    if Role.TIME not in roles or hour in (None, roles[Role.TIME]) or not body[hour].str.contains(":").any():
        return body
    date = roles[Role.TIME]
    return body.assign(**{date: body[date] + " " + body[hour]}).drop(columns=hour)


def read(body: pd.DataFrame, roles: dict[Role, str], hints: Hints) -> pd.DataFrame:
    """Read what each row says about its numbers, into columns that are named as the fields of `Row`."""
    labels = pd.DataFrame(index=body.index)
    for role, header in roles.items():
        if role is Role.TIME:
            labels["time"] = _times(body[header], hints)
        elif role is not Role.VALUE:
            labels[role.value] = cells.each_distinct(body[header], _unguarded)

    for role in (Role.CASE, Role.METRIC):
        if role in roles:
            is_blank = labels[role] == ""
            if is_blank.any() and not is_blank.all():
                raise InputError(f"line {is_blank.idxmax()} has no {roles[role]}; fill it in")
    if Role.BETTER in roles:
        key = key_of(roles[Role.BETTER])
        labels["better"] = cells.each_distinct(labels["better"], lambda cell: _direction(cell, key))
    if Role.BRANCH in roles:
        branches = labels.pop("branch")
        labels[SETTING_PREFIX + "branch"] = branches.mask(branches.isin(_MAIN_BRANCHES))
    if Role.STATE in roles:
        states = labels.pop("state")
        labels["fault"] = cells.each_distinct(states, _fault)
        labels[CONTEXT_PREFIX + "state"] = states.where(labels["fault"] == "")  # it may say "cold" and "warm"
    if Role.ERROR in roles:
        errors = cells.each_distinct(labels.pop("error"), _error)
        labels["fault"] = errors.where(errors != "", labels.get("fault", ""))
    if Role.REVISION in roles and Role.TIME not in roles:  # with no times, commits are not repetitions
        labels[CONTEXT_PREFIX + "commit"] = labels["revision"]
    return labels


def setting(column: pd.Series) -> pd.Series:
    """Read a column of settings. Whole numbers lose the commas and zeros that pandas and spreadsheets give them."""
    may_hold_lists = not _LIST_WORDS.isdisjoint(vocabulary.words(str(column.name)))
    column = cells.each_distinct(column, _unguarded)
    distinct = [cell for cell in column.unique() if cell]
    if not all(map(_WHOLE_NUMBER.fullmatch, distinct)) or (may_hold_lists and any("," in cell for cell in distinct)):
        return column
    return cells.each_distinct(column, lambda cell: cell.partition(".")[0].replace(",", ""))


def _times(column: pd.Series, hints: Hints) -> pd.Series:
    times = cells.times(column)
    if times.isna().any() and not hints.time:
        remedy = Remedy("unless you fill it in", [Option("time", "TIME")])
        raise NeedsOption(f"line {times.isna().idxmax()} has no time", remedy)
    return times


def unify_spellings(labels: pd.DataFrame) -> None:
    """Take a name that was typed as "BERT" on one night and "bert" on the next for one. On one day, they are two."""
    if "time" not in labels:
        return
    naming = [
        name for name in labels.columns if name in ("case", "hardware", "metric") or name.startswith(SETTING_PREFIX)
    ]
    for column in naming:
        alike = defaultdict(list)
        for name in labels[column].dropna().unique():
            alike[unicodedata.normalize("NFKC", name).casefold().rstrip(".")].append(name)
        for spellings in alike.values():
            if len(spellings) > 1:
                _unify(labels, column, spellings, [other for other in naming if other != column])


def _unify(labels: pd.DataFrame, column: str, spellings: list[str], other_columns: list[str]) -> None:
    rows = labels[labels[column].isin(spellings)]
    night, _ = cells.distinct_rows(rows[other_columns].assign(day=rows["time"].dt.floor("D")))
    if rows[column].groupby(night).nunique().max() == 1:
        most_common = rows[column].iloc[::-1].value_counts(sort=False).idxmax()  # or, of equals, the latest
        labels.loc[rows.index, column] = str(most_common)


def _unguarded(cell: str) -> str:
    """Take off the apostrophe that keeps a spreadsheet from taking a name for a formula."""
    return re.sub(r"^'(?=[=+\-@'])", "", cells.name(cell))


def _fault(state: str) -> str:
    return f"its state is {state}" if _FAILED.fullmatch(state) else ""


def _error(cell: str) -> str:
    return "" if cell.lower() in _NO_ERROR else f"its error is {cell[:_LONGEST_ERROR]}"


def _direction(cell: str, key: str) -> str:
    word = cell.lower().removesuffix(".0")
    if word in ("", "higher", "lower", SHOWN):
        return word
    if word not in _YES + _NO:
        raise InputError(f"the column {key} holds {cell!r}; write higher or lower")
    if key == "lower_is_better":
        return "lower" if word in _YES else "higher"
    return "higher" if word in _YES else "lower"
