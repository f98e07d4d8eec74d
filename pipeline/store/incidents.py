"""Incidents and the series that they hold."""

from datetime import datetime
from typing import Any

from pipeline.results import Direction, Document
from pipeline.states import UNRESOLVED, Event, IncidentState, Placement
from pipeline.store.database import Database, jsonb
from pipeline.store.history import nth_before
from pipeline.store.records import PlacedRecord, VariantRecord


class Incident(Document):
    """An incident as people see it. This is also what `--json` prints."""

    id: int
    state: IncidentState
    summary: str
    size: float | None  # its largest loss, as a positive share
    opened_at: datetime
    changed_at: datetime | None
    changed_by: str | None
    changed_why: str | None
    explanation: dict[str, Any] | None  # an `explain.Explanation`
    cases: list[str]
    metrics: list[str]
    executors: list[str]
    last_good_run: str | None
    first_bad_run: str | None

    @property
    def unresolved(self) -> bool:
        return self.state in UNRESOLVED


class Regression(PlacedRecord):
    """A regressed series that no incident holds yet."""

    series: int
    hardware: str
    latest_at: datetime
    muted: bool  # on its latest night
    imported: bool  # its latest point came from another tool's file
    onset_at: datetime
    first_bad_run: str
    bad_result: str | None
    last_good_run: str | None
    good_result: str | None


class Candidate(Document):
    """An unresolved incident that a regression might join."""

    id: int
    cause: str
    opened_at: datetime
    holds_case: bool  # it holds another series of the regression's case, on the same hardware


class Member(VariantRecord):
    """A series that an incident holds, or held until `ended_at`."""

    series: int
    metric: str
    unit: str
    better: Direction | None
    onset_at: datetime
    ended_at: datetime | None
    latest_at: datetime | None
    good_result: str | None
    change: float | None  # signed, of the value, at its latest regressed point
    breach: str | None
    event: Event | None  # at its latest point
    explanation: dict[str, Any] | None  # the latest for its case since the onset


class SiblingPoint(Document):
    """The point of another metric that was measured in the same launches."""

    series: int
    time: datetime
    metric: str
    better: Direction | None
    regressed: bool
    change: float | None
    min_change: float | None


_IS_RETIRED_SETTING = """(series.variant = 'tuned' AND NOT EXISTS (
    SELECT FROM tuning WHERE (tuning.case_name, tuning.executor) = (series.case_name, series.executor)
      AND promoted_at IS NOT NULL AND retired_at IS NULL AND document -> 'tuned' = series.tuned))"""


def unclaimed(db: Database) -> list[Regression]:
    """The regressed series that no incident holds yet: defaults before tuned variants, and the oldest change first.

    `reported` is the point at which the detector opened the regression. It may lie some points after `bad`, at which
    the change began.
    """
    return db.records(
        Regression,
        f"""
        SELECT series.id AS series, series.case_name, series.executor, series.hardware, series.latest_at,
               outcome.muted IS NOT NULL AS muted, latest.result IS NULL AS imported,
               coalesce(bad.time, reported.time) AS onset_at, coalesce(bad.run, reported.run) AS first_bad_run,
               coalesce(bad.result, reported.result) AS bad_result,
               good.run AS last_good_run, good.result AS good_result
        FROM series
        JOIN point latest ON (latest.series, latest.time) = (series.id, series.latest_at)
        LEFT JOIN outcome ON (outcome.run, outcome.case_name, outcome.executor, outcome.variant)
                           = (latest.run, series.case_name, series.executor, series.variant)
        LEFT JOIN LATERAL (
            SELECT time, onset FROM judgement
            WHERE judgement.series = series.id AND time <= latest.time AND event = 'opened' AND latest.breach IS NULL
            ORDER BY time DESC LIMIT 1) opened ON true
        JOIN point reported ON (reported.series, reported.time) = (series.id, coalesce(opened.time, latest.time))
        LEFT JOIN LATERAL {nth_before("series.id", "reported.time", "greatest(opened.onset - 1, 0)")} bad
            ON opened.onset > 0
        LEFT JOIN LATERAL {nth_before("series.id", "coalesce(bad.time, reported.time)", "0")} good ON true
        WHERE series.regressed AND NOT EXISTS (
            SELECT FROM incident_series held
            WHERE held.series = series.id
              AND (ended_at IS NULL OR ended_at >= series.latest_at AND {_IS_RETIRED_SETTING}))
        ORDER BY series.variant, onset_at, series.id
        """,
    )


def candidates(db: Database, regression: Regression, cause: str) -> list[Candidate]:
    """The unresolved incidents that hold the regression's case or have its cause, oldest first."""
    return db.records(
        Candidate,
        """
        SELECT * FROM (
            SELECT id, cause, opened_at, EXISTS (
                SELECT FROM incident_series held JOIN series ON series.id = held.series
                WHERE held.incident = incident.id AND ended_at IS NULL
                  AND (case_name, executor, hardware) = (%(case_name)s, %(executor)s, %(hardware)s)) AS holds_case
            FROM incident WHERE state = ANY(%(unresolved)s)) incident
        WHERE holds_case OR cause = %(cause)s ORDER BY id
        """,
        **dict(regression),
        cause=cause,
        unresolved=UNRESOLVED,
    )


