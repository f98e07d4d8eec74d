"""CSV: long (a `value` column, one reading a row) or wide (a column for each metric, as Apache Otava reads it)."""

import csv
import io
import re
import unicodedata

import pandas as pd

from pipeline.errors import InputError
from pipeline.formats import cells
from pipeline.formats.model import Hints, Source
from pipeline.formats.units import unit_in_name

MOST_CELLS = 30_000_000

# The headers that can fill each role, best first.
_ROLES = {
    "time": ["timestamp", "datetime", "date_time", "started_at", "date", "night", "day", "time"],
    "case": ["case", "benchmark", "test", "test_name", "series", "name", "workload", "model"],
    "hardware": ["hardware", "gpu", "device"],
    "metric": ["metric", "metric_name"],
    "value": ["value"],
    "unit": ["unit", "units"],
    "better": ["better", "direction", "higher_is_better", "lower_is_better"],
    "revision": ["revision", "commit", "sha", "git_sha", "commit_hash"],
    "state": ["state", "status"],
    "branch": ["branch"],
}
_KNOWN = {header for headers in _ROLES.values() for header in headers}
_REMARK = r"|.*_id|id|index|row|run|build|job|launch|rep(eat|etition)?|iter(ation)?|step|trial|sample|seed|.*version"
_REMARK += r"|host(name)?|notes?|comments?|url|verdict|launches|reference|change"
_SIZE = r"(micro_|global_)?batch(_size)?|bs|seq(uence)?_len(gth)?|(num_)?(threads|workers|gpus)|concurrency|size|n"
_FAILED = r"fail\w*|error\w*|invalid|contaminated|crash\w*|time[d_ ]*out|oom|skip\w*|missing|unsupported|excluded|trial"
_DATUM = re.compile(r"^[-+.]?\d[\d\W_TZeE]*$|: \d")  # a number, a date or a log line: never a header


def recognises(source: Source) -> bool:
    return _header(source) is not None


def rows(source: Source, hints: Hints) -> pd.DataFrame:
    body, headers = _body(source)
    keys = {_key(header): header for header in headers}
    roles = {role: keys[key] for role, names in _ROLES.items() for key in reversed(names) if key in keys}
    others = [header for header in headers if header not in roles.values() and not re.fullmatch(_REMARK, _key(header))]
    if "time" in roles and keys.get("time") in others and body[keys["time"]].str.contains(":").any():
        body[roles["time"]] += " " + body[keys["time"]]  # the date and the hour stand apart
        others.remove(keys["time"])
    measured = [roles["value"]] if "value" in roles else [h for h in others if _is_metric(h, body[h], hints)]
    if body.empty:
        raise InputError("it has a header but no rows")
    if not measured:
        raise InputError(f"no column holds measurements; the columns are {', '.join(headers)}")

    body, units = _less_units_row(body, measured)
    labels = _labels(body, roles, hints)
    labels["params"] = _params(labels, body[[header for header in others if header not in measured]])

    # All the numbers at once, so that one column's "10,43" says what another's "154.023" means.
    values = cells.numbers(pd.concat([body[header] for header in measured])).to_numpy().reshape(len(measured), -1)
    parts = []
    for header, column in zip(measured, values, strict=True):
        part = labels.assign(value=column)
        if "value" not in roles:
            prefix = part["metric"] + "/" if "metric" in part else ""
            part = part.assign(metric=prefix + header.lower())[body[header] != ""]
        elif "metric" not in part:
            part["metric"] = "value"
        if units.get(header):
            part["unit"] = part["unit"].replace("", units[header]) if "unit" in part else units[header]
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


def _labels(body: pd.DataFrame, roles: dict[str, str], hints: Hints) -> pd.DataFrame:
    """All that a row says of its numbers."""
    labels = pd.DataFrame(index=body.index)
    for role, header in roles.items():
        if role != "value":
            labels[role] = (
                cells.times(body[header]) if role == "time" else cells.each_distinct(body[header], _unguarded)
            )
    if "time" in labels and labels["time"].isna().any() and not hints.time:
        raise InputError(f"line {labels['time'].isna().idxmax()} has no time; fill it in, or add --time")
    for role in labels.columns.intersection(["case", "hardware", "metric"]):
        if role != "hardware" and (unnamed := labels[role] == "").any() and not unnamed.all():
            raise InputError(f"line {unnamed.idxmax()} has no {roles[role]}; fill it in")
        _one_spelling(labels, role)
    if "better" in labels:
        labels["better"] = cells.each_distinct(labels["better"], lambda cell: _direction(cell, _key(roles["better"])))
    if "state" in labels:
        failed = re.compile(_FAILED, re.I).fullmatch
        labels["fault"] = cells.each_distinct(
            labels["state"], lambda cell: f"its state is {cell}" if failed(cell) else ""
        )
    return labels


def _key(header: str) -> str:
    if unit_in_name(header)[0].lower() == "value":
        return "value"
    return re.sub(r"[\s-]+", "_", header.lower()).removesuffix("_(utc)")


