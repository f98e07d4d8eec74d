"""Compile caches. Each case has its own for each environment, so a cold compile is as cold on any night."""

from pathlib import Path

from pipeline.environments.building import digest, made_once
from pipeline.launchers.side import PreparedSide
from pipeline.results import Result
from pipeline.worker.runtime_knobs import compile_setting_in

_FOLDERS = {"TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton", "VLLM_CACHE_ROOT": "vllm"}
_DAYS_KEPT = 14


class CompileCache:
    """A case's tuned settings share it, as they share most of their kernels."""

    def __init__(self, plan: PreparedSide, result: Result) -> None:
        self.variables: dict[str, str] = {}  # they point the compilers at the cache
        self._tuned = plan.side.tuned
        self._code = plan.software.used_files and plan.software.used_files.tree
        self._folder: Path | None = None
        self._cold = True  # as every compile is where nothing keeps it
        if "torch" not in result.software.packages:
            return
        case = plan.side.case
        work = case.workload, case.params, plan.users_folder if case.target.runs_user_code else None
        key = digest(plan.built.key, result.hardware.model, result.software.variables, work, plan.side.cache)
        if runtime_setting := compile_setting_in(plan.side.params):
            key = digest(key, runtime_setting)
        self._folder = folder = made_once("compiled", key, lambda _: None, days=_DAYS_KEPT)
        users_own = plan.variables.keys() & _FOLDERS.keys()
        self.variables = {name: str(folder / part) for name, part in _FOLDERS.items() if name not in users_own}
        has_files = any(path.is_file() for part in _FOLDERS.values() for path in (folder / part).rglob("*"))
        self._cold = not has_files and not users_own

    def note_compile(self) -> str | None:
        """Note a compile, and return the metric that it counts as: none where other code had done part of the work."""
        is_repeat = False
        if self._folder:
            mark = self._folder / f"{digest(self._tuned, self._code)}.compiled"
            is_repeat = mark.exists()
            mark.touch()
        if self._cold:
            return "compile_time_cold"
        return "compile_time_cached" if is_repeat else None
