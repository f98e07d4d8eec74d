"""Replay a table of readings night by night, and list what a person would have been told. No database."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from pipeline.detect import Evidence, SeriesState, replay
from pipeline.detect.points import peer_columns, points_of, turns_of
from pipeline.detect.replay import Night
from pipeline.errors import InputError
from pipeline.progress import track
from pipeline.results import METRICS, MIN_CHANGE
from pipeline.states import Event

_SERIES = ["case", "hardware", "metric", "unit", "better"]


@dataclass(frozen=True)
class Report:
    case: str
    hardware: str
    metric: str
    unit: str
    event: Event
    reported_at: datetime
    onset: datetime
    reference: float
    change: float  # signed, of the value against the reference


@dataclass(frozen=True)
class Backtest:
    series: int
    nights: int
    regressions: list[Report]
    recoveries: list[Report]
    improvements: list[Report]


class _Found(NamedTuple):
    """An event at one row of the points."""

    row: int
    event: Event
    nights_since_onset: int
    reference: float
    change: float


def backtest(readings: pd.DataFrame, min_change: float = MIN_CHANGE) -> Backtest:
    """Replay a `Readings.table`. Rows that share a time and a series are the launches of one night."""
    readings = readings[readings["better"].isin(["higher", "lower"])]
    if readings.empty:
        raise InputError("no metric has a direction, so there is nothing to judge")
    points = points_of(readings.assign(series=readings.groupby(_SERIES, dropna=False, observed=True).ngroup()))
    series = points["series"].to_numpy()
    series_count = int(series[-1]) + 1
    times = points["time"].astype(int).to_numpy()

    turns = turns_of(series, times, launched=points["launches"].to_numpy() > 1)
    judgements = replay(SeriesState.blank(series_count), _nights(points, times, turns, min_change))
    found = []
    for rows, (_, judgement) in zip(track("Replaying nights", turns), judgements, strict=True):
        for event in Event:
            for at in np.flatnonzero(getattr(judgement, event)):
                found.append(
                    _Found(rows[at], event, judgement.onset[at], judgement.reference[at], judgement.change[at])
                )

    reports = _reports(points, found)
    return Backtest(
        series=series_count,
        nights=points["time"].dt.normalize().nunique(),
        regressions=[report for report in reports if report.event in (Event.OPENED, Event.WORSENED)],
        recoveries=[report for report in reports if report.event is Event.RECOVERED],
        improvements=[report for report in reports if report.event is Event.IMPROVED],
    )


def _nights(points: pd.DataFrame, times: np.ndarray, turns: list[np.ndarray], min_change: float) -> Iterator[Night]:
    """The evidence of each turn. It is made one turn at a time, as that of a whole history would be large."""
    series, value, spread, launches = (points[name].to_numpy() for name in ("series", "value", "spread", "launches"))

    first_points = points.iloc[np.flatnonzero(np.diff(series, prepend=-1))]  # one for each series
    higher_is_better = (first_points["better"] == "higher").to_numpy()
    machine, _ = pd.factorize(first_points["hardware"])
    case, _ = pd.factorize(first_points["case"])
    floors = {(name, metric.unit): metric.floor for name, metric in METRICS.items()}
    floor = np.array([floors.get(key, 0) for key in zip(first_points["metric"], first_points["unit"], strict=True)])

    by_point = {"spread": spread, "launches": launches} | peer_columns(machine[series], times, launches > 1)
    for rows in turns:
        tonight = series[rows]
        columns = {name: column[rows] for name, column in by_point.items()}
        columns |= {"floor": floor[tonight], "case": case[tonight]}
        yield Night(tonight, Evidence(value[rows], higher_is_better[tonight], min_change, **columns))


def _reports(points: pd.DataFrame, found: list[_Found]) -> list[Report]:
    """Name each event's series and times, and put the events in order of time."""
    events = pd.DataFrame(found, columns=_Found._fields)
    reported = points.iloc[events["row"]].reset_index(drop=True)
    onsets = points["time"].iloc[events["row"] - events["nights_since_onset"]].reset_index(drop=True)
    table = reported[["case", "hardware", "metric", "unit"]].assign(
        event=pd.Series([one.event for one in found], dtype=object),
        reported_at=reported["time"],
        onset=onsets,
        reference=events["reference"],
        change=events["change"],
    )
    table = table.sort_values(["reported_at", "case", "hardware", "metric"])
    return [Report(*row) for row in table.itertuples(index=False)]
