"""The rows of the tables of cases: a verdict each, and the figure that is shown beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pipeline.results import Params
from pipeline.store.database import Database
from pipeline.store.pages.series import SPEED_FIRST

TREND_POINTS = 30
HISTORY_ONLY = "history"  # the state of a case that no night plans, and that is not regressed
_NEW_FOR = 7  # points for which a series is new, so that its row names the parameters that changed

_COLUMNS = """case_name, executor, variant, hardware, time, state, loss, run, reason, no_answer, muted, owner, tags,
    commit, dirty"""


@dataclass(frozen=True)
class CaseRow:
    """The verdict of one variant of a case, on one executor."""

    case_name: str
    executor: str
    variant: str
    hardware: str | None  # None where no result arrived
    time: datetime
    state: str  # a `CaseState`, "stale", "unfinished" or HISTORY_ONLY
    loss: float | None
    run: str | None = None
    reason: str = ""
    no_answer: bool = False
    muted: str | None = None  # why
    owner: str | None = None
    tags: list[str] = field(default_factory=list)
    commit: str | None = None
    dirty: bool | None = None
    stale_at: datetime | None = None


@dataclass(frozen=True)
class Figure:
    """The reading that speaks for a row: of its night if that gave one, else the last before it."""

    metric: str
    unit: str
    time: datetime
    value: float
    change: float | None  # signed, of the value
    loss: float | None
    ratio: float | None  # to the baseline, where the night took turns with it
    ratio_high: float | None
    trend: list[float]  # newest first
    params: Params
    earlier_params: Params | None  # those of the series that this one has just replaced


def last_night(db: Database, case: str | None = None) -> list[CaseRow]:
    """The standing verdict of every case, or of one."""
    query = f"SELECT {_COLUMNS}, stale_at FROM last_night WHERE %(case)s IS NULL OR case_name = %(case)s"
    return db.records(CaseRow, query, case=case)


def of_run(db: Database, run: str) -> list[CaseRow]:
    return db.records(CaseRow, f"SELECT {_COLUMNS} FROM verdicts WHERE run = %(run)s", run=run)


def of_recent_runs(db: Database, case: str, runs: int) -> list[CaseRow]:
    """One case's verdicts in this many of the latest runs, newest first."""
    return db.records(
        CaseRow,
        f"""
        SELECT {_COLUMNS} FROM (SELECT run FROM runs ORDER BY started_at DESC LIMIT %(runs)s) recent
        JOIN verdicts USING (run) WHERE case_name = %(case)s ORDER BY time DESC, executor, variant
        """,
        case=case,
        runs=runs,
    )


def known_from_history(db: Database) -> list[CaseRow]:
    """A row for each case and model of hardware that an incident holds, or that no night plans."""
    return db.records(
        CaseRow,
        f"""
        SELECT latest.case_name, latest.executor, latest.variant, latest.hardware, max(time) AS time,
               CASE WHEN count(held.series) > 0 THEN 'regressed' ELSE '{HISTORY_ONLY}' END AS state,
               coalesce(max(held.loss) FILTER (WHERE latest.metric = 'throughput'), max(held.loss)) AS loss
        FROM latest LEFT JOIN incident_metrics held ON held.series = latest.series AND ended_at IS NULL
        WHERE latest.variant = 'default' AND (
            held.series IS NOT NULL
            OR (latest.case_name, latest.executor) NOT IN (SELECT case_name, executor FROM tracked WHERE NOT dropped))
        GROUP BY 1, 2, 3, 4
        """,
    )


def figures(db: Database, rows: Sequence[CaseRow]) -> list[Figure | None]:
    """The figure of each row: of the metric that regressed if one did, and otherwise of its speed."""
    found = db.rows(
        f"""
        SELECT place, metric, unit, lead.time, value, change, loss, ratio, ratio_high, params, trend.values AS trend,
               (SELECT params FROM series earlier
                WHERE (earlier.case_name, earlier.executor, earlier.variant, earlier.hardware, earlier.metric)
                    = (shown.case_name, shown.executor, shown.variant, lead.hardware, lead.metric)
                  AND latest_at < trend.since AND earlier.params <> lead.params
                  AND cardinality(trend.values) <= %(new_for)s
                ORDER BY latest_at DESC LIMIT 1) AS earlier_params
        FROM unnest(%(cases)s::text[], %(executors)s::text[], %(variants)s::text[], %(hardware)s::text[],
                    %(runs)s::text[], %(times)s::timestamptz[])
             WITH ORDINALITY AS shown (case_name, executor, variant, hardware, run, time, place),
        LATERAL (
            SELECT series.*, point.* FROM series, LATERAL (
                SELECT time, value, change, loss, ratio, ratio_high, state FROM history
                WHERE history.series = series.id AND time <= shown.time AND (in_baseline OR history.run = shown.run
                      OR shown.run IS NULL)
                ORDER BY time DESC LIMIT 1) point
            WHERE (series.case_name, series.executor, series.variant) = (shown.case_name, shown.executor, shown.variant)
              AND series.hardware = coalesce(nullif(shown.hardware, 'unknown'), series.hardware) AND better IS NOT NULL
            ORDER BY point.time DESC, state IN ('regressed', 'inconclusive') IS TRUE DESC, {SPEED_FIRST} LIMIT 1) lead,
        LATERAL (
            SELECT array_agg(value ORDER BY time DESC) AS values, min(time) AS since FROM (
                SELECT value, time FROM history
                WHERE history.series = lead.id AND time <= lead.time AND (in_baseline OR time = lead.time)
                ORDER BY time DESC LIMIT {TREND_POINTS}) recent) trend
        """,
        cases=[row.case_name for row in rows],
        executors=[row.executor for row in rows],
        variants=[row.variant for row in rows],
        hardware=[row.hardware for row in rows],
        runs=[row.run for row in rows],
        times=[row.time for row in rows],
        new_for=_NEW_FOR,
    )
    places = [row.pop("place") for row in found]
    by_place = {place: Figure(**row) for place, row in zip(places, found, strict=True)}
    return [by_place.get(place) for place in range(1, len(rows) + 1)]
