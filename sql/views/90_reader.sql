-- The read-only role sees the documented views and nothing else.
DO $$
DECLARE
    name text;
BEGIN
    BEGIN
        IF to_regrole('nightbench_reader') IS NULL THEN
            CREATE ROLE nightbench_reader;
            GRANT nightbench_reader TO CURRENT_USER;
        END IF;
    EXCEPTION
        WHEN insufficient_privilege THEN RETURN;  -- an administrator adds it: see `nightbench database schema`
        WHEN duplicate_object OR unique_violation THEN NULL;  -- roles are shared by all databases of a server
    END;
    GRANT USAGE ON SCHEMA nightbench TO nightbench_reader;
    FOR name IN SELECT viewname FROM pg_views WHERE schemaname = 'nightbench' AND viewname NOT LIKE 'gate\_%' LOOP
        EXECUTE format('GRANT SELECT ON nightbench.%I TO nightbench_reader', name);
    END LOOP;
END
$$;
