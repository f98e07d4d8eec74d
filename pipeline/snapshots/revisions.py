"""Snapshots of commits that are not checked out: a revision of the user's repository, or the tip of a remote branch."""

from collections.abc import Callable
from pathlib import Path

from pipeline.errors import SetupError
from pipeline.results.software import Snapshot
from pipeline.snapshots import remotes
from pipeline.snapshots.commits import Commits, missing_revision, store_committed, subject_and_author
from pipeline.snapshots.documents import MAX_LISTED, printable
from pipeline.snapshots.git import Git
from pipeline.snapshots.recording import Recording, record_tree
from pipeline.snapshots.store import Store, list_tree
from pipeline.snapshots.worktree import WorkTree


def at_revision(folder: Path, ref: str, today: Recording | None = None) -> Snapshot:
    """Store a branch, tag or commit of the repository that holds the folder. It needs no network.

    A caller that has just recorded the folder can give that as `today`, so that it is not recorded again.
    """
    work_tree = WorkTree.holding(folder)
    git = _repository(work_tree, ref)
    # A CI job's clone often has `origin/main` and no `main`.
    commit = git.find_commit(ref) or git.find_commit(f"origin/{ref}")
    if not commit:
        commit = remotes.fetched_commits(git).find_commit(ref)
    if not commit:
        raise SetupError(missing_revision(work_tree.root, git, ref))
    return _at_commit(work_tree, today or record_tree(work_tree), commit)


def at_branch_tip(folder: Path, branch: str) -> Snapshot:
    """Store the branch as the remote has it now, or as the repository has it where there is no remote."""
    work_tree = WorkTree.holding(folder)
    git = _repository(work_tree, branch)
    ref = f"refs/heads/{branch}"
    if not git.ask("check-ref-format", "--normalize", ref):
        raise SetupError(f"{branch!r} is not the name of a branch")
    address = remotes.remote_address(git, branch)
    commit = remotes.fetch_ref(git, address, ref) if address else git.find_commit(ref)
    if not commit:
        raise SetupError(f"{work_tree.root} has no branch {branch}, and no remote to fetch it from")
    return _at_commit(work_tree, record_tree(work_tree), commit, address)


def with_untracked(snapshot: Snapshot, today: Recording, wanted: Callable[[str], bool]) -> Snapshot:
    """Add to a revision those of today's untracked files that it lacks and that are wanted."""
    store = Store()
    tracked = set(today.listing.repositories[""].fields("ls-files", "-z", "--cached"))
    untracked = {path for path in today.uncommitted if path in today.entries and path not in tracked and wanted(path)}
    added = sorted(untracked - list_tree(store.git, snapshot.tree).keys()) if untracked else []
    if not added:
        return snapshot
    tree = store.edit(snapshot.tree, {path: today.entries[path] for path in added})
    return snapshot.but(tree=tree, dirty=True, uncommitted=[printable(path) for path in added[:MAX_LISTED]])


def _repository(work_tree: WorkTree, ref: str) -> Git:
    if not work_tree.git:
        raise SetupError(f"cannot find revision {ref}: {work_tree.root} is not part of a git repository")
    return work_tree.git


def _at_commit(work_tree: WorkTree, today: Recording, commit: str, address: str = "") -> Snapshot:
    """Start from today's files, so that only those that differ are read, and the others keep their very bytes."""
    store = Store()
    commits = Commits(work_tree.root, work_tree.git, address)
    wanted = commits.changes("", commit)
    checked_out = Commits(work_tree.root, work_tree.git, lenient=True).changes("", today.snapshot.commit)

    differing = set(today.uncommitted) | (checked_out.keys() - wanted.keys())
    for path, file in wanted.items():
        present = checked_out.get(path)
        if file and (not present or present.entry != file.entry):
            differing.add(path)
    edits = store_committed(store, {path: wanted.get(path) for path in differing})

    holder = commits.holder(commit)
    assert holder  # its files were just listed
    subject, author = subject_and_author(holder, commit)
    return Snapshot(
        tree=store.edit(today.snapshot.tree, edits),
        suite_folder=today.snapshot.suite_folder,
        commit=commit,
        subject=subject,
        author=author,
        remote=remotes.without_credentials(address) or today.snapshot.remote,
    )
