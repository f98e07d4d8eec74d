"""Compile caches. Each case has its own for each environment, so a cold compile is as cold on any night."""

from collections.abc import Mapping
from typing import Any

from pipeline.measure.building import digest, made_once
from pipeline.measure.side import Plan

_FOLDERS = {"TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton", "VLLM_CACHE_ROOT": "vllm"}
_DAYS_KEPT = 14


class CompileCache:
    """A case's tuned settings share it, as they share most of their kernels."""

    def __init__(self, plan: Plan, hardware: str) -> None:
        case = plan.side.case
        where = None if case.builtin else case.root
        key = digest(plan.built.key, hardware, where, case.workload, case.params, plan.software().variables)
        self._folder = made_once("compiled", key, lambda _: None, days=_DAYS_KEPT)
        self._tuned = plan.side.tuned
        given = plan.variables
        self.variables = {name: str(self._folder / part) for name, part in _FOLDERS.items() if name not in given}
        self._was_empty = len(self.variables) == len(_FOLDERS) and not self._has_files()
        self._filled = {mark.name for mark in self._folder.glob("*.filled")}

    def _has_files(self) -> bool:
        return any(path.is_file() for part in _FOLDERS.values() for path in (self._folder / part).rglob("*"))

    def note_compile(self, sources: Mapping[str, Any]) -> str | None:
        """The metric that this launch's compile counts as: none where other settings had done part of the work."""
        mark = self._folder / f"{digest(self._tuned, sources)}.filled"
        mark.touch()
        if mark.name in self._filled:
            return "compile_time_cached"
        return "compile_time_cold" if self._was_empty else None
