"""One thing to launch, and all that can be settled about it before a lease is taken."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pipeline.containers.base import Container
from pipeline.environments import building
from pipeline.environments.builder import Built, for_machine
from pipeline.environments.local_packages import local_packages
from pipeline.errors import InputError, SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.gpus.leases import usable
from pipeline.launchers.container import container_for, inherited_variables
from pipeline.launchers.preload import Imports
from pipeline.launchers.servers import Recipe
from pipeline.masking import Mask, mask_params
from pipeline.processes import variables
from pipeline.restoring import cases, versions
from pipeline.restoring.versions import Version
from pipeline.restoring.workspace import FileWatch, Workspace
from pipeline.results import Params, Result, Software
from pipeline.suite import Case
from pipeline.suite.references import resolve
from pipeline.suite.targets import BuiltinTarget, FunctionTarget
from pipeline.time_limit import TimeLimit


@dataclass(frozen=True)
class Side:
    """A case with tuning's changes: as it is today, as an earlier result ran it, or at a git revision."""

    case: Case
    tuned: Params = field(default_factory=dict)
    software: Software | None = None
    revision: str | None = None  # see `versions.at_revision`
    cache: str = ""  # names a compile cache apart from the case's usual one
    trace_details: tuple[str, ...] = ()  # what a trace of it holds besides times: see `worker.profiling`
    keeps_params: bool = False  # with `software`: run the case's parameters, and not the recorded ones
    keeps_environment: bool = False  # with `revision`: the case's environment was chosen, whatever that suite says
    takes_untracked: bool = False  # with `revision`: it gets the data that lies untracked in the user's folder
    checked_out: bool = False  # build a `source` from its work tree on this machine, and not from its branch

    def __post_init__(self) -> None:
        # The case may have come as JSON, to a process that has never read the suite.
        self.case.remember_secrets(self.tuned)

    @property
    def params(self) -> Params:
        return self.case.params | self.tuned

    @property
    def keeps_checkpoints(self) -> bool:
        """Whether its launches share a folder of checkpoints, which even a first step may read and write."""
        return bool(self.params.get("checkpoint_dir"))

    def blank(self, **fields: Any) -> Result:
        """Its result before anything is known."""
        case = self.case
        return Result(
            case=case.name,
            workload=case.workload or "",
            params=case.target.series_params(),
            tuned=mask_params(self.tuned),
            executor=case.executor.name,
            software=Software(environment=case.environment.name),
            **fields,
        )


