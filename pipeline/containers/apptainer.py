"""Apptainer, whose images are files. Its containers are ordinary processes of the user's, so none is ever left over."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from pipeline import paths
from pipeline.containers.base import DIGEST_PREFIX, Container, Download, Runtime, digest_of, is_in_a_registry, lost
from pipeline.errors import SetupError


class Apptainer(Runtime):
    """An image's digest is that of its SIF file. It is kept as a copy, since the user's file may be overwritten."""

    hides_other_gpus = False

    def resolve(self, name: str, root: Path, download: Download) -> str:
        if not (found := self.find(name, root)):
            return DIGEST_PREFIX + self._pull(name, download).stem
        file = Path(found)
        try:
            copy = _shelf() / f"{_digest(file)}.sif"
            if not copy.exists():
                copy = _keep(lambda draft: shutil.copyfile(file, draft))
        except OSError as error:
            raise SetupError(f"cannot copy the image {file}: {error.strerror}") from None
        return DIGEST_PREFIX + copy.stem

    def find(self, name: str, root: Path) -> str | None:
        if "://" in name or not name.endswith(".sif"):
            return None
        file = root / Path(name).expanduser()
        if not file.is_file():
            raise SetupError(f"there is no image {file}")
        return str(file)

    def obtain(self, reference: str, download: Download) -> str:
        file = _shelf() / f"{digest_of(reference)}.sif"
        if not file.exists():
            if not is_in_a_registry(reference):
                raise lost(reference)
            self._pull(reference, download).replace(file)  # Another runtime recorded it.
        return str(file)

    def _pull(self, name: str, download: Download) -> Path:
        address = name if "://" in name else f"docker://{name}"
        return _keep(lambda draft: download([self.program, "--silent", "--nocolor", "pull", str(draft), address]))

    def kept(self) -> list[str]:
        return [file.stem for file in _shelf().glob("*.sif")]

    def drop(self, digest: str) -> None:
        (_shelf() / f"{digest}.sif").unlink(missing_ok=True)

    def run_command(self, container: Container, name: str, arguments: Sequence[str]) -> list[str]:
        return [
            *(self.program, "--silent", "--nocolor", "exec", "--cleanenv", "--no-mount=home,cwd", "--pwd=/"),
            *(["--nv"] if container.gpus else []),
            *(f"--mount={mount.option}" for mount in container.mounts),
            container.image,
            container.python,
            *arguments,
        ]

    def remove_command(self, name: str) -> list[str]:
        return ["true"]

    def remove_abandoned(self) -> None:
        """There are no containers to remove, but a download that was killed leaves its draft."""
        for draft in _shelf().glob("draft-*"):
            shutil.rmtree(draft, ignore_errors=True)

    def check(self) -> str:
        return self.ask("--version").strip()

    def gpu_problem(self) -> str:
        return ""


def _keep(write: Callable[[Path], object]) -> Path:
    """Have `write` make an image's file, and put that on the shelf under its digest."""
    with tempfile.TemporaryDirectory(prefix="draft-", dir=_shelf()) as folder:
        draft = Path(folder, "image.sif")
        write(draft)
        return draft.replace(_shelf() / f"{_digest(draft)}.sif")


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _shelf() -> Path:
    """Each NIGHTBENCH_HOME has its own, as it alone knows which images its baselines need."""
    folder = paths.cache() / "sif" / hashlib.sha256(bytes(paths.home())).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    return folder
