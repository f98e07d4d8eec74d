"""Series, their points, and what the detector made of them."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from pipeline.results import Direction
from pipeline.states import CaseKey, CaseState
from pipeline.store.database import Database, jsonb
from pipeline.store.records import VariantRecord

if TYPE_CHECKING:
    import pandas as pd

# A run that is being judged counts although it has not finished.
_COUNTS = "(run.kind <> 'trial' AND run.excluded_at IS NULL AND (run.counts OR run.id = ANY(%(runs)s)))"
_WANTED = "(%(everything)s OR point.run = ANY(%(runs)s))"
_IS_LIVE = "(run.id = ANY(%(runs)s) AND run.kind <> 'import' AND NOT %(are_over)s)"


class JudgedSeries(NamedTuple):
    """What the detector needs to know of a series. `group` and `case` are as in `detect.Evidence`."""

    id: int
    higher_is_better: bool
    floor: float
    group: int
    case: int
    state: bytes | None  # its `detect.SeriesState`, which the table calls `memory`


class FingerprintPoint(NamedTuple):
    """A case's outputs on one night, with those that they are compared with."""

    series: int
    time: datetime
    live: bool  # its night is in progress
    is_context: bool  # it is not to be judged, and only tells whether the outputs differed already
    regressed: bool  # the series was, before the runs that are being judged
    tolerance: float
    outputs: list[float]
    rerun_outputs: list[float] | None
    previous: list[float] | None  # of the night before
    expected: list[float]  # the latest that a person accepted, else the first that repeated; empty if there are none


class SuspectPoint(VariantRecord):
    series: int
    was_regressed: bool
    has_breach: bool  # of an expectation that it did not breach before
    better: Direction | None
    metric: str
    result: str
    reference: float | None
    good_result: str | None  # the last before the change


def nth_before(series: str, time: str, skipped: str) -> str:
    """SQL for the counted point of a series that lies `skipped` points before the one before `time`."""
    return f"""(
        SELECT p.* FROM point p
        WHERE p.series = {series} AND p.time < {time} AND NOT p.held AND (SELECT counts FROM run WHERE id = p.run)
        ORDER BY p.time DESC OFFSET {skipped} LIMIT 1)"""


def follows_on(db: Database, runs: list[str], version: int) -> bool:
    """Whether these runs only add to the end of histories whose detector state is current."""
    return not db.rows(
        """
        SELECT FROM series WHERE latest_at IS NOT NULL AND memory_version IS DISTINCT FROM %(version)s
        UNION ALL
        SELECT FROM point JOIN series ON series.id = point.series WHERE run = ANY(%(runs)s) AND time <= latest_at
        LIMIT 1
        """,
        runs=runs,
        version=version,
    )


def judged_series(db: Database, runs: list[str], everything: bool) -> list[JudgedSeries]:
    """The series of these runs, or all series, that have a direction, in order of id."""
    return db.records(
        JudgedSeries,
        """
        SELECT id, better = 'higher' AS higher_is_better, floor, memory AS state,
               dense_rank() OVER (ORDER BY executor, hardware) AS "group",
               dense_rank() OVER (ORDER BY executor, hardware, case_name) AS "case"
        FROM series
        WHERE better IS NOT NULL AND metric <> 'outputs'
          AND (%(everything)s OR id IN (SELECT DISTINCT series FROM point WHERE run = ANY(%(runs)s)))
        ORDER BY id
        """,
        runs=runs,
        everything=everything,
    )


def points(db: Database, runs: list[str], everything: bool, are_over: bool = False) -> "pd.DataFrame":
    """The points of `judged_series`, in no order. `time` is in microseconds. Runs that `are_over` are not live."""
    return db.frame(
        f"""
        SELECT point.series, (date_part('epoch', point.time) * 1e6)::bigint AS time, value, spread, launches,
               first_value, point.min_change, host_loop, device_time,
               point.control[1] AS control, point.control[2] AS control_low, point.control[3] AS control_high,
               held, {_COUNTS} AS counts, live, acceptance.series IS NOT NULL AS accepted,
               run.kind <> 'import' AS repeatable,
               point.result IS NOT NULL AND (SELECT rerun FROM outcome o
                   WHERE (o.run, o.case_name, o.executor, o.variant)
                       = (point.run, series.case_name, series.executor, series.variant)) IS NOT NULL AS rerun
        FROM point
        JOIN series ON series.id = point.series AND better IS NOT NULL AND metric <> 'outputs'
        JOIN (SELECT *, {_IS_LIVE} AS live FROM run) run ON run.id = point.run
        LEFT JOIN acceptance ON (acceptance.series, acceptance.time) = (point.series, point.time)
        WHERE {_WANTED}
        """,
        runs=runs,
        are_over=are_over,
        everything=everything,
    )


