"""The life of a tuned variant: promoted when its tuning wins, and retired when it stops winning."""

from collections.abc import Mapping
from typing import Any

from pipeline.errors import InputError
from pipeline.formatting import percent
from pipeline.incidents import lifecycle
from pipeline.masking import mask_params
from pipeline.results import Comparison, same_outputs
from pipeline.states import CaseState, Placement
from pipeline.store import VERDICTS, Database, connect, incidents, outcomes, tunings
from pipeline.store.outcomes import Outcome
from pipeline.store.tunings import FingerprintPair, Winner
from pipeline.suite import Case, Suite
from pipeline.tune import Tuning, earlier_trials
from pipeline.tune.request import TuneRequest

CLEAR_LEAD = 0.05  # a tuned variant that leads its default by less tonight has to win an A/B
_REPLACED = "a later tuning beat it"
_DID_NOT_RUN = (CaseState.FAILED, CaseState.INVALID, CaseState.UNSUPPORTED)


def request(suite: Suite, case: Case, **overrides: Any) -> TuneRequest:
    """Make a request for a tuning that starts from the case's present winner and from its earlier trials."""
    with connect() as db:
        stored = tunings.finished(db, case_name=case.name, executor=case.executor.name)
        winner = current(tunings.winners(db), case)
    earlier = [Tuning.model_validate(tuning.document) for tuning in stored]
    history = earlier_trials(earlier, mask_params(case.params))
    return TuneRequest(case=case, current=winner.tuned if winner else {}, history=history, **overrides)


def record(tuning: Tuning) -> None:
    """Keep a tuning. Its winner, if it has one, runs from the next night on."""
    with connect() as db, db.lock(VERDICTS), db.transaction():
        stored = tunings.save(db, tuning.id, (tuning.case, tuning.executor), tuning)
        if tuning.promoted and not stored.promoted_at:
            if previous := tunings.winners(db).get(stored.placement):
                tunings.retire(db, previous.id, _REPLACED)
            tunings.promote(db, tuning.id)
        _describe_again(db, stored.incident)


def roll_back(case: Case) -> str:
    """Retire the present winner in favour of the one that it replaced, if any. Returns what happened."""
    with connect() as db, db.lock(VERDICTS), db.transaction():
        winner = tunings.winners(db).get((case.name, case.executor.name))
        if winner is None:
            raise InputError(f"{case.name} has no tuned setting to roll back")
        tunings.retire(db, winner.id, "rolled back")
        _describe_again(db, winner.incident)
        replaced = tunings.finished(db, case_name=case.name, executor=case.executor.name, retired_why=_REPLACED)
        if not replaced:
            return f"{case.name} has no tuned variant now."
        tunings.promote(db, replaced[-1].id)
        return f"{case.name} is tuned to {Tuning.model_validate(replaced[-1].document).tuned} again."


def _describe_again(db: Database, incident: int | None) -> None:
    """An incident's sentence tells what tuning won back."""
    if incident is not None:
        lifecycle.describe(db, *incidents.listed(db, incident=incident))


def current(winners: Mapping[Placement, Winner], case: Case) -> Winner | None:
    """The case's winner, if it may be tuned and still has the parameters that it was tuned for."""
    winner = winners.get((case.name, case.executor.name))
    if winner is None or case.tune is False:
        return None
    params = mask_params(case.params)
    return winner if all(params.get(name) == value for name, value in winner.params.items()) else None


def in_doubt(db: Database, run: str) -> list[Outcome]:
    """The outcomes of the tuned variants that did not clearly beat their defaults."""
    return [
        tuned
        for default, tuned in _pairs(db, run)
        if default.metrics and tuned.metrics and _lead(default, tuned) < CLEAR_LEAD
    ]


def review(db: Database, run: str, contests: Mapping[Placement, Comparison]) -> None:
    """Retire the winners that tonight showed to be winners no more. `contests` are their A/Bs against the default."""
    winners = tunings.winners(db)
    for default, tuned in _pairs(db, run):
        winner = winners.get(tuned.placement)
        if winner is None or winner.tuned != tuned.tuned or not default.metrics:
            continue
        fingerprints = tunings.fingerprints(db, winner)
        if why := why_retire(winner, default, tuned, fingerprints, contests.get(tuned.placement)):
            tunings.retire(db, winner.id, why)


def why_retire(
    winner: Winner, default: Outcome, tuned: Outcome, fingerprints: list[FingerprintPair], contest: Comparison | None
) -> str | None:
    """Why a winner must go, on a night when its default ran. None if it stays."""
    same_params = default.defaults | (default.params or {}) == default.defaults | winner.params
    if not same_params or default.hardware != winner.hardware:
        return "it was tuned for other parameters or hardware"
    if tuned.state in _DID_NOT_RUN and not tuned.metrics:
        return f"it no longer runs, while the default does: {tuned.reason}"
    # Nights run with dropout on, so a sound winner may never agree with its default. One that once did, must.
    agreed = [same_outputs(night.default, night.tuned, night.tolerance) for night in fingerprints]
    if any(agreed) and not agreed[-1]:
        return "its outputs no longer match the default's"
    if contest and contest.ratio and (contest.verdict in ("same", "slower") or contest.ratio >= 1):
        return f"it no longer beats the default (step time {percent(contest.ratio - 1)})"
    return None


def _pairs(db: Database, run: str) -> list[tuple[Outcome, Outcome]]:
    """The default and the tuned outcome of each case that has both."""
    found = outcomes.of_run(db, run, only_tuned_cases=True)
    defaults = {outcome.placement: outcome for outcome in found if not outcome.is_tuned}
    return [(defaults[one.placement], one) for one in found if one.is_tuned and one.placement in defaults]


def _lead(default: Outcome, tuned: Outcome) -> float:
    """The tuned variant's gain in throughput, or zero where that is not measured."""
    if "throughput" not in default.metrics or "throughput" not in tuned.metrics:
        return 0
    return tuned.metrics["throughput"] / default.metrics["throughput"] - 1
