"""`[checkout]`: a night runs the tip of a branch, with that commit's own suite file, and not the folder as it lies."""

from pipeline import snapshots
from pipeline.errors import SetupError
from pipeline.restoring import cases
from pipeline.results.software import Snapshot
from pipeline.suite import Suite


def fetch_tip(suite: Suite) -> Snapshot | None:
    """Fetch the suite's branch, if it names one. A night does this once, so all of it runs the same commit."""
    if not suite.checkout or not suite.path:
        return None
    return snapshots.at_branch_tip(suite.path.parent, suite.checkout.branch)


def suite_at(suite: Suite, tip: Snapshot | None) -> Suite:
    """The suite as tonight's commit has it. A machine that does not have that commit yet fetches it."""
    if not tip or not suite.path:
        return suite
    try:
        snapshots.at_revision(suite.path.parent, tip.commit)
    except SetupError:
        fetch_tip(suite)
        snapshots.at_revision(suite.path.parent, tip.commit)  # the branch may have moved on since
    return cases.suite_at(tip, suite.path)
