"""Takes results and points through the gate, and stores what it finds.

Great Expectations takes seconds to import, so it is imported only when there is something to check.
"""

from typing import TYPE_CHECKING

from pipeline.errors import nearest
from pipeline.incidents import admitting
from pipeline.incidents.judging import Judged
from pipeline.results import OUTPUTS
from pipeline.states import CaseKey
from pipeline.store import Database, history, outcomes, results
from pipeline.store.runs import Run
from pipeline.suite import Case, Suite

if TYPE_CHECKING:
    from pipeline.validate import Gate


def open_gate(db: Database) -> "Gate":
    from pipeline.validate import Gate

    return Gate(db.url)


def admit(db: Database, gate: "Gate", runs: list[str]) -> None:
    """Run the quality suite, and turn the results of these runs that pass it into points."""
    from pipeline.validate import check_quality

    rejected = check_quality(gate, results.count_awaiting_gate(db))
    with db.transaction():
        results.mark_checked(db, runs, rejected)
        admitting.make_points(db, runs)


def hold_to_limits(db: Database, gate: "Gate", suite: Suite, run: Run, judged: Judged) -> None:
    """Run the regression suite and the user's own expectations over a night's points, and store the failing rows."""
    from pipeline.validate import check_regressions

    series_by_case = history.series_of(db, run.id)
    alarms = check_regressions(gate, run.number, points=sum(map(len, series_by_case.values())))
    history.save_states(db, run.id, judged.states_over_limit(alarms.over_bound))

    cases = suite.placed()
    breaches = dict(alarms.breaches)
    problems: dict[CaseKey, str | None] = {}
    for key, series in series_by_case.items():
        case = cases.get(key.placement)
        if case and (case.limits or case.expectations):
            own_breaches, problems[key] = _check_own_expectations(gate, case, run, series)
            breaches |= own_breaches
    history.save_breaches(db, run.id, breaches)
    outcomes.save_unchecked(db, run.id, problems)


def keep_validations(db: Database, gate: "Gate", run: str | None) -> None:
    for validation in gate.validations:
        results.save_validation(db, run, validation.suite, not validation.failures, validation.document)


def _check_own_expectations(
    gate: "Gate", case: Case, run: Run, series: dict[str, int]
) -> tuple[dict[int, str], str | None]:
    """Return the breaches by series, and why something could not be checked, which must not look like a pass."""
    from pipeline.validate import ExpectationError, check_own

    named_metrics = [*case.limits, *(expectation.metric for expectation in case.expectations if expectation.metric)]
    for metric in named_metrics:
        if metric not in series:
            return {}, f"the suite has a limit on {metric!r}, which it does not report; {nearest(metric, [*series])}"

    breaches: dict[int, str] = {}
    numeric_series = [id for metric, id in series.items() if metric != OUTPUTS]
    for expectation in case.expectations:
        checked = [series[expectation.metric]] if expectation.metric else numeric_series
        try:
            if failure := check_own(gate, case.name, run.number, checked, expectation):
                breaches[checked[0]] = failure
        except ExpectationError as error:
            return breaches, f"{expectation.type} could not be checked: {error}"
    return breaches, None
