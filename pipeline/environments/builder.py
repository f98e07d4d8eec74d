"""Environments, built with uv: tonight's, an earlier night's, or one at another revision of its source.

An environment that differs little from one that exists starts as hard links to that one, so a night's upgrade or a
step of a bisection installs and compiles only what changed.
"""

import logging
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from pipeline import paths
from pipeline.environments import building, images
from pipeline.environments.building import call_uv, digest, forget, is_made, made_once, read_state, remembered
from pipeline.environments.images import Image, ImageInstallation
from pipeline.environments.installation import Installation
from pipeline.environments.local_packages import local_packages
from pipeline.environments.requirements import Requirements
from pipeline.environments.source import Repository
from pipeline.errors import SetupError
from pipeline.files import write_durably
from pipeline.results import Software, new_id
from pipeline.suite import Environment

log = logging.getLogger(__name__)

THIS_PROCESS = new_id()  # stands for the run where there is none, so that one command sees one resolution
_DAYS_PINNED, _DAYS_MOVING = 60, 4  # how long an unused environment is kept
_NAMES_AN_INDEX = ("-i", "-f", "--index", "--extra", "--find")  # how such a line of a requirements file starts
_NO_PINS = "# no packages\n"  # an empty file would be taken for one that a power cut emptied


@dataclass(frozen=True)
class Built:
    python: Path
    key: str  # changes whenever the installed software does
    revision: str = ""
    image: Image | None = None  # where `python` lies, if not on this machine

    @classmethod
    def of_image(cls, image: Image) -> "Built":
        return cls(image.contents.python, ImageInstallation(image).key(), image=image)

    @classmethod
    def of_interpreter(cls, python: Path) -> "Built":
        installation = Installation(python)
        built = cls(python, installation.key())
        vars(built)["installation"] = installation  # fills the cached property, so the interpreter starts only once
        return built

    @cached_property
    def installation(self) -> Installation:
        return ImageInstallation(self.image) if self.image else Installation(self.python)


def prepare(environment: Environment, *, gpu: bool, root: Path, run: str | None = None) -> Built:
    """Tonight's environment. What moves (`upgrade`, `source`) is looked up once for each `run`."""
    return _Builder(for_machine(environment, gpu=gpu), root).tonight(run or THIS_PROCESS)


def at_revision(
    environment: Environment, ref: str | None, *, gpu: bool, root: Path, files: Path | None = None
) -> Built:
    """The environment with its source at a branch, tag or commit, or else at its usual branch.

    Requirement files are read from `files`, the suite's folder in a checkout. What they leave open is as at `root`.
    """
    environment = for_machine(environment, gpu=gpu)
    builder = _Builder(environment, root, files)
    if ref is None:
        return builder.tonight(THIS_PROCESS)
    return builder.resolved(repository(environment, root).commit(ref), THIS_PROCESS)


def restore(environment: Environment, software: Software, *, gpu: bool, root: Path, tree: Path | None = None) -> Built:
    """Exactly the recorded packages, Python version and revision, but for packages of the user's own `tree`."""
    environment = for_machine(environment, gpu=gpu)
    if software.image:
        return Built.of_image(images.restored(environment, software))
    if environment.image:  # The case has moved into an image since.
        environment = Environment(name=environment.name)
    return _Builder(environment, root).restored(software, tree)


def keep(environment: Environment, software: Software, *, gpu: bool, root: Path) -> None:
    """Keep the cached environment that holds this software, as long as a pinned one is kept. Nothing is built."""
    builder = _Builder(for_machine(environment, gpu=gpu), root)
    for folder in builder.holding(software.packages, software.python, software.revision):
        building.keep(folder, _DAYS_PINNED)


def for_machine(environment: Environment, *, gpu: bool) -> Environment:
    """The environment with its `gpu` table applied, or dropped."""
    # Not by `model_fields_set`: a case that has travelled as JSON has every key set.
    keys = environment.gpu.model_dump(exclude_defaults=True) if gpu and environment.gpu else {}
    return environment.but(**{key: getattr(environment.gpu, key) for key in keys} | {"gpu": None})


