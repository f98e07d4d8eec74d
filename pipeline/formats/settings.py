"""Which of the things that a file says about a reading are its settings.

A setting that differs always makes another case. Context, such as a version, a host or a note, changes along one
history, and splitting there would hide the very regression that an upgrade brought. So context makes another case only
where its values were measured side by side.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pipeline.formats import cells, vocabulary
from pipeline.formats.identity import Settings
from pipeline.formats.model import CONTEXT_PREFIX, SETTING_PREFIX, Hints
from pipeline.masking import mask_by_place

# The steps of a sweep are usually a factor of two apart, while repetitions of a measurement lie much closer.
SWEEP_RATIO = 1.5
FEWEST_DAYS_OF_A_HISTORY = 3  # with fewer, nothing can be told from whether values come back


def as_columns(settings: Mapping[str, Any], context: Mapping[str, Any], hints: Hints) -> dict[str, str]:
    """Turn a `Row`'s settings and context into the cells of a frame's columns."""
    columns = {}
    for key, value in {**context, **settings}.items():
        if value is None:
            continue
        if hints.says_setting(key):
            prefix = SETTING_PREFIX
        elif vocabulary.is_housekeeping(key) or vocabulary.is_counter(key):
            continue
        elif key not in settings or vocabulary.is_context(key) or vocabulary.is_software(key):
            prefix = CONTEXT_PREFIX
        else:
            prefix = SETTING_PREFIX
        columns[prefix + cells.name(key)] = _text(value)
    return columns


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else str(value)


def of_rows(rows: pd.DataFrame, hints: Hints) -> tuple[np.ndarray, list[Settings]]:
    """Find the distinct combinations of settings. Returns each row's place among them, and the combinations."""
    key_of = {
        column: column.partition(":")[2]
        for column in rows.columns
        if column.startswith((SETTING_PREFIX, CONTEXT_PREFIX)) and not hints.says_ignored(column.partition(":")[2])
    }
    kept = [column for column in key_of if column.startswith(SETTING_PREFIX)]
    for column in key_of:
        if column.startswith(CONTEXT_PREFIX) and rows[column].nunique() > 1:
            series, _ = cells.distinct_rows(rows[["case", "hardware", "metric", *kept]])
            if are_side_by_side(series, rows["time"], rows[column]):
                kept.append(column)
    if not kept:
        return np.zeros(len(rows), int), [()]

    kept = [column for column in key_of if column in kept]  # in the file's order
    place_of_row, combinations = cells.distinct_rows(rows[kept])
    for column in kept:
        combinations[column] = cells.each_distinct(combinations[column], _stored_form)
    return place_of_row, [
        tuple((key_of[column], value) for column, value in zip(kept, values, strict=True) if value is not None)
        for values in combinations.to_numpy()
    ]


def _stored_form(cell: object) -> str | None:
    return mask_by_place(cells.name(cell)) if isinstance(cell, str) else None


def are_side_by_side(series: np.ndarray, times: pd.Series, labels: pd.Series) -> bool:
    """Say whether labels are alternatives that were each measured, rather than one taking over from another.

    In a history, they are if on most days some series has several of them, and they come back on other days. In a file
    of a day or two, they are if some series has several of them at one moment.
    """
    table = pd.DataFrame({"series": series, "time": times.array, "label": labels.to_numpy(object)})
    table = table[table["label"].notna() & (table["label"] != "")]
    table["day"] = table["time"].dt.floor("D")
    days = table["day"].nunique()
    if days < FEWEST_DAYS_OF_A_HISTORY:
        return bool((table.groupby(["series", "time"])["label"].nunique() > 1).any())

    several = table.groupby(["day", "series"])["label"].nunique() > 1
    days_with_several = several.groupby("day").any().sum()
    days_of_label = table.groupby("label")["day"].nunique()
    return bool(2 * days_with_several >= days and days_of_label.mean() >= 2)
