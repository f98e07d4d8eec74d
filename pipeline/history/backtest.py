"""Replay a table of readings night by night, and list what a person would have been told. No database."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from pipeline.detect import Evidence, SeriesState, replay
from pipeline.detect.points import company_of, points_of, turns_of
from pipeline.errors import InputError
from pipeline.results import METRICS, MIN_CHANGE

_SERIES = ["case", "hardware", "metric", "unit", "better"]


@dataclass(frozen=True)
class Report:
    case: str
    hardware: str
    metric: str
    unit: str
    event: str  # opened, worsened, recovered or improved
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


def backtest(readings: pd.DataFrame, min_change: float = MIN_CHANGE) -> Backtest:
    """`readings` is a `Readings.table`. Rows that share a time and a series are the launches of one night."""
    readings = readings[readings["better"].isin(["higher", "lower"])]
    if readings.empty:
        raise InputError("no metric has a direction, so there is nothing to judge")
    points = points_of(readings.assign(series=readings.groupby(_SERIES, dropna=False, observed=True).ngroup()))
    series = points["series"].to_numpy()
    times, launched = points["time"].astype(int).to_numpy(), points["launches"].to_numpy() > 1
    turns = turns_of(series, times, launched)
    found = []
    nights = _nights(points, times, turns, min_change)
    for rows, (_, judgement) in zip(turns, replay(SeriesState.blank(series[-1] + 1), nights), strict=True):
        for event in ("opened", "worsened", "recovered", "improved"):
            for at in np.flatnonzero(getattr(judgement, event)):
                found.append((rows[at], event, judgement.onset[at], judgement.reference[at], judgement.change[at]))

    reports = _reports(points, found)
    return Backtest(
        series=int(series[-1]) + 1,
        nights=points["time"].dt.normalize().nunique(),
        regressions=[report for report in reports if report.event in ("opened", "worsened")],
        recoveries=[report for report in reports if report.event == "recovered"],
        improvements=[report for report in reports if report.event == "improved"],
    )


def _nights(
    points: pd.DataFrame, times: np.ndarray, turns: list[np.ndarray], min_change: float
) -> Iterator[tuple[np.ndarray, Evidence]]:
    series, value, spread, launches = (points[name].to_numpy() for name in ("series", "value", "spread", "launches"))
    about = points.iloc[np.flatnonzero(np.diff(series, prepend=-1))]
    higher = (about["better"] == "higher").to_numpy()
    machine, case = pd.factorize(about["hardware"])[0], pd.factorize(about["case"])[0]
    each = {"spread": spread, "launches": launches} | company_of(machine[series], times, launches > 1)
    floors = {(name, metric.unit): metric.floor for name, metric in METRICS.items()}
    floor = np.array([floors.get(key, 0) for key in zip(about["metric"], about["unit"], strict=True)])
    for rows in turns:
        at = series[rows]
        more = {name: column[rows] for name, column in each.items()}
        yield at, Evidence(value[rows], higher[at], min_change, floor=floor[at], case=case[at], **more)


def _reports(points: pd.DataFrame, found: list[tuple]) -> list[Report]:
    events = pd.DataFrame(found, columns=["row", "event", "ago", "reference", "change"])
    told = points.iloc[events["row"]].reset_index(drop=True)
    onsets = points["time"].iloc[events["row"] - events["ago"]].reset_index(drop=True)
    table = told[["case", "hardware", "metric", "unit"]].assign(
        event=events["event"],
        reported_at=told["time"],
        onset=onsets,
        reference=events["reference"],
        change=events["change"],
    )
    table = table.sort_values(["reported_at", "case", "hardware", "metric"])
    return [Report(*row) for row in table.itertuples(index=False)]
