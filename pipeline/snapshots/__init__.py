"""Snapshots of the user's files: record them, restore them, and say what differs between two.

Every `folder` here is the one that holds the suite file. The user's repository is only ever read.
"""

from pipeline.results.software import Snapshot, Stamp
from pipeline.snapshots.checkouts import Checkout, restore
from pipeline.snapshots.converting import convert
from pipeline.snapshots.documents import Commit, FileChange, Step, StepKind
from pipeline.snapshots.history import bisection_steps, commits_between, diff
from pipeline.snapshots.recording import record
from pipeline.snapshots.remotes import commit_link
from pipeline.snapshots.revisions import at_branch_tip, at_revision
from pipeline.snapshots.sameness import runs_the_same, same_software
from pipeline.snapshots.sharing import fetch, share
from pipeline.snapshots.stamps import changed_stamps, stamp

__all__ = [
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
    "record",
    "restore",
    "runs_the_same",
    "same_software",
    "share",
    "stamp",
]
