"""The load and validate stages: results pass the gate, are judged, and end as verdicts and incidents."""

from collections import defaultdict
from collections.abc import Iterable

from pipeline.errors import InputError
from pipeline.history import revising
from pipeline.incidents import gating, judging, lifecycle, variants
from pipeline.incidents.suspects import Investigation, Suspect
from pipeline.paths import home
from pipeline.results import Result
from pipeline.store import VERDICTS, Database, Row, connect, history, results, runs
from pipeline.store.runs import Key, key_of, keyed
from pipeline.suite import Suite


def load(measured: Iterable[Result]) -> int:
    with connect() as db:
        return results.load(db, measured)


def validate(suite: Suite, run: str, findings: list[Investigation] | None = None) -> list[Suspect]:
    """Return the suspects, to be measured again. With none, or with their findings, the verdicts are final."""
    with connect() as db, db.lock(VERDICTS):
        if findings:
            results.load(db, [finding.rerun for finding in findings if finding.rerun])
            _note(db, run, findings)
        if (row := runs.find(db, run)) is None:
            raise InputError(f"there is no run {run!r}")
        if row["finished_at"] and not findings and all(new["run"] != run for new in results.unchecked(db)):
            return []
        if row["kind"] == "import":  # it was planned against another store
            revising.take_in(db, [run])
            return []

        gate = gating.open_gate(db)
        gating.admit(db, gate, [run])
        judged = judging.judge(db, [run])
        gating.hold_to_limits(db, gate, suite, row, judged)
        runs.settle_outcomes(db, None if judged.everything else [run])
        if findings is None and (suspects := _suspects(db, suite, run, judged)):
            return suspects

        with db.transaction():
            held = judged.live.loc[judged.live["held"], "series"]
            history.set_points(db, "point", "held", run, dict.fromkeys(held.tolist(), True))
            runs.finish(db, [run])
            gating.keep_validations(db, gate, run)
            if row["kind"] == "night":
                judging.remember(db, [run], judged)
                variants.review(db, run, findings or [])
                lifecycle.reconcile(db)
        gate.write_docs(home() / "artifacts" / run / "data-docs")
        return []


def _suspects(db: Database, suite: Suite, run: str, judged: judging.Judged) -> list[Suspect]:
    moved: dict[Key, list[Row]] = defaultdict(list)
    for row in history.suspects(db, run, judged.live.loc[judged.live["suspect"], "series"].tolist()):
        moved[key_of(row)].append(row)
    doubted = {key_of(row): row["result"] for row in variants.in_doubt(db, run)}
    tonight = doubted | {key: rows[0]["result"] for key, rows in moved.items()}
    documents = results.fetch(db, [*tonight.values(), *(rows[0]["good_result"] for rows in moved.values())])
    cases = suite.placed()
    suspects = [
        Suspect(
            case=cases[key[:2]],
            result=documents[result],
            good=documents.get(moved[key][0]["good_result"]) if moved[key] else None,
            references={row["metric"]: row["reference"] for row in moved[key]},
            contest=key in doubted,
        )
        for key, result in tonight.items()
        if key[:2] in cases
    ]
    return sorted(suspects, key=lambda suspect: -suspect.case.priority)


def _note(db: Database, run: str, findings: list[Investigation]) -> None:
    rows = []
    for finding in findings:
        result, control = finding.suspect.result, finding.control
        rows.append(
            keyed(
                (result.case, result.executor, result.variant),
                control=[control.ratio, control.low, control.high] if control and control.ratio else None,
                explanation=finding.explanation,
                spent=sum(part.gpu_seconds for part in (control, finding.contest, finding.explanation) if part),
            )
        )
    runs.annotate(db, run, ["control", "explanation", "spent"], rows)
