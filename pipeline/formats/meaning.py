"""What each number means: its metric's name, its unit and its direction. A direction is never guessed."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.errors import InputError, nearest
from pipeline.formats import cells, units
from pipeline.formats.model import SHOWN, Hints
from pipeline.formats.refusals import NeedsOption, Option, Remedy
from pipeline.results import METRICS

_SERIES = ["case", "hardware", "metric"]
_MOST_ASKED = 12  # metrics that one refusal asks about


class Meaning(NamedTuple):
    metric: str
    unit: str
    scale: float
    better: str  # "higher", "lower" or SHOWN; empty where nothing says


def settle(rows: pd.DataFrame, hints: Hints) -> None:
    """Bring the metric, unit, better and value of each row to the form in which they are kept."""
    kind_of_row, kinds = cells.distinct_rows(rows[["case", "metric", "unit", "better"]])
    meanings = [meaning_of(hints, metric, case, unit, better) for case, metric, unit, better in kinds.to_numpy()]
    _check_hints_are_used(hints, [*kinds["metric"], *(meaning.metric for meaning in meanings)])
    unclear = {name: meaning for name, meaning in zip(kinds["metric"], meanings, strict=True) if not meaning.better}
    if unclear:
        raise _ask_for_units(unclear)

    rows["metric"] = cells.spread([meaning.metric for meaning in meanings], kind_of_row, rows.index)
    rows["unit"] = cells.spread([meaning.unit for meaning in meanings], kind_of_row, rows.index)
    directions = [None if meaning.better == SHOWN else meaning.better for meaning in meanings]
    rows["better"] = cells.spread(directions, kind_of_row, rows.index)
    scale = np.array([meaning.scale for meaning in meanings])[kind_of_row]
    # Dividing by 1000 rounds better than multiplying by 0.001, which no float holds.
    with np.errstate(over="ignore"):
        rows["value"] = np.where(scale < 1, rows["value"] / (1 / scale).round(3), rows["value"] * scale)


def meaning_of(hints: Hints, metric: str, case: str = "", unit_in_file: str = "", better_in_file: str = "") -> Meaning:
    """Work out one metric's meaning. What the user says comes before the file, and the file before the name."""
    name, unit_in_name = (metric, "") if unit_in_file else units.unit_in_name(metric)
    hint = hints.unit_of(metric) or hints.unit_of(name)
    if hint:
        better_in_file = ""
    elif hints.unit and not unit_in_file and _takes_common_unit(metric, unit_in_name, hints.unit):
        hint = hints.unit
    hinted_unit, hinted_better = _split_hint(hint or "")

    unit = units.unit_of(hinted_unit or unit_in_file or unit_in_name)
    better = hinted_better or better_in_file or units.stated_direction(f"{case} {metric}")
    return Meaning(name, unit.name, unit.scale, better or _implied_direction(name, unit, hints))


def _split_hint(hint: str) -> tuple[str, str]:
    """Split "points:higher" into its unit and its direction. Either may be missing."""
    if directed := re.fullmatch(r"(.*?):?\b(higher|lower|shown)", hint, re.S):
        return directed[1], directed[2]
    return hint, ""


def _takes_common_unit(metric: str, unit_in_name: str, common_unit: str) -> bool:
    """A unit for all metrics may scale a `step_time`, but never turns a `throughput` or a `speedup` into a time."""
    common = units.unit_of(common_unit)
    if not unit_in_name:
        contradicts_name = units.direction_of_speed(metric) not in ("", common.better)
        return not (common.certain and (contradicts_name or units.direction_of_score(metric)))
    implied = units.unit_of(unit_in_name)
    return metric in METRICS and (implied.name == common.name or implied.better == common.better == "higher")


def _implied_direction(name: str, unit: units.Unit, hints: Hints) -> str:
    if hints.higher_is_better is not None and not unit.certain:
        common = "higher" if hints.higher_is_better else "lower"
        # A direction for all metrics was not meant for a time or a throughput that merely lacks its unit.
        return common if units.direction_of_speed(name) in ("", common) else ""
    if unit.better == "lower" and units.may_be_reversed(name, unit):
        return ""
    is_ours = name in METRICS and METRICS[name].unit == unit.name
    if is_ours and (name == "host_loop" or not unit.better):  # they describe the run, and are not its result
        return METRICS[name].better or SHOWN
    return unit.better or units.direction_of_score(name)


def _check_hints_are_used(hints: Hints, metrics: list[str]) -> None:
    known = {metric.lower() for metric in metrics}
    for metric, unit in hints.units.items():
        # "shown" only asks for a column not to be judged, which also holds if it turned out to be a setting.
        if metric.lower() not in known and unit != SHOWN:
            raise InputError(f"a unit is given for {metric!r}, which it does not hold; {nearest(metric, list(known))}")


def _ask_for_units(unclear: dict[str, Meaning]) -> NeedsOption:
    asked = list(unclear)[:_MOST_ASKED]
    problems = []
    for metric in asked:
        unit = unclear[metric].unit
        problems.append(f"{metric!r} is in {unit!r}" if unit else f"{metric!r} has no unit")
    if len(unclear) > len(asked):
        problems.append(f"{len(unclear) - len(asked):,} more are like them")
    return NeedsOption(
        f"{', '.join(problems)}, so nothing says which way is better",
        Remedy(
            "with a UNIT such as ms, tokens/s, points:higher or J:lower, or `shown` to never judge it",
            [Option("unit", f"{metric}=UNIT") for metric in asked],
        ),
    )


def check_one_meaning(table: pd.DataFrame) -> None:
    """Refuse readings of one series that differ in unit or direction."""
    meanings = table[[*_SERIES, "unit", "better"]].drop_duplicates()
    in_conflict = meanings[meanings.duplicated(_SERIES, keep=False)]
    for (case, _, metric), rivals in in_conflict.groupby(_SERIES):
        listed = " and ".join(f"{unit!r} ({better or SHOWN})" for unit, better in rivals[["unit", "better"]].values)
        raise InputError(f"{metric} of {case} is given in {listed}, which cannot be one series")
