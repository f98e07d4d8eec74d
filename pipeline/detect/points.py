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
    """The rows to judge at once, in order, of points that are sorted by series and time.

    The points of a night with launches stay together. All else goes as early as its own series allows, since an
    imported history may give every case a time of its own, and a turn for each would take minutes.
    """
    if not len(series):
        return []
    turn = pd.Series(series).groupby(series).cumcount().to_numpy(int)
    if launched.any():
        together = np.flatnonzero(np.isin(times, times[launched]))
        together = together[np.argsort(times[together], kind="stable")]
        behind, waited = np.zeros(series.max() + 1, int), np.zeros_like(turn)  # in turns, by series and by row
        for rows in np.split(together, np.flatnonzero(np.diff(times[together])) + 1):
            waited[rows] = behind[series[rows]] = (turn[rows] + behind[series[rows]]).max() - turn[rows]
        turn = turn + pd.Series(waited).groupby(series).cummax().to_numpy(int)
    order = np.argsort(turn, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(turn[order])) + 1)


def company_of(machine: np.ndarray, times: np.ndarray, launched: np.ndarray) -> dict[str, np.ndarray]:
    """Each point's `group` and `suite`, by which nights that share a turn are still judged apart."""
    if not launched.any():
        return {}
    _, night, sizes = np.unique(times, return_inverse=True, return_counts=True)
    return {"group": night * (int(machine.max()) + 1) + machine, "suite": sizes[night]}
