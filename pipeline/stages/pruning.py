"""At the end of a night: renew the snapshots that the store's results still need, so that the others can go."""

from datetime import timedelta

from pipeline import snapshots
from pipeline.results import now
from pipeline.stages import artifacts
from pipeline.store import connect, snapshot_needs
from pipeline.suite import Suite


def prune_snapshots(suite: Suite) -> None:
    """Renew them on this machine, which prunes with its other artifacts. At `artifacts`, delete the rest now."""
    with artifacts.optional("pruned"), connect() as db:
        baselines, in_question = snapshot_needs.of_baselines(db), snapshot_needs.of_open_questions(db)
        snapshots.keep(baselines, snapshots.DAYS_BASELINE)
        snapshots.keep(in_question, snapshots.DAYS_USED)
        if suite.artifacts:
            recent = snapshot_needs.of_runs_since(db, now() - timedelta(days=snapshots.DAYS_USED))
            needed = baselines | in_question | recent
            snapshots.prune_shared(artifacts.address(suite), snapshot_needs.store_identity(db), needed)
