"""Chooses the container runtime."""

import shutil

from pipeline.containers.apptainer import Apptainer
from pipeline.containers.base import Runtime
from pipeline.containers.engines import Docker, Podman
from pipeline.errors import SetupError

_RUNTIMES: dict[str, Runtime] = {
    "podman": Podman("podman"),
    "docker": Docker("docker"),
    "apptainer": Apptainer("apptainer"),
}


def find_runtime(wanted: str | None, image: str = "") -> Runtime:
    """The wanted runtime, or else the first that is installed and can read the image."""
    is_apptainers = image.endswith(".sif") or "://" in image
    candidates = [wanted] if wanted else ["apptainer"] if is_apptainers else list(_RUNTIMES)
    for name in candidates:
        if shutil.which(name):
            return _RUNTIMES[name]
    raise SetupError(f"an image needs {' or '.join(candidates)}, and this machine has no such program")