def fingerprints(db: Database, runs: list[str], everything: bool, are_over: bool = False) -> list[FingerprintPoint]:
    """The fingerprints of these runs, or of all, in order of series and time.

    Runs that `are_over` come with the fingerprints just before theirs, as `regressed` no longer tells of those.
    """
    context = _runs_of_previous_fingerprints(db, runs) if are_over else []
    return db.records(
        FingerprintPoint,
        f"""
        SELECT point.series, point.time, result.outputs, again.outputs AS rerun_outputs, result.tolerance,
               series.regressed, {_IS_LIVE} AS live, NOT {_WANTED} AS is_context,
               (SELECT outputs FROM result, {nth_before("point.series", "point.time", "0")} p
                WHERE result.id = p.result) AS previous,
               (SELECT outputs FROM result WHERE id = coalesce(
                   (SELECT p.result FROM acceptance JOIN point p USING (series, time)
                    WHERE p.series = point.series AND p.time < point.time ORDER BY p.time DESC LIMIT 1),
                   (SELECT p.result FROM point p
                    WHERE p.series = point.series AND p.time <= point.time
                      AND NOT p.held AND (SELECT {_COUNTS} FROM run WHERE id = p.run)
                      AND (SELECT outputs <> '{{}}' FROM result WHERE id = p.result)
                    ORDER BY p.time LIMIT 1),
                   point.result)) AS expected
        -- OFFSET keeps each step a look-up by key, whatever the planner believes about a run that it has not seen.
        FROM point,
        LATERAL (SELECT * FROM series WHERE id = point.series AND metric = 'outputs' OFFSET 0) series,
        LATERAL (SELECT id, kind FROM run WHERE id = point.run OFFSET 0) run,
        LATERAL (SELECT outputs, tolerance FROM result WHERE id = point.result OFFSET 0) result,
        LATERAL (SELECT (SELECT outputs FROM result WHERE id = o.rerun) FROM outcome o
                 WHERE (o.run, o.case_name, o.executor, o.variant)
                     = (point.run, series.case_name, series.executor, series.variant) OFFSET 0) again
        WHERE %(everything)s OR point.run = ANY(%(with_context)s)
        ORDER BY point.series, point.time
        """,
        runs=runs,
        with_context=runs + context,
        everything=everything,
        are_over=are_over,
    )


def _runs_of_previous_fingerprints(db: Database, runs: list[str]) -> list[str]:
    query = """
        SELECT DISTINCT previous.run FROM point JOIN series ON series.id = point.series AND metric = 'outputs',
        LATERAL (SELECT run FROM point p WHERE p.series = point.series AND p.time < point.time
                 ORDER BY p.time DESC LIMIT 1) previous
        WHERE point.run = ANY(%(runs)s)"""
    return db.column(query, runs=runs)


def readings(db: Database) -> "pd.DataFrame":
    """The counted points, in the shape of a file's readings. What else tells series apart is written into the case."""
    import pandas as pd

    series = db.rows(
        """
        SELECT id AS series, hardware, metric, unit, better, concat_ws(' ', case_name, nullif(params || tuned, '{}'),
               nullif(variant, 'default'), 'on ' || nullif(executor, 'local')) AS "case"
        FROM series WHERE metric <> 'outputs'
        """
    )
    points = db.frame(
        "SELECT series, (date_part('epoch', time) * 1e6)::bigint AS time, value FROM history"
        " WHERE in_baseline AND value > 0"
    )
    points["time"] = pd.to_datetime(points["time"], unit="us", utc=True)
    return points.merge(pd.DataFrame(series)) if series else points


def save_judgements(db: Database, judgements: "pd.DataFrame", everything: bool) -> None:
    """Store judgements. With `everything` they replace all others; else `points.add` has made room for them."""
    with db.transaction():
        if everything:
            db.execute("DELETE FROM judgement")
        db.copy("judgement", judgements)


def delete_judgements(db: Database, runs: list[str]) -> None:
    query = "DELETE FROM judgement WHERE (series, time) IN (SELECT series, time FROM point WHERE run = ANY(%(runs)s))"
    db.execute(query, runs=runs)


def save_states(db: Database, run: str, states: Mapping[int, CaseState]) -> None:
    _set_for_run(db, "judgement", "state", run, states)


def save_breaches(db: Database, run: str, breaches: Mapping[int, str]) -> None:
    _set_for_run(db, "point", "breach", run, breaches)


def hold_back(db: Database, run: str, series: list[int]) -> None:
    """Mark this run's points of these series as `held`: suspects that were not measured again, and do not count."""
    _set_for_run(db, "point", "held", run, dict.fromkeys(series, True))


