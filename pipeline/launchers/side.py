"""One thing to launch, and all that can be settled about it before a lease is taken."""

import os
from dataclasses import dataclass, field
from typing import Any

from pipeline.environments import builder, building
from pipeline.environments.builder import Built
from pipeline.errors import SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.gpus.leases import usable
from pipeline.launchers.preload import Imports
from pipeline.launchers.revision import sources_at
from pipeline.launchers.servers import Recipe
from pipeline.masking import Mask, mask_params
from pipeline.processes import variables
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
    revision: str | None = None  # of the environment's `source`, or else of the user's own files
    cache: str = ""  # names a compile cache apart from the case's usual one
    trace_details: tuple[str, ...] = ()  # what a trace of it holds besides times: see `worker.profiling`

    def __post_init__(self) -> None:
        # The case may have come as JSON, to a process that has never read the suite.
        self.case.remember_secrets(self.tuned)

    @property
    def params(self) -> Params:
        return self.case.params | self.tuned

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
    """A side with its environment built."""

    side: Side
    built: Built
    old: dict[str, str]  # text to run in place of the user's modules

    @classmethod
    def make(cls, side: Side, run: str | None, limit: TimeLimit) -> "PreparedSide":
        """Build the side's environment. Whatever would stop its launch on this machine is a Fault before that."""
        limit.check()
        case = side.case
        options: dict[str, Any] = {"gpu": bool(usable(case)), "root": case.root}
        ranks(side)
        resolve(side.params, "params")
        resolve(case.env, "env")
        mask = Mask(case.env)
        old = {path: mask.unmasked(text) for path, text in side.software.sources.items()} if side.software else {}
        try:
            with building.until(limit):
                if side.software:
                    built = builder.restore(case.environment, side.software, **options)
                elif side.revision and case.environment.source:
                    built = builder.at_revision(case.environment, side.revision, **options)
                else:
                    built = builder.prepare(case.environment, run=run, **options)
                    old = sources_at(case, side.revision) if side.revision else {}
        except SetupError as error:
            raise Fault(mask(str(error))) from None
        return cls(side, built, old)

    @property
    def params(self) -> Params:
        """The parameters that a launch gets. They hold the values of `${NAME}`, so they must never be stored."""
        return resolve(self.side.params, "params")

    @property
    def variables(self) -> dict[str, str]:
        """The variables that a launch gets. They too hold the values of `${NAME}`."""
        given = self._variables_as_written()
        declared = {*self.side.case.env, *self._declared_variables()}
        given |= resolve({name: value for name, value in given.items() if name in declared}, "env")
        env = {name: value for name, value in given.items() if name in declared}
        given |= self.side.case.target.variables_for(self.params, env)
        # Frameworks call programs that come with their packages, such as ninja.
        given["PATH"] = os.pathsep.join([str(self.built.python.parent), given.get("PATH", os.defpath)])
        return given

    def _declared_variables(self) -> dict[str, str]:
        return self.side.software.variables if self.side.software else self.side.case.env

    def _variables_as_written(self) -> dict[str, str]:
        case, software = self.side.case, self.side.software
        return case.target.default_variables() | variables.for_launch(
            case.env, software.variables if software else None
        )

    def software(self, python: str, packages: dict[str, str]) -> Software:
        """What a result records of the software, given what its interpreter has said of itself."""
        return Software(
            environment=self.side.case.environment.name,
            python=python,
            packages=packages,
            revision=self.built.revision,
            variables=variables.to_record(self._variables_as_written(), self._declared_variables()),
        )

    def how_to_start(self, cores: tuple[int, ...], placement: dict[str, str]) -> tuple[Recipe, dict[str, Any]]:
        """The fork server's recipe, and what a launch from it should load. `placement` is the lease's variables."""
        target, given = self.side.case.target, self.variables | placement
        if isinstance(target, BuiltinTarget):
            return self._start_builtin(target, cores, given)
        assert isinstance(target, FunctionTarget), "a command is not forked"
        return self._start_function(target, cores, given)

    def _start_builtin(
        self, target: BuiltinTarget, cores: tuple[int, ...], given: dict[str, str]
    ) -> tuple[Recipe, dict[str, Any]]:
        rank_count = ranks(self.side)
        if rank_count > 1:
            given.setdefault("OMP_NUM_THREADS", str(max(len(cores) // rank_count, 1)))
        preload = target.builtin.preload if target.builtin.fork and rank_count == 1 else ()
        recipe = Recipe.of(self.built.python, given, self.side.case.root, cores, preload=preload, trusted=True)
        return recipe, {"builtin": target.name}

    def _start_function(
        self, target: FunctionTarget, cores: tuple[int, ...], given: dict[str, str]
    ) -> tuple[Recipe, dict[str, Any]]:
        root, file = self.side.case.root, target.file.resolve()
        own_folders = list(dict.fromkeys([root.resolve(), file.parent]))
        imports = Imports(own_folders, self.old).scan(file, target.function)
        folders = tuple(map(str, own_folders))
        recipe = Recipe.of(self.built.python, given, root, cores, folders=folders, preload=tuple(imports.early))
        to_load = {
            "file": str(file),
            "function": target.function,
            "folders": folders,
            "old": self.old,
            "late": imports.late,
        }
        return recipe, to_load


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
    if on_gpu and rank_count > case.gpus:
        raise Fault(f"its {rank_count} ranks need a GPU each: set gpus = {rank_count}")
    return rank_count
