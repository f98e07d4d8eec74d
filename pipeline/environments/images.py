"""Environments that are images: tonight's digest, what an image holds, and how long it is kept."""

import contextlib
import logging
import tempfile
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from filelock import FileLock

from pipeline import paths
from pipeline.containers import describe
from pipeline.containers.base import Container, Download, Runtime, digest_of, is_reference
from pipeline.containers.process import ContainerProcess
from pipeline.containers.runtimes import find_runtime
from pipeline.environments import building
from pipeline.environments.building import digest, read_state, remembered, waiting_for
from pipeline.environments.installation import Installation
from pipeline.errors import SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.files import write_durably
from pipeline.results import Document, Software, now
from pipeline.results.software import CaseDefinition
from pipeline.suite import Case, Environment

log = logging.getLogger(__name__)

# An image is dropped this long after its last use, or after the last night of a case whose baseline it is.
DAYS_USED, DAYS_BASELINE = 4, 365
_PYTHONS = ("python3", "python")


class Contents(Document):
    """What `containers.describe` finds in an image."""

    python: Path
    version: str
    folders: list[Path]  # where its Python looks for modules
    packages: dict[str, str]
    search_paths: dict[str, str]  # its PATH and PYTHONPATH


class _Hold(Document):
    """Someone's wish that an image be kept."""

    digest: str
    until: datetime


@dataclass(frozen=True)
class Image:
    """An image that is on this machine."""

    reference: str  # what a result records
    runtime: Runtime
    stored_as: str  # what the runtime runs it by
    contents: Contents


class ImageInstallation(Installation):
    """An image's interpreter. None of its folders is on this machine, so none can hold a package of the user's."""

    def __init__(self, image: Image) -> None:
        self.python, self.version, self.path = image.contents.python, image.contents.version, []
        self._image = image

    def key(self) -> str:
        return digest(self._image.reference, self.python)

    def packages(self) -> dict[str, str]:
        return self._image.contents.packages


def tonight(environment: Environment, root: Path, run: str) -> Image:
    """The image that the environment's name stands for. It is looked up once for each `run`."""
    assert environment.image
    runtime = find_runtime(environment.runtime, environment.image)
    return _image(resolve(environment.image, runtime, root, run), runtime, environment.python)


def resolve(name: str, runtime: Runtime, root: Path, run: str, takes_local: bool = False) -> str:
    """The reference that a name stands for in this run. With `takes_local`, it is pulled only if it is not here."""

    def look_up(_: Path) -> str:
        log.info("looking up the image %s", name)
        with waiting_for(FileLock(_holds() / "resolving.lock")):
            runtime.remove_abandoned()
            local = runtime.resolve_locally(name) if takes_local else None
            reference = local or runtime.resolve(name, root, _downloader(name))
            _hold(reference, reference, DAYS_USED)
            _drop_unheld(runtime)
        return reference

    return remembered(digest(name, runtime.program, root, run, takes_local), look_up, DAYS_USED)


def obtain(reference: str, runtime: Runtime) -> str:
    """Have the image on this machine, keep it for some days, and return what to run it by."""
    _hold(reference, reference, DAYS_USED)
    return runtime.obtain(reference, _downloader(reference))


def restored(environment: Environment, software: Software) -> Image:
    """The image that a result ran in."""
    runtime = find_runtime(environment.runtime, environment.image or "")
    image = _image(software.image, runtime, environment.python if environment.image else None)
    if (image.contents.version, image.contents.packages) != (software.python, software.packages):
        raise SetupError(f"{image.contents.python} in {software.image} does not have the packages that were recorded")
    return image


def keep_for(case: Case, role: str, software: Software | None) -> None:
    """Keep the software's images, in place of those that last had this role for the case, such as its baseline."""
    software = software or Software()
    definition = software.definition or CaseDefinition()
    words_by_role = {
        role: [software.image],
        f"{role}, command": definition.command,
        f"{role}, service": definition.service,
    }
    for its_role, words in words_by_role.items():
        holder = digest(case.suite, case.name, case.executor.name, its_role)
        if reference := next(filter(is_reference, words), None):
            _hold(holder, reference, DAYS_BASELINE)
        else:
            _hold_file(holder).unlink(missing_ok=True)


def _image(reference: str, runtime: Runtime, python: Path | None) -> Image:
    stored_as = obtain(reference, runtime)

    def describe_once(_: Path) -> str:
        return look_into(runtime, stored_as, python, reference).model_dump_json()

    key = digest(reference, runtime.program, python, Path(describe.__file__).read_text("utf-8"))
    return Image(reference, runtime, stored_as, Contents.model_validate_json(remembered(key, describe_once, DAYS_USED)))


def look_into(runtime: Runtime, stored_as: str, chosen_python: Path | None, name: str) -> Contents:
    """Ask the image's interpreter what is installed."""
    pythons = [str(chosen_python)] if chosen_python else _PYTHONS
    failures = []
    for python in pythons:
        with tempfile.TemporaryFile() as output:
            try:
                process = ContainerProcess.start(
                    Container(runtime, stored_as, python),
                    [python, "-s", Path(describe.__file__).resolve()],
                    variables={},
                    cwd=Path("/"),
                    limit=building.time_limit(),
                    stdout=output,
                )
                if (status := process.wait(building.time_limit())) != 0:
                    raise Fault.death(status, process.log)
            except Fault as fault:
                if fault.kind is FaultKind.OUT_OF_TIME:
                    raise
                failures.append(fault.reason)
                continue
            output.seek(0)
            return Contents.model_validate_json(output.read().splitlines()[-1])
    raise SetupError(f"cannot run {' or '.join(pythons)} in the image {name}: {failures[0]}")


def _downloader(name: str) -> Download:
    return lambda argv: building.call(f"pull the image {name}", *argv, capture=False)


def _hold(holder: str, reference: str, days: int) -> None:
    hold = _Hold(digest=digest_of(reference), until=now() + timedelta(days=days))
    _holds().mkdir(exist_ok=True)
    write_durably(_hold_file(holder), hold.model_dump_json())


def _drop_unheld(runtime: Runtime) -> None:
    """Nightly images take tens of gigabytes each, so only those that something holds may stay."""
    kept, held = runtime.kept(), set()
    for file in _holds().glob("*.json"):
        text = read_state(file)
        if text and (hold := _Hold.model_validate_json(text)).until > now():
            held.add(hold.digest)
        else:
            file.unlink(missing_ok=True)
    for unheld in set(kept) - held:
        with contextlib.suppress(SetupError):  # A container of the user's may be running in it.
            runtime.drop(unheld)


def _hold_file(holder: str) -> Path:
    return _holds() / f"{digest(holder)}.json"


def _holds() -> Path:
    """Not in the cache: whoever cleared that would cost every baseline its image."""
    return paths.home() / "kept-images"
