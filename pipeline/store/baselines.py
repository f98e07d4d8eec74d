"""Each case's standing against its baseline, and the facts that it follows from."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import TypeAdapter

from pipeline.results import Document, Pair, Params, Software
from pipeline.store.database import Database, Row, jsonb
from pipeline.store.standing import HeldTo, Lineage, Night, Observation, Standing, StoredNight, Version

_LINEAGE = "case_name, executor, hardware, tuned::text AS tuned"


class StoredStanding(NamedTuple):
    lineage: Lineage
    tuned: Params
    standing: Standing


class Ran(Document):
    """What one result ran."""

    software: Software
    params: Params


class Speed(NamedTuple):
    """How fast one result was, and how fast its series is expected to be."""

    result: str
    mean_step: float
    metric: str | None  # "throughput", or else "step_time". This and the rest are None if neither is judged
    value: float | None  # of that metric, in this result
    reference: float | None  # of its series, as of the latest point


class EarlierResult(NamedTuple):
    """A lineage's latest result from before it had a standing."""

    lineage: Lineage
    tuned: Params
    latest: Version
    last_good: Version | None  # the one before the incident that holds the case, if one does


def _lineage(row: Row) -> Lineage:
    return Lineage(*(row[name] for name in Lineage._fields))


def standings(db: Database) -> list[StoredStanding]:
    rows = db.rows(f"SELECT {_LINEAGE}, standing.tuned AS setting, document::text FROM standing")
    return [
        StoredStanding(_lineage(row), row["setting"], Standing.model_validate_json(row["document"])) for row in rows
    ]


def save_standings(db: Database, standings: Mapping[Lineage, Standing], replace_all: bool = False) -> None:
    if replace_all:
        db.execute("DELETE FROM standing")
    rows = [
        {**lineage._asdict(), "document": standing.model_dump_json(exclude_defaults=True)}
        for lineage, standing in standings.items()
    ]
    db.execute(
        """
        INSERT INTO standing
        SELECT case_name, executor, hardware, tuned::jsonb, document::jsonb FROM json_to_recordset(%(rows)s)
            AS new (case_name text, executor text, hardware text, tuned text, document text)
        ON CONFLICT (case_name, executor, hardware, md5(tuned::text)) DO UPDATE SET document = excluded.document
        """,
        rows=jsonb(rows, has_words=False),  # all of its words come from stored results, and were masked there
    )


def nights(db: Database, runs: list[str], everything: bool, cases: list[str] | None = None) -> Iterator[StoredNight]:
    """Yield the sound results of these runs, oldest first. The runs count although they have not finished.

    With `everything` it yields those of all runs, or of all runs of some `cases`. It needs a transaction.
    """
    query = """
        SELECT o.run, o.case_name, o.executor, result.hardware, result.tuned::text AS tuned, run.started_at AS time,
               result.id AS result, result.software, result.params, result.observation::text,
               (o.held_to -> result.hardware)::text AS held_to,
               run.kind <> 'trial' AND (run.finished_at IS NOT NULL OR run.id = ANY(%(runs)s)) AS counts,
               run.excluded_at IS NOT NULL AS is_excluded, o.given_up IS NOT NULL AS has_given_up,
               (SELECT excluded_at IS NOT NULL FROM result baseline JOIN run ON run.id = baseline.run
                WHERE baseline.id = o.held_to -> result.hardware ->> 'result') IS TRUE AS is_held_to_excluded,
               points.*
        FROM run
        JOIN outcome o ON o.run = run.id,
        LATERAL (SELECT * FROM result WHERE id = o.result AND state = 'ok' AND rejected IS NULL OFFSET 0) result,
        LATERAL (
            SELECT json_object_agg(metric, series.id) AS series, bool_or(accepted) IS TRUE AS is_accepted,
                   array_agg(metric) FILTER (WHERE accepted IS NOT NULL) AS accepted_metrics
            FROM series, LATERAL (
                SELECT result, (SELECT paired FROM acceptance a WHERE (a.series, a.time) = (point.series, point.time))
                    AS accepted
                FROM point WHERE (point.series, point.time) = (series.id, run.started_at) LIMIT 1) point
            WHERE (series.case_name, series.executor, point.result) = (o.case_name, o.executor, o.result)) points
        WHERE (%(everything)s OR run.id = ANY(%(runs)s)) AND (%(cases)s IS NULL OR o.case_name = ANY(%(cases)s))
          AND result.observation IS NOT NULL
        ORDER BY run.started_at, run.number"""
    for row in db.stream(query, runs=runs, everything=everything, cases=cases):
        flags = ("counts", "is_excluded", "is_held_to_excluded", "is_accepted", "has_given_up")
        night = Night(
            result=row["result"],
            software=row["software"],
            params=row["params"],
            observation=Observation.model_validate_json(row["observation"]),
            held_to=HeldTo.model_validate_json(row["held_to"]) if row["held_to"] else None,
            accepted_metrics=tuple(row["accepted_metrics"] or ()),
            **{flag: row[flag] for flag in flags},
        )
        yield StoredNight(_lineage(row), row["run"], row["time"], row["series"] or {}, night)


