"""Environments, built with uv: tonight's, an earlier night's, or one at another revision of its source.

An environment that differs little from one that exists starts as hard links to that one, so a night's upgrade or a
step of a bisection installs and compiles only what changed.
"""

import json
import logging
import os
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from pipeline import paths
from pipeline.errors import SetupError
from pipeline.measure.building import call, call_uv, digest, forget, is_made, made_once
from pipeline.measure.source import Repository
from pipeline.results import Software, new_id
from pipeline.suite import Environment

log = logging.getLogger(__name__)

_THIS_PROCESS = new_id()  # stands for the run where there is none, so that one command sees one resolution
_DAYS_PINNED, _DAYS_MOVING = 60, 4  # how long an unused environment is kept
_DESCRIBE = "import json, platform, sys; print(json.dumps([platform.python_version(), sys.path[1:]]))"


@dataclass(frozen=True)
class Built:
    python: Path
    key: str  # changes whenever the installed software does
    revision: str = ""


def prepare(environment: Environment, *, gpu: bool, root: Path, run: str | None = None) -> Built:
    """Tonight's environment. What moves (`upgrade`, `source`) is looked up once for each `run`."""
    return _Recipe(environment, gpu, root).tonight(run or _THIS_PROCESS)


def at_revision(environment: Environment, ref: str, *, gpu: bool, root: Path) -> Built:
    """The environment with its source at a branch, tag or commit."""
    recipe = _Recipe(environment, gpu, root)
    return recipe.resolved(recipe.repository().commit(ref), _THIS_PROCESS)


def restore(environment: Environment, software: Software, *, gpu: bool, root: Path) -> Built:
    """Exactly the recorded packages, Python version and revision."""
    return _Recipe(environment, gpu, root).restored(software)


def repository(environment: Environment, *, gpu: bool, root: Path) -> Repository:
    return _Recipe(environment, gpu, root).repository()


class _Installation:
    """What an interpreter has installed, read from its folders: it imports none of it."""

    def __init__(self, python: Path) -> None:
        self.python = python
        answer = call(f"run the interpreter {python}", python, "-c", _DESCRIBE)
        try:
            self.version, self.path = json.loads(answer.splitlines()[-1])
        except (ValueError, IndexError):
            raise SetupError(f"{python} is not a Python interpreter") from None

    @property
    def key(self) -> str:
        records = [record for folder in self.path for record in sorted(Path(folder).glob("*.*-info"))]
        return digest(self.python, self.version, [(record, record.stat().st_mtime_ns) for record in records])

    @property
    def packages(self) -> dict[str, str]:
        found = [package.metadata for package in metadata.distributions(path=self.path)]
        return {canonicalize_name(about["Name"]): about["Version"] for about in reversed(found) if "Name" in about}

    def link_into(self, environment: Path) -> None:
        target = next(environment.glob("lib/*/site-packages"))
        for folder in map(Path, self.path):
            if folder.name in ("site-packages", "dist-packages") and folder.is_dir():
                for entry in folder.iterdir():
                    if (target / entry.name).exists():
                        continue  # an earlier folder shadows it
                    if entry.is_dir():
                        shutil.copytree(entry, target / entry.name, copy_function=_link, ignore_dangling_symlinks=True)
                    elif entry.exists():
                        _link(entry, target / entry.name)
        for program in self.python.parent.iterdir() if (self.python.parents[1] / "pyvenv.cfg").exists() else []:
            if program.is_file() and not (copy := environment / "bin" / program.name).exists():
                # A script names its interpreter in its first lines.
                content, here = program.read_bytes(), bytes(self.python.parent)
                copy.write_bytes(content.replace(here, bytes(copy.parent)) if content[:2] == b"#!" else content)
                shutil.copymode(program, copy)


