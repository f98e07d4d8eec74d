"""Tables of readings, arranged for the detector."""

import numpy as np
import pandas as pd

from pipeline.detect import summarize


def points_of(readings: pd.DataFrame) -> pd.DataFrame:
    """Rows that share a `series` and a `time` are the launches of one point. In order of series, then time."""
    rows = readings.sort_values(["series", "time"], ignore_index=True)
    starts = np.flatnonzero(rows["series"].diff().ne(0) | rows["time"].ne(rows["time"].shift()))
    launches, values = np.diff(starts, append=len(rows)), rows["value"].to_numpy(float)
    value, spread = values[starts], np.full(len(starts), np.nan)
    for at in np.flatnonzero(launches > 1):
        value[at], spread[at] = summarize(values[starts[at] : starts[at] + launches[at]].tolist())
    return rows.iloc[starts].assign(value=value, spread=spread, launches=launches).reset_index(drop=True)


def turns_of(series: np.ndarray, times: np.ndarray, launched: np.ndarray) -> list[np.ndarray]:
    """The rows to judge together, in order, of points that are sorted by series and time.

    A night with launches is judged as one. Bare numbers are judged alone, so between two such nights the n-th points
    of all series share a turn: an imported history may give every row a time of its own.
    """
    nights = np.unique(times[launched])
    slot = np.searchsorted(nights, times, "left") + np.searchsorted(nights, times, "right")
    turn = slot * len(times) + pd.Series(times).groupby([series, slot]).cumcount().to_numpy(int)
    order = np.argsort(turn, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(turn[order])) + 1) if len(order) else []