def _header(source: Source) -> tuple[int, str, list[str]] | None:
    """Its line, separator and names: of the first lines, the one most like a header. A title may stand above it."""
    best, found = (0, 1), None
    for number, line in enumerate(re.split(r"\r\n?|\n", source.head)[:50]):
        for separator in ",;\t|":
            names = [cells.name(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            filled = [name for name in names if name]
            known = sum(_key(name) in _KNOWN or bool(unit_in_name(name)[1]) for name in filled)
            if known and (known, len(filled)) > best and not any(map(_DATUM.search, filled)):
                best, found = (known, len(filled)), (number, separator, names)
    return found


def _body(source: Source) -> tuple[pd.DataFrame, list[str]]:
    """Every cell as text, by line number."""
    if not (found := _header(source)):
        raise InputError("no header was found; name the columns time, case, metric, value and unit")
    above, separator, names = found
    headers = [name for name in names if name]
    keys = pd.Index([_key(header) for header in headers])
    if keys.has_duplicates:
        raise InputError(f"the column {keys[keys.duplicated()][0]!r} stands twice")
    if max(source.data.count(b"\n"), source.data.count(b"\r")) * len(names) > MOST_CELLS:
        raise InputError(f"a table may hold {MOST_CELLS:,} cells at most; split it")
    try:
        body = pd.read_csv(
            io.BytesIO(source.data.replace(b"\0", b"")),  # pandas would end a cell at one
            encoding="utf-8-sig",
            sep=separator,
            skiprows=above,
            names=range(len(names) + 1),
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        ).iloc[1:]
    except pd.errors.ParserError as error:
        raise InputError(f"the rows do not fit the header: {str(error).split('error: ')[-1].strip()}") from None
    body.index = pd.RangeIndex(above + 2, above + 2 + len(body), name="line")
    if (spilled := body[len(names)] != "").any():
        raise InputError(
            f"line {spilled.idxmax()} has more fields than the header; quote cells that hold {separator!r}"
        )
    body = body[[position for position, name in enumerate(names) if name]].set_axis(headers, axis=1)

    # Empty rows, a repeated header where files were joined, comments, a code fence and totals hold no reading.
    first = body[headers[0]]
    aside = [cell for cell in first.unique() if re.fullmatch(r"```|# .*|(grand )?totals?:?", cell.strip(), re.I)]
    noise = first.isin([headers[0], f"\ufeff{headers[0]}"]) & body[headers[-1]].isin([headers[-1]])
    if aside:  # a case may well be called "total", but then its row is as full as the others
        noise |= first.isin(aside) & ((body == "").any(axis=1) | (_key(headers[0]) in _ROLES["time"]))
    blank = body[first == ""]
    return body[~noise].drop(blank.index[(blank == "").all(axis=1)]), headers


def _is_metric(header: str, column: pd.Series, hints: Hints) -> bool:
    if hints.unit_of(header) or unit_in_name(header.lower())[1]:
        return True
    return not re.fullmatch(_SIZE, _key(header)) and any(map(cells.is_number, column[column != ""].head(100)))


def _less_units_row(body: pd.DataFrame, measured: list[str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """Units may stand in a row below the header, or in the header of the `value` column."""
    units = {header: unit_in_name(header)[1] for header in measured if _key(header) == "value"}
    first = body.iloc[0] if len(body) > 1 else None
    if first is None or any(re.search(r"\d\d", cell) or cells.is_number(cell) for cell in first):
        return body, units
    said = {header: first[header].strip(" ()[]") for header in measured if not cells.is_blank(first[header])}
    return (body.iloc[1:], units | said) if said or all(map(cells.is_blank, first)) else (body, units)


def _one_spelling(labels: pd.DataFrame, role: str) -> None:
    """A name typed as "BERT" on one night and "bert" on the next is one name. Side by side, they are two."""
    counts = labels[role].value_counts()
    alike: dict[str, list[str]] = {}
    for name in counts.index:
        alike.setdefault(unicodedata.normalize("NFKC", str(name)).casefold().rstrip("."), []).append(str(name))
    night = [other for other in ("time", "case", "hardware", "metric") if other in labels and other != role]
    for names in (names for names in alike.values() if len(names) > 1 and "time" in labels):
        theirs = labels[labels[role].isin(names)]
        if theirs.groupby(night)[role].nunique().max() == 1:
            labels.loc[theirs.index, role] = str(theirs[role].iloc[::-1].value_counts(sort=False).idxmax())


def _unguarded(cell: str) -> str:
    """Less the apostrophe that keeps a spreadsheet from taking a name for a formula."""
    return re.sub(r"^'(?=[=+\-@'])", "", cells.name(cell))


def _direction(cell: str, header: str) -> str:
    word = cell.lower().removesuffix(".0")
    if word in ("", "higher", "lower", "shown"):
        return word
    yes, no = word in ("1", "true", "yes", "up"), word in ("0", "-1", "false", "no", "down")
    if not (yes or no):
        raise InputError(f"the column {header} holds {cell!r}; write higher or lower")
    return "higher" if yes != (header == "lower_is_better") else "lower"


def _params(labels: pd.DataFrame, unknown: pd.DataFrame) -> pd.Series | str:
    """Columns such as batch_size, which tell a night's rows apart: as repetitions, they would blur into one."""
    parts = []
    if "branch" in labels and labels["branch"].nunique() > 1:
        parts.append((",branch=" + labels["branch"]).mask(labels["branch"].isin(["main", "master", ""]), ""))
    if len(unknown.columns):
        keys = [labels[role] for role in ("time", "case", "hardware", "metric") if role in labels]
        in_a_night = unknown.groupby(keys or pd.Series(0, unknown.index)).nunique().max()
        # A parameter takes the same few values night after night; a remark does not.
        for header in unknown.columns[(in_a_night > 1) & (unknown.nunique() <= 2 * in_a_night)]:
            parts.append(cells.each_distinct(unknown[header], cells.name).radd(f",{header.lower()}="))
    return cells.each_distinct(sum(parts[1:], parts[0]), lambda text: text[1:]) if parts else ""
