"""From results to points: which series each reading belongs to, and which reading stands for the night."""

from pipeline.store.database import Database

# The readings that passed the gate. The queries below call them `m`, and their series `s`.
_MEASURED = """
    SELECT o.run, o.rerun, o.control,
           coalesce((o.min_changes ->> reading.metric)::double precision, o.min_change) AS min_change,
           result.case_name, result.executor, result.hardware,
           result.params, result.tuned, reading.*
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

# Parameters that differ only in writing out the function's defaults mean the same work.
_CONTINUE_EQUIVALENT_SERIES = f"""
    UPDATE series SET params = equivalent.params
    FROM (
        SELECT s.id, m.params FROM ({_WITHOUT_SERIES}) m,
        LATERAL (SELECT document -> 'defaults' AS defaults FROM result WHERE id = m.result OFFSET 0) tonight,
        LATERAL (
            SELECT id FROM series s
            WHERE (s.case_name, s.executor, s.hardware, s.metric, s.unit, s.tuned)
                = (m.case_name, m.executor, m.hardware, m.metric, m.unit, m.tuned)
              AND defaults || s.params = defaults || m.params
            ORDER BY latest_at DESC NULLS LAST, id LIMIT 1) s) equivalent
    WHERE series.id = equivalent.id"""

# History that was imported before the suite had its case knew neither its executor nor its parameters.
_CONTINUE_IMPORTED_SERIES = f"""
    UPDATE series old SET executor = m.executor, params = m.params
    FROM (SELECT DISTINCT ON (case_name, hardware, metric) * FROM ({_WITHOUT_SERIES}) m WHERE tuned = '{{}}') m
    WHERE (old.case_name, old.hardware, old.metric, old.unit) = (m.case_name, m.hardware, m.metric, m.unit)
      AND old.executor IN ('local', m.executor) AND (old.params, old.tuned) = ('{{}}', '{{}}')
      -- Where the case has both, the one on its own executor goes on.
      AND (old.executor = m.executor OR NOT EXISTS (
          SELECT FROM series own
          WHERE (own.case_name, own.executor, own.hardware, own.metric, own.unit, own.params, own.tuned)
              = (m.case_name, m.executor, m.hardware, m.metric, m.unit, '{{}}', '{{}}')))
      AND NOT EXISTS (
          SELECT FROM result
          WHERE (result.case_name, result.hardware, result.state) = (old.case_name, old.hardware, 'ok')
            AND result.run <> m.run)"""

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


def add(db: Database, runs: list[str]) -> None:
    """Turn the results that passed the gate into points, in place of any that these runs had."""
    with db.transaction():
        # A new run is in no statistics yet, so the planner takes it for one row and would scan in a loop.
        db.execute("SET LOCAL enable_seqscan = off")
        db.execute(_DELETE_POINTS, runs=runs)
        if db.rows(_ANY_NEWS, runs=runs):
            for step in (_CONTINUE_EQUIVALENT_SERIES, _CONTINUE_IMPORTED_SERIES, _START_NEW_SERIES, _TAKE_DIRECTIONS):
                db.execute(step, runs=runs)
        db.execute(_INSERT_POINTS, runs=runs)
        db.execute("SET LOCAL enable_seqscan = on")
