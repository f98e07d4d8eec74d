-- What the series and cases had kept just before the last night, so that excluding it need not replay the history.
-- It has one row at most. Deleting that costs only time, so a migration that changes a state or a standing should.
CREATE TABLE checkpoint (
    run       text PRIMARY KEY REFERENCES run ON DELETE CASCADE,
    series    integer[] NOT NULL,
    states    bytea[] NOT NULL,  -- the `memory` of each of those series
    standings jsonb NOT NULL     -- the rows of `standing`
);
ALTER TABLE checkpoint ALTER COLUMN states SET STORAGE EXTERNAL;  -- Noise does not compress.
