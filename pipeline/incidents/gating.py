"""Takes results and points through the gate, and stores what it finds.

Great Expectations takes seconds to import, so it is imported only when there is something to check.
"""

from collections import defaultdict
from typing import TYPE_CHECKING

from pipeline.errors import nearest
from pipeline.incidents import judging
from pipeline.results import OUTPUTS
from pipeline.store import Database, Row, history, points, results, runs
from pipeline.store.runs import Key, key_of, keyed
from pipeline.suite import Case, Suite

if TYPE_CHECKING:
    from pipeline.validate import Gate


def open_gate(db: Database) -> "Gate":
    from pipeline.validate import Gate

    return Gate(db.url)


def admit(db: Database, gate: "Gate", wanted: list[str]) -> None:
    """The results of these runs that pass the quality suite become points."""
    from pipeline.validate import check_quality

    unchecked = results.unchecked(db)
    rejected = check_quality(gate, sum(row["state"] == "ok" for row in unchecked))
    with db.transaction():
        results.mark_checked(db, [row["id"] for row in unchecked if row["run"] in wanted], rejected)
        runs.choose_attempts(db, wanted)
        points.add(db, wanted)


def keep_validations(db: Database, gate: "Gate", run: str | None) -> None:
    for validation in gate.validations:
        runs.save_validation(db, run, validation.suite, not validation.failures, validation.document)


def hold_to_limits(db: Database, gate: "Gate", suite: Suite, run: Row, judged: judging.Judged) -> None:
    from pipeline.validate import check_regressions

    series = history.series_of(db, run["id"])
    alarms = check_regressions(gate, run["number"], len(series))
    states = dict(zip(judged.live["series"].tolist(), judged.live["alarm"], strict=True))
    history.set_points(db, "judgement", "state", run["id"], {one: states[one] for one in alarms.over_bound})

    cases, unchecked = suite.placed(), []
    by_case: dict[Key, dict[str, int]] = defaultdict(dict)
    for row in series:
        by_case[key_of(row)][row["metric"]] = row["id"]
    for key, metrics in by_case.items():
        if (case := cases.get(key[:2])) and (case.limits or case.expectations):
            breaches, problem = _own_expectations(gate, case, run["number"], metrics)
            alarms.breaches.update(breaches)
            unchecked.append(keyed(key, unchecked=problem))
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
