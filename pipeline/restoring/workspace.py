"""Where a side's launches run, and the check that they used no other side's files."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pipeline import paths, snapshots
from pipeline.environments.installation import Installation
from pipeline.environments.local_packages import CopiedModule, local_packages
from pipeline.faults import Fault
from pipeline.restoring import builds, import_path
from pipeline.restoring.relocating import HookedPython, Relocation
from pipeline.results.software import Reads, Snapshot
from pipeline.snapshots import Checkout, checkouts
from pipeline.snapshots.documents import printable
from pipeline.snapshots.recording import Recording, record_tree
from pipeline.snapshots.worktree import WorkTree
from pipeline.suite import Case
from pipeline.worker import own_files

_MOST_FILES, _MOST_STAMPS = 2000, 200  # in a result
_USE_RELATIVE_PATHS = "reach it by a path from the working directory, or from `__file__`"


@dataclass(frozen=True)
class Workspace:
    """A snapshot's files: the user's folder itself while that holds them, and otherwise a checkout."""

    snapshot: Snapshot
    users_folder: Path  # the one that holds the suite file
    today: Recording
    checkout: Checkout | None = None

    @classmethod
    def of_today(cls, folder: Path) -> Self:
        today = record_tree(WorkTree.holding(folder))
        return cls(today.snapshot, folder, today)

    def at(self, snapshot: Snapshot) -> "Workspace":
        """The workspace of another snapshot of the same project."""
        today = self.today.snapshot
        if (snapshot.tree, snapshot.suite_folder) == (today.tree, today.suite_folder):
            return Workspace(snapshot, self.users_folder, self.today)
        return Workspace(snapshot, self.users_folder, self.today, snapshots.restore(snapshot, self.users_folder))

    @property
    def users_root(self) -> Path:
        return self.today.listing.root

    @property
    def root(self) -> Path:
        return self.checkout.root if self.checkout else self.users_root

    @property
    def folder(self) -> Path:
        """The working directory of a launch."""
        return self.checkout.suite_folder if self.checkout else self.users_folder

    @cached_property
    def differing(self) -> set[str]:
        """The files that the user's folder has in another version."""
        return {change.path for change in snapshots.diff(self.snapshot, self.today.snapshot)}

    @cached_property
    def relocation(self) -> Relocation | None:
        return Relocation(self.users_root, self.checkout) if self.checkout else None

    def relocated(self, value: Any) -> Any:
        """The value, with each absolute path into the user's tree leading to this side's version instead."""
        return self.relocation.of_value(value) if self.relocation else value

    def require_unedited(self, files: list[str]) -> None:
        """Raise a Fault if one of these files of the user's folder is no longer as it was recorded."""
        for path in sorted(files) if not self.checkout else []:
            recorded, file = self.today.listing.files[path], self.users_root / path
            if file.exists() and file.lstat().st_mtime_ns == recorded.st_mtime_ns:
                continue
            if any(change.path == path for change in snapshots.diff(self.snapshot, snapshots.record(self.folder))):
                raise Fault(f"{path} was edited after the files were recorded, so it is not known what ran")

    def require_own_build(self, program: str) -> None:
        """Raise a Fault if the program is not in the snapshot, and this side's sources would build another."""
        path = self.checkout.path_in_tree(Path(program)) if self.checkout and os.sep in program else None
        if (
            self.checkout
            and path
            and self.checkout.is_linked(path)
            and not builds.is_in_an_environment(self.root / path)
        ):
            builds.refuse_todays_build(self, path)


