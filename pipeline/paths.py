"""Where nightbench keeps its files."""

import os
from pathlib import Path

from pipeline.errors import SetupError


def home() -> Path:
    """What must not be lost: the private database, waiting results, logs, traces and reports."""
    return _folder("NIGHTBENCH_HOME", "XDG_DATA_HOME", ".local/share")


def cache() -> Path:
    """What can be made again: environments, Postgres binaries, checkouts and compile caches."""
    return _folder("NIGHTBENCH_CACHE", "XDG_CACHE_HOME", ".cache")


def shipped(name: str) -> Path:
    """A file or folder that the wheel brings along: inside an installed wheel, or at the root of a checkout."""
    package = Path(__file__).parent
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parent / name


def _folder(setting: str, xdg: str, usual: str) -> Path:
    chosen = os.environ.get(setting) or Path(os.environ.get(xdg) or Path.home() / usual, "nightbench")
    folder = Path(chosen).expanduser().resolve()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"cannot make {folder}: {error.strerror}; set {setting} to another folder") from None
    return folder
