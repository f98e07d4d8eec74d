"""Packages that were installed from the user's own tree. Their code is part of a snapshot."""

import filecmp
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

_DEEPEST_SOURCE = 3  # folders between a project and its package, as in python/src/


@dataclass(frozen=True)
class CopiedModule:
    """A top-level package or module that `pip install .` copied into site-packages."""

    installed: Path
    files: tuple[str, ...]  # within a package
    project: Path  # the folder that was installed, from the root of the tree

    def source_in(self, root: Path) -> Path | None:
        """Where a tree has the module's source. Builds leave copies of their own, which are passed over."""
        project, is_package = root / self.project, bool(self.files)
        for depth in range(_DEEPEST_SOURCE):
            for found in sorted(project.glob("*/" * depth + self.installed.name)):
                above = found.relative_to(project).parts[:-1]
                if any(part == "build" or part.startswith(".") for part in above):
                    continue
                if not is_package or any((found / name).is_file() for name in self.files):
                    return found
        return None

    def is_out_of_date(self, root: Path) -> bool:
        """Whether a file of the tree has changed since it was installed."""
        source = self.source_in(root)
        names = self.files or (".",)
        pairs = [(source / name, self.installed / name) for name in names] if source else []
        return not all(filecmp.cmp(*pair, shallow=False) for pair in pairs if all(map(Path.is_file, pair)))


@dataclass(frozen=True)
class LocalPackage:
    name: str
    copies: tuple[CopiedModule, ...]  # none for an editable install


def local_packages(path: Sequence[str], root: Path) -> list[LocalPackage]:
    """The packages on an interpreter's path that come from a project in the tree at `root`."""
    packages = []
    for origin in (file for folder in path for file in sorted(Path(folder).glob("*.dist-info/direct_url.json"))):
        try:
            about = json.loads(origin.read_bytes())
            address = urlsplit(about["url"])
        except (OSError, ValueError, KeyError):
            continue
        project = Path(url2pathname(address.path)).resolve()
        if "dir_info" not in about:  # a wheel or a repository; only a wheel in dist/ was built from these files
            if project.parent.name != "dist":
                continue
            project = project.parents[1]
        if address.scheme == "file" and project.is_relative_to(root):
            is_editable = about.get("dir_info", {}).get("editable")
            copies = () if is_editable else tuple(_copied_modules(origin.parent, project.relative_to(root)))
            packages.append(LocalPackage(canonicalize_name(origin.parent.name.partition("-")[0]), copies))
    return packages


def _copied_modules(record: Path, project: Path) -> Iterator[CopiedModule]:
    in_packages = defaultdict(list)
    for file in PathDistribution(record).files or []:
        top, *rest = file.parts
        if not rest and top.endswith(".py"):
            yield CopiedModule(record.parent / top, (), project)
        elif rest and top.isidentifier() and "__pycache__" not in file.parts:
            in_packages[top].append("/".join(rest))
    for top, files in in_packages.items():
        yield CopiedModule(record.parent / top, tuple(files), project)
