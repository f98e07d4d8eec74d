"""Snapshots of the user's files: record them, restore them, and say what differs between two.

Every `folder` here is the one that holds the suite file. The user's repository is only ever read.

worktree, recording   which files belong in a snapshot, and storing them as they lie
commits, revisions    the same for a commit that is not checked out
checkouts, linking    restoring a snapshot into a folder, with links to what it does not store
history, sameness     what lies between two snapshots, and whether a case could notice it
store, secrets        the private git repository, and the labels that keep secrets out of it
keeping, sharing      how long a snapshot stays, and how it reaches other machines
"""

from pipeline.results.software import Snapshot, Stamp
from pipeline.snapshots.checkouts import Checkout, restore
from pipeline.snapshots.converting import convert
from pipeline.snapshots.documents import Commit, FileChange, Step, StepKind
from pipeline.snapshots.history import bisection_steps, commits_between, diff, renamed_files
from pipeline.snapshots.keeping import DAYS_BASELINE, keep, prune, read_archive, write_archive
from pipeline.snapshots.recording import record
from pipeline.snapshots.remotes import commit_link
from pipeline.snapshots.revisions import at_branch_tip, at_revision
from pipeline.snapshots.sameness import has_same_file, runs_the_same, same_software
from pipeline.snapshots.sharing import fetch, prune_shared, share
from pipeline.snapshots.stamps import changed_stamps, stamp
from pipeline.snapshots.store import DAYS_USED

__all__ = [
    "DAYS_BASELINE",
    "DAYS_USED",
    "Checkout",
    "Commit",
    "FileChange",
    "Snapshot",
    "Stamp",
    "Step",
    "StepKind",
    "at_branch_tip",
    "at_revision",
    "bisection_steps",
    "changed_stamps",
    "commit_link",
    "commits_between",
    "convert",
    "diff",
    "fetch",
    "has_same_file",
    "keep",
    "prune",
    "prune_shared",
    "read_archive",
    "record",
    "renamed_files",
    "restore",
    "runs_the_same",
    "same_software",
    "share",
    "stamp",
    "write_archive",
]
