-- Several suites may share a store, and each goes stale by itself.
ALTER TABLE run ADD COLUMN suite text;  -- the file that it was planned from
UPDATE run SET suite = (
    SELECT tracked.suite FROM outcome JOIN tracked USING (case_name, executor, variant)
    WHERE outcome.run = run.id AND tracked.suite IS NOT NULL LIMIT 1)
WHERE kind <> 'import';

-- The name and settings that an imported series had in its file, so that no other configuration joins it.
ALTER TABLE series ADD COLUMN imported_as jsonb;

-- Upgrades that need Python. Each is done, and its row deleted, when nightbench next opens the store.
CREATE TABLE pending_upgrade (name text PRIMARY KEY);
INSERT INTO pending_upgrade SELECT 'mask secrets' WHERE EXISTS (SELECT FROM run UNION ALL SELECT FROM tuning);

-- What ran -------------------------------------------------------------------------------------------------

ALTER TABLE result
    ADD COLUMN commit         text,
    ADD COLUMN dirty          boolean,
    ADD COLUMN steps_in_a_row integer,
    ADD COLUMN observation    jsonb;  -- the little of its document that baselines follow from
CREATE INDEX ON result (commit) WHERE commit IS NOT NULL;

-- The first release stored the text of each module. A night turns that into a snapshot, and keeps only these hashes.
ALTER TABLE software
    ADD COLUMN file_hashes jsonb,
    ADD COLUMN has_text    boolean
        GENERATED ALWAYS AS (jsonb_path_exists(document, '$.sources.* ? (!(@ starts with "sha256:"))')) STORED;
CREATE INDEX ON software (id) WHERE has_text;
UPDATE tuning SET document = jsonb_set(document, '{software,sources}', '{}') WHERE document #> '{software,sources}' <> '{}';

-- Baselines ------------------------------------------------------------------------------------------------

ALTER TABLE outcome
    ADD COLUMN owner       text,
    ADD COLUMN tags        text[] NOT NULL DEFAULT '{}',
    ADD COLUMN notify      text[] NOT NULL DEFAULT '{}',  -- only the services: their URLs hold secrets
    ADD COLUMN min_changes jsonb NOT NULL DEFAULT '{}',   -- by metric, in place of `min_change`
    ADD COLUMN held_to     jsonb,  -- the baseline that it was planned against, on each hardware
    ADD COLUMN given_up    jsonb,  -- who accepted that the metrics which it lacked are gone, and why
    -- Derived, with its state.
    ADD COLUMN evidence    text,   -- paired or history
    ADD COLUMN loss        double precision,
    ADD COLUMN ratio       double precision,
    ADD COLUMN ratio_low   double precision,
    ADD COLUMN ratio_high  double precision;

ALTER TABLE judgement
    ADD COLUMN paired     boolean NOT NULL DEFAULT false,  -- turns with the baseline decided, and not history
    ADD COLUMN ratio      double precision,  -- to the baseline; above 1 is a loss
    ADD COLUMN ratio_low  double precision,
    ADD COLUMN ratio_high double precision,
    ADD COLUMN slow_host  double precision;  -- the host's loop over its usual time, where that accounts for a loss

-- Derived from the results and acceptances: each case's baseline, and what is known against it.
CREATE TABLE standing (
    case_name text NOT NULL,
    executor  text NOT NULL,
    hardware  text NOT NULL,
    tuned     jsonb NOT NULL,
    document  jsonb NOT NULL
) WITH (fillfactor = 45);  -- every row is rewritten each night
CREATE UNIQUE INDEX ON standing (case_name, executor, hardware, md5(tuned::text));

-- A case took the place of one that left the suite at the same time.
CREATE TABLE succession (
    case_name     text NOT NULL,
    executor      text NOT NULL,
    old_case_name text NOT NULL,
    old_executor  text NOT NULL,
    suite         text NOT NULL,
    PRIMARY KEY (case_name, executor)
);

-- Incidents and messages -----------------------------------------------------------------------------------

ALTER TABLE incident DROP CONSTRAINT incident_state_check,
    ADD CHECK (state IN ('open', 'acknowledged', 'accepted', 'recovered', 'withdrawn', 'ended'));
ALTER TABLE incident_series
    ADD COLUMN ended_why text,
    ADD COLUMN paired    boolean NOT NULL DEFAULT false;  -- turns with the baseline proved its loss

ALTER TABLE acceptance ADD COLUMN paired boolean NOT NULL DEFAULT false;  -- it moves the baseline too

ALTER TABLE message
    ADD COLUMN page  text NOT NULL DEFAULT '',     -- the one that it links to
    ADD COLUMN cases jsonb NOT NULL DEFAULT '[]';  -- whose own targets are told too

-- Derived: a spell in which an executor's host was slow.
CREATE TABLE host_notice (
    executor text NOT NULL,
    hardware text NOT NULL,
    run      text NOT NULL REFERENCES run,  -- the first of the spell
    time     timestamptz NOT NULL,
    ended_at timestamptz,
    slowdown double precision NOT NULL,
    summary  text NOT NULL,
    PRIMARY KEY (executor, hardware, time)
);
CREATE INDEX ON judgement (time) WHERE slow_host IS NOT NULL;

-- An A/B that was started from a form.
CREATE TABLE comparison (
    id         text PRIMARY KEY,
    started_at timestamptz NOT NULL,
    started_by text,
    case_name  text NOT NULL,
    executor   text NOT NULL,
    side_a     text[] NOT NULL,
    side_b     text[] NOT NULL,
    document   jsonb  -- null until it has ended
);
CREATE INDEX ON comparison (started_at);
