"""Judges stored points: tonight's onto what each series and case has kept, or the whole past where that has changed.

Turns with the baseline come first. What they cleared or proved is taken out of the values that the history detector
sees. So it finds a change in the machine or the data, or in software that pairs could not measure or left unresolved.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pipeline import detect
from pipeline.detect.points import peer_columns, turns_of
from pipeline.detect.replay import Circumstances, Night
from pipeline.incidents import baselines
from pipeline.incidents.deciding import series_states, with_paired_evidence
from pipeline.incidents.paired_points import PairedPoints
from pipeline.incidents.review import Remarks, Review
from pipeline.results import MIN_CHANGE, same_outputs
from pipeline.states import CaseState, Event
from pipeline.store import Database, checkpoints, history, outcomes
from pipeline.store.baselines import save_standings
from pipeline.store.history import FingerprintPoint, JudgedSeries
from pipeline.store.standing import Lineage, Standing, StoredNight

# Fields of `detect.Evidence`, by where they come from.
_FROM_POINTS = [
    *("value", "spread", "launches", "first_value", "min_change"),
    *("host_loop", "device_time", "control", "control_low", "control_high"),
]
_FROM_SERIES = ["higher_is_better", "floor", "group", "case"]

# Fields of `detect.Judgement`.
_NUMBERS = ["statistic", "limit", "reference", "low", "high", "change", "detectable"]
_FLAGS = [*(event.value for event in Event), "suspect", "regressed", "learning"]
_OF_PAIRS = ["paired", "ratio", "ratio_low", "ratio_high"]
_TYPES = dict.fromkeys(_NUMBERS, float) | dict.fromkeys(_FLAGS, bool) | {"onset": int}
_TYPES |= {"slow_host": bool, "host_ratio": float}

# The gate lets zero through for a metric with a floor, and the detector takes logarithms. This share of the floor
# stands in for zero.
_ALMOST_ZERO = 1e-6


@dataclass(frozen=True)
class Judged:
    """What judging leaves for the rest of the validate stage."""

    everything: bool  # the whole past was replayed
    live: pd.DataFrame  # the judgements of the night in progress, one row for each series
    states: dict[int, bytes]  # each series' `detect.SeriesState` after its latest point
    standings: dict[Lineage, Standing]  # each case's against its baseline, likewise
    reviews: list[tuple[StoredNight, Review]]  # of the runs that were judged
    remarks: dict[str, Remarks]  # by result, of all nights that were judged and have any

    @property
    def suspects(self) -> list[int]:
        """The series to measure again."""
        return self.live.loc[self.live["suspect"], "series"].tolist()

    @property
    def proven(self) -> list[int]:
        """The series in which tonight's pairs proved a loss that is news."""
        return self.live.loc[self.live["newly_proven"], "series"].tolist()

    @property
    def held(self) -> list[int]:
        """The suspects that have not been measured again, and so stay out of their series' history."""
        return self.live.loc[self.live["held_from_history"], "series"].tolist()

    def states_over_limit(self, series: list[int]) -> dict[int, CaseState]:
        """The states of the series that the gate found over their limits."""
        over = self.live[self.live["series"].isin(series)]
        states = series_states(_flags(over), over_limit=np.ones(len(over), bool))
        return dict(zip(over["series"].tolist(), states, strict=True))


def judge(db: Database, runs: list[str], everything: bool = False) -> Judged:
    """Store a judgement for each point of these runs. The series keep nothing of it until `remember`."""
    everything = everything or not history.follows_on(db, runs, detect.VERSION)
    return _judge(db, runs, everything, are_over=False)


def judge_from_checkpoint(db: Database, runs: list[str]) -> Judged:
    """Judge the last night and the trials since then again, with the outcome of a replay of everything."""
    checkpoints.restore(db)
    history.delete_judgements(db, runs)
    return _judge(db, runs, everything=False, are_over=True)


def _judge(db: Database, runs: list[str], everything: bool, are_over: bool) -> Judged:
    series = history.judged_series(db, runs, everything)
    state = detect.SeriesState.from_bytes([None if everything else one.state for one in series])

    reviewer = baselines.Reviewer(db, everything)
    by_pairs, reviews, remarks = PairedPoints(), [], {}
    for stored, review in reviewer.reviews(runs):
        by_pairs.add(stored, review)
        if stored.run in runs:
            reviews.append((stored, review))
        if review.missing or review.notes:
            remarks[stored.night.result] = Remarks(review.missing, review.notes, review.unanswered)

    table = _judge_numbers(history.points(db, runs, everything, are_over), series, state, by_pairs)
    if fingerprints := history.fingerprints(db, runs, everything, are_over):
        table = pd.concat([table, _judge_outputs(fingerprints)], ignore_index=True)
    # Where pairs decide a point, its verdict no longer waits for a rerun, but history still must not learn from it.
    table = table.assign(held_from_history=table["held"])
    table = table.assign(**with_paired_evidence(_columns(table), by_pairs.beside(table)))
    history.save_judgements(db, _as_stored(table), everything)

    states = dict(zip((one.id for one in series), state.to_bytes(), strict=True))
    return Judged(everything, table[table["live"]], states, reviewer.standings, reviews, remarks)


def runs_affected_by(db: Database, run: str) -> list[str] | None:
    """Return the runs whose verdicts a change to this one can alter. Ask before judging.

    No verdict depends on a later night. The answer is None, for all runs, if a replay is due for another reason.
    """
    return outcomes.runs_from(db, run) if history.follows_on(db, [], detect.VERSION) else None


