"""What a launch in an image is given: its folders, its variables and its cards."""

import os
import pwd
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline import paths
from pipeline.containers.base import Container, Mount
from pipeline.containers.process import ContainerProcess
from pipeline.environments.images import Image
from pipeline.errors import SetupError
from pipeline.gpus import discovery
from pipeline.processes.process import Process
from pipeline.processes.variables import affects_speed
from pipeline.suite import Case, Environment
from pipeline.suite.images import mount_parts
from pipeline.suite.targets import FunctionTarget
from pipeline.time_limit import TimeLimit

_GPUS = "CUDA_VISIBLE_DEVICES"
_OF_THE_SITE = re.compile(r"(https?|all|no)_proxy|TZ", re.I)  # These hold in a container as they do outside.

_scratch: tempfile.TemporaryDirectory[str] | None = None
_making_scratch = threading.Lock()


def container_for(image: Image, environment: Environment, case: Case, users_root: Path) -> Container:
    """The container of a case whose tree starts at `users_root`. All our folders have the same paths inside."""
    if case.nodes > 1:
        raise SetupError("a case in an image runs on one node")
    # The cache holds the checkouts of other snapshots, and the compile caches. So both sides get the same mounts.
    own_folders = [users_root, paths.cache(), scratch_folder()]
    if isinstance(target := case.target, FunctionTarget) and target.file.is_file():
        own_folders.append(target.file.resolve().parent)
    outermost = [folder for folder in own_folders if not any(other in folder.parents for other in own_folders)]
    mounts = (*(Mount(folder, folder) for folder in outermost), *declared_mounts(environment, case.root))
    for mount in mounts:
        for hidden in (image.contents.python, *image.contents.folders):
            if hidden.is_relative_to(mount.target):
                raise SetupError(
                    f"{mount.source} cannot be mounted at {mount.target}: it would hide the image's {hidden}"
                )
    return Container(image.runtime, image.stored_as, str(image.contents.python), mounts)


def declared_mounts(environment: Environment, root: Path) -> list[Mount]:
    mounts = []
    for text in environment.mounts:
        written = mount_parts(text)
        source = Path(os.path.normpath(root / Path(written.source).expanduser()))
        if not source.exists():
            raise SetupError(f"environments.{environment.name}.mounts: this machine has no {source}")
        mounts.append(Mount(source, Path(written.target or source), written.read_only))
    return mounts


def scratch_folder() -> Path:
    """Holds the scratch folders of this process's launches. A fork server's container starts before they exist."""
    global _scratch
    with _making_scratch:
        if _scratch is None or not Path(_scratch.name).exists():
            _scratch = tempfile.TemporaryDirectory(prefix="nightbench-", ignore_cleanup_errors=True)
    return Path(_scratch.name).resolve()


def inherited_variables(image: Image) -> dict[str, str]:
    """What a launch in the image starts from, in place of all of this process's variables.

    Most of those describe the host's software, and some are secrets that an image has no business seeing.
    """
    from_the_host = {
        name: value
        for name, value in os.environ.items()
        if _OF_THE_SITE.fullmatch(name) or (affects_speed(name) and name != "LD_PRELOAD")
    }
    home = paths.cache() / "container-home"  # It lasts, so that a model is downloaded once.
    home.mkdir(exist_ok=True)
    # The image has no account for the user, and libraries ask for a name. What pip put in that home is in no record.
    identity = {"HOME": str(home), "USER": _user_name(), "PYTHONNOUSERSITE": "1"}
    return from_the_host | identity | image.contents.search_paths


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def spawn(
    container: Container | None,
    argv: Sequence[str | Path],
    *,
    variables: Mapping[str, str],
    limit: TimeLimit,
    **options: Any,
) -> Process:
    """As `Process.spawn`, in the container if there is one. That gets only the cards that the variables name."""
    if container is None:
        return Process.spawn(argv, variables=variables, **options)
    numbers = variables[_GPUS]
    uuids = [card.uuid for card in discovery.installed() if str(card.index) in numbers.split(",")] if numbers else []
    inside = {**variables, _GPUS: gpus_inside(container, numbers)}
    return ContainerProcess.start(replace(container, gpus=tuple(uuids)), argv, variables=inside, limit=limit, **options)


def gpus_inside(container: Container | None, numbers: str) -> str:
    """The numbers that the host's cards have for a launch: "5,2" becomes "1,0" where it sees only those two."""
    if not numbers or container is None or not container.runtime.hides_other_gpus:
        return numbers
    on_the_host = [int(number) for number in numbers.split(",")]
    return ",".join(str(sorted(on_the_host).index(number)) for number in on_the_host)
