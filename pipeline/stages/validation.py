"""The two validate stages. Each takes the run's results through the gate and the detector.

`find_suspects` comes first, and asks for more evidence. `conclude` comes with that evidence, and has the last word:
only then do points join their series' history, and do incidents open.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline import background
from pipeline.errors import InputError
from pipeline.history import revising
from pipeline.incidents import gating, judging, lifecycle, notices, variants, verdicts
from pipeline.stages import artifacts, pruning, suspects
from pipeline.stages.documents import Investigation, Suspect
from pipeline.states import RunKind
from pipeline.store import VERDICTS, Database, connect, history, outcomes, results, runs
from pipeline.store.outcomes import FollowUp
from pipeline.store.runs import Run
from pipeline.suite import Suite

if TYPE_CHECKING:
    from pipeline.validate import Gate


@dataclass(frozen=True)
class _Evaluation:
    run: Run
    gate: "Gate"
    judged: judging.Judged


def prepare() -> None:
    """Begin to import Great Expectations, so that it is ready when the results are. Measuring waits for that."""
    background.start_import("pipeline.validate")


def find_suspects(suite: Suite, run: str) -> list[Suspect]:
    """Return the cases to spend more GPU time on.

    With none, the night is concluded here, which spares it a second pass through the gate.
    """
    with connect() as db, db.lock(VERDICTS):
        evaluation = _evaluate(db, suite, run, has_news=False)
        if evaluation is None:
            return []
        if found := suspects.choose(db, suite, evaluation.run, evaluation.judged):
            return found
        _make_final(db, evaluation, [])
    _publish(suite, evaluation)
    return []


def conclude(suite: Suite, run: str, investigations: list[Investigation]) -> None:
    """Make the night's verdicts final.

    A suspect of history's that was not measured again is `inconclusive`, unless pairs have cleared or proven its
    software's change: `incidents.deciding` has the order.

    For a night that is concluded already and has nothing new, this does nothing.
    """
    with connect() as db, db.lock(VERDICTS):
        if investigations:
            results.load(db, [one.rerun for one in investigations if one.rerun])
            outcomes.save_follow_ups(db, run, {one.suspect.key: _follow_up(one) for one in investigations})
        evaluation = _evaluate(db, suite, run, has_news=bool(investigations))
        if evaluation is None:
            return
        _make_final(db, evaluation, investigations)
    _publish(suite, evaluation)


def _evaluate(db: Database, suite: Suite, run_id: str, has_news: bool) -> _Evaluation | None:
    """Give each case of the run a verdict on the evidence so far. Returns None where nothing is left to do."""
    run = runs.find(db, run_id)
    if run is None:
        raise InputError(f"there is no run {run_id!r}")
    if run.finished_at and not has_news and run.id not in results.unchecked_runs(db):
        return None
    if run.kind is RunKind.IMPORT:  # it was planned against another store
        revising.take_in(db, [run.id])
        return None

    gate = gating.open_gate(db)
    gating.admit(db, gate, [run.id])
    judged = judging.judge(db, [run.id])
    gating.hold_to_limits(db, gate, suite, run, judged)
    verdicts.settle(db, None if judged.everything else [run.id], judged.remarks)
    return _Evaluation(run, gate, judged)


def _make_final(db: Database, evaluation: _Evaluation, investigations: list[Investigation]) -> None:
    run, judged = evaluation.run, evaluation.judged
    with db.transaction():
        history.hold_back(db, run.id, judged.held)
        runs.finish(db, [run.id])
        gating.keep_validations(db, evaluation.gate, run.id)
        if run.kind is RunKind.NIGHT:  # a trial leaves no mark
            # A night that is concluded a second time has left its mark already.
            judging.remember(db, [run.id], judged, checkpoint_of=None if run.finished_at else run.id)
            contests = {one.suspect.key.placement: one.contest for one in investigations if one.contest}
            variants.review(db, run.id, contests)
            notices.post(db, [run.id], judged)
            lifecycle.reconcile(db)


def _publish(suite: Suite, evaluation: _Evaluation) -> None:
    evaluation.gate.write_docs(artifacts.data_docs(evaluation.run.id))
    pruning.prune_snapshots(suite)
    artifacts.close(suite, evaluation.run.id)


def _follow_up(investigation: Investigation) -> FollowUp:
    # A night's own pairs are paid for in its result, and history must not take them for a witness of its own.
    control = None if investigation.suspect.is_software_judged else investigation.control
    paid_for = [control, investigation.contest, investigation.explanation]
    return FollowUp(
        control=[control.ratio, control.low, control.high] if control and control.ratio else None,
        explanation=investigation.explanation,
        spent=sum(part.gpu_seconds for part in paid_for if part),
    )
