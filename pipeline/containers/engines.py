"""Podman and Docker, which take nearly the same command line.

A container shares the host's process ids, network and shared memory. So a launch in it can be paused, watched and
reached like any other, and none of its speed is lost to a virtual network or a small /dev/shm.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import resource
import shutil
import socket
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from pipeline import paths
from pipeline.containers.base import Container, Download, Runtime, digest_of, is_in_a_registry, lost, starter_of
from pipeline.errors import SetupError

_LABEL = "nightbench.owner"
# A container gets our own values of these. NCCL needs its locked memory, and a loader its open files.
_LIMITS = {"memlock": resource.RLIMIT_MEMLOCK, "nofile": resource.RLIMIT_NOFILE, "stack": resource.RLIMIT_STACK}
_RUN_VERBS = (("run",), ("container", "run"))
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")


class _Stored(NamedTuple):
    """An image in the engine's storage."""

    id: str
    references: list[str]


class RunCommand(NamedTuple):
    """A `run` command in its parts. Its `--pull` option is taken out, as an image's id cannot be pulled."""

    before: list[str]
    image: str
    after: list[str]
    always_pulls: bool


class Engine(Runtime):
    """An image is kept by a tag of our own, which saves it from `image prune` once the user's tag has moved on."""

    def resolve(self, name: str, root: Path, download: Download) -> str:
        stored = self._inspect(name)
        is_built_here = bool(stored and not any(map(is_in_a_registry, _references_under(name, stored))))
        is_pinned_and_here = bool(stored and "@" in name)
        if is_in_a_registry(name) and not is_built_here and not is_pinned_and_here:
            # If this fails, the image that we have must not stand in: it would pass for tonight's.
            download([self.program, "pull", "--quiet", name])
            stored = self._inspect(name)
        if not stored:
            raise self._never_built(name)
        return _reference_of(name, stored)

    def resolve_locally(self, name: str) -> str | None:
        stored = self._inspect(name)
        return _reference_of(name, stored) if stored else None

    def split_run_command(self, command: Sequence[str]) -> RunCommand | None:
        """Find the image in a user's `run` command. It is None for any other command."""
        verb = next((verb for verb in _RUN_VERBS if tuple(command[1 : 1 + len(verb)]) == verb), None)
        if not verb:
            return None
        switches = _switches_of_run(self)
        before, rest, always_pulls = [command[0], *verb], list(command[1 + len(verb) :]), False
        while rest and rest[0].startswith("-"):
            length = 1 if _is_whole_option(rest[0], switches) else 2
            option, rest = rest[:length], rest[length:]
            name, _, value = "=".join(option).partition("=")
            if name == "--rootfs":  # It runs a folder.
                return None
            if name == "--pull":
                always_pulls = value in ("always", "newer")
            else:
                before += option
        return RunCommand(before, rest[0], rest[1:], always_pulls) if rest else None

    def find(self, name: str, root: Path) -> str | None:
        stored = self._inspect(name)
        if not stored and not is_in_a_registry(name):
            raise self._never_built(name)
        return stored.id if stored else None

    def _never_built(self, name: str) -> SetupError:
        return SetupError(f"{self.program} has no image {name}; build it, or name one in a registry")

    def obtain(self, reference: str, download: Download) -> str:
        own_tag = f"{_kept_repository()}:{digest_of(reference)}"
        if stored := self._inspect(own_tag):
            return stored.id
        if not (stored := self._inspect(reference)) and is_in_a_registry(reference):
            download([self.program, "pull", "--quiet", reference])
            stored = self._inspect(reference)
        if not stored:
            raise lost(reference)
        self.ask("tag", stored.id, own_tag)
        return stored.id

    def kept(self) -> list[str]:
        names = self.ask("images", "--format", "{{.Repository}}:{{.Tag}}", _kept_repository()).split()
        return [name.rpartition(":")[2] for name in names if name.startswith(f"{_kept_repository()}:")]

    def drop(self, digest: str) -> None:
        self.ask("rmi", f"{_kept_repository()}:{digest}")

    def run_command(self, container: Container, name: str, arguments: Sequence[str]) -> list[str]:
        return [
            *(self.program, "run", "--rm", "--pull=never", f"--name={name}", f"--label={_LABEL}={_owner()}"),
            *("--pid=host", "--network=host", "--ipc=host", "--uts=host", "--pids-limit=-1"),
            *("--no-healthcheck", "--log-driver=none", "--workdir=/"),
            # Without the second, SELinux would have us relabel the user's files before they could be read.
            *("--security-opt=no-new-privileges", "--security-opt=label=disable"),
            f"--user={os.getuid()}:{os.getgid()}",
            *self._own_options(),
            *self._gpu_options(container.gpus),
            *(f"--mount={mount.option}" for mount in container.mounts),
            f"--entrypoint={container.python}",
            container.image,
            *arguments,
        ]

    def remove_command(self, name: str) -> list[str]:
        return [self.program, "rm", "--force", "--volumes", name]

    def remove_abandoned(self) -> None:
        for name in self.ask("ps", "--all", f"--filter=label={_LABEL}={_owner()}", "--format={{.Names}}").split():
            starter = starter_of(name)
            if starter and not psutil.pid_exists(starter):
                with contextlib.suppress(SetupError):  # Another process may have been quicker.
                    self.ask(*self.remove_command(name)[1:])

    def check(self) -> str:
        self.ask("info")
        return self.ask("--version").strip()

    def _inspect(self, name: str) -> _Stored | None:
        try:
            [about] = json.loads(self.ask("image", "inspect", name))
        except SetupError:
            self.check()  # An engine that is out of order fails in the same way as one that lacks the image.
            return None
        image_id = f"sha256:{digest_of(about['Id'])}"
        return _Stored(image_id, about["RepoDigests"] or [])

    @abstractmethod
    def _own_options(self) -> list[str]:
        """Options that give the container the user's identity and limits."""

    @abstractmethod
    def _gpu_options(self, gpus: Sequence[str]) -> list[str]:
        """Options for exactly these cards. NVIDIA's images ask for all of them, by NVIDIA_VISIBLE_DEVICES."""


