"""Lays out what the standings say of each point, so that it can stand beside the history detector's arrays."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.incidents.review import Finding, Review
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
    unmeasured_loss: float = 0.0
    handed_over: float = 0.0
    awaits_turns: bool = False

    is_first: bool = False
    is_outputs: bool = False
    has_taken_turns: bool = False
    onset: int = 0

    # From its `Finding`.
    has_finding: bool = False  # that can decide its state; an unresolved one gives only its ratio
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


_RECORD = np.dtype([(name, type(default)) for name, default in PairedPoint._field_defaults.items()])
_BLOCK = 10_000  # points are packed into an array this many at a time, as years of them are too many to keep as objects


class PairedPoints:
    """A table with a row for each point of the nights that were added."""

    def __init__(self) -> None:
        self._blocks: list[np.ndarray] = []
        self._unpacked: list[PairedPoint] = []

    def add(self, night: StoredNight, review: Review) -> None:
        self._unpacked += _points(night, review)
        if len(self._unpacked) >= _BLOCK:
            self._pack()

    def beside(self, points: pd.DataFrame) -> dict[str, np.ndarray]:
        """The table's columns in the order of `points`, which has `series` and `time`.

        Where `points` has the `sign` of each cost, there is also `change`: the ratio as a signed change of the value.
        """
        self._pack()
        rows = np.concatenate([*self._blocks, np.array([PairedPoint()], _RECORD)])
        if len(rows) == 1:  # as with imported history
            chosen = np.broadcast_to(rows, len(points))
        else:
            wanted = [points["series"].to_numpy(int), points["time"].to_numpy().astype("datetime64[us]").astype(int)]
            known = pd.MultiIndex.from_arrays([rows["series"], rows["time"]])
            # A point with no row has the position -1, which takes the defaults at the end.
            chosen = rows[known.get_indexer(pd.MultiIndex.from_arrays(wanted))]
        columns = {name: chosen[name] for name in PairedPoint._fields}
        if "sign" in points:
            columns["change"] = columns["ratio"] ** points["sign"].to_numpy(float) - 1
        return columns

    def _pack(self) -> None:
        self._blocks.append(np.array(self._unpacked, _RECORD))
        self._unpacked = []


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
            unmeasured_loss=review.unmeasured_loss(metric),
            handed_over=review.handed_over.get(metric, 0.0),
            awaits_turns=review.awaits_turns,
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
        "has_finding": not finding.unresolved,
        "statistic": change.estimate.log_ratio,
        "limit": 0.0 if is_held_to_zero and not is_first_proof else change.threshold,
        "ratio": change.estimate.ratio,
        "ratio_low": change.low,
        "ratio_high": change.high,
    }