class FileWatch:
    """The host's end of `worker.own_files`, for one side in one environment."""

    def __init__(self, workspace: Workspace, installation: Installation) -> None:
        self._workspace, self._installation = workspace, installation
        if workspace.relocation:
            workspace.relocation.rewrite_files()
        packages = local_packages(installation.path, workspace.users_root)
        self._copies: list[CopiedModule] = [copy for package in packages for copy in package.copies]
        # The requirements of a revision may have installed its checkout.
        self.has_local_packages = bool(packages or local_packages(installation.path, workspace.root))
        self.modules = import_path.modules_folder(
            self._copies, workspace.users_root, workspace.root, workspace.snapshot.tree
        )
        self.python = installation.python
        # Otherwise a process that starts without the hooks would run other code than the side's.
        if packages and (workspace.checkout or any(copy.is_out_of_date(workspace.root) for copy in self._copies)):
            self.python = import_path.interpreter(installation, self.modules, self._settings(workspace.root))
        self._hooked_python = None
        if packages and workspace.checkout:
            self._hooked_python = HookedPython(installation.python, self.python, self.modules)
            self._hooked_python.rewrite_files(workspace.checkout)
        self._programs_in_doubt: list[str] = []

    def own_case(self, case: Case) -> Case:
        """The case as this side launches it: in its own folder, and with nothing that leads to today's files."""
        workspace = self._workspace
        return case.but(
            root=workspace.folder,
            workload=workspace.relocated(case.workload),
            output=workspace.relocated(case.output),
            command=self._own_command(case.command),
            service=case.service and case.service.but(command=self._own_command(case.service.command)),
        )

    def _own_command(self, command: list[str]) -> list[str]:
        workspace = self._workspace
        command = workspace.relocated(command)
        for program in command[:1]:
            workspace.require_own_build(program)
        for path in builds.programs_in_doubt(workspace, command):
            # The command may build a program of its own in place of a link. In a linked folder that would be today's.
            if not (workspace.root / path).is_symlink():
                builds.refuse_todays_build(workspace, path)
            self._programs_in_doubt.append(path)
        return list(map(self._hooked_python.of_text, command)) if self._hooked_python else command

    def launch_variables(self, report: Path) -> dict[str, str]:
        """What makes a launch take this side's files, and write what it reads to `report`."""
        workspace = self._workspace
        return {own_files.SETTINGS: self._settings(workspace.root, folder=[workspace.folder], report=[report])}

    def server_variables(self, own_folders: list[Path]) -> dict[str, str]:
        """The same for a fork server. One that imports none of the user's files can serve every side."""
        workspace = self._workspace
        if self.has_local_packages:
            # The tree's hash only keeps a server that has imported one version from serving another.
            settings = self._settings(workspace.root, refused=own_folders, tree=[workspace.snapshot.tree])
        else:
            settings = self._settings(workspace.users_root, refused=[workspace.users_root, checkouts.shelf()])
        return {own_files.SETTINGS: settings}

    def _settings(self, root: Path, **more: list[Any]) -> str:
        settings = {
            "users_root": [self._workspace.users_root],
            "root": [root],
            "bytecode": [self.modules / "compiled-modules"],
            "watched": [checkouts.shelf(), *(self.modules / copy.installed.name for copy in self._copies)],
            "unwatched": [paths.home(), paths.cache(), Path(own_files.__file__).parents[1]],
        }
        return "\n".join(f"{name}={value}" for name, values in (settings | more).items() for value in values)

    def checked_reads(self, report: Path, is_command: bool) -> Reads:
        """What a launch has reported. It is a Fault if it used a file in another version than its own."""
        entries: dict[str, set[str]] = defaultdict(set)
        for entry in report.read_bytes().split(b"\0")[:-1] if report.exists() else []:
            kind, _, path = os.fsdecode(entry).partition(":")
            entries[kind].add(path)
        workspace = self._workspace
        libraries = {self._own_path(Path(file)) for file in entries[own_files.NATIVE] if file}
        read = {self._own_path(Path(file)) for file in entries[own_files.READ]} | libraries
        read |= {self._link_target(path) for path in read}
        written = {self._path_in_tree(Path(file)) for file in entries[own_files.WRITTEN]}

        stored = {path for path in read if self._is_stored(path)}
        for library in sorted(libraries - stored):
            builds.refuse_todays_build(workspace, library)
        self._check_other_programs(entries[own_files.PASSED_ON], entries[own_files.UNHOOKED])
        if not entries[own_files.UNWATCHED] and not is_command:  # another program may have made them on purpose
            workspace.require_unedited([path for path in stored - written if path.endswith(".py")])
        stamps = snapshots.stamp(workspace.root, sorted(read - stored - written)[:_MOST_STAMPS])
        return Reads(
            files=sorted(map(printable, stored))[:_MOST_FILES],
            stamps=stamps,
            native_code=bool(entries[own_files.NATIVE]),
            unwatched=is_command or bool(entries[own_files.UNWATCHED]) or len(stored) > _MOST_FILES,
        )

    def _check_other_programs(self, passed_on: set[str], unhooked: set[str]) -> None:
        """Raise a Fault if a program that the hooks cannot see into was led to today's files."""
        workspace = self._workspace
        given = [self._own_path(Path(file)) for file in passed_on]
        for path in [*self._programs_in_doubt, *given]:
            if builds.is_todays_program(workspace, path):
                builds.refuse_todays_build(workspace, path)
        for file in map(Path, passed_on):
            if not file.is_relative_to(checkouts.shelf()) and file.is_dir() and self._differs_below(file):
                raise Fault(f"it gave today's folder {file} to another program; {_USE_RELATIVE_PATHS}")
        for python in map(Path, unhooked):
            if self._hooked_python and python.parent.resolve() == self._installation.python.parent.resolve():
                raise Fault(
                    f"it started {python} with -I, -E or a PYTHONPATH of its own, which would import today's version "
                    "of your package; start `sys.executable` instead"
                )

    def _differs_below(self, folder: Path) -> bool:
        workspace = self._workspace
        return any((workspace.users_root / path).is_relative_to(folder) for path in workspace.differing)

    def _own_path(self, file: Path) -> str:
        """The path in the tree of a file that was read, unless it was another side's."""
        workspace, path = self._workspace, self._path_in_tree(file)
        if path is None:
            raise Fault(f"it read {file}, which is another side's file")
        is_own = file.is_relative_to(workspace.root) or file.is_relative_to(self.modules)
        if not is_own and printable(path) in workspace.differing:
            raise Fault(f"it read today's {file} in place of its own version; {_USE_RELATIVE_PATHS}")
        return path

    def _path_in_tree(self, file: Path) -> str | None:
        workspace = self._workspace
        for copy in self._copies:
            own_version = self.modules / copy.installed.name
            if file.is_relative_to(own_version):
                source = copy.source_in(workspace.root) or workspace.root / own_version.name
                return os.path.relpath(source / file.relative_to(own_version), workspace.root)
        if workspace.checkout and file.is_relative_to(workspace.root.parent):  # it also holds links to neighbours
            return os.path.relpath(file, workspace.root)
        return None if file.is_relative_to(checkouts.shelf()) else os.path.relpath(file, workspace.users_root)

    def _link_target(self, path: str) -> str:
        target = (self._workspace.root / path).resolve()
        return os.path.relpath(target, self._workspace.root) if target.is_relative_to(self._workspace.root) else path

    def _is_stored(self, path: str) -> bool:
        """Whether the side's snapshot has the file."""
        workspace = self._workspace
        if printable(path) in workspace.differing:
            return (workspace.root / path).exists()
        return path in workspace.today.entries
