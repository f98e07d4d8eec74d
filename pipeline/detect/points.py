"""Tables of readings, arranged for the detector."""

import numpy as np
import pandas as pd

from pipeline.detect.evidence import summarize


def points_of(readings: pd.DataFrame) -> pd.DataFrame:
    """Sum up the rows that share a `series` and a `time`, which are the launches of one point. Sorts by both."""
    rows = readings.sort_values(["series", "time"], ignore_index=True)
    starts_a_point = rows["series"].diff().ne(0) | rows["time"].ne(rows["time"].shift())
    starts = np.flatnonzero(starts_a_point)
    launches = np.diff(starts, append=len(rows))

    launch_values = rows["value"].to_numpy(float)
    value = launch_values[starts]
    spread = np.full(len(starts), np.nan)
    for point in np.flatnonzero(launches > 1):
        start = starts[point]
        value[point], spread[point] = summarize(launch_values[start : start + launches[point]].tolist())
    return rows.iloc[starts].assign(value=value, spread=spread, launches=launches).reset_index(drop=True)


def turns_of(series: np.ndarray, times: np.ndarray, launched: np.ndarray) -> list[np.ndarray]:
    """Split points, which are sorted by series and time, into the rows to judge at once, in order.

    The points of a night with launches stay together, as they speak for each other's machine. Any other point goes as
    early as its own series allows, since an imported history may give every case a time of its own, and a turn for
    each time would take minutes.
    """
    if not len(series):
        return []
    turn = pd.Series(series).groupby(series).cumcount().to_numpy(int)
    if launched.any():
        turn = turn + _delays(series, times, launched, turn)
    return _grouped(np.arange(len(turn)), turn)


def _delays(series: np.ndarray, times: np.ndarray, launched: np.ndarray, earliest: np.ndarray) -> np.ndarray:
    """How many turns each point waits, so that a night with launches goes when the last of its series is ready."""
    together = np.flatnonzero(np.isin(times, times[launched]))
    delay_of_series = np.zeros(series.max() + 1, int)
    delay = np.zeros_like(earliest)
    for night in _grouped(together, times[together]):
        shared_turn = (earliest[night] + delay_of_series[series[night]]).max()
        delay[night] = shared_turn - earliest[night]
        delay_of_series[series[night]] = delay[night]
    # The later points of a series wait at least as long as the earlier ones did.
    return pd.Series(delay).groupby(series).cummax().to_numpy(int)


def _grouped(rows: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """The rows with equal keys, in order of key."""
    order = np.argsort(keys, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1)


def peer_columns(machine: np.ndarray, times: np.ndarray, launched: np.ndarray) -> dict[str, np.ndarray]:
    """Each point's `group` and `suite` for `Evidence`, by which nights that share a turn are still judged apart."""
    if not launched.any():
        return {}
    _, night, night_sizes = np.unique(times, return_inverse=True, return_counts=True)
    machines = int(machine.max()) + 1
    return {"group": night * machines + machine, "suite": night_sizes[night]}
