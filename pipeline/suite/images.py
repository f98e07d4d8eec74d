"""The keys of an environment that is a container image."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator


class MountParts(NamedTuple):
    source: str  # as it is written: it may be relative, or start with ~
    target: str  # empty for the same path as the source's
    read_only: bool


def mount_parts(text: str) -> MountParts:
    """Read SOURCE[:TARGET][:ro]."""
    source, *rest = text.split(":")
    mode = rest.pop() if rest and rest[-1] in ("ro", "rw") else "rw"
    if not source or len(rest) > 1 or (rest and not PurePosixPath(rest[0]).is_absolute()):
        raise ValueError(f'{text!r} is not a mount; write it like "/data", "/data:ro" or "/nfs/data:/data:ro"')
    return MountParts(source, rest[0] if rest else "", read_only=mode == "ro")


def _mount(text: str) -> str:
    mount_parts(text)
    return text


def _image_name(name: str) -> str:
    """A name becomes an argument of the runtime's, and is stored with every result."""
    if re.search(r"(^|//)[^/@]*:[^/@]*@(?!sha256:)", name):
        raise ValueError("leave the password out, and log in with the runtime's own command, such as `podman login`")
    is_a_file = name.endswith(".sif") and not name.startswith("-")
    if not is_a_file and not re.fullmatch(r"\w[\w./:@+-]*", name):
        raise ValueError(f'{name!r} is not the name of an image; write it like "registry.example/team/image:nightly"')
    return name


ImageName = Annotated[str, AfterValidator(_image_name)]
MountText = Annotated[str, AfterValidator(_mount)]
RuntimeName = Literal["podman", "docker", "apptainer"]
