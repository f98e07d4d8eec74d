-- Two dates, runs, commits or models of hardware side by side.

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
