"""Changes to the past: imported runs and excluded ones. Verdicts are worked out anew, and nobody is told."""

from pipeline.errors import InputError, nearest
from pipeline.incidents import gating, judging, lifecycle
from pipeline.store import VERDICTS, Database, connect, results, runs


def take_in(db: Database, imported: list[str]) -> None:
    """Finish imported runs, whose results or points are stored, and judge them without telling anybody."""
    with db.lock(VERDICTS):
        if any(new["run"] in imported for new in results.unchecked(db)):
            gate = gating.open_gate(db)
            gating.admit(db, gate, imported)
            gating.keep_validations(db, gate, None)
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
    lifecycle.reconcile(db, quietly=True)