def repository(environment: Environment, root: Path) -> Repository:
    if not environment.source:
        raise SetupError(f"the {environment.name} environment has no `source`, so it has no revisions")
    return Repository(environment.source, root)


class _Builder:
    def __init__(self, environment: Environment, root: Path, files: Path | None = None) -> None:
        self.environment, self.root, self.files = environment, root, files
        self.requirements = Requirements(environment, root, files)
        self.folder = paths.cache() / "environments"
        source = environment.source
        # A managed environment is one that we build. Any other is an interpreter that is used as it is.
        has_keys_to_build = bool(environment.requirements or source or environment.python_version)
        self.is_managed = has_keys_to_build and not environment.python
        # This file names the environment that these keys last gave. A `source` may be a folder, relative to `root`.
        keys = digest(self.requirements.key, source, root if source else None, environment.upgrade)
        self.latest_file = self.folder / f"{keys}.latest"

    def tonight(self, run: str) -> Built:
        environment, source = self.environment, self.environment.source
        if environment.image:
            return Built.of_image(images.tonight(environment, self.root, run))
        if not self.is_managed:
            return Built.of_interpreter(self._own_interpreter())
        if not source:
            return self.resolved("", run)
        key = digest(source, self.root, run)
        tip = remembered(key, lambda _: repository(environment, self.root).commit(source.branch), _DAYS_MOVING)
        return self.resolved(tip, run)

    def resolved(self, revision: str, run: str) -> Built:
        """Resolve the requirements, with the source's wheels at `revision`, and install them."""
        requirements, upgrade = self.requirements, self.environment.upgrade
        days = _DAYS_MOVING if upgrade or revision else _DAYS_PINNED
        wheels, last = self._wheels(revision, run), self._latest() or self._latest_of_today()

        def resolve(folder: Path) -> str:
            log.info("resolving the %s environment", self.environment.name)
            options: list[object] = ["--python", requirements.python, "--no-header", "--no-annotate"]
            if upgrade:
                options.append("--refresh")
            elif last:  # only `upgrade` may move a package, so a new commit keeps the versions that the last one had
                options += ["--output-file", shutil.copy(last.python.parents[1] / "pins.txt", folder)]
            lines = requirements.lines + [wheel.as_uri() for wheel in wheels]
            return requirements.uv_pip("resolve", "compile", *options, lines=lines) or _NO_PINS

        pins = remembered(digest(requirements.key, wheels, upgrade and run), resolve, days)

        def install(python: Path) -> None:
            # Nightly builds would pile up in uv's cache, out of the reach of our pruning.
            options = ["--allow-empty-requirements", "--compile-bytecode", *(["--no-cache"] if upgrade else [])]
            sources = [line for line in requirements.lines if line.startswith(_NAMES_AN_INDEX)]
            requirements.uv_pip("install", "sync", "--python", python, *options, lines=[*sources, pins])
            (python.parents[1] / "pins.txt").write_text(pins, "utf-8")
            installed = Installation(python)
            (python.parents[1] / self._label(installed.packages(), installed.version, revision)).touch()

        built = self._build(digest(requirements.key, pins), revision, requirements.python, last, install, days)
        if built != last:
            write_durably(self.latest_file, f"{built.key} {revision}")
        return built

    def restored(self, software: Software, tree: Path | None) -> Built:
        """Find an environment with the recorded software, or make one by changing a copy of the latest."""
        base = (self._latest() if self.is_managed else None) or self.tonight(THIS_PROCESS)
        installed = base.installation
        present, revision = installed.packages(), software.revision
        wanted = {str(canonicalize_name(name)): version for name, version in software.packages.items()}
        # The code of these comes with the restored files, whatever version is installed.
        for package in local_packages(installed.path, tree) if tree else []:
            if package.name in wanted and package.name in present:
                wanted[package.name] = present[package.name]
        version = software.python or installed.version
        if (wanted, version, revision) == (present, installed.version, base.revision):
            return base
        # The night's own environment may still be here, when its index has long dropped those builds.
        for folder in self.holding(wanted, version, revision) if self.is_managed else []:
            return Built(folder / "bin/python", folder.name, revision)
        start = base if version == installed.version else None
        present = present if start else {}

        def install(python: Path) -> None:
            # The revision, and not a version number, says which of the source's own packages to take.
            wheels = self._wheels(revision, THIS_PROCESS)
            own = {parse_wheel_filename(wheel.name)[0] for wheel in wheels}
            pins = {name: pin for name, pin in wanted.items() if present.get(name) != pin and name not in own}
            if unlisted := [name for name in pins if not installed.from_an_index(name)]:
                # Whatever has that name on an index is someone else's code.
                raise SetupError(f"cannot restore {unlisted[0]} {pins[unlisted[0]]}: it does not come from an index")
            if extra := sorted(present.keys() - wanted.keys() - own):
                self.requirements.uv_pip("restore", "uninstall", "--python", python, "--", *extra)
            if lines := [f"{name}==={pin}" for name, pin in pins.items()] + [wheel.as_uri() for wheel in wheels]:
                options = ["--python", python, "--no-deps", "--compile-bytecode"]
                self.requirements.uv_pip("restore", "install", *options, "-r", lines=lines)
            (python.parents[1] / self._label(wanted, version, revision)).touch()

        key = digest(base.key, wanted, version, revision)
        return self._build(key, revision, str(base.python) if start else version, start, install, _DAYS_MOVING)

    def _build(
        self, key: str, revision: str, python: str, start: Built | None, install: Callable[[Path], None], days: int
    ) -> Built:
        """Make the environment once: from links to `start` where that has the same Python, and then by `install`."""

        def make(folder: Path) -> None:
            at_commit = f" at {revision[:10]}" if revision else ""
            log.info("installing the %s environment%s", self.environment.name, at_commit)
            call_uv(f"find Python {python}", "venv", "--no-project", "--python", python, folder, cwd=self.root)
            if start and (old := Installation(start.python)).version == Installation(folder / "bin/python").version:
                old.link_into(folder)
                install(folder / "bin/python")
                old.drop_stale_bytecode(folder)
            else:
                install(folder / "bin/python")

        if is_made(self.folder / key) and not (self.folder / key / "bin/python").exists():
            forget(self.folder / key)  # the interpreter that it links to was removed
        return Built(made_once(self.folder.name, key, make, days=days) / "bin/python", key, revision)

    def holding(self, packages: dict[str, str], version: str, revision: str) -> list[Path]:
        """The cached environments that have exactly this software."""
        labels = self.folder.glob(f"*/{self._label(packages, version, revision)}")
        return [label.parent for label in labels if _works(label.parent)]

    def _label(self, packages: dict[str, str], version: str, revision: str) -> str:
        """The name of an empty file by which an environment is found from what a result recorded."""
        return f"holds-{digest(self.latest_file.stem, packages, version, revision)}"

    def _wheels(self, revision: str, run: str) -> list[Path]:
        if not revision:
            return []
        tools = _Builder(self.environment.but(source=None), self.root, self.files)
        source = repository(self.environment, self.root)
        return source.wheels(revision, self.requirements.python, lambda: tools.resolved("", run).python)

    def _own_interpreter(self) -> Path:
        python = self.environment.python or Path(sys.executable)
        if not (found := shutil.which(self.root / python.expanduser() if len(python.parts) > 1 else python)):
            raise SetupError(f"environments.{self.environment.name}.python: there is no program {python}")
        return Path(found).absolute()

    def _latest_of_today(self) -> Built | None:
        try:
            return _Builder(self.environment, self.root)._latest() if self.files else None
        except SetupError:  # a requirement file of that revision is gone today
            return None

    def _latest(self) -> Built | None:
        """What these keys last gave, if it is still there."""
        latest = read_state(self.latest_file)
        if latest is None:
            return None
        key, _, revision = latest.partition(" ")
        folder = self.folder / key
        whole = _works(folder) and read_state(folder / "pins.txt") is not None
        return Built(folder / "bin/python", key, revision) if whole else None


def _works(folder: Path) -> bool:
    return is_made(folder) and (folder / "bin/python").exists()
