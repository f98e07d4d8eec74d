-- Incidents, their causes, and tunings.

CREATE OR REPLACE VIEW incidents AS
SELECT id AS incident, state, state IN ('open', 'acknowledged') AS unresolved, summary, size, opened_at,
       cases, metrics, onset_at, last_good_run, first_bad_run,
       changed_at, changed_by, changed_why,
       explanation ->> 'conclusion' AS conclusion, explanation ->> 'reason' AS reason,
       explanation ->> 'reproduce' AS reproduce, explanation, hardware, executors, owners, tags
FROM incident, LATERAL (
    SELECT array_agg(DISTINCT case_name) AS cases, array_agg(DISTINCT metric) AS metrics, min(onset_at) AS onset_at,
           (array_agg(last_good_run ORDER BY onset_at))[1] AS last_good_run,
           (array_agg(first_bad_run ORDER BY onset_at))[1] AS first_bad_run,
           array_agg(DISTINCT hardware) AS hardware, array_agg(DISTINCT executor) AS executors
    FROM incident_series JOIN series ON series.id = incident_series.series
    WHERE incident_series.incident = incident.id AND (ended_at IS NULL OR state NOT IN ('open', 'acknowledged'))) held,
LATERAL (
    SELECT coalesce(array_agg(DISTINCT owner) FILTER (WHERE owner IS NOT NULL), '{}') AS owners,
           coalesce(array_agg(DISTINCT tag) FILTER (WHERE tag IS NOT NULL), '{}') AS tags
    FROM tracked JOIN outcome USING (run, case_name, executor, variant) LEFT JOIN unnest(outcome.tags) tag ON true
    WHERE case_name = ANY(cases) AND executor = ANY(executors)) labels;

CREATE OR REPLACE VIEW incident_metrics AS
SELECT incident, series, case_name, executor, variant, metric, change, breach, onset_at, last_good_run, first_bad_run,
       ended_at, hardware, loss(change, better) AS loss, ended_why,
       CASE WHEN paired THEN 'paired' ELSE 'history' END AS evidence
FROM incident_series JOIN series ON series.id = incident_series.series;

CREATE OR REPLACE VIEW kernel_changes AS
SELECT id AS incident, cause.*
FROM incident, jsonb_to_recordset(nullif(explanation -> 'kernels', 'null') -> 'causes')
    AS cause (name text, kind text, change text, delta_ms double precision, before_ms double precision,
              after_ms double precision, kernel_before text, kernel_after text);

CREATE OR REPLACE VIEW tunings AS
SELECT id AS tuning, run, incident, case_name, executor, started_at AS time,
       CASE WHEN document IS NULL THEN 'waiting' WHEN retired_at IS NOT NULL THEN 'retired'
            WHEN promoted_at IS NOT NULL THEN 'promoted' ELSE 'no winner' END AS state,
       retired_why, found.*, jsonb_array_length(document -> 'trials') AS trials,
       nullif(document ->> 'adoption', '') AS adoption, document #>> '{hardware,model}' AS hardware,
       document -> 'tuned' AS tuned
FROM tuning, jsonb_to_record(coalesce(document, '{}'))
    AS found (reason text, best jsonb, gain double precision, verified boolean, recovery text,
              gpu_seconds double precision, default_step_time double precision, best_step_time double precision);

CREATE OR REPLACE VIEW tuning_trials AS
SELECT id AS tuning, case_name, number::integer AS trial, tried.*,
       promoted_at IS NOT NULL AND tried.params = document -> 'best' AS winner
FROM tuning, jsonb_array_elements(document -> 'trials') WITH ORDINALITY AS _ (trial, number),
     jsonb_to_record(trial) AS tried (params jsonb, state text, reason text, step_time double precision,
                                      throughput double precision, peak_memory double precision,
                                      gpu_seconds double precision);
