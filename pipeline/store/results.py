"""Result documents, in and out, and what the gate said of them."""

import hashlib
import math
import statistics
from collections.abc import Iterable, Iterator
from typing import Any

from pipeline.masking import mask_document, remember_secrets
from pipeline.results import OUTPUTS, Metric, Repeatability, Result, State
from pipeline.states import CaseKey, RunKind
from pipeline.store.database import VERDICTS, Database, Row, jsonb
from pipeline.store.standing import Observation

_FINGERPRINT = Metric(unit="fingerprint", better="lower")
# In bytes, with its unit. An index entry holds about 2,700, and a series' also has the case and the hardware.
_LONGEST_METRIC = 1000
_RECENT_RUNS = 10  # from which a case's usual GPU time is taken


def load(db: Database, results: Iterable[Result]) -> int:
    """Store the results that are not stored yet, and count them. A run that nobody planned here is an import."""
    runs: dict[str, Row] = {}
    software = {}
    result_rows: list[Row] = []
    outcome_rows: list[Row] = []
    reading_rows: list[Row] = []
    oldest_first = sorted(map(_storable, results), key=lambda result: result.started_at)
    for result, document in zip(oldest_first, _masked_documents(oldest_first), strict=True):
        software_id = hashlib.sha256(result.software.model_dump_json().encode()).hexdigest()
        software[software_id] = result.software
        runs.setdefault(result.run, {"id": result.run, "kind": RunKind.IMPORT, "started_at": result.started_at})
        outcome_rows.append(_outcome_row(result, document))
        result_rows.append(row := _result_row(result, document, software_id))
        reading_rows.extend(_reading_rows(result, has_fingerprint=bool(row["outputs"])))

    with db.lock(VERDICTS), db.transaction():
        db.insert("run", list(runs.values()))
        db.insert("software", [{"id": id, "document": document} for id, document in software.items()])
        stored = db.insert("result", result_rows, has_words=False)
        db.insert("reading", reading_rows, has_words=False)
        db.insert("outcome", outcome_rows, has_words=False)
        # An imported run's files may come in any order.
        db.execute(
            "UPDATE run SET started_at = (SELECT min(started_at) FROM result WHERE result.run = run.id)"
            " WHERE kind = 'import' AND id = ANY(%(runs)s)",
            runs=list(runs),
        )
    return stored


def _is_too_long(name: str, metric: Metric) -> bool:
    return len((name + metric.unit).encode()) > _LONGEST_METRIC


def _storable(result: Result) -> Result:
    """A metric's name that Postgres cannot index makes its result invalid, where it would stop the whole night."""
    for name, metric in result.metrics.items():
        if _is_too_long(name, metric):
            reason = f"the name and unit of the metric {name[:40]!r} are longer than {_LONGEST_METRIC} bytes"
            return result.but(state=State.INVALID, reason=reason)
    return result


def _masked_documents(results: list[Result]) -> list[Row]:
    """Each result less its software, with its secrets masked. Most of one is numbers, which need not be searched."""
    for result in results:
        remember_secrets(result.params)  # a file from an older release may repeat them in its reason
    numbers = {"launches": True, "metrics": True}
    left_out: Any = numbers | {"software": True, "pairing": {"changes": True, "baseline": numbers}}
    documents = mask_document([result.model_dump(exclude=left_out) for result in results])
    for result, document in zip(results, documents, strict=True):
        document.update(launches=result.launches, metrics=result.metrics)
        if pairing := result.pairing:
            document["pairing"]["changes"] = pairing.changes
            document["pairing"]["baseline"].update(launches=pairing.baseline.launches, metrics=pairing.baseline.metrics)
    return documents


def _outcome_row(result: Result, document: Row) -> Row:
    return {
        "run": result.run,
        "case_name": document["case"],
        "executor": document["executor"],
        "variant": result.variant,
        "tuned": document["tuned"],
    }


