import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.containers import podman
from tests.measuring_fixtures import cards, case, library

__all__ = ["cards", "case", "library"]


def require(*programs):
    """Skip a test that cannot run on this machine. CI must run them all, so there it fails."""
    lacking = [program for program in programs if not shutil.which(program)]
    if os.getuid() != 0:
        lacking.append("root")
    if lacking:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs {' and '.join(lacking)}")


@pytest.fixture(scope="session")
def podman_settings():
    require("podman", "runc")
    # Pytest's own folders are too deep. Past 50 characters Podman's clean-up fails, and each container ends 20 s late.
    folder = Path(tempfile.mkdtemp(prefix="podman-"))
    settings = podman.settings(folder)
    with pytest.MonkeyPatch.context() as patch:
        use(settings, patch)
        podman.build_base(folder / "base")
    yield settings
    with pytest.MonkeyPatch.context() as patch:
        use(settings, patch)
        podman.remove_all(folder)
    shutil.rmtree(folder, ignore_errors=True)


def use(settings, patch):
    for name, value in settings.items():
        patch.setenv(name, value)


@pytest.fixture
def real_podman(podman_settings, monkeypatch):
    """A Podman of our own that has the base image. A test must leave no container in it."""
    use(podman_settings, monkeypatch)
    yield
    left = podman.containers()
    podman.podman("rm", "--all", "--force", "--time=0")
    assert left == []
