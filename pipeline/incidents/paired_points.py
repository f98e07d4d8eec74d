"""Lays out what the standings say of each point, so that it can stand beside the history detector's arrays."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.incidents.standing import Finding, Review
from pipeline.results import OUTPUTS
from pipeline.store.standing import StoredNight

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class PairedPoint(NamedTuple):
    """The defaults are those of a point of which no standing knows. Costs are log ratios, and a loss is positive."""

    series: int = 0
    time: int = 0  # in microseconds

    # For the history detector.
    cost: float = 0.0  # of tonight's software over the first, without the proven gains
    device_cost: float = 0.0  # the same for the case's device time
    baseline_cost: float = 0.0  # the baseline's part of `cost`
    gain: float = 0.0
    restarts: bool = False

    is_first: bool = False
    is_outputs: bool = False
    has_taken_turns: bool = False
    onset: int = 0

    # From its `Finding`.
    has_finding: bool = False
    regressed: bool = False
    opened: bool = False
    worsened: bool = False
    recovered: bool = False
    improved: bool = False
    statistic: float = 0.0  # the gate holds this to `limit`
    limit: float = 0.0
    ratio: float = math.nan
    ratio_low: float = math.nan
    ratio_high: float = math.nan


def table(nights: list[tuple[StoredNight, Review]]) -> pd.DataFrame:
    """One row for each point of these nights."""
    points = [point for night, review in nights for point in _points(night, review)]
    return pd.DataFrame(points, columns=PairedPoint._fields)


def beside(points: pd.DataFrame, by_pairs: pd.DataFrame) -> dict[str, np.ndarray]:
    """The columns of `by_pairs` in the order of `points`, which has `series` and `time`.

    Where `points` has the `sign` of each cost, there is also `change`: the ratio as a signed change of the value.
    """
    defaults = PairedPoint._field_defaults
    if by_pairs.empty:
        columns = {name: np.broadcast_to(default, len(points)) for name, default in defaults.items()}
    else:
        wanted = [points["series"].to_numpy(int), points["time"].to_numpy().astype("datetime64[us]").astype(int)]
        row = pd.MultiIndex.from_frame(by_pairs[["series", "time"]]).get_indexer(pd.MultiIndex.from_arrays(wanted))
        # A point with no row has the position -1, which takes the default at the end.
        columns = {name: np.append(by_pairs[name].to_numpy(), default)[row] for name, default in defaults.items()}
    if "sign" in points:
        columns["change"] = columns["ratio"] ** points["sign"].to_numpy(float) - 1
    return columns


def _points(night: StoredNight, review: Review) -> Iterator[PairedPoint]:
    def cost(metric: str) -> float:
        return review.baseline_cost.get(metric, 0.0) + review.software_cost.get(metric, 0.0)

    time, device_cost = (night.time - _EPOCH) // _MICROSECOND, cost("device_time")
    for metric, series in night.series.items():
        finding = review.findings.get(metric)
        yield PairedPoint(
            series,
            time,
            cost=cost(metric),
            device_cost=device_cost,
            baseline_cost=review.baseline_cost.get(metric, 0.0),
            gain=review.gains.get(metric, 0.0),
            restarts=metric in review.restarted,
            is_first=review.is_first,
            is_outputs=metric == OUTPUTS,
            has_taken_turns=review.has_taken_turns,
            onset=review.onset,
            **_of_finding(finding) if finding else {},
        )


def _of_finding(finding: Finding) -> dict:
    flags = {name: getattr(finding, name) for name in ("regressed", "opened", "worsened", "recovered", "improved")}
    if (change := finding.change) is None:
        return flags | {"has_finding": True, "statistic": float(finding.regressed)}
    # The threshold is what it takes to prove a loss. One that is known or suspected is over its limit while it is one.
    is_held_to_zero = finding.regressed or finding.suspicious
    is_first_proof = finding.opened and change.estimate.log_ratio > change.threshold
    return flags | {
        "has_finding": True,
        "statistic": change.estimate.log_ratio,
        "limit": 0.0 if is_held_to_zero and not is_first_proof else change.threshold,
        "ratio": change.estimate.ratio,
        "ratio_low": change.low,
        "ratio_high": change.high,
    }
