"""Feeds stored points to the detector: tonight's onto each series' memory, or the whole past where that changed."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pipeline import detect
from pipeline.detect.points import company_of, turns_of
from pipeline.results import MIN_CHANGE, same_outputs
from pipeline.store import Database, Row, history

_FROM_POINTS = ["value", "spread", "launches", "first_value", "min_change", "host_loop", "device_time"]
_FROM_POINTS += ["control", "control_low", "control_high"]
_NUMBERS = ["statistic", "limit", "reference", "low", "high", "change", "detectable"]
_EVENTS = ["opened", "worsened", "recovered", "improved"]
_FLAGS = [*_EVENTS, "suspect", "settled", "regressed", "learning"]
_STORED = ["series", "time", "bound", "onset", "event", "state", *(name for name in _NUMBERS if name != "limit")]


@dataclass(frozen=True)
class Judged:
    everything: bool  # the whole past was replayed
    live: pd.DataFrame  # by series, for a night in progress: suspect, held, and its state if the gate finds it over
    memories: dict[int, bytes]


def judge(db: Database, runs: list[str], everything: bool = False) -> Judged:
    """Store a judgement for each point of these runs. Series remember nothing of it until `remember`."""
    everything = everything or not history.follows_on(db, runs, detect.VERSION)
    series = history.judged_series(db, runs, everything)
    memory = detect.SeriesState.from_bytes([None if everything else row["memory"] for row in series])
    numbers = _judge_numbers(history.points(db, runs, everything), series, memory)
    outputs = _judge_outputs(history.fingerprints(db, runs, everything))
    table = pd.concat([numbers, outputs], ignore_index=True) if len(outputs) else numbers

    # For a live night the gate makes this comparison.
    over = ~table["live"] & (table["statistic"] > table["bound"])
    table["state"] = table["alarm"].where(over, table["state"])
    history.save_judgements(db, table[_STORED], everything)
    memories = dict(zip((row["id"] for row in series), memory.to_bytes(), strict=True))
    return Judged(everything, table.loc[table["live"], ["series", "suspect", "held", "alarm"]], memories)


def remember(db: Database, runs: list[str], judged: Judged) -> None:
    history.save_standing(db, None if judged.everything else runs, judged.memories, detect.VERSION)


def accept(db: Database, series: list[Row]) -> None:
    memory = detect.accept(detect.SeriesState.from_bytes([row["memory"] for row in series]))
    history.save_memories(db, dict(zip((row["series"] for row in series), memory.to_bytes(), strict=True)))


def _judge_numbers(points: pd.DataFrame, series: list[Row], memory: detect.SeriesState) -> pd.DataFrame:
    points = points.sort_values(["series", "time"], ignore_index=True)  # as the index has them: faster to store
    about = pd.DataFrame(series, columns=["id", "higher_is_better", "floor", "group", "case"])
    place = np.searchsorted(about["id"].to_numpy(int), points["series"].to_numpy(int))
    columns = {name: points.pop(name).to_numpy(float) for name in _FROM_POINTS}
    columns |= {name: about[name].to_numpy(float)[place] for name in about.columns[1:]}
    columns["min_change"] = np.nan_to_num(columns["min_change"], nan=MIN_CHANGE)
    for name in ("value", "first_value"):  # the gate lets zero through for a metric with a floor
        columns[name] = np.maximum(columns[name], columns["floor"] * 1e-6)
    evidence = detect.Evidence(**columns, repeatable=points["repeatable"], confirmed=~np.isnan(columns["first_value"]))
    times = points["time"].to_numpy(int)
    evidence = replace(evidence, **company_of(evidence.group, times, evidence.live))

    live, counts, accepted, rerun, held = (
        points[name].to_numpy(bool, copy=True) for name in ("live", "counts", "accepted", "rerun", "held")
    )
    unsuspected = evidence.repeatable & counts & ~live & ~rerun  # on its own night
    found = {name: np.zeros(len(points), float if name in _NUMBERS else bool) for name in _NUMBERS + _FLAGS}
    found["onset"] = np.zeros(len(points), int)
    for night in turns_of(place, times, evidence.live):
        tonight = place[night]
        judgement, after = _judge_turn(memory[tonight], evidence[night], unsuspected[night])
        for name, column in found.items():
            column[night] = getattr(judgement, name)
        held[night] |= live[night] & judgement.suspect & ~rerun[night]
        kept = counts[night] & ~held[night]
        memory[tonight[kept]] = after[kept]
        if (taken := accepted[night]).any():
            memory[tonight[taken]] = detect.accept(memory[tonight[taken]])
            # A loss that was accepted before it was proven has not moved the level, so its series starts anew there.
            loss = judgement.change * np.where(evidence.higher_is_better[night], -1, 1)
            if (anew := taken & kept & ~judgement.regressed & (loss > evidence.min_change[night])).any():
                blank = detect.SeriesState.blank(anew.sum())
                memory[tonight[anew]] = detect.judge(blank, evidence[night[anew]])[1]

    reported = found["regressed"] & ~(held & found["opened"])
    return pd.DataFrame(
        found | {"series": points["series"].to_numpy(int), "live": live, "held": held}, copy=False
    ).assign(
        time=points["time"].to_numpy(int).astype("datetime64[us]"),
        bound=found["limit"],
        event=_first({event: found[event] & ~held for event in _EVENTS}, None),
        state=_first({"improved": found["improved"], "learning": found["learning"]}, "pass"),
        alarm=_first({"regressed": reported}, "inconclusive"),
    )


def _judge_turn(
    memory: detect.SeriesState, evidence: detect.Evidence, unsuspected: np.ndarray
) -> tuple[detect.Judgement, detect.SeriesState]:
    """A past night that is a suspect only because its own past has changed can have no rerun: it stands as its own."""
    judgement, after = detect.judge(memory, evidence)
    if not (late := judgement.suspect & unsuspected).any():
        return judgement, after
    first = np.where(late, evidence.value, evidence.first_value)
    return detect.judge(memory, replace(evidence, confirmed=evidence.confirmed | late, first_value=first))


def _first(conditions: dict[str, np.ndarray], otherwise: str | None) -> np.ndarray:
    names = np.array([*conditions, otherwise], object)
    return names[np.select(list(conditions.values()), range(len(conditions)), len(conditions))]


def _judge_outputs(fingerprints: list[Row]) -> pd.DataFrame:
    """A fingerprint needs no statistics: the launches agreed on it, and it is the expected one or it is not."""
    rows: list[Row] = []
    differed: dict[int, bool] = {}
    for row in fingerprints:
        seen = [row["outputs"], row["again"]] if row["again"] else [row["outputs"]]
        differs, moved = (
            not any(same_outputs(outputs, other, row["tolerance"]) for outputs in seen)
            for other in (row["expected"], row["previous"] or row["outputs"])
        )
        known = differed.get(row["series"], row["live"] and row["regressed"])
        event = None if not differs else "opened" if not known else "worsened" if moved else None
        differed[row["series"]] = differs
        rows.append(
            {"series": row["series"], "time": row["time"].replace(tzinfo=None), "live": row["live"], "held": False}
            | {"statistic": float(differs), "bound": 0.0, "onset": 0, "suspect": bool(event)}
            | {"event": event, "state": "pass", "alarm": "regressed"}
        )
    return pd.DataFrame(rows)
