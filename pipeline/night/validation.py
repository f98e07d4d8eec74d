"""The load and validate stages: results pass the gate, are judged, and end as verdicts and incidents."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pipeline.errors import InputError, nearest
from pipeline.night import incidents, judging, variants
from pipeline.night.suspects import Finding, Suspect
from pipeline.paths import home
from pipeline.results import OUTPUTS, Result
from pipeline.store import VERDICTS, Database, Row, connect, history, results, runs
from pipeline.suite import Case, Suite

if TYPE_CHECKING:
    from pipeline.validate import Gate

Key = tuple[str, str, str]  # case, executor and variant


def load(measured: Iterable[Result]) -> int:
    with connect() as db:
        return results.load(db, measured)


def validate(suite: Suite, run: str, findings: list[Finding] | None = None) -> list[Suspect]:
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
            take_in(db, [run])
            return []

        gate = _gate(db)
        _admit(db, gate, [run])
        judged = judging.judge(db, [run])
        _hold_to_limits(db, gate, suite, row, judged)
        runs.settle_outcomes(db, None if judged.everything else [run])
        if findings is None and (suspects := _suspects(db, suite, run, judged)):
            return suspects

        with db.transaction():
            held = judged.live.loc[judged.live["held"], "series"]
            history.set_points(db, "point", "held", run, dict.fromkeys(held.tolist(), True))
            runs.finish(db, [run])
            _keep_validations(db, gate, run)
            if row["kind"] == "night":
                judging.remember(db, [run], judged)
                variants.review(db, run, findings or [])
                incidents.reconcile(db)
        gate.write_docs(home() / "artifacts" / run / "data-docs")
        return []


def take_in(db: Database, imported: list[str]) -> None:
    """Finish imported runs, whose results or points are stored, and judge them without telling anybody."""
    with db.lock(VERDICTS):
        if any(new["run"] in imported for new in results.unchecked(db)):
            gate = _gate(db)
            _admit(db, gate, imported)
            _keep_validations(db, gate, None)
        with db.transaction():
            runs.finish(db, imported)
            _recompute(db, imported)


def exclude(run: str, who: str | None, why: str | None) -> None:
    """Take a run out of the baselines or, with nobody named, back into them."""
    with connect() as db, db.lock(VERDICTS), db.transaction():
        if runs.find(db, run) is None:
            raise InputError(f"there is no run {run!r}; {nearest(run, runs.recent(db)[:10])}")
        runs.set_excluded(db, run, who, why)
        _recompute(db, [])


def _recompute(db: Database, new: list[str]) -> None:
    judged = judging.judge(db, new, everything=not new)
    judging.remember(db, new, judged)
    runs.settle_outcomes(db, None if judged.everything else new)
    runs.track(db, new or None)
    incidents.reconcile(db, quietly=True)


def _gate(db: Database) -> "Gate":
    from pipeline.validate import Gate  # seconds to import, so only when there is something to check

    return Gate(db.url)


def _admit(db: Database, gate: "Gate", wanted: list[str]) -> None:
    from pipeline.validate import check_quality

    unchecked = results.unchecked(db)
    rejected = check_quality(gate, sum(row["state"] == "ok" for row in unchecked))
    with db.transaction():
        results.mark_checked(db, [row["id"] for row in unchecked if row["run"] in wanted], rejected)
        runs.choose_attempts(db, wanted)
        history.add_points(db, wanted)


def _keep_validations(db: Database, gate: "Gate", run: str | None) -> None:
    for validation in gate.validations:
        runs.save_validation(db, run, validation.suite, not validation.failures, validation.document)


def _hold_to_limits(db: Database, gate: "Gate", suite: Suite, run: Row, judged: judging.Judged) -> None:
    from pipeline.validate import check_regressions

    series = history.series_of(db, run["id"])
    alarms = check_regressions(gate, run["number"], len(series))
    states = dict(zip(judged.live["series"].tolist(), judged.live["alarm"], strict=True))
    history.set_points(db, "judgement", "state", run["id"], {one: states[one] for one in alarms.over_bound})

    cases, unchecked = _cases(suite), []
    by_case: dict[Key, dict[str, int]] = defaultdict(dict)
    for row in series:
        by_case[_key(row)][row["metric"]] = row["id"]
    for key, metrics in by_case.items():
        if (case := cases.get(key[:2])) and (case.limits or case.expectations):
            breaches, problem = _own_expectations(gate, case, run["number"], metrics)
            alarms.breaches.update(breaches)
            unchecked.append(_row(key, unchecked=problem))
    history.set_points(db, "point", "breach", run["id"], dict(alarms.breaches))
    runs.annotate(db, run["id"], ["unchecked"], unchecked)


def _own_expectations(
    gate: "Gate", case: Case, run_number: int, metrics: dict[str, int]
) -> tuple[dict[int, str], str | None]:
    """The breaches by series, and why something could not be checked, which must not look like a pass."""
    from pipeline.validate import Raised, check_own

    breaches: dict[int, str] = {}
    for metric in [*case.limits, *(wanted.metric for wanted in case.expectations)]:
        if metric and metric not in metrics:
            return (
                breaches,
                f"the suite has a limit on {metric!r}, which it does not report; {nearest(metric, [*metrics])}",
            )
    for wanted in case.expectations:
        among = [metrics[wanted.metric]] if wanted.metric else [metrics[name] for name in metrics if name != OUTPUTS]
        try:
            if failure := check_own(gate, case.name, run_number, among, wanted):
                breaches[among[0]] = failure
        except Raised as error:
            return breaches, f"{wanted.type} could not be checked: {error}"
    return breaches, None


def _suspects(db: Database, suite: Suite, run: str, judged: judging.Judged) -> list[Suspect]:
    moved: dict[Key, list[Row]] = defaultdict(list)
    for row in history.suspects(db, run, judged.live.loc[judged.live["suspect"], "series"].tolist()):
        moved[_key(row)].append(row)
    doubted = {_key(row): row["result"] for row in variants.in_doubt(db, run)}
    tonight = doubted | {key: rows[0]["result"] for key, rows in moved.items()}
    documents = results.fetch(db, [*tonight.values(), *(rows[0]["good_result"] for rows in moved.values())])
    cases = _cases(suite)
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


def _note(db: Database, run: str, findings: list[Finding]) -> None:
    rows = []
    for finding in findings:
        result, control = finding.suspect.result, finding.control
        rows.append(
            _row(
                (result.case, result.executor, result.variant),
                control=[control.ratio, control.low, control.high] if control and control.ratio else None,
                explanation=finding.explanation,
                spent=sum(part.gpu_seconds for part in (control, finding.contest, finding.explanation) if part),
            )
        )
    runs.annotate(db, run, ["control", "explanation", "spent"], rows)


def _cases(suite: Suite) -> dict[tuple[str, str], Case]:
    return {(case.name, case.executor.name): case for case in suite.cases}


def _key(row: Row) -> Key:
    return row["case_name"], row["executor"], row["variant"]


def _row(key: Key, **values: object) -> Row:
    return dict(zip(("case_name", "executor", "variant"), key, strict=True)) | values
