"""Feeds stored points to the detector: tonight's onto each series' state, or the whole past where that has changed."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pipeline import detect
from pipeline.detect.points import peer_columns, turns_of
from pipeline.detect.replay import Circumstances, Night
from pipeline.incidents.deciding import series_states
from pipeline.results import MIN_CHANGE, same_outputs
from pipeline.states import CaseState, Event
from pipeline.store import Database, history
from pipeline.store.history import FingerprintPoint, JudgedSeries

# Fields of `detect.Evidence`, by where they come from.
_FROM_POINTS = [
    *("value", "spread", "launches", "first_value", "min_change"),
    *("host_loop", "device_time", "control", "control_low", "control_high"),
]
_FROM_SERIES = ["higher_is_better", "floor", "group", "case"]

# Fields of `detect.Judgement`.
_NUMBERS = ["statistic", "limit", "reference", "low", "high", "change", "detectable"]
_FLAGS = [*(event.value for event in Event), "suspect", "regressed", "learning"]
_TYPES = dict.fromkeys(_NUMBERS, float) | dict.fromkeys(_FLAGS, bool) | {"onset": int}

# The gate lets zero through for a metric with a floor, and the detector takes logarithms. This share of the floor
# stands in for zero.
_ALMOST_ZERO = 1e-6


@dataclass(frozen=True)
class Judged:
    """What judging leaves for the rest of the validate stage."""

    everything: bool  # the whole past was replayed
    live: pd.DataFrame  # the judgements of the night in progress, one row for each series
    states: dict[int, bytes]  # each series' `detect.SeriesState` after its latest point

    @property
    def suspects(self) -> list[int]:
        """The series to measure again."""
        return self.live.loc[self.live["suspect"], "series"].tolist()

    @property
    def held(self) -> list[int]:
        """The suspects that have not been measured again, and so join no baseline."""
        return self.live.loc[self.live["held"], "series"].tolist()

    def states_over_limit(self, series: list[int]) -> dict[int, CaseState]:
        """The states of the series that the gate found over their limits."""
        over = self.live[self.live["series"].isin(series)]
        states = series_states(_flags(over), over_limit=np.ones(len(over), bool))
        return dict(zip(over["series"].tolist(), states, strict=True))


def judge(db: Database, runs: list[str], everything: bool = False) -> Judged:
    """Store a judgement for each point of these runs. The series keep nothing of it until `remember`."""
    everything = everything or not history.follows_on(db, runs, detect.VERSION)
    series = history.judged_series(db, runs, everything)
    state = detect.SeriesState.from_bytes([None if everything else one.state for one in series])

    table = _judge_numbers(history.points(db, runs, everything), series, state)
    if fingerprints := history.fingerprints(db, runs, everything):
        table = pd.concat([table, _judge_outputs(fingerprints)], ignore_index=True)
    history.save_judgements(db, _as_stored(table), everything)

    states = dict(zip((one.id for one in series), state.to_bytes(), strict=True))
    return Judged(everything, table[table["live"]], states)


def remember(db: Database, runs: list[str], judged: Judged) -> None:
    """Let the series keep what these runs taught them."""
    history.save_standing(db, None if judged.everything else runs, judged.states, detect.VERSION)


def accept(db: Database, series: list[int]) -> None:
    """Make the present level of these series their reference. One with no current state is replayed anyway."""
    stored = history.detector_states(db, series, detect.VERSION)
    accepted = detect.accept(detect.SeriesState.from_bytes(list(stored.values())))
    history.save_detector_states(db, dict(zip(stored, accepted.to_bytes(), strict=True)))


def _judge_numbers(points: pd.DataFrame, series: list[JudgedSeries], state: detect.SeriesState) -> pd.DataFrame:
    """Replay the points onto `state`, which is in the order of `series`, and return a judgement for each."""
    points = points.sort_values(["series", "time"], ignore_index=True)  # as the index has them: faster to store
    series_ids, times = points["series"].to_numpy(int), points["time"].to_numpy(int)
    position = np.searchsorted([one.id for one in series], series_ids)
    evidence = _evidence(points, series, position)
    evidence = replace(evidence, **peer_columns(evidence.group, times, evidence.live))
    circumstances = _circumstances(points)

    turns = turns_of(position, times, evidence.live)
    nights = (Night(position[rows], evidence[rows], circumstances[rows]) for rows in turns)
    columns = {name: np.zeros(len(points), kind) for name, kind in _TYPES.items()}
    for rows, (_, judgement) in zip(turns, detect.replay(state, nights), strict=True):
        for name, column in columns.items():
            column[rows] = getattr(judgement, name)

    columns["series"] = series_ids
    columns["time"] = times.astype("datetime64[us]")
    columns["live"] = points["live"].to_numpy(bool)
    columns["held"] = points["held"].to_numpy(bool) | circumstances.held(columns["suspect"])
    return pd.DataFrame(columns, copy=False)


def _evidence(points: pd.DataFrame, series: list[JudgedSeries], position: np.ndarray) -> detect.Evidence:
    """The points as the detector takes them. Their numbers move out of `points`, as a whole history is large."""
    columns = {name: points.pop(name).to_numpy(float) for name in _FROM_POINTS}
    for name in _FROM_SERIES:
        columns[name] = np.array([getattr(one, name) for one in series], float)[position]
    columns["min_change"] = np.nan_to_num(columns["min_change"], nan=MIN_CHANGE)
    for name in ("value", "first_value"):
        columns[name] = np.maximum(columns[name], columns["floor"] * _ALMOST_ZERO)
    return detect.Evidence(**columns, repeatable=points["repeatable"], confirmed=~np.isnan(columns["first_value"]))


def _circumstances(points: pd.DataFrame) -> Circumstances:
    live, counts, has_rerun = (points[name].to_numpy(bool) for name in ("live", "counts", "rerun"))
    return Circumstances(
        counts=counts,
        lacks_rerun=live & ~has_rerun,
        never_suspected=points["repeatable"].to_numpy(bool) & counts & ~live & ~has_rerun,
        accepted=points["accepted"].to_numpy(bool),
    )


def _judge_outputs(fingerprints: list[FingerprintPoint]) -> pd.DataFrame:
    """Judge fingerprints, which need no statistics: each is the expected one, or it is not."""
    rows = []
    differed_before: dict[int, bool] = {}
    for point in fingerprints:
        differs = not _matches(point, point.expected)
        was_known = differed_before.get(point.series, point.live and point.regressed)
        differed_before[point.series] = differs
        opened = differs and not was_known
        worsened = differs and was_known and not _matches(point, point.previous or point.outputs)
        rows.append(
            {
                "series": point.series,
                "time": point.time.replace(tzinfo=None),
                "live": point.live,
                "statistic": float(differs),
                "regressed": differs,
                "opened": opened,
                "worsened": worsened,
                "suspect": opened or worsened,
            }
        )
    return pd.DataFrame(rows).assign(limit=0.0, onset=0, held=False, recovered=False, improved=False, learning=False)


def _matches(point: FingerprintPoint, other: list[float]) -> bool:
    """Whether either of the night's measurements gave these outputs."""
    measured = filter(None, [point.outputs, point.rerun_outputs])
    return any(same_outputs(outputs, other, point.tolerance) for outputs in measured)


def _as_stored(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of the table `judgement`."""
    flags = _flags(table)
    # On a live night the gate makes this comparison, and `gating.hold_to_limits` stores what it finds.
    over_limit = ~table["live"].to_numpy(bool) & (table["statistic"] > table["limit"]).to_numpy()
    events = np.full(len(table), None, object)
    for event in reversed(Event):  # the first one wins
        events[flags[event] & ~flags["held"]] = event
    stored = table[["series", "time", "onset", *_NUMBERS]].rename(columns={"limit": "bound"})
    return stored.assign(event=events, state=series_states(flags, over_limit))


def _flags(table: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: table[name].to_numpy(bool) for name in [*_FLAGS, "held"]}
