-- Several suites may share a store, and each goes stale by itself.
ALTER TABLE run ADD COLUMN suite text;  -- the file that it was planned from
UPDATE run SET suite = (
    SELECT tracked.suite FROM outcome JOIN tracked USING (case_name, executor, variant)
    WHERE outcome.run = run.id AND tracked.suite IS NOT NULL LIMIT 1)
WHERE kind <> 'import';

-- The name and settings that an imported series had in its file, so that no other configuration joins it.
ALTER TABLE series ADD COLUMN imported_as jsonb;

-- An export holds a digest in place of each source file's text. See pipeline/store/sources.py.
ALTER TABLE software ADD COLUMN lacks_text boolean
    GENERATED ALWAYS AS (jsonb_path_exists(document, '$.sources.* ? (@ starts with "sha256:")')) STORED;
CREATE INDEX ON software (id) WHERE lacks_text;

-- Upgrades that need Python. Each is done, and its row deleted, when nightbench next opens the store.
CREATE TABLE pending_upgrade (name text PRIMARY KEY);
INSERT INTO pending_upgrade SELECT 'mask secrets' WHERE EXISTS (SELECT FROM run UNION ALL SELECT FROM tuning);
