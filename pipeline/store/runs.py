"""Runs, and the outcome of each case that they planned."""

from datetime import datetime, timedelta

from pipeline.store.database import Database, Row, jsonb

Key = tuple[str, str, str]  # of an outcome within its run: case, executor and variant


def key_of(row: Row) -> Key:
    return row["case_name"], row["executor"], row["variant"]


def keyed(key: Key, **values: object) -> Row:
    return dict(zip(("case_name", "executor", "variant"), key, strict=True)) | values


def start(db: Database, run: str, kind: str, started_at: datetime, stale_after: float, planned: list[Row]) -> Row:
    """Starting a run twice keeps the first start."""
    with db.transaction():
        db.execute(
            "INSERT INTO run (id, kind, started_at, stale_after) VALUES (%(run)s, %(kind)s, %(time)s, %(stale)s)"
            " ON CONFLICT DO NOTHING",
            run=run,
            kind=kind,
            time=started_at,
            stale=timedelta(seconds=stale_after),
        )
        db.insert("outcome", [{"run": run} | row for row in planned])
    return db.rows("SELECT * FROM run WHERE id = %(run)s", run=run)[0]


def track(db: Database, runs: list[str] | None) -> None:
    """Note the latest of these runs, or of all, for each case that they planned."""
    db.execute(
        """
        INSERT INTO tracked (case_name, executor, variant, run)
        SELECT DISTINCT ON (1, 2, 3) case_name, executor, variant, run FROM outcome JOIN run ON run.id = outcome.run
        WHERE kind <> 'trial' AND (%(runs)s::text[] IS NULL OR run.id = ANY(%(runs)s))
        ORDER BY 1, 2, 3, started_at DESC
        ON CONFLICT (case_name, executor, variant) DO UPDATE SET run = excluded.run, dropped = false
        WHERE (SELECT started_at FROM run WHERE id = excluded.run) > (SELECT started_at FROM run WHERE id = tracked.run)
        """,
        runs=runs,
    )


def keep_tracking(db: Database, suite: str, wanted: list[Row]) -> None:
    """These are the cases and variants that the suite has now."""
    db.execute(
        """
        UPDATE tracked SET dropped = true WHERE suite = %(suite)s;
        UPDATE tracked SET dropped = tracked.variant <> ALL(wanted.variants), suite = %(suite)s
        FROM jsonb_to_recordset(%(wanted)s) wanted (case_name text, executor text, variants text[])
        WHERE (tracked.case_name, tracked.executor) = (wanted.case_name, wanted.executor)
        """,
        suite=suite,
        wanted=jsonb(wanted),
    )


def find(db: Database, run: str) -> Row | None:
    return db.row("SELECT * FROM run WHERE id = %(run)s", run=run)


def recent(db: Database) -> list[str]:
    return db.column("SELECT id FROM run ORDER BY started_at DESC LIMIT 1000")


def last_night(db: Database, before: datetime) -> Row | None:
    return db.row(
        "SELECT * FROM run WHERE kind = 'night' AND finished_at IS NOT NULL AND started_at < %(before)s"
        " ORDER BY started_at DESC LIMIT 1",
        before=before,
    )


def finish(db: Database, runs: list[str]) -> None:
    db.execute("UPDATE run SET finished_at = now() WHERE id = ANY(%(runs)s)", runs=runs)


def set_excluded(db: Database, run: str, who: str | None, why: str | None) -> None:
    """With nobody named, the run is taken back in."""
    db.execute(
        "UPDATE run SET excluded_at = CASE WHEN %(who)s IS NOT NULL THEN now() END, excluded_by = %(who)s,"
        " excluded_why = %(why)s WHERE id = %(run)s",
        run=run,
        who=who,
        why=why,
    )


def choose_attempts(db: Database, runs: list[str]) -> None:
    """The latest attempt stands for a case, with the latest good rerun that followed it. The others are kept."""
    same = "(r.run, r.case_name, r.executor, r.variant) = (o.run, o.case_name, o.executor, o.variant)"
    db.execute(
        f"""
        UPDATE outcome o SET (result, rerun) = (
            SELECT first.id, (
                SELECT r.id FROM result r
                WHERE {same} AND purpose = 'confirm' AND r.state = 'ok' AND checked AND rejected IS NULL
                  AND r.started_at >= first.started_at
                  AND (r.hardware, r.params, r.tuned) = (first.hardware, first.params, first.tuned)
                ORDER BY r.started_at DESC LIMIT 1)
            FROM (SELECT * FROM result r WHERE {same} AND purpose = 'measure' AND checked
                  ORDER BY r.started_at DESC, r.id LIMIT 1) first)
        WHERE run = ANY(%(runs)s)
          -- What a person has accepted stays as it was.
          AND NOT EXISTS (SELECT FROM acceptance JOIN point USING (series, time) WHERE point.result = o.result)
        """,
        runs=runs,
    )


