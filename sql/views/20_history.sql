-- Series and their points. The fingerprint of a case's outputs is no number, so it is left out.

-- A change of value as a loss, which is positive whichever way is better: half the throughput is a loss of 100%.
CREATE OR REPLACE FUNCTION loss(change double precision, better text) RETURNS double precision
LANGUAGE sql IMMUTABLE AS $$ SELECT CASE better WHEN 'higher' THEN 1 / nullif(1 + change, 0) - 1 ELSE change END $$;

CREATE OR REPLACE VIEW history AS
SELECT series.id AS series, case_name, executor, hardware, variant, metric, unit, better,
       point.time, point.run, value, launches, first_value, reference, low, high, change, detectable,
       CASE WHEN breach IS NULL THEN state ELSE 'regressed' END AS state, event,
       -- The few runs that do not count are listed once, which is quicker than a look-up for each point.
       NOT held AND point.run NOT IN (SELECT id FROM run WHERE NOT counts) AS in_baseline,
       (SELECT commit FROM result WHERE id = point.result) AS commit,
       (SELECT dirty FROM result WHERE id = point.result) AS dirty,
       CASE paired WHEN true THEN 'paired' WHEN false THEN 'history' END AS evidence,
       loss(change, better) AS loss, ratio, ratio_low, ratio_high, slow_host,
       CASE WHEN event IS NOT NULL THEN (
           SELECT p.time FROM point p
           WHERE p.series = point.series AND p.time <= point.time
             AND (p.time = point.time OR NOT p.held AND (SELECT counts FROM run WHERE id = p.run))
           ORDER BY p.time DESC OFFSET onset LIMIT 1) END AS onset_at
FROM series
JOIN point ON point.series = series.id
LEFT JOIN judgement USING (series, time)
WHERE metric <> 'outputs';

CREATE OR REPLACE VIEW latest AS
SELECT series.id AS series, case_name, executor, hardware, variant, params, tuned, metric, unit, better,
       latest_at AS time, regressed,
       (SELECT value FROM point WHERE (point.series, time) = (series.id, latest_at)) AS value,
       reference, change, loss(change, better) AS loss, ratio, ratio_low, ratio_high
FROM series
LEFT JOIN judgement ON (judgement.series, judgement.time) = (series.id, latest_at)
WHERE metric <> 'outputs' AND latest_at IS NOT NULL;

CREATE OR REPLACE VIEW noise AS
SELECT series.id AS series, case_name, executor, hardware, variant, metric, time,
       spread AS launch_to_launch, sqrt(high / low) - 1 AS band, detectable
FROM series,
LATERAL (SELECT * FROM point JOIN judgement USING (series, time)
         WHERE (point.series, point.time) = (series.id, latest_at) LIMIT 1) newest
WHERE metric <> 'outputs';
