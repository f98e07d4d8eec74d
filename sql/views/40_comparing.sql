-- Two runs, commits, dates or models of hardware side by side, and the A/B comparisons that were measured.
--
-- Each function gives one row for each case that has `of_metric` on either side. `speedup` is above 1 where B is
-- better. `overall` is its geometric mean over the `shared` cases alone: those that did the same work on both sides.
-- The read-only role calls them, so they read only views.

CREATE OR REPLACE VIEW comparisons AS
SELECT id AS comparison, started_at AS time, started_by, case_name, executor, side_a, side_b,
       nullif(document #>> '{comparison,b,hardware,model}', 'unknown') AS hardware,
       coalesce(document ->> 'status', 'waiting') AS status,
       verdict, reason, ratio, low AS ratio_low, high AS ratio_high, gpu_seconds
FROM comparison, jsonb_to_record(coalesce(document -> 'comparison', '{}'))
    AS found (verdict text, reason text, ratio double precision, low double precision, high double precision,
              gpu_seconds double precision);

-- The commit of each run that has one. Should its executors have had different ones, this is that of its first case.
CREATE OR REPLACE VIEW commits AS
SELECT run.id AS run, started_at AS time, counts AS in_baseline, commit, dirty,
       (SELECT document -> 'files' ->> 'subject' FROM software WHERE id = first.software) AS subject,
       (SELECT document -> 'files' ->> 'author' FROM software WHERE id = first.software) AS author
FROM run, LATERAL (SELECT commit, dirty, software FROM result WHERE result.run = run.id AND state = 'ok'
                   ORDER BY case_name, executor LIMIT 1) first
WHERE commit IS NOT NULL;

-- Two functions have gained columns since the first release, which Postgres cannot do in place. One that a user's
-- own view is built on is kept for that view, under another name.
DO $$
DECLARE
    old record;
BEGIN
    FOR old IN SELECT oid::regprocedure AS signature, proname FROM pg_proc
               WHERE pronamespace = 'nightbench'::regnamespace AND proname IN ('compare_dates', 'compare_hardware')
                 AND 'time_a' <> ALL(proargnames) LOOP
        BEGIN
            EXECUTE format('DROP FUNCTION %s', old.signature);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            EXECUTE format('ALTER FUNCTION %s RENAME TO %I', old.signature, old.proname || '_0_1');
        END;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION speedup_of(a double precision, b double precision, better text) RETURNS double precision
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE better WHEN 'higher' THEN b / a WHEN 'lower' THEN a / b END
$$;

-- Each series' latest point in these runs. Given a commit, only its points count, and a clean tree's go first.
-- OFFSET keeps that test out of the join, whose size the planner would otherwise take to be a few rows.
CREATE OR REPLACE FUNCTION points_of_runs(runs text[], of_metric text, of_commit text)
RETURNS TABLE (series integer, case_name text, executor text, hardware text, unit text, better text,
               value double precision, "time" timestamptz, run text, dirty boolean)
LANGUAGE sql STABLE AS $$
    SELECT DISTINCT ON (series) series, case_name, executor, hardware, unit, better, value, time, run, dirty
    FROM (SELECT series, case_name, executor, hardware, unit, better, value, time, run, commit, dirty
          FROM nightbench.history WHERE run = ANY(runs) AND metric = of_metric AND variant = 'default' OFFSET 0) points
    WHERE value > 0 AND (of_commit IS NULL OR commit = of_commit)
    ORDER BY series, of_commit IS NOT NULL AND dirty, time DESC
$$;

CREATE OR REPLACE FUNCTION compare_sets_of_runs(a text[], b text[], of_metric text, commit_a text, commit_b text)
RETURNS TABLE (case_name text, executor text, shared boolean, value_a double precision, value_b double precision,
               speedup double precision, overall double precision, hardware text, unit text,
               time_a timestamptz, time_b timestamptz, run_a text, run_b text, dirty_a boolean, dirty_b boolean)
LANGUAGE sql STABLE AS $$
    SELECT case_name, executor, x.value + y.value IS NOT NULL, x.value, y.value, speedup,
           exp(avg(ln(speedup)) OVER ()), hardware, unit, x.time, y.time, x.run, y.run, x.dirty, y.dirty
    FROM nightbench.points_of_runs(a, of_metric, commit_a) x
    FULL JOIN nightbench.points_of_runs(b, of_metric, commit_b) y USING (series, case_name, executor, hardware, unit),
         nightbench.speedup_of(x.value, y.value, x.better) speedup
$$;

-- The name that `given` stands for: itself, or the only one that matches. Anything else is an error with a hint.
CREATE OR REPLACE FUNCTION only_match(what text, given text, matching text[], known text[]) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF given = ANY(matching) THEN
        RETURN given;
    ELSIF cardinality(matching) = 1 THEN
        RETURN matching[1];
    ELSIF cardinality(matching) > 1 THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('%L fits more than one %s: %s', given, what, array_to_string(matching[:10], ', '));
    END IF;
    RAISE invalid_parameter_value USING MESSAGE = concat(
        format('no %s is called %L', what, given), '; choose from ' || nullif(array_to_string(known, ', '), ''));
END
$$;

CREATE OR REPLACE FUNCTION run_named(given text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT nightbench.only_match('run', given, ARRAY(SELECT run FROM nightbench.runs WHERE run = given), '{}')
$$;

CREATE OR REPLACE FUNCTION hardware_named(given text) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT nightbench.only_match(
        'model of hardware', given,
        array_agg(hardware ORDER BY hardware) FILTER (WHERE strpos(lower(hardware), lower(given)) > 0),
        array_agg(hardware ORDER BY hardware))
    FROM (SELECT DISTINCT hardware FROM nightbench.latest) models
$$;

CREATE OR REPLACE FUNCTION compare_runs(a text, b text, of_metric text DEFAULT 'throughput')
RETURNS TABLE (case_name text, executor text, shared boolean, value_a double precision, value_b double precision,
               speedup double precision, overall double precision, hardware text, unit text,
               time_a timestamptz, time_b timestamptz, run_a text, run_b text, dirty_a boolean, dirty_b boolean)
LANGUAGE sql STABLE AS $$
    SELECT * FROM nightbench.compare_sets_of_runs(
        ARRAY[nightbench.run_named(a)], ARRAY[nightbench.run_named(b)], of_metric, NULL, NULL)
$$;

CREATE OR REPLACE FUNCTION compare_dates(a date, b date, of_metric text DEFAULT 'throughput')
RETURNS TABLE (case_name text, executor text, shared boolean, value_a double precision, value_b double precision,
               speedup double precision, overall double precision, hardware text, unit text,
               time_a timestamptz, time_b timestamptz, run_a text, run_b text, dirty_a boolean, dirty_b boolean)
LANGUAGE sql STABLE AS $$
    SELECT case_name, executor, x.value + y.value IS NOT NULL, x.value, y.value, speedup,
           exp(avg(ln(speedup)) OVER ()), hardware, unit, x.time, y.time, x.run, y.run, x.dirty, y.dirty
    FROM nightbench.latest s
    LEFT JOIN LATERAL (SELECT value, time, run, dirty FROM nightbench.history h WHERE h.series = s.series
                       AND in_baseline AND value > 0 AND time >= a AND time < a + 1 ORDER BY time DESC LIMIT 1) x ON true
    LEFT JOIN LATERAL (SELECT value, time, run, dirty FROM nightbench.history h WHERE h.series = s.series
                       AND in_baseline AND value > 0 AND time >= b AND time < b + 1 ORDER BY time DESC LIMIT 1) y ON true,
    nightbench.speedup_of(x.value, y.value, better) speedup
    WHERE metric = of_metric AND variant = 'default' AND coalesce(x.value, y.value) IS NOT NULL
$$;

-- The commit that starts so, and the runs that stand for it: its last three that count, as the very last may be a
-- rerun of one case. Most questions are about the last months, so those are searched before the years.
CREATE OR REPLACE FUNCTION commit_named(given text, OUT named text, OUT runs text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    since timestamptz;
    matching text[];
BEGIN
    FOREACH since IN ARRAY ARRAY[now() - interval '120 days', '-infinity'] LOOP
        SELECT array_agg(DISTINCT commit), (array_agg(run ORDER BY dirty, time DESC))[:3] INTO matching, runs
        FROM nightbench.commits WHERE in_baseline AND time > since AND starts_with(commit, lower(given));
        EXIT WHEN matching IS NOT NULL;
    END LOOP;
    named := nightbench.only_match('measured commit', given, matching, '{}');
END
$$;

CREATE OR REPLACE FUNCTION compare_commits(a text, b text, of_metric text DEFAULT 'throughput')
RETURNS TABLE (case_name text, executor text, shared boolean, value_a double precision, value_b double precision,
               speedup double precision, overall double precision, hardware text, unit text,
               time_a timestamptz, time_b timestamptz, run_a text, run_b text, dirty_a boolean, dirty_b boolean)
LANGUAGE sql STABLE AS $$
    SELECT compared.* FROM nightbench.commit_named(a) x, nightbench.commit_named(b) y,
                           nightbench.compare_sets_of_runs(x.runs, y.runs, of_metric, x.named, y.named) compared
$$;

CREATE OR REPLACE FUNCTION nearest_point(of_series integer, moment timestamptz)
RETURNS TABLE (value double precision, "time" timestamptz, run text, dirty boolean)
LANGUAGE sql STABLE AS $$
    SELECT * FROM (
        (SELECT value, time, run, dirty FROM nightbench.history
         WHERE series = of_series AND in_baseline AND value > 0 AND time <= moment ORDER BY time DESC LIMIT 1)
        UNION ALL
        (SELECT value, time, run, dirty FROM nightbench.history
         WHERE series = of_series AND in_baseline AND value > 0 AND time > moment ORDER BY time LIMIT 1)) either
    ORDER BY greatest(time - moment, moment - time) LIMIT 1
$$;

-- Software changes, so the two readings must be of one time: the last of the model that stopped first, and the other
-- model's nearest to it. Readings more than 30 days apart are listed, and not compared.
CREATE OR REPLACE FUNCTION compare_hardware(a text, b text, of_metric text DEFAULT 'throughput')
RETURNS TABLE (case_name text, shared boolean, value_a double precision, value_b double precision,
               speedup double precision, overall double precision, executor text, unit text,
               time_a timestamptz, time_b timestamptz, run_a text, run_b text, dirty_a boolean, dirty_b boolean)
LANGUAGE sql STABLE AS $$
    WITH newest AS MATERIALIZED (
        SELECT DISTINCT ON (letter, case_name, params, unit)
               letter, series, case_name, executor, params, unit, better, time
        FROM (VALUES ('a', nightbench.hardware_named(a)), ('b', nightbench.hardware_named(b))) side (letter, hardware)
        JOIN nightbench.latest USING (hardware)
        WHERE metric = of_metric AND variant = 'default'
        ORDER BY letter, case_name, params, unit, time DESC
    ), paired AS (
        SELECT case_name, unit, x.better, x.series AS series_a, y.series AS series_b, least(x.time, y.time) AS moment,
               x.series + y.series IS NOT NULL AS is_on_both,
               concat_ws(', ', x.executor, nullif(y.executor, x.executor)) AS executor
        FROM (SELECT * FROM newest WHERE letter = 'a') x
        FULL JOIN (SELECT * FROM newest WHERE letter = 'b') y USING (case_name, params, unit)
    ), once_each AS (  -- a case whose parameters have changed counts once, with the latest that both models ran
        SELECT *, rank() OVER (PARTITION BY case_name ORDER BY CASE WHEN is_on_both THEN moment END DESC NULLS LAST) AS age
        FROM paired)
    SELECT case_name, shared, x.value, y.value, speedup, exp(avg(ln(speedup)) OVER ()), executor, unit,
           x.time, y.time, x.run, y.run, x.dirty, y.dirty
    FROM once_each
    LEFT JOIN LATERAL nightbench.nearest_point(series_a, moment) x ON true
    LEFT JOIN LATERAL nightbench.nearest_point(series_b, moment) y ON true,
    LATERAL (SELECT greatest(x.time - y.time, y.time - x.time) <= interval '30 days' IS TRUE AS shared) _,
    LATERAL (SELECT CASE WHEN shared THEN nightbench.speedup_of(x.value, y.value, better) END AS speedup) __
    WHERE age = 1 AND coalesce(x.value, y.value) IS NOT NULL
$$;
