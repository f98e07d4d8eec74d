"""The import hook for the user's own modules: it records their text, or serves an older text in its place."""

from __future__ import annotations

import importlib.util
import linecache
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType


class OwnModules:
    """Modules under `folders`, by their path from the first of them, which holds the suite file."""

    def __init__(self, folders: list[str], old: dict[str, str] | None = None, refuse: bool = False) -> None:
        self.folders = [Path(folder) for folder in folders]
        self.old = old or {}
        self.refuse = refuse  # a fork server must not import them: each launch gets its own text
        self.seen: dict[str, str] = {}

    def __enter__(self) -> OwnModules:
        if self.folders:
            sys.meta_path.insert(0, self)
        return self

    def __exit__(self, *_: object) -> None:
        if self.folders:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] == __name__.partition(".")[0]:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        file = Path(spec.origin) if spec and spec.origin else None
        if file and not self._owns(file):
            return spec
        # The old module may have been deleted since, or have become a package.
        file = self._old_file(name, path) or file
        if file is None:
            return spec
        if self.refuse:
            raise ImportError(f"{name} is the user's own")
        return self.spec(name, file)

    def spec(self, name: str, file: Path) -> ModuleSpec:
        spec = importlib.util.spec_from_file_location(name, file, loader=_Loader(name, str(file), self))
        assert spec
        return spec

    def text(self, file: str) -> str:
        key = self._key(file)
        text = self.old[key] if key in self.old else importlib.util.decode_source(Path(file).read_bytes())
        self.seen[key] = text
        # Tracebacks, and compilers that read source, must see the text that runs.
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
        return text

    def _key(self, file: str | Path) -> str:
        return os.path.relpath(file, self.folders[0])

    def _old_file(self, name: str, path: Sequence[str] | None) -> Path | None:
        stem = name.rpartition(".")[2]
        files = (Path(folder, end) for folder in path or sys.path for end in (f"{stem}/__init__.py", f"{stem}.py"))
        return next((file for file in files if self._key(file) in self.old), None) if self.old else None

    def _owns(self, file: Path) -> bool:
        return (
            file.suffix == ".py"
            and not {"site-packages", "dist-packages"} & set(file.parts)
            and any(file.is_relative_to(folder) for folder in self.folders)
            and not file.is_relative_to(Path(os.__file__).parent)
        )


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, modules: OwnModules) -> None:
        super().__init__(name, file)
        self.modules = modules

    def get_code(self, fullname: str | None) -> CodeType:
        # Never a .pyc file: an edit within the same second that keeps the size would go unseen.
        return compile(self.modules.text(self.path), self.path, "exec", dont_inherit=True)
