"""From results to points. `incidents.admitting` says which results stand, and which series a new reading goes on in."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from pipeline.results import Params
from pipeline.store.database import Database, jsonb
from pipeline.store.records import SeriesRecord


class NewReading(SeriesRecord):
    """A reading whose key no series has."""

    params: Params
    tuned: Params
    defaults: Params  # of its function
    has_run_before: bool  # another run has a sound result of its case on its hardware


class OldSeries(SeriesRecord):
    id: int
    params: Params
    tuned: Params


# The readings that passed the gate. The queries below call them `m`, and their series `s`.
_MEASURED = """
    SELECT o.run, o.rerun, o.control,
           coalesce((o.min_changes ->> reading.metric)::double precision, o.min_change) AS min_change,
           result.case_name, result.executor, result.hardware, result.params, result.tuned, reading.*
    FROM outcome o
    JOIN result ON result.id = o.result AND result.state = 'ok' AND result.rejected IS NULL
    JOIN reading ON reading.result = result.id
    WHERE o.run = ANY(%(runs)s)"""

_SAME_SERIES = """
    (s.case_name, s.executor, s.hardware, s.metric, s.unit, md5(s.params::text), md5(s.tuned::text))
  = (m.case_name, m.executor, m.hardware, m.metric, m.unit, md5(m.params::text), md5(m.tuned::text))"""

_WITHOUT_SERIES = f"SELECT * FROM ({_MEASURED}) m WHERE NOT EXISTS (SELECT FROM series s WHERE {_SAME_SERIES})"

# These are all the readings that need more than a point: their series is new, or they give it a direction.
_ANY_NEWS = f"""
    SELECT FROM ({_MEASURED}) m
    WHERE NOT EXISTS (SELECT FROM series s WHERE {_SAME_SERIES} AND (s.better IS NOT NULL OR m.better IS NULL))"""

_START_NEW_SERIES = f"""
    INSERT INTO series (case_name, executor, hardware, metric, unit, params, tuned, better, floor)
    SELECT case_name, executor, hardware, metric, unit, params, tuned, better, floor FROM ({_WITHOUT_SERIES}) m
    ORDER BY case_name, metric  -- so that the search ends before the table grows
    ON CONFLICT DO NOTHING"""

# A series that was only shown is judged from the night on which its metric has a direction. The detector works on
# logarithms, so one that ever reached zero cannot be.
_TAKE_DIRECTIONS = f"""
    UPDATE series s SET better = m.better, memory_version = NULL FROM ({_MEASURED}) m
    WHERE {_SAME_SERIES} AND s.better IS NULL AND m.better IS NOT NULL
      AND NOT EXISTS (SELECT FROM point WHERE point.series = s.id AND point.value <= 0)"""

# A rerun's reading stands in place of the first. The host's speed bears on any time or rate, but device time
# and the control run only on the wall time of a step.
_INSERT_POINTS = f"""
    INSERT INTO point (series, time, run, result, value, spread, launches, first_value, min_change,
                       host_loop, device_time, control)
    SELECT s.id, run.started_at, m.run, m.result,
           coalesce(again.value, m.value), coalesce(again.spread, m.spread), coalesce(again.launches, m.launches),
           CASE WHEN again.value IS NOT NULL THEN m.value END, m.min_change,
           CASE WHEN feels_host THEN (SELECT value FROM reading WHERE (result, metric) = (last, 'host_loop')) END,
           CASE WHEN wall_time THEN (SELECT value FROM reading WHERE (result, metric) = (last, 'device_time')) END,
           CASE WHEN wall_time AND m.rerun IS NOT NULL THEN m.control END
    FROM ({_MEASURED}) m
    JOIN run ON run.id = m.run
    JOIN series s ON {_SAME_SERIES}
    LEFT JOIN reading again ON (again.result, again.metric) = (m.rerun, m.metric),
    LATERAL (SELECT (m.unit = 's' OR right(m.unit, 2) = '/s') AND m.metric NOT IN ('device_time', 'host_loop')
                        AS feels_host,
                    m.metric IN ('throughput', 'step_time') AS wall_time, coalesce(m.rerun, m.result) AS last) _
    ON CONFLICT DO NOTHING"""

# A series that has already remembered one of these points must be replayed.
_DELETE_POINTS = """
    WITH gone AS (DELETE FROM point WHERE run = ANY(%(runs)s) AND result IS NOT NULL RETURNING series, time),
         unjudged AS (DELETE FROM judgement WHERE (series, time) IN (SELECT * FROM gone))
    UPDATE series SET memory_version = NULL FROM gone WHERE series.id = gone.series AND gone.time <= latest_at"""


@contextmanager
def by_index(db: Database) -> Iterator[None]:
    """A transaction for the functions below. A new run is in no statistics yet, so the planner would scan in a loop."""
    with db.transaction():
        db.execute("SET LOCAL enable_seqscan = off")
        yield
        db.execute("SET LOCAL enable_seqscan = on")


def remove(db: Database, runs: list[str]) -> None:
    """Delete the points that came from these runs' results."""
    db.execute(_DELETE_POINTS, runs=runs)


def has_news(db: Database, runs: list[str]) -> bool:
    """Whether any reading has no series, or gives its series a direction. On most nights none does."""
    return bool(db.rows(_ANY_NEWS, runs=runs))


def without_series(db: Database, runs: list[str]) -> list[NewReading]:
    """One reading for each key that no series has, of the cases that have any."""
    return db.records(
        NewReading,
        f"""
        SELECT case_name, executor, hardware, metric, unit, params, tuned,
               (SELECT document -> 'defaults' FROM result WHERE id = m.result) AS defaults,
               EXISTS (SELECT FROM result r WHERE (r.case_name, r.hardware, r.state) = (m.case_name, m.hardware, 'ok')
                                              AND r.run <> m.run) AS has_run_before
        FROM (SELECT DISTINCT ON (case_name, executor, hardware, metric, unit, params, tuned) *
              FROM ({_WITHOUT_SERIES}) m WHERE EXISTS (SELECT FROM series WHERE case_name = m.case_name)) m
        """,
        runs=runs,
    )


def series_of_cases(db: Database, names: Collection[str]) -> list[OldSeries]:
    """Those with the latest points come first."""
    return db.records(
        OldSeries,
        f"SELECT {', '.join(OldSeries.model_fields)} FROM series WHERE case_name = ANY(%(names)s)"
        " ORDER BY latest_at DESC NULLS LAST, id",
        names=list(names),
    )


def take_over(db: Database, readings: Mapping[int, NewReading]) -> None:
    """Give each of these series the key of the reading that goes on in it."""
    rows = [{"id": series, "executor": one.executor, "params": one.params} for series, one in readings.items()]
    db.execute(
        "UPDATE series SET (executor, params) = (new.executor, new.params)"
        " FROM jsonb_to_recordset(%(rows)s) AS new (id integer, executor text, params jsonb) WHERE series.id = new.id",
        rows=jsonb(rows, has_words=False),  # they come from stored results
    )


def start_series(db: Database, runs: list[str]) -> None:
    """Start a series for each reading that still has none, and let the others take their readings' directions."""
    db.execute(_START_NEW_SERIES, runs=runs)
    db.execute(_TAKE_DIRECTIONS, runs=runs)


def add(db: Database, runs: list[str]) -> None:
    db.execute(_INSERT_POINTS, runs=runs)