def annotate(db: Database, run: str, columns: list[str], rows: list[Row]) -> None:
    """Set these columns of the outcomes that `rows` name by case, executor and variant."""
    db.execute(
        f"""
        UPDATE outcome o SET {", ".join(f"{column} = new.{column}" for column in columns)}
        FROM jsonb_populate_recordset(NULL::outcome, %(rows)s) new
        WHERE (o.run, o.case_name, o.executor, o.variant) = (%(run)s, new.case_name, new.executor, new.variant)
        """,
        run=run,
        rows=jsonb(rows),
    )


# Of the outcome `o`. Each step is a look-up by key, whatever the planner believes about a run that it has not seen.
_WORST_SERIES = """
    SELECT state.name AS state, coalesce(breach, CASE
        WHEN state.name = 'learning' THEN 'too few nights so far to see a small change'
        WHEN state.name = 'pass' THEN ''
        WHEN metric = 'outputs' THEN 'its outputs changed'
        ELSE metric || ' ' || to_char(100 * change, 'FMS999999999990.0') || '%%' END) AS reason
    FROM series, LATERAL (
        SELECT result, breach, state, change FROM point LEFT JOIN judgement USING (series, time)
        WHERE (point.series, point.time) = (series.id, (SELECT started_at FROM run WHERE id = o.run)) LIMIT 1) point
    JOIN (VALUES (1, 'regressed'), (2, 'inconclusive'), (3, 'improved'), (4, 'pass'), (5, 'learning'))
        AS state (rank, name) ON name = CASE WHEN breach IS NULL THEN point.state ELSE 'regressed' END
    WHERE (series.case_name, series.executor, point.result) = (o.case_name, o.executor, o.result)
      AND NOT (metric = 'outputs' AND state.name = 'pass')
    -- A case is learning for as long as its speed is, whatever its other metrics say.
    ORDER BY least(state.rank, 4), metric = 'throughput' DESC, state.rank, abs(change) DESC NULLS LAST LIMIT 1"""


def settle_outcomes(db: Database, runs: list[str] | None) -> None:
    """Give each case of these runs, or of all, the worst state among its series."""
    db.execute(
        f"""
        UPDATE outcome o SET (state, reason, fault) = (
            SELECT settled.state,
                   CASE WHEN ran_before THEN 'it has run here before, but now: ' ELSE '' END || settled.reason,
                   ran_before OR settled.state IN ('failed', 'invalid', 'contaminated', 'missing', 'inconclusive')
            FROM (
                SELECT CASE WHEN result.state <> 'ok' THEN result.state WHEN flaw IS NOT NULL THEN 'invalid'
                            ELSE coalesce(worst.state, 'inconclusive') END AS state,
                       CASE WHEN result.state <> 'ok' THEN result.reason WHEN flaw IS NOT NULL THEN flaw
                            WHEN worst.state IS NULL THEN 'another result of the same moment took its place'
                            WHEN worst.state <> 'inconclusive' THEN worst.reason
                            WHEN o.rerun IS NULL THEN worst.reason || ', and it could not be measured again'
                            ELSE worst.reason || ', and measuring again did not settle it' END AS reason,
                       result.state = 'unsupported' AND EXISTS (
                           SELECT FROM result earlier JOIN run ON run.id = earlier.run AND run.counts
                           WHERE (earlier.case_name, earlier.executor, earlier.state) = (o.case_name, o.executor, 'ok')
                             AND earlier.started_at < result.started_at) AS ran_before
                FROM result
                CROSS JOIN LATERAL coalesce(result.rejected, o.unchecked) AS flaw
                LEFT JOIN LATERAL ({_WORST_SERIES}) worst ON true
                WHERE result.id = o.result OFFSET 0) settled)
        WHERE o.result IS NOT NULL AND (%(runs)s::text[] IS NULL OR o.run = ANY(%(runs)s))
        """,
        runs=runs,
    )


def outcomes(db: Database, run: str, only_tuned_cases: bool = False) -> list[Row]:
    """With each case's readings. A rerun's stand in place of the first ones."""
    return db.rows(
        """
        SELECT o.*, result.params, result.hardware, result.document ->> 'bound' AS bound, measured.*
        FROM outcome o
        LEFT JOIN result ON result.id = o.result,
        LATERAL (
            SELECT coalesce(jsonb_object_agg(metric, value), '{}') AS metrics,
                   coalesce(jsonb_object_agg(metric, unit), '{}') AS units
            FROM (SELECT DISTINCT ON (metric) * FROM reading
                  WHERE reading.result IN (o.result, o.rerun) AND metric <> 'outputs'
                    AND result.state = 'ok' AND result.rejected IS NULL
                  ORDER BY metric, reading.result = o.result) latest) measured
        WHERE o.run = %(run)s
          AND (NOT %(tuned)s
               OR o.case_name IN (SELECT case_name FROM outcome WHERE run = %(run)s AND variant = 'tuned'))
        ORDER BY o.case_name, o.executor, o.variant
        """,
        tuned=only_tuned_cases,
        run=run,
    )


def save_validation(db: Database, run: str | None, suite: str, success: bool, result: object) -> None:
    db.insert("validation", [{"run": run, "suite": suite, "success": success, "result": result}])
