"""An environment's requirements and indexes, as uv is given them."""

import os
import re
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from pipeline.environments.building import call_uv, digest
from pipeline.errors import SetupError
from pipeline.suite import Environment

_DEEPEST = 10  # requirement files within requirement files
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(.+)")
_LOCAL_PATH = re.compile(r"(?:-e +)?([./~].*?|[^@]+\.whl)(\[[\w, -]*\])?")  # a folder or a wheel, and its extras
_DECLARE_DEPENDENCIES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
# Each holds a few stale copies of common packages, so PyPI must be asked for the versions that it lacks.
# With any other index a package is never taken from PyPI instead: a private name there is a stranger's.
_FRAMEWORK_INDEXES = {"download.pytorch.org", "www.paddlepaddle.org.cn", "wheels.vllm.ai"}


class Requirements:
    def __init__(self, environment: Environment, root: Path, files: Path | None = None) -> None:
        """Paths in the requirements start at `files`, if they are those of a checkout, and else at `root`."""
        self._environment, self._root = environment, root
        self.python = environment.python_version or str(Path(sys.executable).resolve())
        try:
            self.lines = [line for each in environment.requirements for line in _expand(each, files or root, _DEEPEST)]
        except (OSError, ValueError) as error:
            raise SetupError(f"environments.{environment.name}.requirements: {error}") from None
        indexes = [os.path.expandvars(index) for index in environment.indexes]
        self._urls = [index for index in indexes if "://" in index]
        self._folders = [(root / Path(index).expanduser()).as_uri() for index in indexes if "://" not in index]
        # With the addresses as written, so that a new token is no new environment.
        written = [index for index in environment.indexes if "://" in os.path.expandvars(index)]
        self.key = digest(self.python, self.lines, written, self._folders, environment.prerelease)

    def uv_pip(self, verb: str, *argv: object, lines: list[str] | None = None) -> str:
        """Run `uv pip` with the environment's indexes. `lines` become a file, whose name is the last argument."""
        public = self._urls and {urlsplit(url).hostname for url in self._urls} <= _FRAMEWORK_INDEXES
        # Addresses may hold credentials, so they stay off the command line.
        settings = {
            "UV_INDEX": " ".join(self._urls),
            "UV_INDEX_STRATEGY": "unsafe-first-match" if public else "",
            "UV_FIND_LINKS": ",".join(self._folders),
            "UV_PRERELEASE": "allow" if self._environment.prerelease else "",
        }
        env = {name: value for name, value in settings.items() if value}
        what = f"{verb} the {self._environment.name} environment"
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as file:
            print(*lines or [], sep="\n", file=file, flush=True)
            return call_uv(what, "pip", *argv, *([file.name] if lines is not None else []), cwd=self._root, env=env)


def included_files(environment: Environment) -> list[str]:
    """The requirement and constraint files that the environment names, from the suite's folder."""
    return [found[2] for line in environment.requirements if (found := _INCLUDE.fullmatch(line.strip()))]


def _expand(requirement: str, folder: Path, depth: int) -> list[str]:
    """A requirement as lines, with its files read and its paths anchored, so that no edit to either is missed."""
    requirement = re.sub(r"(^|\s)#.*", "", requirement).strip()
    if "://" in requirement:  # uv fetches it, be it a package or a file of requirements.
        return [requirement]
    if included := _INCLUDE.fullmatch(requirement):
        file = folder / Path(included[2]).expanduser()
        if included[1] in ("-c", "--constraint"):
            return [f"-c {file.as_uri()}  # {digest(file.read_bytes())}"]
        if not depth:
            raise ValueError(f"{file} includes itself")
        lines = file.read_text("utf-8-sig").splitlines()
        return [each for line in lines for each in _expand(line, file.parent, depth - 1)]
    local = _LOCAL_PATH.fullmatch(requirement)
    if not local:
        return [requirement] if requirement else []
    path = (folder / Path(local[1]).expanduser()).resolve(strict=True)
    address = path.as_uri() + (local[2] or "")
    # A folder is installed in place, or tonight's edits to it would go unmeasured.
    if not path.is_dir():
        return [f"{address}  # {path.stat().st_mtime_ns}"]
    declared = [(path / name).read_bytes() for name in _DECLARE_DEPENDENCIES if (path / name).is_file()]
    return [f"-e {address}  # {digest(declared)}"]
