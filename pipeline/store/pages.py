"""What the pages show. They read only the documented views."""

from pipeline.store.database import Database, Row

MOST_POINTS = 400  # of one series on a page
_ATTENTION = (
    "no_answer AND muted IS NULL DESC, state = 'regressed' DESC, state = 'unsupported', case_name, executor, variant"
)
_LEADING = "metric = 'throughput' DESC, metric = 'step_time' DESC, better IS NULL, metric"


def tally(db: Database) -> list[Row]:
    return db.rows(
        """
        SELECT state, count(*) AS cases, count(*) FILTER (WHERE no_answer AND muted IS NULL) AS unanswered,
               max(time) AS time, (array_agg(run ORDER BY time DESC))[1] AS run, min(stale_at) AS stale_at
        FROM last_night GROUP BY state ORDER BY cases DESC
        """
    )


def cases(db: Database, search: str = "", state: str = "", limit: int | None = None) -> list[Row]:
    """Those that need attention first, then the ones known only from imported history; each with its trend."""
    return db.rows(
        f"""
        WITH shown AS (
            SELECT * FROM (
                SELECT case_name, executor, variant, state, reason, no_answer, muted FROM last_night
                UNION ALL
                SELECT case_name, executor, variant, CASE WHEN bool_or(regressed) THEN 'regressed' ELSE 'history' END,
                       'until ' || to_char(max(time), 'YYYY-MM-DD'), false, NULL
                FROM latest
                WHERE variant = 'default' AND (case_name, executor) NOT IN (SELECT case_name, executor FROM last_night)
                GROUP BY 1, 2, 3) known
            WHERE strpos(lower(case_name || ' ' || executor), lower(%(search)s)) > 0 AND %(state)s IN ('', state)
            ORDER BY state = 'history', {_ATTENTION} LIMIT %(limit)s)
        SELECT shown.*, lead.metric, lead.unit, lead.value, lead.change, ARRAY(
            SELECT value FROM history WHERE series = lead.series AND in_baseline ORDER BY time DESC LIMIT 30) AS trend
        FROM shown LEFT JOIN LATERAL (
            SELECT series, metric, unit, value, change FROM latest
            WHERE (case_name, executor, variant) = (shown.case_name, shown.executor, shown.variant)
            ORDER BY time DESC, {_LEADING} LIMIT 1) lead ON true
        ORDER BY state = 'history', {_ATTENTION}
        """,
        search=search,
        state=state,
        limit=limit,
    )


def names(db: Database, kind: str, digest: str = "", limit: int | None = None) -> list[str]:
    """The names of the cases, runs or tunings, or the one whose MD5 starts with `digest`."""
    source = {
        "case": "SELECT case_name AS name FROM last_night UNION SELECT case_name FROM latest",
        "run": "SELECT run AS name FROM runs ORDER BY started_at DESC",
        "tuning": "SELECT tuning AS name FROM tunings",
        "incident": "SELECT incident::text AS name FROM incidents",
    }[kind]
    query = f"SELECT name FROM ({source}) named WHERE starts_with(md5(name), %(digest)s) LIMIT %(limit)s"
    return db.column(query, digest=digest, limit=limit)


def incidents(db: Database, case: str | None = None) -> list[Row]:
    """All the unresolved ones by size, then the latest ten of the others."""
    about = "(%(case)s IS NULL OR incident IN (SELECT incident FROM incident_metrics WHERE case_name = %(case)s))"
    listed = f"SELECT incident, state, unresolved, summary, size, opened_at FROM incidents WHERE {about}"
    return db.rows(
        f"({listed} AND unresolved ORDER BY size DESC NULLS LAST) UNION ALL"
        f" ({listed} AND NOT unresolved ORDER BY opened_at DESC LIMIT 10)",
        case=case,
    )


def incident(db: Database, number: int) -> Row:
    return db.rows("SELECT * FROM incidents WHERE incident = %(number)s", number=number)[0]


def incident_metrics(db: Database, number: int) -> list[Row]:
    return db.rows(
        "SELECT * FROM incident_metrics WHERE incident = %(number)s"
        " ORDER BY ended_at IS NOT NULL, variant, metric = 'throughput' DESC, abs(change) DESC NULLS LAST",
        number=number,
    )


def series(db: Database, case: str) -> list[Row]:
    """Each with its points, as columns; the speed first, and the newest series of a metric first."""
    columns = ", ".join(
        f"array_agg({name} ORDER BY time) AS {name}"
        for name in ("value", "reference", "low", "high", "state", "event", "in_baseline")
    )
    return db.rows(
        f"""
        SELECT series, executor, hardware, variant, params, tuned, metric, unit, better, latest.value, latest.change,
               (SELECT detectable FROM noise WHERE noise.series = latest.series), row_to_json(points) AS points
        FROM latest, LATERAL (
            SELECT array_agg((date_part('epoch', time) * 1000)::bigint ORDER BY time) AS time, {columns}
            FROM (SELECT * FROM history WHERE history.series = latest.series ORDER BY time DESC LIMIT {MOST_POINTS}) h
        ) points
        WHERE case_name = %(case)s
        ORDER BY {_LEADING}, executor, variant, latest.time DESC
        """,
        case=case,
    )


def verdicts_of_case(db: Database, case: str) -> list[Row]:
    return db.rows(
        "SELECT verdicts.* FROM (SELECT run FROM runs ORDER BY started_at DESC LIMIT 14) recent"
        " JOIN verdicts USING (run) WHERE case_name = %(case)s ORDER BY time DESC, executor, variant",
        case=case,
    )


def last_night_of(db: Database, case: str) -> list[Row]:
    return db.rows("SELECT * FROM last_night WHERE case_name = %(case)s ORDER BY executor, variant", case=case)


def environment_changes(db: Database, case: str) -> list[Row]:
    return db.rows(
        "SELECT * FROM environment_changes WHERE case_name = %(case)s AND time > (SELECT max(started_at) FROM runs)"
        " - interval '1 year' ORDER BY time DESC, kind, name LIMIT 60",
        case=case,
    )


def launches(db: Database, case: str, run: str) -> list[Row]:
    return db.rows(
        "SELECT executor, variant, purpose, launch, warmup_steps, step_seconds FROM launches"
        " WHERE (run, case_name) = (%(run)s, %(case)s) AND step_seconds <> '[]' ORDER BY 1, 2, 3 DESC, 4",
        run=run,
        case=case,
    )


def run(db: Database, name: str) -> Row:
    return db.rows(
        "SELECT *, (SELECT sum(hours) FROM gpu_hours WHERE gpu_hours.run = %(run)s) AS hours,"
        " (SELECT count(*) FROM verdicts WHERE run = %(run)s) AS cases FROM runs WHERE run = %(run)s",
        run=name,
    )[0]


def verdicts_of_run(db: Database, name: str, limit: int | None) -> list[Row]:
    query = f"SELECT * FROM verdicts WHERE run = %(run)s ORDER BY {_ATTENTION} LIMIT %(limit)s"
    return db.rows(query, run=name, limit=limit)


def tunings(db: Database, **equal: object) -> list[Row]:
    conditions = " AND ".join(f"{column} = %({column})s" for column in equal)
    return db.rows(f"SELECT * FROM tunings WHERE {conditions} ORDER BY time DESC", **equal)


def trials(db: Database, tuning: str) -> list[Row]:
    return db.rows("SELECT * FROM tuning_trials WHERE tuning = %(tuning)s ORDER BY trial", tuning=tuning)
