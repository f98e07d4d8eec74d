"""Compile caches. Each case has its own for each environment, so a cold compile is as cold on any night."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.environments.building import digest, made_once
from pipeline.launchers.side import PreparedSide
from pipeline.worker.runtime_knobs import compile_setting_in

_FOLDERS = {"TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton", "VLLM_CACHE_ROOT": "vllm"}
_DAYS_KEPT = 14
_MARK = ".compiled"  # An empty file with this ending says that one version of the code has been compiled.
_CPU_SECONDS = "cpu-seconds"  # of a compile beside others. The file waits for the first launch that is measured.
_UNFINISHED = "unfinished"  # This file is there during a compile beside others, whose process holds its lock.
_TIMED_CHOICES = "*.best_config"  # Inductor's note of which version of a kernel ran fastest


class CompileCache:
    """A case's tuned settings share it, as they share most of their kernels."""

    def __init__(self, plan: PreparedSide, hardware_model: str) -> None:
        self.variables: dict[str, str] = {}  # they point the compilers at the cache
        self.folder: Path | None = None
        self._tuned = plan.side.tuned
        self._code = plan.software.used_files and plan.software.used_files.tree
        self._cold = True  # as every compile is where nothing keeps it
        if "torch" not in plan.software.packages:
            return
        case = plan.side.case
        work = case.workload, case.params, plan.users_folder if case.target.runs_user_code else None
        key = digest(plan.built.key, hardware_model, plan.software.variables, work, plan.side.cache)
        if runtime_setting := compile_setting_in(plan.side.params):
            key = digest(key, runtime_setting)
        self.folder = folder = made_once("compiled", key, lambda _: None, days=_DAYS_KEPT)
        if (folder / _UNFINISHED).exists():
            with contextlib.suppress(Timeout), self._lock():  # If the lock is free, its night was killed.
                self._drop_unfinished()
        users_own = plan.variables.keys() & _FOLDERS.keys()
        self.variables = {name: str(folder / part) for name, part in _FOLDERS.items() if name not in users_own}
        self._cold = not self.has_files and not users_own

    @property
    def has_files(self) -> bool:
        """Whether a compiler has put anything into it by now. Capturing a CUDA graph leaves nothing."""
        parts = [self.folder / part for part in _FOLDERS.values()] if self.folder else []
        return any(path.is_file() for part in parts for path in part.rglob("*"))

    @property
    def was_empty(self) -> bool:
        """Whether it is nightbench's own, and held nothing when this object was made."""
        return self.folder is not None and self._cold

    def note_compile(self) -> str | None:
        """Note a compile, and return the metric that it counts as: none where other code had done part of the work."""
        is_repeat = False
        if self.folder:
            mark = self.folder / f"{digest(self._tuned, self._code)}{_MARK}"
            is_repeat = mark.exists()
            mark.touch()
        if self._cold:
            return "compile_time_cold"
        return "compile_time_cached" if is_repeat else None

    @contextlib.contextmanager
    def filled_beside_others(self) -> Iterator[None]:
        """What the block compiles is dropped unless it calls `keep_for_later`, even if this process is killed."""
        assert self.folder
        with self._lock():
            (self.folder / _UNFINISHED).touch()
            try:
                yield
            finally:
                self._drop_unfinished()

    def keep_for_later(self, cpu_seconds: float) -> None:
        """Keep the code from a compile that ran beside others, and forget what it chose by timing the shared GPU."""
        assert self.folder
        for file in [*self.folder.rglob(_TIMED_CHOICES), *self.folder.glob(f"*{_MARK}")]:
            file.unlink()
        (self.folder / _CPU_SECONDS).write_text(str(cpu_seconds))
        (self.folder / _UNFINISHED).unlink()

    def take_cpu_seconds(self) -> float | None:
        """The processor's seconds in the compile that `keep_for_later` kept. Only the first caller gets them."""
        if not self.folder or not (file := self.folder / _CPU_SECONDS).exists():
            return None
        text = file.read_text()
        file.unlink()
        return float(text) if text else None

    def _lock(self) -> FileLock:
        assert self.folder
        return FileLock(self.folder / f"{_UNFINISHED}.lock", blocking=False)

    def _drop_unfinished(self) -> None:
        assert self.folder
        if (self.folder / _UNFINISHED).exists():
            for part in _FOLDERS.values():
                shutil.rmtree(self.folder / part, ignore_errors=True)
            (self.folder / _UNFINISHED).unlink()