def what_ran(db: Database, results: list[str]) -> dict[str, Ran]:
    """The software and parameters of these results, by id."""
    rows = db.rows(
        "SELECT result.id, params, software.document::text FROM result JOIN software ON software.id = result.software"
        " WHERE result.id = ANY(%(ids)s)",
        ids=results,
    )
    return {
        row["id"]: Ran(software=Software.model_validate_json(row["document"]), params=row["params"]) for row in rows
    }


def speeds(db: Database, results: list[str]) -> dict[str, Speed]:
    """The speed of those of these results that have a step time, by id."""
    found = db.records(
        Speed,
        """
        SELECT result.id AS result, step.value AS mean_step, judged.*
        FROM result
        JOIN run ON run.id = result.run
        JOIN LATERAL (
            SELECT value FROM reading WHERE reading.result = result.id AND metric IN ('step_time_mean', 'step_time')
            ORDER BY metric = 'step_time_mean' DESC LIMIT 1) step ON true
        LEFT JOIN LATERAL (
            SELECT series.metric, reading.value, judgement.reference
            FROM series
            JOIN point ON (point.series, point.time, point.result) = (series.id, run.started_at, result.id)
            JOIN reading ON (reading.result, reading.metric) = (result.id, series.metric)
            JOIN judgement ON (judgement.series, judgement.time) = (series.id, series.latest_at)
            WHERE (series.case_name, series.executor) = (result.case_name, result.executor)
              AND series.metric IN ('throughput', 'step_time')
            ORDER BY series.metric = 'throughput' DESC LIMIT 1) judged ON true
        WHERE result.id = ANY(%(ids)s)
        """,
        ids=results,
    )
    return {speed.result: speed for speed in found}


def pairs_of(db: Database, results: list[str]) -> dict[str, dict[str, list[Pair]]]:
    """The pairs behind each of these results' changes, by id and metric."""
    rows = db.rows(
        """
        SELECT id, jsonb_object_agg(metric, change -> 'pairs') AS pairs
        FROM result, jsonb_each(nullif(document -> 'pairing', 'null') -> 'changes') changes (metric, change)
        WHERE id = ANY(%(ids)s) GROUP BY id
        """,
        ids=results,
    )
    by_metric = TypeAdapter(dict[str, list[Pair]])
    return {row["id"]: by_metric.validate_python(row["pairs"]) for row in rows}


def earlier_results(db: Database) -> list[EarlierResult]:
    """The latest night of each lineage that has no standing. Imported results are left out."""
    rows = db.rows(
        """
        WITH newest AS (
            SELECT DISTINCT ON (case_name, executor, hardware, tuned) * FROM series
            WHERE latest_at IS NOT NULL AND (case_name, executor, hardware, tuned::text) NOT IN (
                SELECT case_name, executor, hardware, tuned::text FROM standing)
            ORDER BY case_name, executor, hardware, tuned, latest_at DESC)
        SELECT newest.case_name, newest.executor, newest.hardware, newest.tuned::text AS tuned, newest.tuned AS setting,
               latest.id, latest.software, good.id AS good_id, good.software AS good_software
        FROM newest
        JOIN point ON (point.series, point.time) = (newest.id, newest.latest_at)
        JOIN run ON run.id = point.run AND run.kind = 'night'
        JOIN result latest ON latest.id = point.result
        LEFT JOIN LATERAL (
            SELECT result.id, result.software
            FROM incident_series held JOIN series s ON s.id = held.series JOIN result ON result.id = held.good_result
            WHERE (s.case_name, s.executor, s.hardware, s.tuned)
                = (newest.case_name, newest.executor, newest.hardware, newest.tuned) AND held.ended_at IS NULL
            ORDER BY held.onset_at LIMIT 1) good ON true
        """
    )
    return [
        EarlierResult(
            _lineage(row),
            row["setting"],
            Version(result=row["id"], software=row["software"]),
            Version(result=row["good_id"], software=row["good_software"]) if row["good_id"] else None,
        )
        for row in rows
    ]
