"""What nightbench needs from a container runtime."""

import csv
import io
import os
import re
import subprocess
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import SetupError
from pipeline.processes.variables import for_launch

DIGEST_PREFIX = "sha256:"
_ANSWER_SECONDS = 120  # for a runtime to answer a question about what it has

# Runs a command that downloads an image, within the caller's time limit. It raises SetupError if that fails.
Download = Callable[[Sequence[str]], object]


@dataclass(frozen=True)
class Mount:
    source: Path  # on the host
    target: Path  # in the container
    read_only: bool = False

    @property
    def option(self) -> str:
        """The value of `--mount`. All three runtimes read it as a row of CSV, so a path may hold any character."""
        fields = ["type=bind", f"source={self.source}", f"target={self.target}"]
        if self.read_only:
            fields.append("readonly")
        row = io.StringIO()
        csv.writer(row, lineterminator="").writerow(fields)
        return row.getvalue()


@dataclass(frozen=True)
class Container:
    """All that is fixed when a container starts."""

    runtime: "Runtime"
    image: str  # as `Runtime.obtain` returned it
    python: str  # a path in the image, or a name on its PATH
    mounts: tuple[Mount, ...] = ()
    gpus: tuple[str, ...] = ()  # their UUIDs


@dataclass(frozen=True)
class Runtime(ABC):
    """A runtime's command line.

    A *name* is what a user writes, such as a tag that moves. A *reference* stands for the same image for ever. It is
    `REPOSITORY@sha256:DIGEST`, or only `sha256:DIGEST` for an image that no registry has.
    """

    program: str
    # Whether a container has no device files for the other GPUs. CUDA then numbers its own from zero.
    hides_other_gpus = True

    @abstractmethod
    def resolve(self, name: str, root: Path, download: Download) -> str:
        """Return the reference that the name stands for now. A file's path starts at `root`."""

    def resolve_locally(self, name: str) -> str | None:
        """Return the reference of the image that this machine has under the name, if it has one."""
        return None

    @abstractmethod
    def find(self, name: str, root: Path) -> str | None:
        """What to run the name by, as this machine last saw it, or None if it must be pulled first.

        It is a SetupError if the image is not here and cannot be pulled either.
        """

    @abstractmethod
    def obtain(self, reference: str, download: Download) -> str:
        """Make sure that this machine has the image and keeps it, and return what to run it by."""

    @abstractmethod
    def kept(self) -> list[str]:
        """The digests of the images that this NIGHTBENCH_HOME has obtained and not yet dropped."""

    @abstractmethod
    def drop(self, digest: str) -> None:
        """Stop keeping an image. It stays if the user has a name of their own for it."""

    @abstractmethod
    def run_command(self, container: Container, name: str, arguments: Sequence[str]) -> list[str]:
        """The command that runs the image's Python with these arguments, and removes the container afterwards."""

    @abstractmethod
    def remove_command(self, name: str) -> list[str]:
        """The command that removes a container, if its `run_command` has left it."""

    @abstractmethod
    def remove_abandoned(self) -> None:
        """Remove the containers that could not remove themselves, as after a power cut."""

    @abstractmethod
    def check(self) -> str:
        """Return the runtime's version. It is a SetupError if it does not work."""

    @abstractmethod
    def gpu_problem(self) -> str:
        """Say what this machine seems to lack for GPUs in containers. It is empty if nothing is known to."""

    def ask(self, *arguments: str) -> str:
        """Run a short command of the runtime's, and return its output."""
        what = f"`{self.program} {arguments[0]}`"
        try:
            done = subprocess.run(
                [self.program, *arguments],
                env=for_launch({}),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_ANSWER_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SetupError(f"{what} gave no answer: {error}") from None
        if done.returncode != 0:
            raise SetupError(f"{what} failed: {done.stderr.strip()}")
        return done.stdout


def new_name() -> str:
    """A name for a container. It holds our process id, by which an abandoned one is known."""
    return f"nightbench-{os.getpid()}-{uuid.uuid4().hex[:12]}"


def starter_of(name: str) -> int | None:
    """The process that started a container, or None if its name is not one of ours."""
    found = re.fullmatch(r"nightbench-(\d+)-\w+", name)
    return int(found[1]) if found else None


def is_reference(text: str) -> bool:
    return bool(re.fullmatch(rf"(\S+@)?{DIGEST_PREFIX}[0-9a-f]{{64}}", text))


def digest_of(reference: str) -> str:
    """The hexadecimal part of a reference."""
    return reference.rpartition(DIGEST_PREFIX)[2]


def is_in_a_registry(reference: str) -> bool:
    """Podman files what was built on this machine under `localhost/`. A registry here would have a port."""
    return not reference.startswith(("localhost/", DIGEST_PREFIX))


def lost(reference: str) -> SetupError:
    return SetupError(f"this machine does not have the image {reference}, and it did not come from a registry")
