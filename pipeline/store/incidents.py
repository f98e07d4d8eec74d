"""Incidents and the series that they hold."""

from datetime import datetime

from pipeline.store.database import Database, Row, jsonb
from pipeline.store.history import nth_before

UNRESOLVED = ["open", "acknowledged"]

_SPEED = "('throughput', 'step_time', 'device_time')"
_RETIRED = """(series.variant = 'tuned' AND NOT EXISTS (
    SELECT FROM tuning WHERE (tuning.case_name, tuning.executor) = (series.case_name, series.executor)
      AND promoted_at IS NOT NULL AND retired_at IS NULL AND document -> 'tuned' = series.tuned))"""


def unclaimed(db: Database) -> list[Row]:
    """The regressed series that no incident holds yet, oldest change first. Muted ones wait for their mute to end."""
    return db.rows(
        f"""
        SELECT series.id AS series, series.case_name, series.executor, series.hardware, series.latest_at,
               coalesce(bad.time, began.time) AS onset_at, coalesce(bad.run, began.run) AS first_bad_run,
               coalesce(bad.result, began.result) AS bad_result, good.run AS last_good_run, good.result AS good_result
        FROM series
        JOIN point latest ON (latest.series, latest.time) = (series.id, series.latest_at)
        LEFT JOIN outcome ON (outcome.run, outcome.case_name, outcome.executor, outcome.variant)
                           = (latest.run, series.case_name, series.executor, series.variant)
        LEFT JOIN LATERAL (
            SELECT time, onset FROM judgement
            WHERE judgement.series = series.id AND time <= latest.time AND event = 'opened' AND latest.breach IS NULL
            ORDER BY time DESC LIMIT 1) opened ON true
        JOIN point began ON (began.series, began.time) = (series.id, coalesce(opened.time, latest.time))
        LEFT JOIN LATERAL {nth_before("series.id", "began.time", "greatest(opened.onset - 1, 0)")} bad
            ON opened.onset > 0
        LEFT JOIN LATERAL {nth_before("series.id", "coalesce(bad.time, began.time)", "0")} good ON true
        WHERE series.regressed AND outcome.muted IS NULL
          AND NOT EXISTS (
              SELECT FROM incident_series held
              WHERE held.series = series.id AND (ended_at IS NULL OR ended_at >= series.latest_at AND {_RETIRED}))
        ORDER BY series.variant, onset_at, series.id
        """
    )


def home_for(db: Database, series: Row, cause: str) -> Row | None:
    """The unresolved incident that holds this series' case, or that has its cause and was there when it began."""
    return db.row(
        """
        SELECT * FROM (
            SELECT *, EXISTS (
                SELECT FROM incident_series held JOIN series ON series.id = held.series
                WHERE held.incident = incident.id AND ended_at IS NULL
                  AND (case_name, executor, hardware) = (%(case_name)s, %(executor)s, %(hardware)s)) AS holds_case
            FROM incident WHERE state = ANY(%(unresolved)s)) incident
        WHERE holds_case OR cause = %(cause)s AND %(onset_at)s <= opened_at
        ORDER BY holds_case DESC, id LIMIT 1
        """,
        **series,
        cause=cause,
        unresolved=UNRESOLVED,
    )


def open_new(db: Database, cause: str, time: datetime) -> Row:
    query = "INSERT INTO incident (cause, opened_at) VALUES (%(cause)s, %(time)s) RETURNING *"
    return db.rows(query, cause=cause, time=time)[0]


def add_series(db: Database, incident: int, series: Row) -> None:
    db.execute(
        """
        INSERT INTO incident_series (incident, series, onset_at, last_good_run, first_bad_run, good_result)
        VALUES (%(incident)s, %(series)s, %(onset_at)s, %(last_good_run)s, %(first_bad_run)s, %(good_result)s)
        ON CONFLICT (incident, series) DO UPDATE SET ended_at = NULL
        """,
        incident=incident,
        **series,
    )


def follow_series(db: Database) -> None:
    """Bring each held series' size up to date, and let go of those that are no longer regressed."""
    db.execute(
        f"""
        UPDATE incident_series held SET ended_at = coalesce(series.latest_at, now())
        FROM series WHERE series.id = held.series AND ended_at IS NULL AND NOT series.regressed;

        -- A retired setting is not measured again, so it recovers with the default that it fell with.
        UPDATE incident_series held SET ended_at = series.latest_at
        FROM series WHERE series.id = held.series AND ended_at IS NULL AND {_RETIRED} AND (
            SELECT bool_and(other.ended_at IS NOT NULL) FROM incident_series other JOIN series s ON s.id = other.series
            WHERE (other.incident, s.case_name, s.executor, s.variant)
                = (held.incident, series.case_name, series.executor, 'default'));

        UPDATE incident_series held SET (change, breach) = (
            SELECT judgement.change, point.breach FROM point LEFT JOIN judgement USING (series, time)
            WHERE (point.series, point.time) = (series.id, series.latest_at))
        FROM series WHERE series.id = held.series AND ended_at IS NULL
        """
    )


