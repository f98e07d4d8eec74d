"""Stores each case's verdict, and sums up a finished run: its verdicts, incidents, tunings and exit status."""

from collections.abc import Mapping
from dataclasses import replace

from pipeline.errors import FINE, NO_ANSWER, REGRESSED, InputError
from pipeline.incidents import succession
from pipeline.incidents.deciding import decide
from pipeline.incidents.review import Remarks
from pipeline.results import Document, Params
from pipeline.states import UNRESOLVED, CaseKey, CaseState, Evidence, Placement
from pipeline.store import Database, connect, incidents, outcomes, runs, successions, tunings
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
    cause: str  # what changed, if this run searched for that; a trial has no incident to say it
    metrics: dict[str, float]
    units: dict[str, str]
    bound: str | None
    speedup: float | None  # of a tuned variant over its default, or of a case over its `speedup_over`
    muted: str | None
    incidents: list[int]  # the unresolved ones that hold it
    status: int
    # Of the metric that speaks for the case.
    evidence: Evidence | None
    loss: float | None  # positive is worse
    ratio: float | None  # to its baseline; above 1 is a loss
    ratio_low: float | None
    ratio_high: float | None  # the bound that a pass states
    speed_ratio: float | None  # of its speed to its baseline's, whichever metric speaks for the case
    hardware: str | None
    steps_in_a_row: int | None
    commit: str | None
    dirty: bool | None
    owner: str | None
    tags: list[str]


class Verdicts(Document):
    run: str
    status: int
    cases: list[Verdict]
    incidents: list[Incident]
    tunings: list[Tuning]


def settle(db: Database, run_ids: list[str] | None, remarks: Mapping[str, Remarks]) -> None:
    """Decide the verdict of each case of these runs, or of all runs, and store those that have changed."""
    for batch in outcomes.attempts(db, run_ids):
        changed = {}
        for stored in batch:
            attempt = stored.attempt
            if its_remarks := remarks.get(stored.result):
                attempt = replace(attempt, **its_remarks._asdict())
            if (decision := decide(attempt)) != stored.decision:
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
        predecessors = successions.predecessors(db)
        tuned = [Tuning.model_validate(tuning.document) for tuning in tunings.finished(db, run=run)]

    def incidents_of(placement: Placement) -> list[int]:
        family = [placement, *succession.ancestors(placement, predecessors)]
        return sorted({incident for member in family for incident in holding.get(member, [])})

    cases = [_verdict(one, incidents_of(one.placement), _speedup(one, by_key)) for one in by_key.values()]
    return Verdicts(run=run, status=_run_status(cases), cases=cases, incidents=unresolved, tunings=tuned)


def _verdict(outcome: Outcome, its_incidents: list[int], speedup: float | None) -> Verdict:
    shared = {name: value for name, value in outcome if name in Verdict.model_fields}
    status = _case_status(outcome, its_incidents)
    return Verdict(**shared, case=outcome.case_name, speedup=speedup, incidents=its_incidents, status=status)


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