@dataclass(frozen=True)
class PreparedSide:
    """A side with its files in place and its environment built. It holds its checkout for as long as it lives."""

    side: Side  # its case is the one to launch: restored, and rooted in the workspace
    built: Built
    software: Software
    workspace: Workspace | None = None  # None where the case cannot reach the user's files
    watch: FileWatch | None = None
    restored_variables: dict[str, str] | None = None
    container: Container | None = None  # where the environment is an image

    @classmethod
    def make(cls, side: Side, run: str | None, limit: TimeLimit) -> "PreparedSide":
        """Build the side's environment. Whatever would stop its launch on this machine is a Fault before that."""
        limit.check()
        if not side.software and not side.revision:
            _check_launchable(side)
        try:
            with building.until(limit):
                plan = cls._of_version(side, _version_of(side, run))
        except (SetupError, InputError) as error:
            raise Fault(Mask(side.case.env)(str(error))) from None
        _check_launchable(plan.side)
        return plan

    @classmethod
    def _of_version(cls, side: Side, version: Version) -> "PreparedSide":
        case, built, workspace = version
        software = _software_of(version, side.software)
        restored_variables = side.software.variables if side.software else None
        container = _container_of(version)
        if not workspace or not software.used_files:
            return cls(replace(side, case=case), built, software, None, None, restored_variables, container)

        watch = FileWatch(workspace, built.installation)
        case = watch.own_case(case)
        return cls(replace(side, case=case), built, software, workspace, watch, restored_variables, container)

    @property
    def python(self) -> Path:
        """The interpreter to launch."""
        return self.watch.python if self.watch else self.built.python

    @property
    def users_folder(self) -> Path:
        """The folder of the suite file, wherever this side runs."""
        return self.workspace.users_folder if self.workspace else self.side.case.root

    @property
    def params(self) -> Params:
        """The parameters that a launch gets. They hold the values of `${NAME}`, so they must never be stored."""
        return self._relocated(resolve(self.side.params, "params"))

    @property
    def variables(self) -> dict[str, str]:
        """The variables that a launch gets. They too hold the values of `${NAME}`."""
        case = self.side.case
        given = _variables_as_written(case, self.built, self.restored_variables)
        given |= self._relocated({name: value for name, value in given.items() if name.endswith("PATH")})
        env = self._relocated(resolve(case.env, "env"))
        given |= env | case.target.variables_for(self.params, env)
        # Frameworks call programs that come with their packages, such as ninja.
        programs = dict.fromkeys(str(python.parent) for python in (self.python, self.built.python))
        given["PATH"] = os.pathsep.join([*programs, given.get("PATH", os.defpath)])
        if self.watch:
            given["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self.watch.modules), given.get("PYTHONPATH")]))
        return given

    def _relocated(self, values: dict[str, Any]) -> dict[str, Any]:
        return self.workspace.relocated(values) if self.workspace else values

    def watching(self, report: Path) -> dict[str, str]:
        """Further variables for one launch, which keep it to its own files and have it list them in `report`."""
        if not self.watch:
            return {}
        # An inherited variable may lead into the tree too. It is changed only here, so that sides still share a server.
        given = self.variables
        moved = {name: value for name, value in self._relocated(given).items() if value != given[name]}
        return moved | self.watch.launch_variables(report)

    def software_after(self, report: Path) -> Software:
        """The software, with what a launch has read. It is a Fault if that was another side's files."""
        if not self.watch:
            return self.software
        is_command = not self.side.case.target.stepwise
        return self.software.but(reads=self.watch.checked_reads(report, is_command))

    def how_to_start(self, cores: tuple[int, ...], placement: dict[str, str]) -> tuple[Recipe, dict[str, Any]]:
        """The fork server's recipe, and what a launch from it should load. `placement` is the lease's variables."""
        target, given = self.side.case.target, self.variables | placement
        if isinstance(target, BuiltinTarget):
            return self._start_builtin(target, cores, given)
        assert isinstance(target, FunctionTarget), "a command is not forked"
        return self._start_function(target, cores, given)

    def _recipe(self, given: dict[str, str], cores: tuple[int, ...], own_folders: list[Path], **imports: Any) -> Recipe:
        """Sides that differ only in their files share a server, unless it may import a package from those files."""
        folder = self.users_folder
        if self.watch:
            given = given | self.watch.server_variables(own_folders)
            if self.watch.has_local_packages:
                folder = self.side.case.root
        return Recipe.of(self.python, given, folder, cores, container=self.container, **imports)

    def _start_builtin(
        self, target: BuiltinTarget, cores: tuple[int, ...], given: dict[str, str]
    ) -> tuple[Recipe, dict[str, Any]]:
        rank_count = ranks(self.side)
        if rank_count > 1:
            given.setdefault("OMP_NUM_THREADS", str(max(len(cores) * self.side.case.nodes // rank_count, 1)))
        preload = target.builtin.preload if target.builtin.fork and rank_count == 1 else ()
        return self._recipe(given, cores, [], preload=preload, trusted=True), {"builtin": target.name}

    def _start_function(
        self, target: FunctionTarget, cores: tuple[int, ...], given: dict[str, str]
    ) -> tuple[Recipe, dict[str, Any]]:
        root, file = self.side.case.root, target.file.resolve()
        own_folders = list(dict.fromkeys([root.resolve(), file.parent]))
        imports = Imports(own_folders).scan(file, target.function)
        folders = tuple(map(str, own_folders))
        recipe = self._recipe(given, cores, own_folders, preload=tuple(imports.early))
        to_load = {
            "file": str(file),
            "function": target.function,
            "folders": folders,
            "late": imports.late,
        }
        return recipe, to_load


def _check_launchable(side: Side) -> None:
    ranks(side)
    resolve(side.params, "params")
    resolve(side.case.env, "env")


def _version_of(side: Side, run: str | None) -> Version:
    gpu = bool(usable(side.case))
    if side.software:
        return versions.as_recorded(side.case, side.software, gpu, side.keeps_params)
    if side.revision:
        return versions.at_revision(side.case, side.revision, gpu, side.keeps_environment, side.takes_untracked)
    return versions.as_checked_out(side.case, gpu) if side.checked_out else versions.of_today(side.case, gpu, run)


def _software_of(version: Version, restored: Software | None) -> Software:
    case, built, workspace = version
    installation = built.installation
    root = workspace.users_root if workspace else None
    has_local_packages = bool(root and local_packages(installation.path, root))
    as_written = _variables_as_written(case, built, restored.variables if restored else None)
    return Software(
        environment=case.environment.name,
        python=installation.version,
        packages=installation.packages(),
        image=built.image.reference if built.image else "",
        revision=built.revision,
        variables=variables.to_record(as_written, case.env),
        files=workspace.snapshot if workspace else None,
        definition=cases.definition_of(case, root, has_local_packages),
    )


def _container_of(version: Version) -> Container | None:
    case, built, workspace = version
    if not built.image:
        return None
    environment = for_machine(case.environment, gpu=bool(usable(case)))
    return container_for(built.image, environment, case, workspace.users_root if workspace else case.root)


def _variables_as_written(case: Case, built: Built, restored: dict[str, str] | None) -> dict[str, str]:
    inherited = inherited_variables(built.image) if built.image else None
    return case.target.default_variables() | variables.for_launch(case.env, restored, inherited)


def ranks(side: Side) -> int:
    """How many processes a launch has. It is a Fault if this machine cannot run it."""
    case = side.case
    on_gpu = bool(usable(case))
    try:
        rank_count, why_it_needs_a_gpu = case.target.ranks(side.params), case.target.needs_gpu(side.params)
    except ValueError as error:
        raise Fault(str(error), FaultKind.UNSUPPORTED) from None
    if why_it_needs_a_gpu and not on_gpu:
        raise Fault(why_it_needs_a_gpu, FaultKind.UNSUPPORTED)
    on_each_node, left_over = divmod(rank_count, case.nodes)
    if left_over and case.target.stepwise:
        raise Fault(f"its {rank_count} ranks cannot be spread evenly over {case.nodes} nodes", FaultKind.UNSUPPORTED)
    if on_gpu and on_each_node > case.gpus:
        raise Fault(f"its {rank_count} ranks need a GPU each: set gpus = {on_each_node}")
    return rank_count
