"""Refuses to run today's build in the place of an older one.

A snapshot does not store what git ignores, so a checkout has only links to today's programs and extensions.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.faults import Fault

if TYPE_CHECKING:
    from pipeline.restoring.workspace import Workspace

_NATIVE_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|h|hh|hpp|cu|cuh|pyx|pxd|rs|go|f90)")
_COMPILED = b"\x7fELF"
_WORD = re.compile(r"[\w./+-]+")
_CHANGES_FOLDER = re.compile(r"\b(?:cd|pushd) +(?:\S*\$\S*?/)?([\w./+-]+)")  # as in `cd build` or `cd $ROOT/build`


def refuse_todays_build(workspace: "Workspace", built: str) -> None:
    """Raise a Fault if this side's sources would build something else than today's, of which `built` is a part."""
    if sources := _differing_sources(workspace):
        raise Fault(
            f"it would run today's build of {built}, though its {sources[0]} is not today's; "
            "make the repository the environment's `source`, so that each side is built"
        )


def programs_in_doubt(workspace: "Workspace", command: list[str]) -> list[str]:
    """Today's programs that a command names, itself or in its shell scripts, if this side's sources are not today's."""
    if not workspace.checkout or not _differing_sources(workspace):
        return []
    return [path for path in _paths_named(workspace, " ".join(command), set()) if is_todays_program(workspace, path)]


def is_todays_program(workspace: "Workspace", path: str) -> bool:
    """Whether a path leads through a link to compiled code. A virtual environment's was not built from the tree."""
    file = workspace.root / path
    is_linked = not file.resolve().is_relative_to(workspace.root)
    return is_linked and _starts_with(file, _COMPILED) and not is_in_an_environment(file)


def is_in_an_environment(program: Path) -> bool:
    return any((program.parents[1] / marker).exists() for marker in ("pyvenv.cfg", "conda-meta"))


def _differing_sources(workspace: "Workspace") -> list[str]:
    return sorted(filter(_NATIVE_SOURCE.fullmatch, workspace.differing))


def _paths_named(workspace: "Workspace", text: str, seen: set[str]) -> Iterator[str]:
    """The files of the checkout that a shell's text may mean, and those that the scripts among them may mean."""
    # What follows a variable counts, as in $ROOT/bench. So does a linked path, which still leads to the user's folder.
    roots = (str(workspace.root), str(workspace.users_root))
    words = {_without_root(word, roots) for word in _WORD.findall(text)}
    folders = {workspace.folder, workspace.root}
    folders |= {folder / name for folder in folders for name in _CHANGES_FOLDER.findall(text)}
    for file in sorted(folder / word for folder in folders for word in words):
        path = os.path.relpath(file, workspace.root)
        if path in seen or path.startswith("../") or not os.path.isfile(file):  # noqa: PTH113 (it may be too long)
            continue
        seen.add(path)
        yield path
        if path.endswith((".sh", ".bash")) or (_starts_with(file, b"#!") and not path.endswith(".py")):
            yield from _paths_named(workspace, os.fsdecode(file.read_bytes()), seen)


def _without_root(word: str, roots: tuple[str, ...]) -> str:
    root = next((root for root in roots if word.startswith(f"{root}/")), "")
    return word.removeprefix(root).lstrip("/")


def _starts_with(file: Path, start: bytes) -> bool:
    try:
        with file.open("rb") as content:
            return content.read(len(start)) == start
    except OSError:
        return False
