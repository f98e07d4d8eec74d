"""Incidents, and the series that each holds."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pipeline.states import IncidentState
from pipeline.store.database import Database

_MOST_RESOLVED = 10
_LISTED = "incident, state, unresolved, summary, size, cases, hardware, executors, owners, tags"


@dataclass(frozen=True)
class ListedIncident:
    incident: int
    state: IncidentState
    unresolved: bool
    summary: str
    size: float | None
    cases: list[str] | None
    hardware: list[str] | None
    executors: list[str] | None
    owners: list[str] | None
    tags: list[str] | None


@dataclass(frozen=True)
class Incident(ListedIncident):
    last_good_run: str | None
    first_bad_run: str | None
    changed_at: datetime | None
    changed_by: str | None
    changed_why: str | None
    explanation: dict[str, Any] | None  # an `explain.Explanation`


@dataclass(frozen=True)
class HeldSeries:
    series: int
    case_name: str
    executor: str
    hardware: str
    variant: str
    metric: str
    change: float | None  # signed, of the value
    value: float | None  # of its latest regressed point
    unit: str | None
    loss: float | None
    breach: str | None
    onset_at: datetime
    ended_at: datetime | None


def listed(db: Database, case: str | None = None) -> list[ListedIncident]:
    """All the unresolved ones, largest first, and then the latest of the others. Given a case, only those of it."""
    about = "(%(case)s IS NULL OR incident IN (SELECT incident FROM incident_metrics WHERE case_name = %(case)s))"
    return db.records(
        ListedIncident,
        f"""
        (SELECT {_LISTED} FROM incidents WHERE {about} AND unresolved ORDER BY size DESC NULLS LAST, incident)
        UNION ALL
        (SELECT {_LISTED} FROM incidents WHERE incident = ANY(ARRAY(
            SELECT incident FROM incidents WHERE {about} AND NOT unresolved
            ORDER BY opened_at DESC LIMIT {_MOST_RESOLVED})) ORDER BY opened_at DESC)
        """,
        case=case,
    )


def open_at(db: Database, time: datetime) -> list[ListedIncident]:
    """Those that held a series at that time, largest first."""
    return db.records(
        ListedIncident,
        f"""
        SELECT {_LISTED} FROM incidents WHERE incident = ANY(ARRAY(
            SELECT incident FROM incident_metrics
            WHERE onset_at <= %(time)s AND %(time)s < coalesce(ended_at, 'infinity')))
        ORDER BY size DESC NULLS LAST, incident
        """,
        time=time,
    )


def fetch(db: Database, number: int) -> Incident:
    details = "last_good_run, first_bad_run, changed_at, changed_by, changed_why, explanation"
    query = f"SELECT {_LISTED}, {details} FROM incidents WHERE incident = %(number)s"
    return db.records(Incident, query, number=number)[0]


def held_series(db: Database, number: int) -> list[HeldSeries]:
    """Those that it still holds come first, and among them the default variants' speed, by its loss."""
    return db.records(
        HeldSeries,
        """
        SELECT series, case_name, executor, hardware, variant, metric, change, value, unit, loss, breach, onset_at,
               ended_at
        FROM incident_metrics held LEFT JOIN LATERAL (
            SELECT value, unit FROM history
            WHERE history.series = held.series AND state = 'regressed'
              AND time BETWEEN held.onset_at AND coalesce(ended_at, 'infinity')
              AND run IN (SELECT run FROM runs WHERE runs.run = history.run AND in_baseline)
            ORDER BY time DESC LIMIT 1) point ON true
        WHERE incident = %(number)s AND ended_why IS DISTINCT FROM 'replaced'
        ORDER BY ended_at IS NOT NULL, variant, metric = 'throughput' DESC, loss DESC NULLS LAST, case_name
        """,
        number=number,
    )
