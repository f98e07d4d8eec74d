"""The folder that goes first on a launch's PYTHONPATH, and the interpreter that has it without that variable.

The folder holds the hooks of `worker.own_files`. It also holds the side's version of each package that was installed
as a copy of the user's files, which so hides the installed one.
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from pipeline.environments.building import digest, made_once
from pipeline.environments.installation import Installation
from pipeline.environments.local_packages import CopiedModule
from pipeline.snapshots.worktree import LARGE_FILE
from pipeline.worker import own_files

_HOOKS = "nightbench_own_files"
_DAYS_KEPT = 3
# Any Python that a command starts runs this, however old it is.
_SITECUSTOMIZE = f"""\
import os, sys
if sys.version_info >= (3, 9):
    from importlib.machinery import PathFinder
    import {_HOOKS}
    {_HOOKS}.start()
    # The installation may have a module of this name too.
    hidden = PathFinder.find_spec(__name__, [each for each in sys.path if each != os.path.dirname(__file__)])
    if hidden and hidden.origin:
        __file__ = hidden.origin
        exec(hidden.loader.get_code(__name__))
"""


def modules_folder(copies: Sequence[CopiedModule], users_root: Path, root: Path, tree: str) -> Path:
    """Make the folder for a side whose files lie at `root`, and are those of `tree`."""
    hooks = Path(own_files.__file__).read_text("utf-8")

    def fill(folder: Path) -> None:
        (folder / f"{_HOOKS}.py").write_text(hooks, "utf-8")
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE, "utf-8")
        for copy in copies:
            _add_own_version(copy, folder, users_root, root)

    of_copies = [(copy, copy.installed.stat().st_mtime_ns, root, tree) for copy in copies]
    return made_once("modules", digest(hooks, _SITECUSTOMIZE, of_copies), fill, days=_DAYS_KEPT)


def _add_own_version(copy: CopiedModule, folder: Path, users_root: Path, root: Path) -> None:
    """Put together the side's sources of a module, and the files that only its build made."""
    own, today = copy.source_in(root), copy.source_in(users_root)
    target = folder / copy.installed.name
    if not own or not today:
        if root != users_root:  # The installed copy would be the other side's code.
            why = f"{copy.installed.name} is installed as a copy, and this side's files have no source of it"
            target.with_suffix(".py").write_text(f"raise ImportError({why!r})\n", "utf-8")
        return
    if own.is_file():
        shutil.copy(own, target)
        return
    shutil.copytree(
        own, target, symlinks=False, ignore=_no_bytecode, copy_function=_copy_or_link, ignore_dangling_symlinks=True
    )
    for name in copy.files:
        is_built = not (today / name).exists()
        if is_built and not (target / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).symlink_to(copy.installed / name)


_no_bytecode = shutil.ignore_patterns("__pycache__")


def _copy_or_link(source: str, target: str) -> None:
    if Path(source).stat().st_size > LARGE_FILE:
        Path(target).symlink_to(Path(source).resolve())
    else:
        shutil.copy(source, target)


def interpreter(installation: Installation, modules: Path, settings: str) -> Path:
    """A virtual environment that sees all of the installation's packages, and always starts the hooks.

    Scripts often set PYTHONPATH themselves, and a child process may be given no variables at all.
    """
    python = installation.python
    lines = [
        str(modules),
        *(f"import site; site.addsitedir({str(site)!r})" for site in installation.sites()),
        f"import os; os.environ.setdefault({own_files.SETTINGS!r}, {settings!r})",
        f"import {_HOOKS}; {_HOOKS}.start()",
    ]

    def fill(folder: Path) -> None:
        short_version = installation.version.rpartition(".")[0]
        (folder / "bin").mkdir()
        for name in ("python", "python3", f"python{short_version}"):
            (folder / "bin" / name).symlink_to(os.path.realpath(python))
        installation.link_programs_into(folder)
        original = python.parents[1] / "pyvenv.cfg"
        configuration = original.read_text("utf-8") if original.exists() else f"home = {python.resolve().parent}\n"
        (folder / "pyvenv.cfg").write_text(f"{configuration}\ninclude-system-site-packages = false\n", "utf-8")
        site = folder / installation.site_folder
        site.mkdir(parents=True)
        (site / "nightbench.pth").write_text("\n".join(lines), "utf-8")

    return made_once("interpreters", digest(installation.key(), lines), fill, days=_DAYS_KEPT) / "bin/python"