def members(db: Database, incident: int) -> list[Row]:
    return db.rows(
        """
        SELECT held.*, series.case_name, series.executor, series.variant, series.metric, series.better,
               series.latest_at, series.memory, judgement.event, (
                   SELECT explanation FROM outcome JOIN run ON run.id = outcome.run
                   WHERE (case_name, executor, variant) = (series.case_name, series.executor, series.variant)
                     AND explanation IS NOT NULL AND run.counts AND run.started_at >= held.onset_at
                   ORDER BY run.started_at DESC LIMIT 1)
        FROM incident_series held
        JOIN series ON series.id = held.series
        LEFT JOIN judgement ON (judgement.series, judgement.time) = (series.id, series.latest_at)
        WHERE held.incident = %(incident)s
        ORDER BY series.id
        """,
        incident=incident,
    )


def listed(db: Database, states: list[str] | None = None, incident: int | None = None) -> list[Row]:
    """The unresolved ones first, then the largest."""
    return db.rows(
        """
        SELECT incident.id, state, summary, size, opened_at, changed_at, changed_by, changed_why, explanation, held.*
        FROM incident, LATERAL (
            SELECT array_agg(DISTINCT case_name) AS cases, array_agg(DISTINCT metric) AS metrics,
                   array_agg(DISTINCT executor) AS executors,
                   (array_agg(last_good_run ORDER BY onset_at))[1] AS last_good_run,
                   (array_agg(first_bad_run ORDER BY onset_at))[1] AS first_bad_run
            FROM incident_series JOIN series ON series.id = incident_series.series
            WHERE incident_series.incident = incident.id AND (ended_at IS NULL OR state <> ALL(%(unresolved)s))) held
        WHERE (%(states)s::text[] IS NULL OR state = ANY(%(states)s)) AND (%(id)s IS NULL OR incident.id = %(id)s)
        ORDER BY state = ANY(%(unresolved)s) DESC, size DESC NULLS LAST, incident.id
        """,
        states=states,
        id=incident,
        unresolved=UNRESOLVED,
    )


def describe(db: Database, incident: int, summary: str, size: float | None, explanation: object) -> None:
    db.execute(
        "UPDATE incident SET summary = %(summary)s, size = %(size)s, explanation = nullif(%(json)s::jsonb, 'null')"
        " WHERE id = %(id)s",
        id=incident,
        summary=summary,
        size=size,
        json=jsonb(explanation),
    )


def set_state(db: Database, incident: int, state: str, who: str | None = None, why: str | None = None) -> None:
    db.execute(
        "UPDATE incident SET state = %(state)s, changed_at = now(), changed_by = %(who)s, changed_why = %(why)s"
        " WHERE id = %(id)s",
        id=incident,
        state=state,
        who=who,
        why=why,
    )


def accept_series(db: Database, incident: int, who: str, why: str) -> None:
    """A case's other measures of speed go along where they show the loss too, but are too noisy to have proven it."""
    db.execute(
        f"""
        WITH let_go AS (
            UPDATE incident_series SET ended_at = now() WHERE incident = %(id)s AND ended_at IS NULL
            RETURNING series, breach
        ), calmed AS (
            UPDATE series SET regressed = false FROM let_go WHERE id = let_go.series RETURNING series.*, breach
        ), along AS (
            UPDATE series SET memory_version = NULL  -- so it is replayed
            FROM calmed JOIN point slow ON (slow.series, slow.time) = (calmed.id, calmed.latest_at),
                 point JOIN judgement USING (series, time)
            WHERE calmed.metric IN {_SPEED} AND calmed.breach IS NULL AND series.metric IN {_SPEED}
              AND (point.series, point.run, point.result) = (series.id, slow.run, slow.result)
              AND NOT series.regressed
              AND CASE series.better WHEN 'higher' THEN -change ELSE change END > point.min_change
            RETURNING series.id, point.time
        )
        INSERT INTO acceptance
        SELECT *, %(who)s, %(why)s FROM (SELECT id, latest_at FROM calmed UNION SELECT * FROM along) accepted
        ON CONFLICT DO NOTHING
        """,
        id=incident,
        who=who,
        why=why,
    )


def holding(db: Database) -> dict[tuple[str, str], list[int]]:
    """The unresolved incidents of each case and executor."""
    rows = db.rows(
        "SELECT case_name, executor, array_agg(DISTINCT incident) AS incidents"
        " FROM incident_series held JOIN series ON series.id = held.series WHERE ended_at IS NULL GROUP BY 1, 2"
    )
    return {(row["case_name"], row["executor"]): row["incidents"] for row in rows}
