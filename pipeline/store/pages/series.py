"""One case's series with their points, what changed around them, and a night's raw steps."""

from dataclasses import dataclass
from datetime import datetime

from pipeline.results import Direction, Params
from pipeline.store.database import Database

MOST_POINTS = 365  # of a series that has a chart of its own
FEWER_POINTS = 90  # of one among the other metrics
_MOST_CHANGES = 60

SPEED_FIRST = "metric = 'throughput' DESC, metric = 'step_time' DESC, better IS NULL, metric"


@dataclass(frozen=True)
class Series:
    """A series as it stands after its latest point."""

    series: int
    executor: str
    hardware: str
    variant: str
    params: Params
    tuned: Params
    metric: str
    unit: str
    better: Direction | None
    regressed: bool
    time: datetime
    value: float
    change: float | None  # signed, of the value
    loss: float | None
    ratio: float | None
    ratio_high: float | None
    detectable: float | None


@dataclass(frozen=True)
class Points:
    """Points as columns, oldest first. Times are milliseconds since 1970, as charts take them."""

    time: list[int]
    run: list[str]
    value: list[float]
    in_baseline: list[bool]
    state: list[str | None] | None = None
    commit: list[str | None] | None = None  # abbreviated, with a "+" if the tree was dirty
    worse_at: list[int] | None = None  # the times at which changes began
    better_at: list[int] | None = None
    # Only a series with a chart of its own has the rest.
    reference: list[float | None] | None = None
    low: list[float | None] | None = None
    high: list[float | None] | None = None
    ratio: list[float | None] | None = None
    ratio_low: list[float | None] | None = None
    ratio_high: list[float | None] | None = None


@dataclass(frozen=True)
class EnvironmentChange:
    run: str
    time: datetime
    executor: str
    kind: str
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class LaunchSteps:
    hardware: str
    executor: str
    variant: str
    purpose: str
    launch: int
    warmup_steps: int
    step_seconds: list[float]


def of_case(db: Database, case: str) -> list[Series]:
    """Speed comes first, and the newest series of a metric before the ones that it replaced."""
    return db.records(
        Series,
        f"""
        SELECT series, executor, hardware, variant, params, tuned, metric, unit, better, regressed, time, point.*
        FROM latest, LATERAL (
            SELECT value, change, loss, ratio, ratio_high, detectable FROM history
            WHERE (history.series, history.time) = (latest.series, latest.time) LIMIT 1) point
        WHERE case_name = %(case)s ORDER BY {SPEED_FIRST}, variant, time DESC
        """,
        case=case,
    )


def points(db: Database, series: list[int], in_detail: bool) -> dict[int, Points]:
    """The latest points of each series. In detail there are more of them, with their range and paired ratio."""
    details = ["reference", "low", "high", "ratio", "ratio_low", "ratio_high"] if in_detail else []
    columns = [f"array_agg({name}) AS {name}" for name in ("run", "value", "state", "in_baseline", *details)]
    began = _milliseconds("coalesce(onset_at, time)")
    rows = db.rows(
        f"""
        SELECT wanted, row_to_json(columns) AS points FROM unnest(%(series)s::integer[]) wanted, LATERAL (
            SELECT array_agg({_milliseconds("time")}) AS time, {", ".join(columns)},
                   array_agg(left(commit, 7) || CASE WHEN dirty THEN '+' ELSE '' END) AS commit,
                   array_agg({began}) FILTER (WHERE event IN ('opened', 'worsened')) AS worse_at,
                   array_agg({began}) FILTER (WHERE event IN ('improved', 'recovered')) AS better_at
            FROM (SELECT * FROM (SELECT * FROM history WHERE series = wanted ORDER BY time DESC LIMIT %(most)s) newest
                  ORDER BY time) oldest_first) columns
        """,
        series=series,
        most=MOST_POINTS if in_detail else FEWER_POINTS,
    )
    return {row["wanted"]: Points(**row["points"]) for row in rows}


def _milliseconds(time: str) -> str:
    return f"(date_part('epoch', {time}) * 1000)::bigint"


def environment_changes(db: Database, case: str) -> list[EnvironmentChange]:
    """The latest ones of the last months. Commits are left out: most nights have one, and each point names its own."""
    return db.records(
        EnvironmentChange,
        f"""
        SELECT run, time, executor, kind, name, before, after FROM environment_changes
        WHERE case_name = %(case)s AND kind <> 'commit'
          AND run = ANY(ARRAY(SELECT run FROM runs ORDER BY started_at DESC LIMIT {FEWER_POINTS}))
        ORDER BY time DESC, kind, name, executor LIMIT {_MOST_CHANGES}
        """,
        case=case,
    )


def launches(db: Database, case: str, run: str) -> list[LaunchSteps]:
    return db.records(
        LaunchSteps,
        """
        SELECT (SELECT hardware FROM result WHERE id = launches.result), executor, variant, purpose, launch,
               warmup_steps, step_seconds
        FROM launches WHERE (run, case_name) = (%(run)s, %(case)s) AND step_seconds <> '[]'
        ORDER BY executor, variant, purpose DESC, launch
        """,
        run=run,
        case=case,
    )