class Podman(Engine):
    def _own_options(self) -> list[str]:
        as_the_user = ["--userns=keep-id", "--group-add=keep-groups"] if os.getuid() else []
        return ["--http-proxy=false", "--ulimit=host", *as_the_user]

    def _gpu_options(self, gpus: Sequence[str]) -> list[str]:
        return ["--env=NVIDIA_VISIBLE_DEVICES=void", *(f"--device=nvidia.com/gpu={uuid}" for uuid in gpus)]

    def gpu_problem(self) -> str:
        specifications = [file for folder in _CDI_FOLDERS for file in Path(folder).glob("*") if file.is_file()]
        if any(b"nvidia.com/gpu" in file.read_bytes() for file in specifications):
            return ""
        return "Podman knows no GPUs; run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"


class Docker(Engine):
    def _own_options(self) -> list[str]:
        limits = [f"--ulimit={limit}={_soft_and_hard(number)}" for limit, number in _LIMITS.items()]
        return ["--userns=host", *limits, *(f"--group-add={group}" for group in os.getgroups())]

    def _gpu_options(self, gpus: Sequence[str]) -> list[str]:
        if not gpus:
            return ["--env=NVIDIA_VISIBLE_DEVICES=void"]
        listed = ",".join(gpus)
        return [f"--env=NVIDIA_VISIBLE_DEVICES={listed}", f'--gpus="device={listed}"']  # The quotes are CSV's.

    def gpu_problem(self) -> str:
        return "" if shutil.which("nvidia-ctk") else "Docker needs the NVIDIA Container Toolkit for GPUs"


@functools.cache
def _switches_of_run(engine: Engine) -> set[str]:
    """The options of `run` that take no value. In the engine's help, no type follows their names."""
    lines = re.findall(r"^ +(?:(-\w), )?(--[\w-]+)(?:  |$)", engine.ask("run", "--help"), re.MULTILINE)
    return {"--", *(name for names in lines for name in names if name)}


def _is_whole_option(word: str, switches: set[str]) -> bool:
    """Whether the next word is not this option's value, as after --rm, --name=x, -it or -p80."""
    if word.startswith("--"):
        return "=" in word or word in switches
    with_value = [index for index, letter in enumerate(word) if index and f"-{letter}" not in switches]
    return not with_value or with_value[0] < len(word) - 1


def _reference_of(name: str, stored: _Stored) -> str:
    return min(_references_under(name, stored), default=stored.id)


def _references_under(name: str, stored: _Stored) -> list[str]:
    """The image's references in the repository that `name` means. Engines add or drop a default registry."""
    written = re.sub(r"(:[^/@]*)?(@.*)?$", "", name, count=1)
    found = []
    for reference in stored.references:
        repository = reference.partition("@")[0]
        shorter, longer = sorted([written, repository], key=len)
        is_pinned_otherwise = "@" in name and digest_of(name) != digest_of(reference)
        if f"/{longer}".endswith(f"/{shorter}") and not is_pinned_otherwise:
            found.append(reference)
    return found


def _soft_and_hard(limit: int) -> str:
    return ":".join(map(str, resource.getrlimit(limit)))


def _owner() -> str:
    """Tells our containers and tags from those of others who use the same engine."""
    return hashlib.sha256(f"{socket.gethostname()}:{paths.home()}".encode()).hexdigest()[:12]


def _kept_repository() -> str:
    return f"localhost/nightbench-kept-{_owner()}"
