"""The four ways to get a version of a case: as it is today, as checked out, at a git revision, or as recorded."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from pipeline import snapshots
from pipeline.environments import builder, command_images
from pipeline.environments.builder import THIS_PROCESS, Built
from pipeline.environments.local_packages import local_packages
from pipeline.environments.source import Repository
from pipeline.errors import SetupError
from pipeline.faults import Fault
from pipeline.gpus.leases import usable
from pipeline.restoring import cases
from pipeline.restoring.workspace import Workspace
from pipeline.results import Software
from pipeline.snapshots.remotes import without_credentials
from pipeline.snapshots.revisions import with_untracked
from pipeline.snapshots.worktree import WorkTree
from pipeline.suite import Case


class Version(NamedTuple):
    case: Case  # its paths still start at the user's folder
    built: Built
    workspace: Workspace | None  # None for a built-in whose folder is not recorded


def of_today(case: Case, gpu: bool, run: str | None) -> Version:
    # The environment comes first, as its build may take hours, and the files should be recorded just before they run.
    built = builder.prepare(case.environment, gpu=gpu, root=case.root, run=run)
    case = command_images.pinned(case, run or THIS_PROCESS)
    if not case.target.runs_user_code and case.suite and not (tree := WorkTree.holding(case.root)).git:
        # There is no commit to record, and the folder may be a whole home.
        has_local_packages = bool(local_packages(built.installation.path, tree.root))
        if not cases.uses_files(case, tree.root, has_local_packages):
            return Version(case, built, None)
    return Version(case, built, todays_workspace(case))


def as_checked_out(case: Case, gpu: bool) -> Version:
    """As today, but a `source` that has a work tree on this machine is built as it lies there."""
    source, today = source_of(case, gpu), todays_workspace(case)
    clone = today if source and today and _is_own_repository(source, today) else None
    if source and not clone and Path(source.address, ".git").exists():
        clone = Workspace.of_today(Path(source.address))
    commit = source.take(clone.users_root, clone.snapshot.commit, clone.today.uncommitted) if source and clone else None
    built = builder.at_revision(case.environment, commit, gpu=gpu, root=case.root)
    return Version(command_images.pinned(case, THIS_PROCESS), built, today)


def at_revision(case: Case, ref: str, gpu: bool, keeps_environment: bool, takes_untracked: bool) -> Version:
    """The case at a revision of the repository that holds it, with that revision's suite file and requirements.

    Where the environment's `source` is another repository, see `is_of_the_source`.
    """
    today = todays_workspace(case)
    if is_of_the_source(case, ref, gpu, today):
        built = builder.at_revision(case.environment, ref, gpu=gpu, root=case.root)
        return Version(command_images.pinned(case, THIS_PROCESS), built, today)
    if not today:
        raise SetupError(f"{case.name} has no revisions: give its environment a `source`")

    snapshot = snapshots.at_revision(case.root, ref, today.today)
    if takes_untracked:
        snapshot = with_untracked(snapshot, today.today, lambda path: _is_data_or_benchmark(case, today, path))
    workspace = today.at(snapshot)
    _require_whole(workspace)
    if case.suite:
        suite = cases.suite_in(workspace.folder, case.suite)
        earlier = cases.same_case_in(suite, case)
        if not earlier:
            raise SetupError(f"revision {ref} has no case {case.name}")
        chosen = suite.environments.get(case.environment.name, case.environment)
        case = earlier.but(environment=chosen) if keeps_environment else earlier
        case.remember_secrets()
    source, commit = source_of(case, gpu), None
    if source and _is_own_repository(source, today):
        commit = workspace.snapshot.commit
        if not source.has(commit):
            _take_or_fetch(source, today, commit)
    built = builder.at_revision(case.environment, commit, gpu=gpu, root=case.root, files=workspace.folder)
    return Version(command_images.pinned(case, THIS_PROCESS), built, workspace)


def _is_data_or_benchmark(case: Case, today: Workspace, path: str) -> bool:
    """Any other untracked module is new work, which could hide a module of the revision's."""
    named = [(case.workload or "").rpartition(":")[0], *case.command, *(case.service.command if case.service else [])]
    from_the_suite = os.path.relpath(today.users_root / path, case.root)
    return not path.endswith(".py") or from_the_suite in map(os.path.normpath, named)


