"""Changes to the past: imported runs and excluded ones. Verdicts are worked out anew, and nobody is told."""

from pipeline.errors import InputError, nearest
from pipeline.incidents import gating, judging, lifecycle, verdicts
from pipeline.store import VERDICTS, Database, connect, results, runs

_RUNS_SUGGESTED = 10


def take_in(db: Database, imported: list[str]) -> None:
    """Finish and judge imported runs, whose results or points are stored. With no runs, replay the whole history."""
    with db.lock(VERDICTS):
        if results.unchecked_runs(db).intersection(imported):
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
            raise InputError(f"there is no run {run!r}; {nearest(run, runs.recent(db, _RUNS_SUGGESTED))}")
        if who is None:
            runs.include(db, run)
        else:
            runs.exclude(db, run, who, why)
        _recompute(db, [])


def _recompute(db: Database, new_runs: list[str]) -> None:
    judged = judging.judge(db, new_runs, everything=not new_runs)
    judging.remember(db, new_runs, judged)
    verdicts.settle(db, None if judged.everything else new_runs)
    runs.track(db, new_runs or None)
    lifecycle.reconcile(db, quietly=True)
