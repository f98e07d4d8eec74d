"""Compile caches. Each case has its own for each environment, so a cold compile is as cold on any night."""

from collections.abc import Mapping

from pipeline.environments.building import digest, made_once
from pipeline.launchers.side import PreparedSide
from pipeline.results import Result

_FOLDERS = {"TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton", "VLLM_CACHE_ROOT": "vllm"}
_DAYS_KEPT = 14


class CompileCache:
    """A case's tuned settings share it, as they share most of their kernels."""

    def __init__(self, plan: PreparedSide, result: Result) -> None:
        case, software, given = plan.side.case, result.software, plan.variables
        self.variables: dict[str, str] = {}
        self._tuned = plan.side.tuned
        self._folder = None
        self._cold = True  # as every compile is where nothing keeps it
        if "torch" in software.packages:
            work = case.workload, case.params, None if case.builtin else case.root
            key = digest(plan.built.key, result.hardware.model, software.variables, work, plan.side.cache)
            self._folder = folder = made_once("compiled", key, lambda _: None, days=_DAYS_KEPT)
            self.variables = {name: str(folder / part) for name, part in _FOLDERS.items() if name not in given}
            kept = any(path.is_file() for part in _FOLDERS.values() for path in (folder / part).rglob("*"))
            self._cold = not kept and not given.keys() & _FOLDERS.keys()

    def note_compile(self, sources: Mapping[str, str]) -> str | None:
        """The metric that this launch's compile counts as: none where other code had done part of the work."""
        repeated = False
        if self._folder:
            mark = self._folder / f"{digest(self._tuned, sources)}.compiled"
            repeated = mark.exists()
            mark.touch()
        return "compile_time_cold" if self._cold else "compile_time_cached" if repeated else None
