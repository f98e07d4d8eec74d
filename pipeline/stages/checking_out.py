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
    """The suite as the tip that this machine has just fetched has it."""
    return cases.suite_at(tip, suite.path) if tip and suite.path else suite


def suite_at_commit(suite: Suite, commit: str) -> Suite:
    """The suite as a commit of its branch has it. A machine that does not have that commit yet fetches it."""
    assert suite.path
    try:
        files = snapshots.at_revision(suite.path.parent, commit)
    except SetupError:
        fetch_tip(suite)
        files = snapshots.at_revision(suite.path.parent, commit)  # the branch may have moved on since
    return suite_at(suite, files)
