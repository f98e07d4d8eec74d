"""What a finished run comes to: each case's state, the incidents and tunings, and the exit status."""

from pipeline.errors import FINE, NO_ANSWER, REGRESSED, InputError
from pipeline.results import Document, Params
from pipeline.store import Row, connect, incidents, runs, tunings
from pipeline.tune import Tuning


class Verdict(Document):
    case: str
    executor: str
    variant: str
    tuned: Params
    state: str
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
    incidents: list[Row]
    tunings: list[Tuning]


def verdicts(run: str) -> Verdicts:
    with connect() as db:
        if runs.find(db, run) is None:
            raise InputError(f"there is no run {run!r}")
        outcomes, unresolved = runs.outcomes(db, run), incidents.listed(db, incidents.UNRESOLVED)
        held, tuned = incidents.holding(db), [row["document"] for row in tunings.finished(db, run=run)]
    speeds = {(o["case_name"], o["executor"], o["variant"]): o["metrics"].get("throughput") for o in outcomes}
    cases = [_verdict(outcome, held, speeds) for outcome in outcomes]
    status = max((case.status for case in cases), default=NO_ANSWER)
    if not any(case.metrics for case in cases) and not all(case.muted for case in cases):
        status = NO_ANSWER
    return Verdicts(run=run, status=status, cases=cases, incidents=unresolved, tunings=tuned)


def _verdict(outcome: Row, held: dict[tuple[str, str], list[int]], speeds: dict[tuple, float | None]) -> Verdict:
    case, executor = outcome["case_name"], outcome["executor"]
    its_incidents = held.get((case, executor), [])
    speed = outcome["metrics"].get("throughput")
    other = speeds.get((case if outcome["variant"] == "tuned" else outcome["speedup_over"], executor, "default"))
    status = NO_ANSWER if outcome["fault"] else REGRESSED if its_incidents or outcome["state"] == "regressed" else FINE
    return Verdict(
        **{name: outcome[name] for name in Verdict.model_fields.keys() & outcome.keys()},
        case=case,
        speedup=speed / other if speed and other else None,
        incidents=its_incidents,
        status=FINE if outcome["muted"] else status,
    )