class _Recipe:
    def __init__(self, environment: Environment, gpu: bool, root: Path) -> None:
        if gpu and environment.gpu:
            # Not `model_fields_set`: a case that has travelled as JSON has every key set.
            changed = environment.gpu.model_dump(exclude_defaults=True).keys() - {"name"}
            environment = environment.but(**{key: getattr(environment.gpu, key) for key in changed})
        self.environment, self.root = environment.but(gpu=None), root
        self.python = environment.python_version or str(Path(sys.executable).resolve())
        self.requirements = [
            line for requirement in environment.requirements for line in self._lines(requirement, root)
        ]
        self.indexes = [self._anchored(os.path.expandvars(index)) for index in environment.indexes]
        wheels = [(path, path.stat().st_mtime_ns) for path in map(Path, self.requirements) if path.is_absolute()]
        self.key = digest(self.python, self.requirements, self.indexes, environment.prerelease, wheels)

    def tonight(self, run: str) -> Built:
        environment = self.environment
        if environment.python or not (environment.requirements or environment.source or environment.python_version):
            python = self._own_interpreter()
            return Built(python, _Installation(python).key)
        if not (source := environment.source):
            return self.resolved("", run)
        tip = _remembered(digest(source, self.root, run), lambda: self.repository().commit(source.branch), _DAYS_MOVING)
        return self.resolved(tip, run)

    def resolved(self, revision: str, run: str) -> Built:
        upgrade = self.environment.upgrade
        moving = upgrade or bool(revision)
        days = _DAYS_MOVING if moving else _DAYS_PINNED
        wheels = self._wheels(revision, run)
        lines = self.requirements + [wheel.as_uri() for wheel in wheels]

        def resolve() -> str:
            log.info("resolving the %s environment", self.environment.name)
            options = ["--no-header", "--no-annotate", "--python", self.python, *(["--refresh"] if upgrade else [])]
            # Only `upgrade` may move a package: a new commit keeps the versions that the last one had.
            with_last = self._pins_of_latest() if revision and not upgrade else []
            return self._uv("resolve", "compile", "-", *options, *with_last, lines=lines)

        pins = _remembered(digest(self.key, wheels, upgrade and run), resolve, days)
        latest = self._latest() if moving else None

        def install(python: Path) -> None:
            # Nightly builds would pile up in uv's cache, out of the reach of our pruning.
            options = ["--allow-empty-requirements", *(["--no-cache"] if upgrade and latest else [])]
            self._uv("install", "sync", "-", "--python", python, "--compile-bytecode", *options, lines=[pins])

        built = self._build(digest(self.key, pins), revision, self.python, latest, install, days)
        self._remember_latest(built, pins)
        return built

    def restored(self, software: Software) -> Built:
        base = self._latest() or self.tonight(_THIS_PROCESS)
        installed = _Installation(base.python)
        present = installed.packages
        wanted = {str(canonicalize_name(name)): version for name, version in software.packages.items()}
        version = software.python or installed.version
        if (wanted or present, version, software.revision) == (present, installed.version, base.revision):
            return base
        if not wanted:
            raise SetupError("cannot restore the environment: its packages were not recorded")
        if version != installed.version:
            present = {}
        wheels = (
            self._wheels(software.revision, _THIS_PROCESS) if software.revision != base.revision or not present else []
        )
        from_source = {parse_wheel_filename(wheel.name)[0] for wheel in wheels}
        if software.revision and not wheels:
            from_source = {parse_wheel_filename(wheel.name)[0] for wheel in self._wheels(base.revision, _THIS_PROCESS)}
        pins = [f"{name}=={v}" for name, v in wanted.items() if present.get(name) != v and name not in from_source]

        def install(python: Path) -> None:
            if extra := sorted(present.keys() - wanted.keys() - from_source):
                self._uv("restore", "uninstall", "--python", python, *extra)
            if lines := pins + [wheel.as_uri() for wheel in wheels]:
                options = ["--python", python, "--no-deps", "--reinstall", "--compile-bytecode"]
                self._uv("restore", "install", "-r", "-", *options, lines=lines)

        key = digest(base.key, wanted, version, software.revision)
        python, start = (str(base.python), base) if present else (version, None)
        return self._build(key, software.revision, python, start, install, _DAYS_MOVING)

    def repository(self) -> Repository:
        if not self.environment.source:
            raise SetupError(f"the {self.environment.name} environment has no `source`, so it has no revisions")
        return Repository(self.environment.source, self.root)

    def _build(
        self, key: str, revision: str, python: str, start: Built | None, install: Callable[[Path], None], days: int
    ) -> Built:
        def make(folder: Path) -> None:
            log.info("installing the %s environment%s", self.environment.name, revision and f" at {revision[:10]}")
            call_uv(f"find Python {python}", "venv", "--no-project", "--python", python, folder, cwd=self.root)
            if start and (old := _Installation(start.python)).version == _Installation(folder / "bin/python").version:
                old.link_into(folder)
            install(folder / "bin/python")

        folder = paths.cache() / "environments" / key
        if is_made(folder) and not (folder / "bin/python").exists():
            forget(folder)  # the interpreter that it links to was removed
        return Built(made_once("environments", key, make, days=days) / "bin/python", key, revision)

    def _wheels(self, revision: str, run: str) -> list[Path]:
        if not revision:
            return []
        tools = _Recipe(self.environment.but(source=None), False, self.root)
        source = self.repository()
        return source.wheels(source.commit(revision), self.python, lambda: tools.resolved("", run).python)

    def _uv(self, verb: str, *argv: object, lines: list[str] | None = None) -> str:
        # Addresses may hold credentials, so they stay off the command line.
        env = {"UV_PRERELEASE": "allow"} if self.environment.prerelease else {}
        if urls := [index for index in self.indexes if not Path(index).is_absolute()]:
            env["UV_INDEX"] = " ".join(urls)
        if folders := [Path(index).as_uri() for index in self.indexes if Path(index).is_absolute()]:
            env["UV_FIND_LINKS"] = ",".join(folders)
        what = f"{verb} the {self.environment.name} environment"
        return call_uv(what, "pip", *argv, cwd=self.root, env=env, text="\n".join(lines or []))

    def _own_interpreter(self) -> Path:
        python = self.environment.python or Path(sys.executable)
        found = shutil.which(self.root / python.expanduser() if len(python.parts) > 1 else python)
        if not found:
            raise SetupError(f"environments.{self.environment.name}.python: there is no program {python}")
        return Path(found).absolute()

    def _anchored(self, text: str) -> str:
        return text if "://" in text else str(self.root / Path(text).expanduser())

    def _lines(self, requirement: str, root: Path) -> list[str]:
        """A requirement with its files read and its paths anchored, so that an edit to either is never missed."""
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", requirement):
            try:
                lines = (root / included[1]).read_text("utf-8-sig").splitlines()
            except (OSError, UnicodeDecodeError) as error:
                raise SetupError(f"environments.{self.environment.name}.requirements: {error}") from None
            return [each for line in lines for each in self._lines(line.strip(), (root / included[1]).parent)]
        local = re.fullmatch(r"(?:-e +)?([./~][^\[]*)(\[.*\])?", requirement)
        if not local:
            return [requirement]
        path = (root / Path(local[1]).expanduser()).resolve()
        if not path.exists():
            raise SetupError(f"environments.{self.environment.name}.requirements: {path} does not exist")
        return [f"-e {path.as_uri()}{local[2] or ''}" if path.is_dir() else str(path)]

    @property
    def _note(self) -> Path:
        source = self.environment.source
        return paths.cache() / "environments" / f"{digest(self.key, source, source and self.root)}.latest"

    def _remember_latest(self, built: Built, pins: str) -> None:
        draft = self._note.with_suffix(f".{new_id()}")
        draft.write_text(f"# {built.key} {built.revision}\n{pins}", "utf-8")
        draft.replace(self._note)

    def _latest(self) -> Built | None:
        """The environment that this recipe last gave, if it is still there."""
        if self.environment.python or not self._note.exists():
            return None
        _, key, revision = self._note.read_text("utf-8").split("\n")[0].split(" ")
        python = self._note.parent / key / "bin/python"
        return Built(python, key, revision) if is_made(python.parents[1]) and python.exists() else None

    def _pins_of_latest(self) -> list[object]:
        if not self._note.exists():
            return []
        return ["--output-file", shutil.copy(self._note, self._note.with_suffix(".txt"))]


def _remembered(key: str, find: Callable[[], str], days: int) -> str:
    folder = made_once("resolutions", key, lambda new: (new / "answer").write_text(find(), "utf-8"), days=days)
    return (folder / "answer").read_text("utf-8")


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(Path(source).resolve(), target)
    except OSError:  # another file system, or another user's file
        shutil.copy2(source, target)
