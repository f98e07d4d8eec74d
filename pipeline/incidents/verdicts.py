"""Stores each case's verdict, and sums up a finished run: its verdicts, incidents, tunings and exit status."""

from pipeline.errors import FINE, NO_ANSWER, REGRESSED, InputError
from pipeline.incidents.deciding import decide
from pipeline.results import Document, Params
from pipeline.states import UNRESOLVED, CaseKey, CaseState
from pipeline.store import Database, connect, incidents, outcomes, runs, tunings
from pipeline.store.incidents import Incident
from pipeline.store.outcomes import Outcome
from pipeline.tune import Tuning


class Verdict(Document):
    case: str
    executor: str
    variant: str
    tuned: Params
    state: CaseState
    reason: str
    metrics: dict[str, float]
    units: dict[str, str]
    bound: str | None
    speedup: float | None  # of a tuned variant over its default, or of a case over its `speedup_over`
    muted: str | None
    incidents: list[int]  # the unresolved ones that hold it
    status: int


class Verdicts(Document):
    run: str
    status: int
    cases: list[Verdict]
    incidents: list[Incident]
    tunings: list[Tuning]


def settle(db: Database, run_ids: list[str] | None) -> None:
    """Decide the verdict of each case of these runs, or of all runs, and store those that have changed."""
    for batch in outcomes.attempts(db, run_ids):
        changed = {}
        for stored in batch:
            if (decision := decide(stored.attempt)) != stored.decision:
                changed[stored.run, stored.key] = decision
        outcomes.save_decisions(db, changed)


def verdicts(run: str) -> Verdicts:
    """Read what a run came to."""
    with connect() as db:
        if runs.find(db, run) is None:
            raise InputError(f"there is no run {run!r}")
        by_key = {outcome.key: outcome for outcome in outcomes.of_run(db, run)}
        unresolved = incidents.listed(db, UNRESOLVED)
        holding = incidents.holding(db)
        tuned = [Tuning.model_validate(tuning.document) for tuning in tunings.finished(db, run=run)]
    cases = [
        _verdict(outcome, holding.get(outcome.placement, []), _speedup(outcome, by_key)) for outcome in by_key.values()
    ]
    return Verdicts(run=run, status=_run_status(cases), cases=cases, incidents=unresolved, tunings=tuned)


def _verdict(outcome: Outcome, its_incidents: list[int], speedup: float | None) -> Verdict:
    return Verdict(
        case=outcome.case_name,
        executor=outcome.executor,
        variant=outcome.variant,
        tuned=outcome.tuned,
        state=outcome.state,
        reason=outcome.reason,
        metrics=outcome.metrics,
        units=outcome.units,
        bound=outcome.bound,
        speedup=speedup,
        muted=outcome.muted,
        incidents=its_incidents,
        status=_case_status(outcome, its_incidents),
    )


def _case_status(outcome: Outcome, its_incidents: list[int]) -> int:
    if outcome.muted:
        return FINE
    if outcome.no_answer:
        return NO_ANSWER
    return REGRESSED if its_incidents or outcome.state is CaseState.REGRESSED else FINE


def _run_status(cases: list[Verdict]) -> int:
    """The highest status among the cases. A night that measured nothing is no pass, unless all of it is muted."""
    measured_nothing = not any(case.metrics for case in cases)
    if measured_nothing and not all(case.muted for case in cases):
        return NO_ANSWER
    return max((case.status for case in cases), default=NO_ANSWER)


def _speedup(outcome: Outcome, by_key: dict[CaseKey, Outcome]) -> float | None:
    other_name = outcome.case_name if outcome.is_tuned else outcome.speedup_over
    other = by_key.get(CaseKey(other_name, outcome.executor, "default")) if other_name else None
    speed = outcome.metrics.get("throughput")
    other_speed = other.metrics.get("throughput") if other else None
    return speed / other_speed if speed and other_speed else None
