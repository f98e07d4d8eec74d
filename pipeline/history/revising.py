"""Changes to the past: imported runs and excluded ones. Verdicts are worked out anew, and nobody is told."""

from pipeline.errors import InputError, nearest
from pipeline.globs import matching_names
from pipeline.incidents import baselines, gating, judging, lifecycle, notices, verdicts
from pipeline.store import VERDICTS, Database, checkpoints, connect, outcomes, results, runs, successions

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
    """Take a run out of the history or, with nobody named, back into it."""
    with connect() as db, db.lock(VERDICTS), db.transaction():
        if runs.find(db, run) is None:
            raise InputError(f"there is no run {run!r}; {nearest(run, runs.recent(db, _RUNS_SUGGESTED))}")
        if who is None:
            runs.include(db, run)
        else:
            runs.exclude(db, run, who, why)
        affected = judging.runs_affected_by(db, run)
        if affected and checkpoints.is_usable_for(db, run):
            _recompute_last_night(db, run, affected)
        else:
            _recompute(db, [], affected)


def give_up_metrics(patterns: list[str], who: str, why: str) -> dict[str, list[str]]:
    """Accept that these cases no longer report what their last night lacked. Returns those metrics, by case."""
    with connect() as db, db.lock(VERDICTS), db.transaction():
        names = sorted({name for name, _ in successions.planned(db)})
        reviews = baselines.Reviewer(db, everything=True).reviews([], sorted(matching_names(names, patterns)))
        counted = [
            (stored, review) for stored, review in reviews if stored.night.counts and not stored.night.is_excluded
        ]
        last_nights = {stored.lineage: (stored, review) for stored, review in counted}

        given_up: dict[str, list[str]] = {}
        for lineage, (stored, review) in last_nights.items():
            if review.missing:
                outcomes.give_up_missing_metrics(db, stored.run, [lineage.key], who, why)
                lifecycle.release_metrics(db, lineage.key, review.missing)
                given_up[lineage.case_name] = sorted({*given_up.get(lineage.case_name, []), *review.missing})
        if not given_up:
            raise InputError(f"no case that matches {' or '.join(patterns)} lacked a metric on its last night")
        _recompute(db, [])
    return given_up


def _recompute_last_night(db: Database, night: str, affected: list[str]) -> None:
    """Do what `_recompute` does, but start from the night's checkpoint and not from the first night."""
    judged = judging.judge_from_checkpoint(db, affected)
    judging.remember(db, affected, judged, checkpoint_of=night)
    verdicts.settle(db, affected, judged.remarks)
    runs.track(db, None)
    notices.replay(db)
    lifecycle.reconcile(db, quietly=True)


def _recompute(db: Database, new_runs: list[str], affected: list[str] | None = None) -> None:
    """After a replay of everything, the verdicts of the `affected` runs are decided anew, or with None all verdicts."""
    judged = judging.judge(db, new_runs, everything=not new_runs)
    judging.remember(db, new_runs, judged)
    verdicts.settle(db, affected if judged.everything else new_runs, judged.remarks)
    runs.track(db, new_runs or None)
    notices.post(db, new_runs, judged, quietly=True)
    lifecycle.reconcile(db, quietly=True)
