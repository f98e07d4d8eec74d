"""One thing to launch, and all that can be settled about it before a lease is taken."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.environments import builder, building
from pipeline.environments.builder import Built
from pipeline.errors import SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.gpus.leases import usable
from pipeline.launchers.preload import Imports
from pipeline.launchers.revision import sources_at
from pipeline.launchers.servers import Recipe
from pipeline.masking import Mask
from pipeline.processes import variables
from pipeline.results import Params, Result, Software
from pipeline.suite import Case
from pipeline.time_limit import TimeLimit
from pipeline.workloads.catalog import BUILTINS


@dataclass(frozen=True)
class Side:
    """A case with tuning's changes: as it is today, as an earlier result ran it, or at a git revision."""

    case: Case
    tuned: Params = field(default_factory=dict)
    software: Software | None = None
    revision: str | None = None  # of the environment's `source`, or else of the user's own files
    cache: str = ""  # names a compile cache apart from the case's usual one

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
            tuned=self.tuned,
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
        limit.check()
        case = side.case
        options: dict[str, Any] = {"gpu": bool(usable(case)), "root": case.root}
        ranks(side)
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
    def variables(self) -> dict[str, str]:
        case, software = self.side.case, self.side.software
        builtin = BUILTINS[case.workload or ""].env if case.builtin else {}
        return builtin | variables.for_launch(case.env, software.variables if software else None)

    def software(self, **found: Any) -> Software:
        case = self.side.case
        declared = self.side.software.variables if self.side.software else case.env
        recorded = variables.to_record(self.variables, declared)
        return Software(environment=case.environment.name, revision=self.built.revision, variables=recorded, **found)

    def how_to_start(self, cores: tuple[int, ...], placement: dict[str, str]) -> tuple[Recipe, dict[str, Any]]:
        """The fork server's recipe, and what a launch from it should load."""
        case, given = self.side.case, self.variables | placement
        name = case.workload or ""
        if case.builtin:
            builtin, count = BUILTINS[name], ranks(self.side)
            if count > 1:
                given.setdefault("OMP_NUM_THREADS", str(max(len(cores) // count, 1)))
            preload = builtin.preload if builtin.fork and count == 1 else ()
            folders: tuple[str, ...] = ()
            target: dict[str, Any] = {"builtin": name}
        else:
            path, _, function = name.rpartition(":")
            file = (case.root / Path(path).expanduser()).resolve()
            imports = Imports(list(dict.fromkeys([case.root.resolve(), file.parent])), self.old).scan(file, function)
            preload, folders = tuple(imports.early), tuple(map(str, imports.folders))
            target = {"file": str(file), "function": function, "folders": folders, "old": self.old}
            target["late"] = imports.late
        scene = tuple(sorted(given.items()))
        return Recipe(self.built.python, scene, case.root, cores, folders, preload, trusted=case.builtin), target


def ranks(side: Side) -> int:
    """How many processes a launch has. It is a Fault if this machine cannot run it."""
    case = side.case
    if not case.builtin:
        return 1
    builtin, on_gpu = BUILTINS[case.workload or ""], bool(usable(case))
    try:
        count, needs_gpu = builtin.ranks(side.params), builtin.needs_gpu(side.params)
    except ValueError as error:
        raise Fault(str(error), FaultKind.UNSUPPORTED) from None
    if needs_gpu and not on_gpu:
        raise Fault(needs_gpu, FaultKind.UNSUPPORTED)
    if on_gpu and count > case.gpus:
        raise Fault(f"its {count} ranks need a GPU each: set gpus = {count}")
    return count
