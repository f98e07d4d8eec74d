-- What Great Expectations reads. These are internal: the read-only role is not granted them.

CREATE OR REPLACE VIEW gate_results AS
SELECT result.id AS result, result.case_name, result.started_at,
       reading.metric, reading.better, reading.floor, reading.value, reading.lowest, reading.highest,
       bool_or(reading.better IS NOT NULL AND reading.metric <> 'outputs') OVER (PARTITION BY result.id) AS judged,
       reading.unit
FROM result
LEFT JOIN reading ON reading.result = result.id
WHERE NOT result.checked AND result.state = 'ok';

CREATE OR REPLACE VIEW gate_points AS
SELECT run.number AS run_number, point.series, series.case_name, series.variant, series.executor, series.hardware,
       series.metric, series.unit, point.value, point.launches, judgement.reference, judgement.change,
       series.better IS NOT NULL AS judged, judgement.statistic, judgement.bound,
       (outcome.limits -> series.metric ->> 'min')::double precision AS least_allowed,
       (outcome.limits -> series.metric ->> 'max')::double precision AS most_allowed
FROM run
JOIN point ON point.run = run.id
JOIN series ON series.id = point.series
JOIN outcome ON (outcome.run, outcome.case_name, outcome.executor, outcome.variant)
              = (run.id, series.case_name, series.executor, series.variant)
LEFT JOIN judgement ON (judgement.series, judgement.time) = (point.series, point.time);
