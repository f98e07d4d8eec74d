"""Rewrites what would lead a restored side out of its checkout, and back to today's files.

The hooks of `worker.own_files` see only what Python opens. A shell script or a native library that is given an absolute
path into the user's tree would read today's file unseen, and the two sides would run the same software. So such paths
are rewritten wherever they are spelled out: in the case, in variables, and in the checkout's own text files.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline import paths
from pipeline.snapshots import Checkout
from pipeline.snapshots.store import Store

_ENDS_A_PATH = r"""\s:,;"'`)}\]"""
# Not as the end of a longer path, such as $(BASE)/app, nor of one that is put together, such as base + "/app".
_STARTS_A_PATH = r"""(?:(?<=:-)|(?<![\w./})-])(?<!\+ ["'])(?<!\+["']))"""
_ENDS_A_WORD = r"""\s"'`=!();|&"""  # of a shell's, or of a line such as #!PROGRAM or NAME=PROGRAM
_PART_OF_A_WORD = rf"""(?:"\$[^"\n]*"(?=/)|\$\([^)\n]*\)|[^{_ENDS_A_WORD}])"""  # as in "$ROOT"/bin or $(pwd)/bin
_HOMES = ("~", "$HOME", "${HOME}")
_SETS_PYTHONPATH = "PYTHONPATH="


class Relocation:
    """The rewriting of paths for one checkout."""

    def __init__(self, users_root: Path, checkout: Checkout) -> None:
        self._users_root, self._checkout = users_root, checkout
        self._ours = (paths.home(), paths.cache())
        self._spellings = _spellings_of(users_root)
        any_spelling = "|".join(map(re.escape, self._spellings))
        self._path = re.compile(rf"{_STARTS_A_PATH}(?:{any_spelling})(/[^{_ENDS_A_PATH}]*)?(?![^{_ENDS_A_PATH}])")

    def of_value(self, value: Any) -> Any:
        """The value, with each path into the user's tree leading into the checkout, at any depth."""
        if isinstance(value, dict):
            return {name: self.of_value(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.of_value(each) for each in value]
        return self._path.sub(self._relocate, value) if isinstance(value, str) else value

    def rewrite_files(self) -> None:
        def relocate_if_it_is_a_path(found: re.Match[str]) -> str:
            # In a tree at /app, a file's "/app/health" may well be a part of a URL.
            first_name = (found[1] or "/").split("/")[1]
            is_plain_name = re.fullmatch(r"[\w.-]+", first_name)
            exists = any(os.path.lexists(root / first_name) for root in (self._users_root, self._checkout.root))
            return found[0] if is_plain_name and not exists else self._relocate(found)

        rewrite(self._checkout, self._spellings, lambda _, text: self._path.sub(relocate_if_it_is_a_path, text))

    def _relocate(self, found: re.Match[str]) -> str:
        rest = found[1] or ""
        file = Path(os.path.normpath(f"{self._users_root}{rest}"))
        is_ours = any(file.is_relative_to(ours) for ours in self._ours)
        if is_ours or self._checkout.is_linked(os.path.relpath(file, self._users_root)):
            return found[0]
        return f"{self._checkout.root}{rest}"


def _spellings_of(root: Path) -> list[str]:
    """The ways to write a folder: by its real path, and from the home folder, which may be a link."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (pathlib refuses an unknown user)
    if home.resolve() not in root.parents:
        return [str(root)]
    from_home = root.relative_to(home.resolve())
    return list(dict.fromkeys([str(root), *(f"{start}/{from_home}" for start in (home, *_HOMES))]))


class HookedPython:
    """Makes a shell script start Python with the hooks, where a package is installed from the user's tree.

    Without them that package is today's. A script loses them by setting PYTHONPATH, or by naming the environment's own
    interpreter and giving it -I or -E.
    """

    def __init__(self, own: Path, hooked: Path, modules: Path) -> None:
        self._own, self._hooked, self._modules = own, hooked, modules
        self._end_of_folder = f"{own.parents[1].name}/{own.parent.name}/"
        names = "|".join(map(re.escape, {"python", "python3", own.name}))
        folder = f"(?:{_PART_OF_A_WORD}*/)?{re.escape(self._end_of_folder)}"
        self._interpreter = re.compile(rf"(?<![^{_ENDS_A_WORD}])({folder})(?:{names})(?![\w.-])")

    def of_text(self, text: str) -> str:
        text = self._interpreter.sub(self._replace_interpreter, text)
        return re.sub(rf"(?<![\w$]){_SETS_PYTHONPATH}(?=(\S)?)", self._put_hooks_first, text)

    def rewrite_files(self, checkout: Checkout) -> None:
        """Python's own files stay as they are: the hooks see which programs those start."""
        wanted = [_SETS_PYTHONPATH, self._end_of_folder]
        rewrite(checkout, wanted, lambda path, text: text if path.endswith(".py") else self.of_text(text))

    def _replace_interpreter(self, found: re.Match[str]) -> str:
        folder = Path(found[1])
        is_another_environment = folder.is_absolute() and folder.resolve() != self._own.parent.resolve()
        return found[0] if is_another_environment else str(self._hooked)

    def _put_hooks_first(self, found: re.Match[str]) -> str:
        separator = os.pathsep if found[1] else ""
        return f"{_SETS_PYTHONPATH}{self._modules}{separator}"


def rewrite(checkout: Checkout, wanted: list[str], change: Callable[[str, str], str]) -> None:
    """Give `change` the path and text of each text file that holds a wanted text. The next `reset` undoes it all."""
    for path in Store().files_holding(checkout.snapshot.tree, wanted, skip_binary=True):
        file = checkout.root / path
        text = os.fsdecode(file.read_bytes())
        if (changed := change(path, text)) != text:
            file.write_bytes(os.fsencode(changed))
