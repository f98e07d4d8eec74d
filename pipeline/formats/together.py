"""Name the cases of several files as one whole, so that the rule of `identity` also holds between files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.formats import cells
from pipeline.formats.identity import StoredSeries, name_cases
from pipeline.formats.model import Readings
from pipeline.formats.settings import are_side_by_side


def named_together(files: Sequence[Readings], stored: Sequence[StoredSeries] = ()) -> list[Readings]:
    """Name each file's cases anew, in view of the other files and of the series that are stored already."""
    told_by_folder = {(one.identity.name, one.identity.folder) for one in stored if one.identity}
    identities = [
        identity._replace(folder=file.folder) if (identity.name, file.folder) in told_by_folder else identity
        for file in files
        for identity in file.identities
    ]
    named = iter(name_cases(identities, stored))
    renamed = []
    for file in files:
        own = [next(named) for _ in file.identities]
        cases = cells.spread([one.case for one in own], file.identity_of_row, file.table.index)
        renamed.append(replace(file, table=file.table.assign(case=cases), identities=[one.identity for one in own]))
    return renamed


def told_apart_by_folder(files: Sequence[Readings]) -> list[Readings]:
    """Tell files of one name apart where their folders hold alternatives, as `tp1/out.json` and `tp4/out.json` do.

    This is for files that name their own benchmarks. Their folders may as well be those of successive commits, so
    they count only where they were measured side by side.
    """
    namesakes = defaultdict(list)
    for file in files:
        namesakes[file.stem].append(file)
    split = {stem for stem, group in namesakes.items() if _hold_alternatives(group)}
    return [_with_folder(file) if file.stem in split else file for file in files]


def _hold_alternatives(files: list[Readings]) -> bool:
    if len({file.folder for file in files}) < 2:
        return False
    numbers: dict[object, int] = {}
    series, days, folders = [], [], []
    for file in files:
        own_numbers = [numbers.setdefault(identity.key, len(numbers)) for identity in file.identities]
        series.append(np.array(own_numbers)[file.identity_of_row])
        days.append(file.table["time"].dt.floor("D"))
        folders.append(pd.Series(file.folder, file.table.index, object))
    return are_side_by_side(np.concatenate(series), pd.concat(days), pd.concat(folders))


def _with_folder(file: Readings) -> Readings:
    identities = [identity._replace(folder=file.folder) for identity in file.identities]
    return replace(file, identities=identities)
