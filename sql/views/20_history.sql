-- Series and their points. The fingerprint of a case's outputs is no number, so it is left out.

CREATE OR REPLACE VIEW history AS
SELECT series.id AS series, case_name, executor, hardware, variant, metric, unit, better,
       point.time, point.run, value, launches, first_value, reference, low, high, change, detectable,
       CASE WHEN breach IS NULL THEN state ELSE 'regressed' END AS state, event,
       NOT held AND (SELECT counts FROM run WHERE id = point.run) AS in_baseline
FROM series
JOIN point ON point.series = series.id
LEFT JOIN judgement USING (series, time)
WHERE metric <> 'outputs';

CREATE OR REPLACE VIEW latest AS
SELECT series.id AS series, case_name, executor, hardware, variant, params, tuned, metric, unit, better,
       latest_at AS time, regressed,
       (SELECT value FROM point WHERE (point.series, time) = (series.id, latest_at)) AS value,
       reference, change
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

-- One row for each case that has `of_metric` on either side. `speedup` is above 1 where B is better, and
-- `overall` is its geometric mean over the shared cases alone: those that ran with the same parameters on both sides.
CREATE OR REPLACE FUNCTION compare_dates(a date, b date, of_metric text DEFAULT 'throughput')
RETURNS TABLE (case_name text, executor text, shared boolean, value_a double precision, value_b double precision,
               speedup double precision, overall double precision)
LANGUAGE sql STABLE AS $$
    SELECT *, exp(avg(ln(speedup)) OVER ()) FROM (
        SELECT case_name, executor, x.value + y.value IS NOT NULL, x.value, y.value,
               CASE better WHEN 'higher' THEN y.value / x.value WHEN 'lower' THEN x.value / y.value END AS speedup
        FROM nightbench.latest s
        LEFT JOIN LATERAL (SELECT value FROM nightbench.history h WHERE h.series = s.series AND in_baseline
                           AND value > 0 AND time >= a AND time < a + 1 ORDER BY time DESC LIMIT 1) x ON true
        LEFT JOIN LATERAL (SELECT value FROM nightbench.history h WHERE h.series = s.series AND in_baseline
                           AND value > 0 AND time >= b AND time < b + 1 ORDER BY time DESC LIMIT 1) y ON true
        WHERE metric = of_metric AND variant = 'default' AND coalesce(x.value, y.value) IS NOT NULL) cases
$$;

CREATE OR REPLACE FUNCTION compare_hardware(a text, b text, of_metric text DEFAULT 'throughput')
RETURNS TABLE (case_name text, shared boolean, value_a double precision, value_b double precision,
               speedup double precision, overall double precision)
LANGUAGE sql STABLE AS $$
    WITH newest AS (
        SELECT DISTINCT ON (case_name, hardware) case_name, hardware, params, unit, better, value FROM nightbench.latest
        WHERE metric = of_metric AND variant = 'default' AND hardware IN (a, b) AND value > 0
        ORDER BY case_name, hardware, time DESC)
    SELECT *, exp(avg(ln(speedup)) OVER ()) FROM (
        SELECT case_name, x.value + y.value IS NOT NULL, x.value, y.value,
               CASE x.better WHEN 'higher' THEN y.value / x.value WHEN 'lower' THEN x.value / y.value END AS speedup
        FROM (SELECT * FROM newest WHERE hardware = a) x
        FULL JOIN (SELECT * FROM newest WHERE hardware = b) y USING (case_name, params, unit)) cases
$$;
