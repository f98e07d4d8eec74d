"""What building anything into the cache needs: commands that fail with their cause, and folders that are made once."""

import hashlib
import json
import logging
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import uv
from filelock import FileLock, Timeout

from pipeline import paths
from pipeline.errors import SetupError

log = logging.getLogger(__name__)

_USED = ".used"  # written last, so it marks a whole folder; it holds the days to keep the folder after its last use
_LONGEST_COMMAND = 6 * 3600  # a framework's build from source takes hours
_SECRETS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=[?&])[\w-]+=[^&\s`'\")]+")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def masked(text: str) -> str:
    """Without the user names, passwords and query tokens of its URLs."""
    return _SECRETS.sub("***", text)


def call(what: str, *argv: object, cwd: Path | None = None, env: dict[str, str] | None = None, text: str = "") -> str:
    """The output of a command that is given `text`. `what` completes "cannot ..." when it fails."""
    try:
        done = subprocess.run(
            list(map(str, argv)),
            cwd=cwd,
            env=os.environ | {"NO_COLOR": "1", "GIT_TERMINAL_PROMPT": "0"} | (env or {}),
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_LONGEST_COMMAND,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(masked(f"cannot {what}: {error}")) from None
    if done.returncode:
        last = (done.stderr.strip() or done.stdout.strip()).splitlines()[-12:] or [f"exit status {done.returncode}"]
        raise SetupError(masked(f"cannot {what}: " + "\n".join(last)))
    return done.stdout


def call_uv(
    what: str, *argv: object, cwd: Path | None = None, env: dict[str, str] | None = None, text: str = ""
) -> str:
    return call(what, uv.find_uv_bin(), *argv, cwd=cwd, env=env, text=text)


def made_once(shelf: str, key: str, make: Callable[[Path], object], *, days: int) -> Path:
    """A folder in the cache that `make` has filled. Rivals wait for the first; what a killed one left is redone."""
    folder = paths.cache() / shelf / key
    folder.parent.mkdir(exist_ok=True)
    with _lock(folder):
        if (folder / _USED).exists():
            (folder / _USED).touch()
            return folder
        shutil.rmtree(folder, ignore_errors=True)
        try:
            folder.mkdir()
            make(folder)
            (folder / _USED).write_text(str(days))
        except OSError as error:
            raise SetupError(f"cannot write to {folder}: {error}") from None
        finally:
            if not (folder / _USED).exists():
                shutil.rmtree(folder, ignore_errors=True)
    _prune(folder.parent)
    return folder


def is_made(folder: Path) -> bool:
    return (folder / _USED).exists()


def forget(folder: Path) -> None:
    (folder / _USED).unlink(missing_ok=True)


def _prune(shelf: Path) -> None:
    for folder in filter(Path.is_dir, shelf.iterdir()):
        try:
            with _lock(folder).acquire(blocking=False):
                used = folder / _USED
                if not used.exists() or time.time() - used.stat().st_mtime > int(used.read_text() or 0) * 86400:
                    forget(folder)
                    shutil.rmtree(folder, ignore_errors=True)
        except Timeout:
            continue  # someone is building it


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f"{folder.name}.lock"))