def _result_row(result: Result, document: Row, software_id: str) -> Row:
    """All of the row's words are taken from the masked document."""
    files = result.software.files
    return {
        **_outcome_row(result, document),
        **{name: document[name] for name in ("params", "purpose", "started_at", "gpu_seconds", "state", "reason")},
        "id": result.id,
        "hardware": document["hardware"]["model"],
        "software": software_id,
        "outputs": result.fingerprint,
        "tolerance": result.tolerance,
        "commit": files.commit or None if files else None,
        "dirty": files.dirty if files else None,
        "steps_in_a_row": result.steps_in_a_row,
        "observation": _observation(result, document),
        "document": document,
    }


def _observation(result: Result, document: Row) -> Row | None:
    observation = Observation.of(result) if result.state is State.OK else None
    if observation is None:
        return None
    sentences = {name: document[name] for name in ("alone", "growth", "long_launches") if document[name]}
    return observation.model_dump(exclude_defaults=True) | sentences


def _reading_rows(result: Result, has_fingerprint: bool) -> Iterator[Row]:
    """One row for each metric, summed up over the launches. The fingerprint has a row too, so that it has a series."""
    for name, metric in result.metrics.items():
        if (values := result.readings(name)) and not _is_too_long(name, metric):
            yield {"result": result.id, "metric": name, **vars(metric), **_summary(values)}
    if has_fingerprint or _may_have_lost_outputs(result):
        yield {"result": result.id, "metric": OUTPUTS, **vars(_FINGERPRINT), **_summary([1.0])}


def _may_have_lost_outputs(result: Result) -> bool:
    """Outputs that became random, or vanished, need a point as much as those that changed. A command has none."""
    if result.pairing and result.pairing.outputs.is_regression:
        return True
    is_function = bool(result.workload) and bool(result.pairing or result.alone)
    return is_function and result.repeatability is not Repeatability.UNKNOWN


def _summary(values: list[float]) -> Row:
    from pipeline.detect import summarize  # it brings numpy, which commands that only read results do without

    if any(map(math.isnan, values)):  # one NaN spoils the whole reading, so that the gate sees it
        lowest = highest = value = spread = math.nan
    else:
        lowest, highest = min(values), max(values)
        has_logarithms = lowest > 0 and highest < math.inf
        value, spread = summarize(values) if has_logarithms else (statistics.median(values), math.nan)
    return {
        "value": value,
        "spread": None if math.isnan(spread) else spread,
        "lowest": lowest,
        "highest": highest,
        "launches": len(values),
    }


def fetch(db: Database, ids: Iterable[str | None]) -> dict[str, Result]:
    """These results by id, each under the name that its case has now. None is skipped."""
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


def unchecked_runs(db: Database) -> set[str]:
    """The runs with a result that the quality suite has not seen."""
    return set(db.column("SELECT DISTINCT run FROM result WHERE NOT checked"))


def count_awaiting_gate(db: Database) -> int:
    """How many results the quality suite must see. Those that gave no measurement have nothing to check."""
    return db.column("SELECT count(*) FROM result WHERE NOT checked AND state = 'ok'")[0]


def mark_checked(db: Database, runs: list[str], rejected: dict[str, str]) -> None:
    """Note that the gate has seen these runs' results. `rejected` has its reasons, by result."""
    db.execute(
        "UPDATE result SET checked = true, rejected = %(rejected)s::jsonb ->> id"
        " WHERE NOT checked AND run = ANY(%(runs)s)",
        runs=runs,
        rejected=jsonb(rejected),
    )


def save_validation(db: Database, run: str | None, suite: str, success: bool, document: object) -> None:
    db.insert("validation", [{"run": run, "suite": suite, "success": success, "result": document}])


def usual_gpu_seconds(db: Database) -> dict[CaseKey, float]:
    """The median GPU time of each case, over the latest runs."""
    rows = db.rows(
        f"""
        SELECT case_name, executor, variant, percentile_cont(0.5) WITHIN GROUP (ORDER BY gpu_seconds) AS seconds
        FROM result
        WHERE purpose = 'measure' AND state <> 'missing'
          AND run IN (SELECT id FROM run ORDER BY started_at DESC LIMIT {_RECENT_RUNS})
        GROUP BY 1, 2, 3
        """
    )
    return {CaseKey(row["case_name"], row["executor"], row["variant"]): row["seconds"] for row in rows}
