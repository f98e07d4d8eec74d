"""What lies between two snapshots: the files that differ, the commits, and the states that a bisection walks."""

import logging
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from pipeline.errors import SetupError
from pipeline.results.software import Snapshot
from pipeline.snapshots.commits import (
    Commits,
    CommittedFiles,
    is_shallow,
    missing_revision,
    store_committed,
    subject_and_author,
)
from pipeline.snapshots.documents import MAX_LISTED, Commit, FileChange, Step, StepKind, printable
from pipeline.snapshots.remotes import commit_link
from pipeline.snapshots.store import Difference, Store, diff_trees
from pipeline.snapshots.worktree import WorkTree

log = logging.getLogger(__name__)


def diff(old: Snapshot, new: Snapshot) -> list[FileChange]:
    """The files that differ, in the order of their paths."""
    if old.tree == new.tree:
        return []
    return [
        FileChange(path=printable(path), before=before.hash if before else "", after=after.hash if after else "")
        for path, (before, after) in _differences(Store(), old, new).items()
    ]


def renamed_files(old: Snapshot, new: Snapshot) -> dict[str, str]:
    """The new path of each file that git takes for renamed, by its old path. At least half of such a file is kept."""
    store = Store()
    store.require(old.tree)
    store.require(new.tree)
    fields = store.git.fields("diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status", old.tree, new.tree)
    return dict(zip(fields[1::3], fields[2::3], strict=True))


def commits_between(good: Snapshot, bad: Snapshot, folder: Path) -> list[Commit]:
    """The commits that only the bad snapshot has, oldest first. A merge counts as one.

    It is a SetupError, which says what to fetch, if the repository lacks some of them.
    """
    if not good.commit or not bad.commit or good.commit == bad.commit:
        return []
    return [commit for commit, _ in _commits(_history(folder), good, bad)]


def bisection_steps(
    good: Snapshot, bad: Snapshot, folder: Path | None, *, touching: Collection[str] | None = None
) -> list[Step]:
    """The changes that lead from the good snapshot to the bad: each commit, then each file that still differs.

    Without a history that joins the two, the steps are files alone. With `touching`, only the steps that change one of
    those paths are returned, and each includes the omitted ones before it.
    """
    store = Store()
    store.require(good.tree)
    steps: list[Step] = []
    if folder and good.commit and bad.commit and good.commit != bad.commit:
        try:
            steps = _commit_steps(store, _history(folder), good, bad)
        except SetupError as error:
            log.warning("The search goes by files, as the commits cannot be listed: %s", error)
    steps += _file_steps(store, steps[-1].snapshot if steps else good, good, bad)
    if steps and steps[-1].snapshot.tree == bad.tree:
        steps[-1] = steps[-1].but(snapshot=bad)
    if touching is None:
        return steps
    wanted = set(touching)
    return [step for step in steps if wanted.intersection(step.paths)]


def _history(folder: Path) -> Commits:
    work_tree = WorkTree.holding(folder)
    return Commits(work_tree.root, work_tree.git)


def _differences(store: Store, old: Snapshot, new: Snapshot) -> dict[str, Difference]:
    store.require(old.tree)
    store.require(new.tree)
    differences = diff_trees(store.git, old.tree, new.tree)
    if old.converted and new.converted:
        # Their other files are those of the days on which they were converted, and say nothing about what ran.
        recorded = {*old.modules, *new.modules}
        return {path: pair for path, pair in differences.items() if printable(path) in recorded}
    return differences


def _commits(history: Commits, good: Snapshot, bad: Snapshot) -> list[tuple[Commit, CommittedFiles]]:
    holders = [history.holder(snapshot.commit) for snapshot in (bad, good)]
    git = next((each for each in holders if each and each.has(good.commit) and each.has(bad.commit)), None)
    if not git:
        lacking = good if holders[0] else bad
        raise SetupError(missing_revision(history.folder, history.user, lacking.commit))
    span = f"{good.commit}..{bad.commit}"
    commits: list[tuple[Commit, CommittedFiles]] = []
    for line in git.text("rev-list", "--reverse", "--first-parent", "--parents", span, "--").splitlines():
        name, *parents = line.split()
        if not parents and is_shallow(git):
            raise SetupError(missing_revision(history.folder, git, f"{name[:10]}~1"))
        parent = parents[0] if parents else ""
        changes = history.changes(parent, name)
        subject, author = subject_and_author(git, name)
        files = sorted(map(printable, changes))
        link = commit_link(bad.remote, name)
        commit = Commit(hash=name, parent=parent, subject=subject, author=author, files=files, link=link)
        commits.append((commit, changes))
    return commits


def _commit_steps(store: Store, history: Commits, good: Snapshot, bad: Snapshot) -> list[Step]:
    """Each commit's changes are laid over the good snapshot, so uncommitted files that both sides need stay."""
    commits = _commits(history, good, bad)
    fork = commits[0][0].parent if commits else bad.commit
    if not fork:
        raise SetupError(f"{good.commit[:10]} and {bad.commit[:10]} have no commit in common")

    steps, state = [], good
    if fork != good.commit:
        changes = history.changes(good.commit, fork)
        tree = store.edit(good.tree, store_committed(store, changes))
        state = good.but(tree=tree, commit=fork, subject="", author="")
        if tree != good.tree:
            steps.append(Step(kind=StepKind.REWIND, paths=sorted(map(printable, changes)), snapshot=state))
    trees = store.edit_in_steps(state.tree, [store_committed(store, changes) for _, changes in commits])
    for (commit, _), tree in zip(commits, trees, strict=True):
        if tree != state.tree:  # a commit of what the good snapshot already held cannot be the cause
            state = state.but(tree=tree, commit=commit.hash, subject=commit.subject, author=commit.author)
            steps.append(Step(kind=StepKind.COMMIT, paths=commit.files, commit=commit, snapshot=state))
    return steps


def _file_steps(store: Store, start: Snapshot, good: Snapshot, bad: Snapshot) -> list[Step]:
    differences = _differences(store, start, bad)
    # A file that gives way to a folder goes with that folder's first file. Deleting it later would take the folder.
    new_folders = {str(up) for path, pair in differences.items() if pair.after for up in PurePosixPath(path).parents}
    paths = [path for path, pair in differences.items() if pair.after or path not in new_folders]
    # New files come first and deletions last, so that few states on the way lack something that they import.
    paths.sort(key=lambda path: (differences[path].before is not None, differences[path].after is None))
    trees = store.edit_in_steps(start.tree, [{path: differences[path].after} for path in paths])

    uncommitted = {*good.uncommitted, *bad.uncommitted}
    steps, state = [], start
    for path, tree in zip(map(printable, paths), trees, strict=True):
        if tree == state.tree:
            continue
        kind = StepKind.UNCOMMITTED if path in uncommitted else StepKind.FILE
        state = state.but(tree=tree)
        if state.commit:
            state = state.but(dirty=True, uncommitted=sorted({*state.uncommitted, path})[:MAX_LISTED])
        steps.append(Step(kind=kind, paths=[path], snapshot=state))
    return steps
