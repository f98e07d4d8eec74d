-- Runs and their verdicts. docs/sql.md describes every view; a column may be added, and never changed or removed.

CREATE OR REPLACE VIEW runs AS
SELECT id AS run, kind, started_at, finished_at, counts AS in_baseline, excluded_by, excluded_why, suite FROM run;

CREATE OR REPLACE VIEW verdicts AS
SELECT o.run, run.started_at AS time, o.case_name, o.executor, o.variant, o.tuned,
       CASE WHEN run.finished_at IS NULL THEN 'unfinished' ELSE o.state END AS state,
       CASE WHEN run.finished_at IS NULL THEN 'its run is still going, or was interrupted' ELSE o.reason END AS reason,
       o.fault OR run.finished_at IS NULL AS no_answer, o.muted, o.speedup_over, result.hardware,
       (SELECT value FROM reading WHERE (reading.result, metric) = (valid.id, 'throughput')) AS throughput,
       (SELECT value FROM reading WHERE (reading.result, metric) = (valid.id, 'step_time')) AS step_time,
       o.result, o.owner, o.tags, o.notify, result.commit, result.dirty, result.steps_in_a_row,
       o.evidence, o.loss, o.ratio, o.ratio_low, o.ratio_high
FROM outcome o
JOIN run ON run.id = o.run
LEFT JOIN result ON result.id = o.result
LEFT JOIN result valid ON valid.id = coalesce(o.rerun, o.result) AND valid.state = 'ok' AND valid.rejected IS NULL;

CREATE OR REPLACE VIEW last_night AS
SELECT v.run, v.time, v.case_name, v.executor, v.variant, v.tuned,
       CASE WHEN stale THEN 'stale' ELSE v.state END AS state,
       CASE WHEN stale THEN 'no night has measured it since ' || to_char(v.time, 'YYYY-MM-DD') ELSE v.reason END AS reason,
       stale OR v.no_answer AS no_answer, v.muted, v.hardware, v.throughput, v.step_time, stale_at,
       v.owner, v.tags, v.notify, v.commit, v.dirty, v.steps_in_a_row, v.evidence, v.loss, v.ratio, v.ratio_low,
       v.ratio_high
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

CREATE OR REPLACE VIEW baselines AS
SELECT standing.case_name, standing.executor, standing.hardware,
       CASE WHEN standing.tuned = '{}' THEN 'default' ELSE 'tuned' END AS variant, standing.tuned,
       result.id AS result, result.run, result.started_at AS time, result.commit, result.dirty
FROM standing JOIN result ON result.id = standing.document #>> '{baseline,result}'
WHERE (standing.case_name, standing.executor, 'default') NOT IN (SELECT case_name, executor, variant FROM tracked WHERE dropped);

CREATE OR REPLACE VIEW host_notices AS
SELECT executor, hardware, run, time, ended_at, summary, slowdown FROM host_notice;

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

-- The hash of each module whose text, or its digest, a result of the first release holds.
CREATE OR REPLACE FUNCTION file_hashes(sources jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_object_agg(name, left(CASE WHEN starts_with(content, 'sha256:') THEN substr(content, 8)
                                            ELSE encode(sha256(convert_to(content, 'UTF8')), 'hex') END, 10))
    FROM jsonb_each_text(sources) source (name, content)
$$;

-- A record of software as tables of names and versions. A kind that the record does not know of is left out.
CREATE OR REPLACE FUNCTION software_parts(document jsonb, file_hashes jsonb) RETURNS TABLE (kind text, part jsonb)
LANGUAGE sql IMMUTABLE AS $$
    SELECT * FROM (VALUES
        ('package', document -> 'packages'),
        ('variable', document -> 'variables'),
        ('revision', jsonb_build_object('revision', document -> 'revision')),
        ('python', jsonb_build_object('python', document -> 'python')),
        ('image', jsonb_build_object('image', coalesce(document ->> 'image', ''))),
        ('case', nullif(document -> 'definition', 'null') - '{uses_files,outside_hash}'::text[]),
        ('file', coalesce(file_hashes, nightbench.file_hashes(document -> 'sources'))),
        ('commit', CASE WHEN document #>> '{files,converted}' = 'false' THEN jsonb_build_object(
            'commit', document #> '{files,commit}',
            'uncommitted files', CASE WHEN document #>> '{files,dirty}' = 'true' OR document #>> '{files,commit}' = ''
                                      THEN left(document #>> '{files,tree}', 10) END) END)
    ) parts (kind, part) WHERE part IS NOT NULL
$$;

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
    SELECT kind, key, old, new
    FROM software a, software b, LATERAL (
        SELECT kind, x.part, y.part
        FROM software_parts(a.document, a.file_hashes) x JOIN software_parts(b.document, b.file_hashes) y USING (kind)
    ) part (kind, olds, news),
    LATERAL (SELECT * FROM jsonb_each_text(olds) o (key, old) FULL JOIN jsonb_each_text(news) n (key, new) USING (key)) pair
    WHERE earlier.software <> result.software AND (a.id, b.id) = (earlier.software, result.software)
      AND old IS DISTINCT FROM new) change
WHERE (result.variant, result.purpose, result.state) = ('default', 'measure', 'ok');