def remember(db: Database, runs: list[str], judged: Judged, checkpoint_of: str | None = None) -> None:
    """Let the series keep what these runs taught them. What they knew before may be kept as a night's checkpoint."""
    if checkpoint_of and not judged.everything:
        checkpoints.save(db, checkpoint_of, list(judged.states))
    else:
        checkpoints.drop(db)
    history.save_series_state(db, None if judged.everything else runs, judged.states, detect.VERSION)
    save_standings(db, judged.standings, replace_all=judged.everything)


def accept(db: Database, series: list[int]) -> None:
    """Make the present level of these series their reference. One with no current state is replayed anyway."""
    stored = history.detector_states(db, series, detect.VERSION)
    accepted = detect.accept(detect.SeriesState.from_bytes(list(stored.values())))
    history.save_detector_states(db, dict(zip(stored, accepted.to_bytes(), strict=True)))


def _judge_numbers(
    points: pd.DataFrame, series: list[JudgedSeries], state: detect.SeriesState, by_pairs: PairedPoints
) -> pd.DataFrame:
    """Replay the points onto `state`, which is in the order of `series`, and return a judgement for each."""
    points = points.sort_values(["series", "time"], ignore_index=True)  # as the index has them: faster to store
    series_ids, times = points["series"].to_numpy(int), points["time"].to_numpy(int)
    position = np.searchsorted([one.id for one in series], series_ids)
    known = by_pairs.beside(points)
    evidence = _without_software(_evidence(points, series, position), known)
    evidence = replace(evidence, **peer_columns(evidence.group, times, evidence.has_launches))
    circumstances = _circumstances(points, known)

    turns = turns_of(position, times, evidence.has_launches)
    nights = (Night(position[rows], evidence[rows], circumstances[rows]) for rows in turns)
    columns = {name: np.zeros(len(points), kind) for name, kind in _TYPES.items()}
    for rows, (_, judgement) in zip(turns, detect.replay(state, nights), strict=True):
        for name, column in columns.items():
            column[rows] = getattr(judgement, name)

    baseline_level = np.exp(evidence.sign * known["baseline_cost"])
    for name in ("reference", "low", "high"):
        columns[name] *= baseline_level
    columns["slow_host"] = np.where(columns["slow_host"], columns.pop("host_ratio"), np.nan)
    columns["sign"] = evidence.sign
    columns["series"] = series_ids
    columns["time"] = times.astype("datetime64[us]")
    columns["live"] = points["live"].to_numpy(bool)
    columns["held"] = circumstances.held(columns["suspect"])
    return pd.DataFrame(columns, copy=False)


def _evidence(points: pd.DataFrame, series: list[JudgedSeries], position: np.ndarray) -> detect.Evidence:
    """The points as the detector takes them. Their numbers move out of `points`, as a whole history is large."""
    columns = {name: points.pop(name).to_numpy(float) for name in _FROM_POINTS}
    for name in _FROM_SERIES:
        columns[name] = np.array([getattr(one, name) for one in series], float)[position]
    columns["min_change"] = np.nan_to_num(columns["min_change"], nan=MIN_CHANGE)
    for name in ("value", "first_value"):
        columns[name] = np.maximum(columns[name], columns["floor"] * _ALMOST_ZERO)
    return detect.Evidence(**columns, repeatable=points["repeatable"], is_rerun=~np.isnan(columns["first_value"]))


def _without_software(evidence: detect.Evidence, known: dict[str, np.ndarray]) -> detect.Evidence:
    """The values as they would be if the software had never changed, as far as pairs have measured that."""
    if not (known["cost"].any() or known["device_cost"].any()):
        return evidence
    factor = np.exp(evidence.sign * known["cost"])
    return replace(
        evidence,
        value=evidence.value / factor,
        first_value=evidence.first_value / factor,
        device_time=evidence.device_time / np.exp(known["device_cost"]),
    )


def _circumstances(points: pd.DataFrame, known: dict[str, np.ndarray]) -> Circumstances:
    live, counts, held, has_rerun = (points[name].to_numpy(bool) for name in ("live", "counts", "held", "rerun"))
    return Circumstances(
        counts=counts,
        was_held=held,
        cannot_prove=(live & ~has_rerun) | known["awaits_turns"],
        never_suspected=points["repeatable"].to_numpy(bool) & counts & ~held & ~live & ~has_rerun,
        accepted=points["accepted"].to_numpy(bool),
        restarts=known["restarts"],
        gain=known["gain"],
        unmeasured_loss=known["unmeasured_loss"],
        handed_over=known["handed_over"],
    )


def _judge_outputs(fingerprints: list[FingerprintPoint]) -> pd.DataFrame:
    """Judge fingerprints, which need no statistics: each is the expected one, or it is not."""
    rows = []
    differed_before: dict[int, bool] = {}
    for point in fingerprints:
        differs = bool(point.expected) and not _matches(point, point.expected)
        was_known = differed_before.get(point.series, point.live and point.regressed)
        differed_before[point.series] = differs
        if point.is_context:
            continue
        opened = differs and not was_known
        changed_again = bool(point.outputs and point.previous) and not _matches(point, point.previous or [])
        worsened = differs and was_known and changed_again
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
    unset = dict.fromkeys(["held", "recovered", "improved", "learning"], False)
    return pd.DataFrame(rows).assign(limit=0.0, onset=0, sign=1.0, **unset)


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
    stored = table[["series", "time", "onset", "slow_host", *_NUMBERS, *_OF_PAIRS]].rename(columns={"limit": "bound"})
    return stored.assign(event=events, state=series_states(flags, over_limit))


def _flags(table: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: table[name].to_numpy(bool) for name in [*_FLAGS, "held"]}


def _columns(table: pd.DataFrame) -> dict[str, np.ndarray]:
    numbers = {name: table[name].to_numpy(float) for name in ("statistic", "limit", "change", "sign")}
    return numbers | _flags(table) | {"onset": table["onset"].to_numpy(int)}
