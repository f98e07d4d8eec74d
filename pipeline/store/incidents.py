"""Incidents and the series that they hold."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from pipeline.results import Direction, Document, Repeatability, Variant
from pipeline.states import UNRESOLVED, Event, IncidentState, Placement, Release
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
    hardware: list[str]
    last_good_run: str | None
    first_bad_run: str | None

    @property
    def unresolved(self) -> bool:
        return self.state in UNRESOLVED


class Regression(PlacedRecord):
    """A regressed series that no incident holds yet."""

    series: int
    hardware: str
    metric: str
    variant: Variant
    latest_at: datetime
    paired: bool  # turns with the baseline proved it
    is_of_import: bool  # it was first seen in an imported run
    explanation: dict[str, Any] | None  # the first for its case since the onset
    muted: bool  # on its latest night
    imported: bool  # its latest point came from another tool's file
    onset_at: datetime
    first_bad_run: str
    bad_result: str | None
    last_good_run: str | None
    good_result: str | None  # the baseline's, where `paired`


class Candidate(Document):
    """An unresolved incident that a regression might join."""

    id: int
    cause: str
    opened_at: datetime
    holds_case: bool  # it holds another series of the regression's case or a predecessor, on the same hardware


class Member(VariantRecord):
    """A series that an incident holds, or held until `ended_at`."""

    series: int
    hardware: str
    metric: str
    unit: str
    better: Direction | None
    onset_at: datetime
    last_good_run: str | None
    first_bad_run: str
    good_result: str | None
    ended_at: datetime | None
    ended_why: Release | None

    # As of its latest regressed point.
    change: float | None  # signed, of the value
    value: float | None
    breach: str | None
    paired: bool  # turns with the baseline proved it

    # As of its latest point.
    latest_at: datetime | None
    regressed: bool
    event: Event | None
    repeatability: Repeatability
    is_still_shown: bool  # some night since the onset that counts has it regressed
    is_retired: bool  # it is of a tuned setting that no longer runs

    # The first and the latest for its case since the onset.
    explanation: dict[str, Any] | None
    latest_explanation: dict[str, Any] | None


class Successor(NamedTuple):
    """A series that has gone on after another ended."""

    case_name: str
    executor: str
    hardware: str
    latest_at: datetime
    is_held: bool  # by an incident
    is_cleared: bool  # turns with the baseline found no loss at its latest point


class SiblingPoint(Document):
    """The point of another metric that was measured in the same launches."""

    series: int
    time: datetime
    metric: str
    better: Direction | None
    regressed: bool
    change: float | None
    min_change: float | None


# A tuned series ends when its setting is retired, or when its case goes on with other parameters.
_IS_RETIRED_SETTING = """(series.variant = 'tuned' AND (
    NOT EXISTS (
        SELECT FROM tuning WHERE (tuning.case_name, tuning.executor) = (series.case_name, series.executor)
          AND promoted_at IS NOT NULL AND retired_at IS NULL AND document -> 'tuned' = series.tuned)
    OR EXISTS (
        SELECT FROM series later
        WHERE (later.case_name, later.executor, later.hardware) = (series.case_name, series.executor, series.hardware)
          AND later.variant = 'default' AND later.params <> series.params AND later.latest_at > series.latest_at)))"""


def _explanation_since(onset: str, order: str) -> str:
    """SQL for the first or, in descending order, the latest explanation for the case of `series` since a time."""
    return f"""(
        SELECT explanation FROM outcome JOIN run ON run.id = outcome.run
        WHERE (case_name, executor, variant) = (series.case_name, series.executor, series.variant)
          AND explanation IS NOT NULL AND run.counts AND run.started_at >= {onset}
        ORDER BY run.started_at {order} LIMIT 1)"""


def unclaimed(db: Database) -> list[Regression]:
    """The regressed series that no incident holds yet: defaults before tuned variants, and the oldest change first.

    `reported` is the point at which the regression was opened. It may lie some points after `bad`, at which the change
    began. A series that an incident let go of while it was regressed is left out until it has a later point.
    """
    return db.records(
        Regression,
        f"""
        SELECT series.id AS series, series.case_name, series.executor, series.hardware, series.metric, series.variant,
               series.latest_at, outcome.muted IS NOT NULL AS muted, latest.result IS NULL AS imported,
               coalesce(bad.time, reported.time) AS onset_at, coalesce(bad.run, reported.run) AS first_bad_run,
               coalesce(bad.result, reported.result) AS bad_result,
               coalesce(good.run, (SELECT run FROM result WHERE id = outcome.held_to -> series.hardware ->> 'result'))
                   AS last_good_run,
               coalesce(CASE WHEN judgement.paired THEN outcome.held_to -> series.hardware ->> 'result' END,
                        good.result) AS good_result,
               judgement.paired IS TRUE AS paired,
               (SELECT kind = 'import' FROM run WHERE id = reported.run) AS is_of_import,
               {_explanation_since("coalesce(bad.time, reported.time)", "ASC")} AS explanation
        FROM series
        JOIN point latest ON (latest.series, latest.time) = (series.id, series.latest_at)
        LEFT JOIN judgement ON (judgement.series, judgement.time) = (series.id, series.latest_at)
        LEFT JOIN outcome ON (outcome.run, outcome.case_name, outcome.executor, outcome.variant)
                           = (latest.run, series.case_name, series.executor, series.variant)
        LEFT JOIN LATERAL (
            SELECT time, onset FROM judgement
            WHERE judgement.series = series.id AND time <= latest.time AND event = 'opened' AND latest.breach IS NULL
              AND EXISTS (SELECT FROM point p JOIN run ON run.id = p.run AND run.counts
                          WHERE (p.series, p.time) = (judgement.series, judgement.time))
            ORDER BY time DESC LIMIT 1) opened ON true
        JOIN point reported ON (reported.series, reported.time) = (series.id, coalesce(opened.time, latest.time))
        LEFT JOIN LATERAL {nth_before("series.id", "reported.time", "greatest(opened.onset - 1, 0)")} bad
            ON opened.onset > 0
        LEFT JOIN LATERAL {nth_before("series.id", "coalesce(bad.time, reported.time)", "0")} good ON true
        WHERE series.regressed AND NOT EXISTS (
            SELECT FROM incident_series held
            WHERE held.series = series.id
              AND (ended_at IS NULL OR ended_at >= series.latest_at
                                       AND (ended_why IN ('replaced', 'removed') OR {_IS_RETIRED_SETTING})))
        ORDER BY series.variant, onset_at, series.id
        """,
    )


def candidates(db: Database, placements: list[Placement], hardware: str, cause: str) -> list[Candidate]:
    """The unresolved incidents that hold one of these cases on this hardware, or have this cause, oldest first."""
    return db.records(
        Candidate,
        """
        SELECT * FROM (
            SELECT id, cause, opened_at, EXISTS (
                SELECT FROM incident_series held JOIN series ON series.id = held.series
                WHERE held.incident = incident.id AND ended_at IS NULL
                  AND (case_name, executor) IN %(placements)s AND hardware = %(hardware)s) AS holds_case
            FROM incident WHERE state = ANY(%(unresolved)s)) incident
        WHERE holds_case OR cause = %(cause)s ORDER BY id
        """,
        placements=tuple(placements),
        hardware=hardware,
        cause=cause,
        unresolved=UNRESOLVED,
    )


def open_new(db: Database, cause: str, time: datetime) -> int:
    """Open an incident. One that was withdrawn, and whose runs are back, is the same incident again."""
    reopened = db.column(
        "UPDATE incident SET state = 'open' WHERE (state, cause, opened_at) = ('withdrawn', %(cause)s, %(time)s)"
        " RETURNING id",
        cause=cause,
        time=time,
    )
    query = "INSERT INTO incident (cause, opened_at) VALUES (%(cause)s, %(time)s) RETURNING id"
    return (reopened or db.column(query, cause=cause, time=time))[0]


def add_series(db: Database, incident: int, regression: Regression) -> None:
    db.execute(
        """
        INSERT INTO incident_series (incident, series, onset_at, last_good_run, first_bad_run, good_result)
        VALUES (%(incident)s, %(series)s, %(onset_at)s, %(last_good_run)s, %(first_bad_run)s, %(good_result)s)
        ON CONFLICT (incident, series) DO UPDATE SET ended_at = NULL, ended_why = NULL
        """,
        incident=incident,
        **dict(regression),
    )


def copy_latest_losses(db: Database) -> None:
    """Bring the size of each held series that is regressed up to date."""
    db.execute(
        """
        UPDATE incident_series held SET (change, breach, paired) = (
            SELECT judgement.change, point.breach, judgement.paired IS TRUE
            FROM point LEFT JOIN judgement USING (series, time)
            WHERE (point.series, point.time) = (series.id, series.latest_at))
        FROM series WHERE series.id = held.series AND ended_at IS NULL AND series.regressed
        """
    )


def members(db: Database, incident: int) -> list[Member]:
    return db.records(
        Member,
        f"""
        SELECT held.series, series.case_name, series.executor, series.variant, series.hardware, series.metric,
               series.unit, series.better, held.onset_at, held.last_good_run, held.first_bad_run, held.good_result,
               held.ended_at, held.ended_why, held.change, held.breach, held.paired, series.latest_at, series.regressed,
               judgement.event, {_IS_RETIRED_SETTING} AS is_retired,
               coalesce((SELECT observation ->> 'repeatability' FROM point JOIN result ON result.id = point.result
                         WHERE (point.series, point.time) = (series.id, series.latest_at)), 'unknown') AS repeatability,
               EXISTS (SELECT FROM point LEFT JOIN judgement USING (series, time)
                       WHERE point.series = series.id AND point.time >= held.onset_at
                         AND (state = 'regressed' OR point.breach IS NOT NULL)
                         AND (SELECT counts FROM run WHERE id = point.run)) AS is_still_shown,
               (SELECT value FROM point JOIN judgement USING (series, time)
                WHERE point.series = series.id AND point.time >= held.onset_at AND state = 'regressed'
                  AND (held.ended_at IS NULL OR point.time <= held.ended_at)
                  AND (SELECT counts FROM run WHERE id = point.run)
                ORDER BY point.time DESC LIMIT 1) AS value,
               {_explanation_since("held.onset_at", "ASC")} AS explanation,
               {_explanation_since("held.onset_at", "DESC")} AS latest_explanation
        FROM incident_series held
        JOIN series ON series.id = held.series
        LEFT JOIN judgement ON (judgement.series, judgement.time) = (series.id, series.latest_at)
        WHERE held.incident = %(incident)s
        ORDER BY series.id
        """,
        incident=incident,
    )


def successors(db: Database, series: int, placements: list[Placement]) -> list[Successor]:
    """The series of these cases that have the same metric and tuned setting as one, and later points than it."""
    return db.records(
        Successor,
        """
        SELECT new.case_name, new.executor, new.hardware, new.latest_at,
               EXISTS (SELECT FROM incident_series WHERE series = new.id AND ended_at IS NULL) AS is_held,
               NOT new.regressed AND (judgement.paired AND judgement.state <> 'inconclusive') IS TRUE AS is_cleared
        FROM series old
        JOIN series new ON (new.metric, new.tuned) = (old.metric, old.tuned) AND new.latest_at > old.latest_at
        LEFT JOIN judgement ON (judgement.series, judgement.time) = (new.id, new.latest_at)
        WHERE old.id = %(series)s AND (new.case_name, new.executor) IN %(placements)s
        """,
        series=series,
        placements=tuple(placements),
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
                   coalesce(array_agg(DISTINCT hardware), '{}') AS hardware,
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


def release_series(db: Database, incident: int, released: Mapping[int, tuple[Release, datetime]]) -> None:
    """End the incident's hold on these series, each with the reason and the time."""
    rows = [{"series": series, "ended_why": why, "ended_at": time} for series, (why, time) in released.items()]
    db.execute(
        """
        UPDATE incident_series held SET (ended_why, ended_at) = (new.ended_why, new.ended_at)
        FROM jsonb_populate_recordset(NULL::incident_series, %(rows)s) new
        WHERE (held.incident, held.series) = (%(incident)s, new.series)
        """,
        incident=incident,
        rows=jsonb(rows, has_words=False),
    )


class Acceptance(NamedTuple):
    """A point whose level a person accepted."""

    series: int
    time: datetime | None
    paired: bool = False  # pairs had proven its loss, so the baseline moves too


def add_acceptances(db: Database, accepted: list[Acceptance], who: str, why: str) -> None:
    """Record the acceptances. Their series are no longer regressed."""
    db.insert("acceptance", [{**one._asdict(), "accepted_by": who, "why": why} for one in accepted])
    db.execute("UPDATE series SET regressed = false WHERE id = ANY(%(ids)s)", ids=[one.series for one in accepted])


def holding(db: Database) -> dict[Placement, list[int]]:
    """The unresolved incidents of each case."""
    rows = db.rows(
        "SELECT case_name, executor, array_agg(DISTINCT incident) AS incidents"
        " FROM incident_series held JOIN series ON series.id = held.series WHERE ended_at IS NULL GROUP BY 1, 2"
    )
    return {(row["case_name"], row["executor"]): row["incidents"] for row in rows}
