"""From results to points: which series each reading belongs to, and which reading stands for the night."""

from pipeline.store.database import Database


def add(db: Database, runs: list[str]) -> None:
    """Turn the results that passed the gate into points, in place of any that these runs had."""
    with db.transaction():
        # A new run is in no statistics yet, so the planner takes it for one row and would scan in a loop.
        db.execute("SET LOCAL enable_seqscan = off")
        db.execute(
            """
            WITH gone AS (DELETE FROM point WHERE run = ANY(%(runs)s) AND result IS NOT NULL RETURNING series, time),
                 unjudged AS (DELETE FROM judgement WHERE (series, time) IN (SELECT * FROM gone))
            UPDATE series SET memory_version = NULL FROM gone WHERE series.id = gone.series AND gone.time <= latest_at
            """,
            runs=runs,
        )
        measured = """
            SELECT o.run, o.rerun, o.min_change, o.control, result.case_name, result.executor, result.hardware,
                   result.params, result.tuned, reading.*
            FROM outcome o
            JOIN result ON result.id = o.result AND result.state = 'ok' AND result.rejected IS NULL
            JOIN reading ON reading.result = result.id
            WHERE o.run = ANY(%(runs)s)"""
        its_series = """
            (s.case_name, s.executor, s.hardware, s.metric, s.unit, md5(s.params::text), md5(s.tuned::text))
          = (m.case_name, m.executor, m.hardware, m.metric, m.unit, md5(m.params::text), md5(m.tuned::text))"""
        db.execute(
            f"""
            -- History that was imported before the suite had its case knew neither its executor nor its parameters.
            UPDATE series old SET executor = m.executor, params = m.params
            FROM (SELECT DISTINCT ON (case_name, hardware, metric) * FROM ({measured}) m
                  WHERE tuned = '{{}}' AND NOT EXISTS (SELECT FROM series s WHERE {its_series})) m
            WHERE (old.case_name, old.hardware, old.metric, old.unit) = (m.case_name, m.hardware, m.metric, m.unit)
              AND (old.executor, old.params, old.tuned) = ('local', '{{}}', '{{}}')
              AND NOT EXISTS (SELECT FROM result WHERE result.case_name = old.case_name AND result.run <> m.run
                                                   AND result.state = 'ok');

            INSERT INTO series (case_name, executor, hardware, metric, unit, params, tuned, better, floor)
            SELECT case_name, executor, hardware, metric, unit, params, tuned, better, floor FROM ({measured}) m
            WHERE NOT EXISTS (SELECT FROM series s WHERE {its_series})
            ORDER BY case_name, metric  -- so that the search ends before the table grows
            ON CONFLICT DO NOTHING;

            INSERT INTO point (series, time, run, result, value, spread, launches, first_value, min_change,
                               host_loop, device_time, control)
            SELECT s.id, run.started_at, m.run, m.result,
                   coalesce(again.value, m.value), coalesce(again.spread, m.spread),
                   coalesce(again.launches, m.launches),
                   CASE WHEN again.value IS NOT NULL THEN m.value END, m.min_change,
                   CASE WHEN timed THEN (SELECT value FROM reading WHERE (result, metric) = (last, 'host_loop')) END,
                   CASE WHEN timed THEN (SELECT value FROM reading WHERE (result, metric) = (last, 'device_time')) END,
                   CASE WHEN timed AND m.rerun IS NOT NULL THEN m.control END
            FROM ({measured}) m
            JOIN run ON run.id = m.run
            JOIN series s ON {its_series}
            LEFT JOIN reading again ON (again.result, again.metric) = (m.rerun, m.metric),
            LATERAL (SELECT m.metric IN ('throughput', 'step_time') AS timed, coalesce(m.rerun, m.result) AS last) _
            ON CONFLICT DO NOTHING;

            SET LOCAL enable_seqscan = on
            """,
            runs=runs,
        )
