-- Runs and their verdicts. docs/sql.md describes every view; a column may be added, and never changed or removed.

CREATE OR REPLACE VIEW runs AS
SELECT id AS run, kind, started_at, finished_at, counts AS in_baseline, excluded_by, excluded_why FROM run;

CREATE OR REPLACE VIEW verdicts AS
SELECT o.run, run.started_at AS time, o.case_name, o.executor, o.variant, o.tuned,
       CASE WHEN run.finished_at IS NULL THEN 'unfinished' ELSE o.state END AS state,
       CASE WHEN run.finished_at IS NULL THEN 'its run is still going, or was interrupted' ELSE o.reason END AS reason,
       o.fault OR run.finished_at IS NULL AS no_answer, o.muted, o.speedup_over, result.hardware,
       (SELECT value FROM reading WHERE (reading.result, metric) = (valid.id, 'throughput')) AS throughput,
       (SELECT value FROM reading WHERE (reading.result, metric) = (valid.id, 'step_time')) AS step_time,
       o.result
FROM outcome o
JOIN run ON run.id = o.run
LEFT JOIN result ON result.id = o.result
LEFT JOIN result valid ON valid.id = coalesce(o.rerun, o.result) AND valid.state = 'ok' AND valid.rejected IS NULL;

CREATE OR REPLACE VIEW last_night AS
SELECT v.run, v.time, v.case_name, v.executor, v.variant, v.tuned,
       CASE WHEN stale THEN 'stale' ELSE v.state END AS state,
       CASE WHEN stale THEN 'no night has measured it since ' || to_char(v.time, 'YYYY-MM-DD') ELSE v.reason END AS reason,
       stale OR v.no_answer AS no_answer, v.muted, v.hardware, v.throughput, v.step_time, stale_at
FROM tracked
JOIN run ON run.id = tracked.run,
LATERAL (SELECT run.started_at + run.stale_after AS stale_at) limits,
LATERAL (SELECT coalesce(stale_at < now(), false) AS stale) freshness,
LATERAL (SELECT * FROM verdicts
         WHERE (run, case_name, executor, variant) = (tracked.run, tracked.case_name, tracked.executor, tracked.variant)) v
WHERE NOT dropped;

CREATE OR REPLACE VIEW stale_cases AS
SELECT case_name, executor, variant, run AS last_run, time AS last_run_at, now() - time AS age
FROM last_night WHERE state = 'stale';

CREATE OR REPLACE VIEW speedups AS
SELECT fast.run, fast.time, fast.case_name, fast.executor,
       CASE fast.variant WHEN 'tuned' THEN 'tuning' ELSE 'declared' END AS kind,
       base.case_name AS over_case, fast.throughput / base.throughput AS speedup
FROM verdicts fast
JOIN verdicts base ON (base.run, base.executor, base.variant) = (fast.run, fast.executor, 'default')
 AND base.case_name = CASE fast.variant WHEN 'tuned' THEN fast.case_name ELSE fast.speedup_over END
WHERE fast.variant = 'tuned' OR fast.speedup_over IS NOT NULL;

CREATE OR REPLACE VIEW gpu_hours AS
SELECT run.id AS run, run.started_at AS time, executor, stage, seconds / 3600 AS hours
FROM run, LATERAL (
    SELECT executor, purpose AS stage, sum(gpu_seconds) AS seconds FROM result WHERE result.run = run.id GROUP BY 1, 2
    UNION ALL
    SELECT executor, 'explain', sum(spent) FROM outcome WHERE outcome.run = run.id AND spent > 0 GROUP BY 1) used
UNION ALL
SELECT run, started_at, executor, 'tune', (document -> 'gpu_seconds')::double precision / 3600
FROM tuning WHERE document IS NOT NULL;

CREATE OR REPLACE VIEW launches AS
SELECT result.id AS result, run, case_name, executor, variant, purpose, number::integer AS launch,
       (launch -> 'warmup')::integer AS warmup_steps, launch -> 'samples' AS step_seconds, launch -> 'metrics' AS metrics
FROM result, jsonb_array_elements(document -> 'launches') WITH ORDINALITY AS _ (launch, number);

CREATE OR REPLACE VIEW kernels AS
SELECT run, case_name, executor, variant, purpose, kernel.*
FROM result, jsonb_to_recordset(nullif(document -> 'profile', 'null') -> 'rows')
    AS kernel (kind text, name text, operator text, calls double precision, ms double precision);

CREATE OR REPLACE VIEW environment_changes AS
SELECT result.run, run.started_at AS time, result.case_name, result.executor, change.*
FROM result
JOIN run ON run.id = result.run,
LATERAL (
    SELECT software, driver FROM result earlier
    WHERE (earlier.case_name, earlier.executor) = (result.case_name, result.executor)
      AND earlier.started_at < result.started_at AND (variant, purpose, state) = ('default', 'measure', 'ok')
    ORDER BY earlier.started_at DESC LIMIT 1) earlier,
LATERAL (
    SELECT 'driver' AS kind, 'driver' AS name, earlier.driver AS before, result.driver AS after
    WHERE earlier.driver <> result.driver
    UNION ALL
    SELECT kind, key,
           CASE kind WHEN 'file' THEN left(md5(old), 8) ELSE old END, CASE kind WHEN 'file' THEN left(md5(new), 8) ELSE new END
    FROM software a, software b, LATERAL (VALUES
        ('package', a.document -> 'packages', b.document -> 'packages'),
        ('variable', a.document -> 'variables', b.document -> 'variables'),
        ('file', a.document -> 'sources', b.document -> 'sources'),
        ('revision', jsonb_build_object('revision', a.document -> 'revision'), jsonb_build_object('revision', b.document -> 'revision')),
        ('python', jsonb_build_object('python', a.document -> 'python'), jsonb_build_object('python', b.document -> 'python'))
    ) part (kind, olds, news),
    LATERAL (SELECT * FROM jsonb_each_text(olds) o (key, old) FULL JOIN jsonb_each_text(news) n (key, new) USING (key)) pair
    WHERE earlier.software <> result.software AND (a.id, b.id) = (earlier.software, result.software)
      AND old IS DISTINCT FROM new) change
WHERE (result.variant, result.purpose, result.state) = ('default', 'measure', 'ok');
