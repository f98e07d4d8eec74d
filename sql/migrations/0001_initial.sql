-- Tables are singular and private. The views in sql/views are plural, and are what people query.

-- Facts: what was planned and what arrived ---------------------------------------------------------------

CREATE TABLE run (
    id           text PRIMARY KEY,
    number       integer GENERATED ALWAYS AS IDENTITY UNIQUE,
    kind         text NOT NULL CHECK (kind IN ('night', 'trial', 'import')),
    started_at   timestamptz NOT NULL,
    finished_at  timestamptz,
    stale_after  interval,  -- how long its verdicts stay current
    excluded_at  timestamptz,
    excluded_by  text,
    excluded_why text,
    -- Whether its points belong to the baselines.
    counts       boolean GENERATED ALWAYS AS (kind <> 'trial' AND finished_at IS NOT NULL AND excluded_at IS NULL) STORED
);
CREATE INDEX ON run (started_at);

-- Shared by the many results that ran the same software; the id is a hash of the document.
CREATE TABLE software (
    id       text PRIMARY KEY,
    document jsonb NOT NULL
);

CREATE TABLE result (
    id          text PRIMARY KEY,
    run         text NOT NULL REFERENCES run,
    case_name   text NOT NULL,
    executor    text NOT NULL,
    variant     text NOT NULL,
    params      jsonb NOT NULL,
    tuned       jsonb NOT NULL,
    hardware    text NOT NULL,
    purpose     text NOT NULL,
    started_at  timestamptz NOT NULL,
    gpu_seconds double precision NOT NULL,
    state       text NOT NULL,
    reason      text NOT NULL,
    software    text NOT NULL REFERENCES software,
    outputs     double precision[] NOT NULL,  -- the fingerprint; empty where there is none
    tolerance   double precision NOT NULL,
    document    jsonb NOT NULL,               -- the whole result document, less its software
    driver      text GENERATED ALWAYS AS (document -> 'hardware' ->> 'driver') STORED,
    checked     boolean NOT NULL DEFAULT false,
    rejected    text                          -- why the quality suite refused it
);
CREATE INDEX ON result (run, case_name, executor, variant) INCLUDE (purpose, gpu_seconds);
CREATE INDEX ON result (case_name, executor, started_at);
CREATE INDEX ON result (id) WHERE NOT checked;

-- One metric of one result, summed up over its launches.
CREATE TABLE reading (
    result   text NOT NULL REFERENCES result,
    metric   text NOT NULL,
    unit     text NOT NULL,
    better   text,
    floor    double precision NOT NULL,
    value    double precision,
    spread   double precision,
    lowest   double precision,
    highest  double precision,
    launches integer NOT NULL,
    PRIMARY KEY (result, metric)
);

-- One planned case of one run. It is `missing` until a result says otherwise.
CREATE TABLE outcome (
    run          text NOT NULL REFERENCES run,
    case_name    text NOT NULL,
    executor     text NOT NULL,
    variant      text NOT NULL,
    tuned        jsonb NOT NULL DEFAULT '{}',
    min_change   double precision,
    limits       jsonb NOT NULL DEFAULT '{}',
    speedup_over text,
    muted        text,                    -- why
    result       text REFERENCES result,  -- the latest attempt
    rerun        text REFERENCES result,  -- the second measurement of a suspect
    unchecked    text,                    -- why one of the user's expectations could not be checked
    explanation  jsonb,
    control      double precision[],  -- tonight's step time over the last good software's: ratio, low, high
    spent        double precision NOT NULL DEFAULT 0,  -- GPU seconds of A/B runs and bisection
    state        text NOT NULL DEFAULT 'missing',
    reason       text NOT NULL DEFAULT 'no result arrived',
    fault        boolean NOT NULL DEFAULT true,  -- the state leaves the morning's questions unanswered
    PRIMARY KEY (run, case_name, executor, variant)
);
CREATE INDEX ON outcome (case_name, executor, variant);
CREATE INDEX ON outcome (run) WHERE explanation IS NOT NULL OR spent > 0;

-- Derived: the run that last planned each case, so that last night is found without reading the years before it.
CREATE TABLE tracked (
    case_name text NOT NULL,
    executor  text NOT NULL,
    variant   text NOT NULL,
    run       text NOT NULL REFERENCES run,
    suite     text,  -- the file that it came from; several may share a store
    dropped   boolean NOT NULL DEFAULT false,  -- that file no longer has it, so its silence is not staleness
    PRIMARY KEY (case_name, executor, variant)
);

-- History --------------------------------------------------------------------------------------------------

