"""The image of a command that starts its own container, with `docker run` or `podman run`.

A tag may move, and the command would then run other software under the same words. So the tag is resolved before a
launch. The launch is given the image's id, and its result records the image's reference.
"""

import os
import re
from pathlib import Path

from pipeline.containers.base import is_reference
from pipeline.containers.engines import Docker, Engine, Podman
from pipeline.environments import images
from pipeline.errors import SetupError
from pipeline.suite import Case

_ENGINES = {"docker": Docker, "podman": Podman}
_CHOOSES_AN_ENGINE = re.compile(r"DOCKER_|CONTAINERS?_")  # the names of variables such as DOCKER_HOST


def pinned(case: Case, run: str) -> Case:
    """The case with tonight's images, which are looked up once for each `run`."""
    return _with_images(case, run)


def restored(case: Case) -> Case:
    """A case that was made from a result's record, with the images that the result ran."""
    return _with_images(case, None)


def as_recorded(case: Case, command: list[str]) -> list[str]:
    """A command of a pinned case, with the image's reference in place of its id."""
    return [case.image_references.get(word, word) for word in command]


def _with_images(case: Case, run: str | None) -> Case:
    may_use_another_engine = case.nodes > 1 or case.environment.image or any(map(_CHOOSES_AN_ENGINE.match, case.env))
    if may_use_another_engine:
        return case
    references: dict[str, str] = {}

    def pin(command: list[str]) -> list[str]:
        if not (engine := _engine_of(command, case.root)) or not (parts := engine.split_run_command(command)):
            return command
        if "{" in parts.image or "$" in parts.image:  # A parameter chooses it, and may differ between two sides.
            return command
        reference = parts.image
        if run:
            reference = images.resolve(parts.image, engine, case.root, run, takes_local=not parts.always_pulls)
        elif not is_reference(reference):
            raise SetupError(
                f"cannot restore the image {reference}: its digest was not recorded, and it may have moved"
            )
        image_id = images.obtain(reference, engine)
        references[image_id] = reference
        return [*parts.before, image_id, *parts.after]

    command = pin(case.command)
    service = case.service and case.service.but(command=pin(case.service.command))
    return case.but(command=command, service=service, image_references=references)


def _engine_of(command: list[str], root: Path) -> Engine | None:
    if not command or not (engine := _ENGINES.get(Path(command[0]).name)):
        return None
    return engine(str(root / command[0]) if os.sep in command[0] else command[0])