def open_new(db: Database, cause: str, time: datetime) -> int:
    query = "INSERT INTO incident (cause, opened_at) VALUES (%(cause)s, %(time)s) RETURNING id"
    return db.column(query, cause=cause, time=time)[0]


def add_series(db: Database, incident: int, regression: Regression) -> None:
    db.execute(
        """
        INSERT INTO incident_series (incident, series, onset_at, last_good_run, first_bad_run, good_result)
        VALUES (%(incident)s, %(series)s, %(onset_at)s, %(last_good_run)s, %(first_bad_run)s, %(good_result)s)
        ON CONFLICT (incident, series) DO UPDATE SET ended_at = NULL
        """,
        incident=incident,
        **dict(regression),
    )


def follow_series(db: Database) -> None:
    """Let go of the held series that are no longer regressed, and bring the size of the others up to date."""
    db.execute(
        f"""
        UPDATE incident_series held SET ended_at = coalesce(series.latest_at, now())
        FROM series WHERE series.id = held.series AND ended_at IS NULL AND NOT series.regressed;

        -- A retired setting is not measured again, so it recovers with the default that it fell with.
        UPDATE incident_series held SET ended_at = series.latest_at
        FROM series WHERE series.id = held.series AND ended_at IS NULL AND {_IS_RETIRED_SETTING} AND (
            SELECT bool_and(other.ended_at IS NOT NULL) FROM incident_series other JOIN series s ON s.id = other.series
            WHERE (other.incident, s.case_name, s.executor, s.variant)
                = (held.incident, series.case_name, series.executor, 'default'));

        UPDATE incident_series held SET (change, breach) = (
            SELECT judgement.change, point.breach FROM point LEFT JOIN judgement USING (series, time)
            WHERE (point.series, point.time) = (series.id, series.latest_at))
        FROM series WHERE series.id = held.series AND ended_at IS NULL
        """
    )


def members(db: Database, incident: int) -> list[Member]:
    return db.records(
        Member,
        """
        SELECT held.series, series.case_name, series.executor, series.variant, series.metric, series.unit,
               series.better, held.onset_at, held.ended_at, series.latest_at, held.good_result, held.change,
               held.breach, judgement.event, (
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


def listed(db: Database, states: list[IncidentState] | None = None, incident: int | None = None) -> list[Incident]:
    """The incidents in these states, or the one with this id: the unresolved ones first, then the largest."""
    return db.records(
        Incident,
        """
        SELECT incident.id, state, summary, size, opened_at, changed_at, changed_by, changed_why, explanation, held.*
        FROM incident, LATERAL (
            SELECT coalesce(array_agg(DISTINCT case_name), '{}') AS cases,
                   coalesce(array_agg(DISTINCT metric), '{}') AS metrics,
                   coalesce(array_agg(DISTINCT executor), '{}') AS executors,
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


def set_state(
    db: Database, incident: int, state: IncidentState, who: str | None = None, why: str | None = None
) -> None:
    db.execute(
        "UPDATE incident SET state = %(state)s, changed_at = now(), changed_by = %(who)s, changed_why = %(why)s"
        " WHERE id = %(id)s",
        id=incident,
        state=state,
        who=who,
        why=why,
    )


def sibling_points(db: Database, series: list[int]) -> list[SiblingPoint]:
    """The judged points of the results that gave these series their latest ones."""
    return db.records(
        SiblingPoint,
        """
        SELECT DISTINCT point.series, point.time, series.metric, series.better, series.regressed, judgement.change,
               point.min_change
        FROM series given
        JOIN point latest ON (latest.series, latest.time) = (given.id, given.latest_at)
        JOIN point ON (point.run, point.result) = (latest.run, latest.result)
        JOIN judgement ON (judgement.series, judgement.time) = (point.series, point.time)
        JOIN series ON series.id = point.series
        WHERE given.id = ANY(%(series)s)
        """,
        series=series,
    )


def release_series(db: Database, incident: int, series: list[int]) -> None:
    """End the incident's hold on these series, and mark them as no longer regressed."""
    db.execute(
        """
        UPDATE incident_series SET ended_at = now() WHERE incident = %(incident)s AND series = ANY(%(series)s);
        UPDATE series SET regressed = false WHERE id = ANY(%(series)s)
        """,
        incident=incident,
        series=series,
    )


def add_acceptances(db: Database, points: list[tuple[int, datetime | None]], who: str, why: str) -> None:
    """Record that a person accepted the level of each of these points, given by series and time."""
    db.insert(
        "acceptance", [{"series": series, "time": time, "accepted_by": who, "why": why} for series, time in points]
    )


def holding(db: Database) -> dict[Placement, list[int]]:
    """The unresolved incidents of each case."""
    rows = db.rows(
        "SELECT case_name, executor, array_agg(DISTINCT incident) AS incidents"
        " FROM incident_series held JOIN series ON series.id = held.series WHERE ended_at IS NULL GROUP BY 1, 2"
    )
    return {(row["case_name"], row["executor"]): row["incidents"] for row in rows}