def _set_for_run(db: Database, table: str, column: str, run: str, values: Mapping[int, object]) -> None:
    """Set one column of `point` or `judgement` for some series of one run."""
    if not values:
        return
    db.execute(
        f"""
        UPDATE {table} SET {column} = new.{column} FROM jsonb_populate_recordset(NULL::nightbench.{table}, %(rows)s) new
        WHERE {table}.series = new.series AND {table}.time = (SELECT started_at FROM run WHERE id = %(run)s)
        """,
        run=run,
        rows=jsonb([{"series": series, column: value} for series, value in values.items()]),
    )


def save_series_state(db: Database, runs: list[str] | None, states: dict[int, bytes], version: int) -> None:
    """Store the detector's state and the latest point of the series of these runs, or of all series.

    This also sets `series.regressed`, by which incidents open and recover.
    """
    db.execute(
        """
        UPDATE series SET
            memory = new.memory, memory_version = %(version)s, latest_at = latest.time,
            regressed = coalesce(latest.breach IS NOT NULL OR judgement.state = 'regressed', false)
                AND NOT EXISTS (SELECT FROM acceptance WHERE acceptance.series = s.id AND time >= latest.time)
        FROM series s
        LEFT JOIN unnest(%(ids)s::integer[], %(states)s::bytea[]) new (id, memory) USING (id)
        LEFT JOIN LATERAL (
            -- A point that history holds back still stands where pairs decided it.
            SELECT time, breach FROM point p
            WHERE p.series = s.id AND (SELECT counts FROM run WHERE id = p.run)
              AND (NOT held OR (SELECT paired FROM judgement WHERE (series, time) = (p.series, p.time)))
            ORDER BY time DESC LIMIT 1) latest ON true
        LEFT JOIN LATERAL (SELECT state FROM judgement WHERE (series, time) = (s.id, latest.time) LIMIT 1) judgement
            ON true
        WHERE series.id = s.id
          AND (%(runs)s::text[] IS NULL OR s.id IN (SELECT DISTINCT series FROM point WHERE run = ANY(%(runs)s)))
        """,
        runs=runs,
        ids=list(states),
        states=list(states.values()),
        version=version,
    )


def detector_states(db: Database, series: list[int], version: int) -> dict[int, bytes]:
    """The stored `detect.SeriesState` of those of these series that have one of this version."""
    rows = db.rows(
        "SELECT id, memory FROM series WHERE id = ANY(%(ids)s) AND memory IS NOT NULL AND memory_version = %(version)s",
        ids=series,
        version=version,
    )
    return {row["id"]: row["memory"] for row in rows}


def request_replay(db: Database, series: list[int]) -> None:
    """Have the next night work out these series' states from their whole history."""
    db.execute("UPDATE series SET memory_version = NULL WHERE id = ANY(%(ids)s)", ids=series)


def save_detector_states(db: Database, states: dict[int, bytes]) -> None:
    db.execute(
        "UPDATE series SET memory = new.memory FROM unnest(%(ids)s::integer[], %(states)s::bytea[]) new (id, memory)"
        " WHERE series.id = new.id",
        ids=list(states),
        states=list(states.values()),
    )


def suspects(db: Database, run: str, series: list[int]) -> list[SuspectPoint]:
    """The run's points of these series, and any that newly breach an expectation. Measures of speed come first."""
    return db.records(
        SuspectPoint,
        f"""
        SELECT case_name, executor, variant, metric, point.result, judgement.reference, good.result AS good_result,
               point.series, better, regressed AS was_regressed,
               point.breach IS NOT NULL AND NOT regressed AS has_breach
        FROM point
        JOIN series ON series.id = point.series
        LEFT JOIN judgement USING (series, time)
        LEFT JOIN LATERAL {nth_before("point.series", "point.time", "coalesce(judgement.onset, 0)")} good ON true
        WHERE point.run = %(run)s AND (series.id = ANY(%(series)s) OR point.breach IS NOT NULL AND NOT regressed)
        ORDER BY metric IN ('step_time', 'throughput') DESC, metric
        """,
        run=run,
        series=series,
    )


def series_of(db: Database, run: str) -> dict[CaseKey, dict[str, int]]:
    """The id of each series that has a point in this run, by case and metric."""
    rows = db.rows(
        "SELECT id, case_name, executor, variant, metric FROM series"
        " WHERE id IN (SELECT series FROM point WHERE run = %(run)s) ORDER BY id",
        run=run,
    )
    by_case: dict[CaseKey, dict[str, int]] = defaultdict(dict)
    for row in rows:
        by_case[CaseKey(row["case_name"], row["executor"], row["variant"])][row["metric"]] = row["id"]
    return by_case