def is_of_the_source(case: Case, ref: str, gpu: bool, today: Workspace | None) -> bool:
    """Whether a revision means one of a `source` that is another repository than the suite's.

    It does, unless that source has no such revision, or it is the one that the case runs anyway.
    """
    source = source_of(case, gpu)
    if not source or (today and _is_own_repository(source, today)):
        return False
    if not today or not today.snapshot.commit:
        return True
    try:
        snapshots.at_revision(case.root, ref, today.today)
    except SetupError:
        return True
    usual = source.commit("HEAD" if Path(source.address, ".git").exists() else source.source.branch)
    try:
        return source.commit(ref) != usual
    except SetupError:
        return False


def as_recorded(case: Case, software: Software, gpu: bool, keeps_params: bool) -> Version:
    software = cases.converted(software, case)
    case = cases.as_recorded(case, software, keeps_params)
    # The first release did not record the command, so that case has tonight's.
    case = command_images.restored(case) if software.definition else command_images.pinned(case, THIS_PROCESS)
    workspace = todays_workspace(case) if software.files or case.target.runs_user_code else None
    if workspace and software.used_files:
        workspace = workspace.at(software.used_files)
        _require_whole(workspace)
    root = workspace.users_root if workspace else None
    if software.definition and software.definition.outside_hash not in ("", cases.outside_hash(case, root)):
        raise SetupError(f"cannot restore {case.workload}: it has changed, and lies outside {root}, which is recorded")
    return Version(case, builder.restore(case.environment, software, gpu=gpu, root=case.root, tree=root), workspace)


def keep_restorable(case: Case, software: Software) -> None:
    """Keep the files and the cached environment of a baseline. It builds nothing, and never fails."""
    with contextlib.suppress(SetupError, Fault, OSError):
        if software.used_files:
            snapshots.keep([software.used_files.tree], snapshots.DAYS_BASELINE)
        # A cluster's login node has no GPU to go by.
        gpu = case.gpus_to_request > 0 if case.executor.on_cluster else bool(usable(case))
        builder.keep(case.environment, software, gpu=gpu, root=case.root)


def source_of(case: Case, gpu: bool) -> Repository | None:
    environment = builder.for_machine(case.environment, gpu=gpu)
    return builder.repository(environment, case.root) if environment.source else None


def todays_workspace(case: Case) -> Workspace | None:
    """The built-in suite has no files. Its root is only the working directory, which may be a whole home."""
    return Workspace.of_today(case.root) if case.suite or case.target.runs_user_code else None


def _require_whole(workspace: Workspace) -> None:
    for path, why in workspace.checkout.missing.items() if workspace.checkout else ():
        raise SetupError(f"cannot restore {path}: {why}")


def _is_own_repository(source: Repository, today: Workspace) -> bool:
    """Whether a `source` is the repository that holds the suite, by its folder or by its remote."""
    own = [str(today.users_root), today.snapshot.remote]
    return bool(today.snapshot.commit) and _project(source.address) in map(_project, filter(None, own))


def _project(address: str) -> str:
    """The same for the SSH and the HTTPS address of a repository."""
    without_scheme = without_credentials(address).rpartition("://")[2]
    return re.sub(r"/?(\.git)?/?$", "", without_scheme.replace(":", "/"), count=1)


def _take_or_fetch(source: Repository, today: Workspace, commit: str) -> None:
    try:
        source.take(today.users_root, commit)
    except SetupError:  # it is the tip of a branch that the user's clone has not fetched
        source.commit(commit)