CREATE TABLE series (
    id         integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    case_name  text NOT NULL,
    executor   text NOT NULL,
    hardware   text NOT NULL,
    metric     text NOT NULL,  -- 'outputs' is the fingerprint
    unit       text NOT NULL,
    params     jsonb NOT NULL DEFAULT '{}',
    tuned      jsonb NOT NULL DEFAULT '{}',
    variant    text GENERATED ALWAYS AS (CASE WHEN tuned = '{}' THEN 'default' ELSE 'tuned' END) STORED,
    better     text,
    floor      double precision NOT NULL DEFAULT 0,
    -- Derived: where the series stands after its latest point.
    latest_at      timestamptz,
    regressed      boolean NOT NULL DEFAULT false,
    memory         bytea,
    memory_version integer
) WITH (fillfactor = 45);  -- every row is rewritten each night
CREATE UNIQUE INDEX ON series (case_name, executor, hardware, metric, unit, md5(params::text), md5(tuned::text));

-- One series on one night. There are no foreign keys here: checking them would double the time of an import.
CREATE TABLE point (
    series      integer NOT NULL,
    time        timestamptz NOT NULL,
    run         text NOT NULL,
    result      text,
    value       double precision NOT NULL,
    spread      double precision,
    launches    integer NOT NULL DEFAULT 1,
    first_value double precision,  -- set where `value` is the rerun of a suspect
    min_change  double precision,
    host_loop   double precision,
    device_time double precision,
    control     double precision[],
    breach      text,                -- the user's expectation that it failed
    held        boolean NOT NULL DEFAULT false,  -- a suspect that could not be measured again joins no baseline
    PRIMARY KEY (series, time)
);
CREATE INDEX ON point (run);

-- Derived from the points and acceptances, and written again whenever the past changes.
CREATE TABLE judgement (
    series     integer NOT NULL,
    time       timestamptz NOT NULL,
    statistic  double precision,
    bound      double precision,
    reference  double precision,
    low        double precision,
    high       double precision,
    change     double precision,
    detectable double precision,
    onset      integer,  -- how many points ago the change began
    event      text,  -- opened, worsened, recovered or improved
    state      text,  -- pass, improved, learning, regressed or inconclusive
    PRIMARY KEY (series, time)
);

CREATE TABLE validation (
    id      integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run     text REFERENCES run,
    suite   text NOT NULL,
    time    timestamptz NOT NULL DEFAULT now(),
    success boolean NOT NULL,
    result  jsonb NOT NULL
);

-- What was done about it -----------------------------------------------------------------------------------

CREATE TABLE incident (
    id          integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    state       text NOT NULL DEFAULT 'open' CHECK (state IN ('open', 'acknowledged', 'accepted', 'recovered')),
    opened_at   timestamptz NOT NULL,
    cause       text NOT NULL,  -- equal for cases that saw the same change
    summary     text NOT NULL DEFAULT '',
    size        double precision,  -- its largest loss, as a positive share
    explanation jsonb,
    changed_at  timestamptz,  -- the latest change of state, with who made it and why
    changed_by  text,
    changed_why text
);

CREATE TABLE incident_series (
    incident      integer NOT NULL REFERENCES incident,
    series        integer NOT NULL REFERENCES series,
    onset_at      timestamptz NOT NULL,
    last_good_run text,
    first_bad_run text NOT NULL,
    good_result   text REFERENCES result,
    change        double precision,  -- signed, of the value, at the latest regressed point
    breach        text,
    ended_at      timestamptz,
    PRIMARY KEY (incident, series)
);
CREATE INDEX ON incident_series (series) WHERE ended_at IS NULL;

-- A person made the level at `time` the reference. Nothing else ever lowers one.
CREATE TABLE acceptance (
    series      integer NOT NULL REFERENCES series,
    time        timestamptz NOT NULL,
    accepted_by text NOT NULL,
    why         text NOT NULL,
    PRIMARY KEY (series, time)
);

CREATE TABLE tuning (
    id          text PRIMARY KEY,
    run         text REFERENCES run,
    incident    integer REFERENCES incident,
    case_name   text NOT NULL,
    executor    text NOT NULL,
    budget      double precision,  -- its share of the night's tuning budget, in seconds
    started_at  timestamptz NOT NULL DEFAULT now(),
    document    jsonb,           -- null until the search has ended
    promoted_at timestamptz,
    retired_at  timestamptz,
    retired_why text
);
CREATE INDEX ON tuning (case_name, executor);

CREATE TABLE message (
    key        text PRIMARY KEY,  -- names the event, so that a retried task cannot tell it twice
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind       text NOT NULL,
    title      text NOT NULL,
    body       text NOT NULL,
    addressed  boolean NOT NULL DEFAULT false
);

CREATE TABLE delivery (
    message text NOT NULL REFERENCES message,
    target  text NOT NULL,  -- a hash: the URL holds a secret
    sent_at timestamptz,
    PRIMARY KEY (message, target)
);
