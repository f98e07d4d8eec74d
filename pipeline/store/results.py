"""Result documents, in and out."""

import hashlib
import math
import statistics
from collections.abc import Iterable, Iterator

from pipeline.results import OUTPUTS, Metric, Result
from pipeline.store.database import VERDICTS, Database, Row, jsonb

_FINGERPRINT = Metric(unit="fingerprint", better="lower")


def load(db: Database, results: Iterable[Result]) -> int:
    """Store the results that are not stored yet, and count them. A run that nobody planned here is an import."""
    rows, software, outcomes = [], {}, []
    readings: list[Row] = []
    runs: dict[str, Row] = {}
    for result in sorted(results, key=lambda result: result.started_at):
        software_id = hashlib.sha256(result.software.model_dump_json().encode()).hexdigest()
        software[software_id] = {"id": software_id, "document": result.software}
        runs.setdefault(result.run, {"id": result.run, "kind": "import", "started_at": result.started_at})
        outcome = {
            "run": result.run,
            "case_name": result.case,
            "executor": result.executor,
            "variant": result.variant,
            "tuned": result.tuned,
        }
        outcomes.append(outcome)
        readings += _readings(result)
        rows.append(
            outcome
            | result.model_dump(include={"id", "params", "purpose", "started_at", "gpu_seconds", "state", "reason"})
            | {
                "hardware": result.hardware.model,
                "software": software_id,
                "outputs": result.fingerprint,
                "tolerance": result.tolerance,
                "document": result.model_dump(exclude={"software"}),
            }
        )
    with db.lock(VERDICTS), db.transaction():
        db.insert("run", list(runs.values()))
        db.insert("software", list(software.values()))
        stored = db.insert("result", rows)
        db.insert("reading", readings)
        db.insert("outcome", outcomes)
        # Its files may come in any order.
        db.execute(
            "UPDATE run SET started_at = (SELECT min(started_at) FROM result WHERE result.run = run.id)"
            " WHERE kind = 'import' AND id = ANY(%(runs)s)",
            runs=list(runs),
        )
    return stored


def _readings(result: Result) -> Iterator[Row]:
    measured = [(name, metric, result.readings(name)) for name, metric in result.metrics.items()]
    for name, metric, values in [*measured, (OUTPUTS, _FINGERPRINT, [1.0] if result.fingerprint else [])]:
        if not values:
            continue
        # One NaN spoils the whole reading, so that the gate sees it.
        ordered = [math.nan] if any(map(math.isnan, values)) else sorted(values)
        logs = [math.log(value) for value in ordered] if ordered[0] > 0 and ordered[-1] < math.inf else []
        mean = sum(logs) / len(logs) if logs else 0
        yield dict(metric) | {
            "result": result.id,
            "metric": name,
            "value": statistics.median(ordered),
            "spread": math.sqrt(sum((x - mean) ** 2 for x in logs) / (len(logs) - 1)) if len(logs) > 1 else None,
            "lowest": ordered[0],
            "highest": ordered[-1],
            "launches": len(values),
        }


def fetch(db: Database, ids: Iterable[str | None]) -> dict[str, Result]:
    rows = db.rows(
        """
        SELECT result.id,
               (result.document || jsonb_build_object('software', software.document, 'case', case_name))::text AS json
        FROM result JOIN software ON software.id = result.software
        WHERE result.id = ANY(%(ids)s)
        """,
        ids=list(set(filter(None, ids))),
    )
    return {row["id"]: Result.model_validate_json(row["json"]) for row in rows}


def unchecked(db: Database) -> list[Row]:
    """The results that the quality suite has not seen."""
    return db.rows("SELECT id, run, state FROM result WHERE NOT checked")


def mark_checked(db: Database, ids: list[str], rejected: dict[str, str]) -> None:
    db.execute(
        "UPDATE result SET checked = true, rejected = %(rejected)s::jsonb ->> id WHERE id = ANY(%(ids)s)",
        ids=ids,
        rejected=jsonb(rejected),
    )


def usual_gpu_seconds(db: Database) -> dict[tuple[str, str, str], float]:
    """By case, executor and variant, over the latest nights."""
    rows = db.rows(
        """
        SELECT case_name, executor, variant, percentile_cont(0.5) WITHIN GROUP (ORDER BY gpu_seconds) AS seconds
        FROM result
        WHERE purpose = 'measure' AND state <> 'missing'
          AND run IN (SELECT id FROM run ORDER BY started_at DESC LIMIT 10)
        GROUP BY 1, 2, 3
        """
    )
    return {(row["case_name"], row["executor"], row["variant"]): row["seconds"] for row in rows}
