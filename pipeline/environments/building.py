"""What building anything into the cache needs: commands that fail with their cause, and folders that are made once."""

import contextlib
import ctypes
import hashlib
import json
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline import paths
from pipeline.errors import SetupError
from pipeline.faults import Fault, FaultKind
from pipeline.files import write_durably
from pipeline.masking import mask_text
from pipeline.processes.process import Process
from pipeline.processes.spool import Spool
from pipeline.processes.variables import for_launch
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

_USED = ".used"  # written last, so it marks a whole folder; it holds the days to keep the folder after its last use
_LONGEST_COMMAND = 6 * 3600  # a framework's build from source takes hours
_LINES_QUOTED = 12  # of a failed command's output
_SECRETS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=[?&])[\w-]+=[^&\s`'\")]+")
_limit: ContextVar[TimeLimit] = ContextVar("limit", default=TimeLimit())  # noqa: B039 (a TimeLimit is frozen)


@contextlib.contextmanager
def until(limit: TimeLimit) -> Iterator[None]:
    """What this thread builds or waits for meanwhile ends at the limit, in a Fault."""
    before = _limit.set(limit)
    try:
        yield
    finally:
        _limit.reset(before)


def time_limit() -> TimeLimit:
    """The limit that `until` has set for this thread."""
    return _limit.get()


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def masked(text: str) -> str:
    """The text without its URLs' user names, passwords and queries: an index may call its token anything."""
    return _SECRETS.sub("***", text)


def call(
    what: str, *argv: object, cwd: Path = Path("/"), env: dict[str, str] | None = None, capture: bool = True
) -> str:
    """Run a command that cannot outlive us, and return its output. `what` completes "cannot ..." when it fails.

    Without `capture`, it may print any amount, and only the end is kept, for the error.
    """
    variables = for_launch({"NO_COLOR": "1", "GIT_TERMINAL_PROMPT": "0"} | (env or {}))
    try:
        with tempfile.NamedTemporaryFile() as file:
            with Spool(Path(file.name)) as spool:
                stdout = spool.pipe if capture else None
                process = Process.spawn(list(map(str, argv)), variables=variables, cwd=cwd, stdout=stdout)
                status = process.wait(_limit.get().within(_LONGEST_COMMAND))
            if spool.problem:
                raise Fault(spool.problem)
            output = file.read().decode(errors="replace")
    except (OSError, Fault) as error:
        _check_time(what)
        raise SetupError(mask_text(masked(f"cannot {what}: {error}"))) from None
    if status != 0:
        printed = process.log.strip() or process.mask(output).strip() or f"exit status {status}"
        last_lines = "\n".join(printed.splitlines()[-_LINES_QUOTED:])
        raise SetupError(mask_text(masked(f"cannot {what}: {last_lines}")))
    return output


def call_uv(what: str, *argv: object, cwd: Path, env: dict[str, str] | None = None) -> str:
    import uv  # a GPU host that brings its own interpreter need not have it

    return call(what, uv.find_uv_bin(), *argv, cwd=cwd, env=env)


def made_once(kind: str, key: str, make: Callable[[Path], object], *, days: int) -> Path:
    """A folder in the cache that `make` has filled. Others wait for the first; what a killed one left is redone."""
    folder = paths.cache() / kind / key
    folder.parent.mkdir(exist_ok=True)
    if folder.exists() and not is_made(folder):
        log.info("waiting for any other night that is building %s", folder)
    with waiting_for(_lock(folder)):
        if is_made(folder):
            (folder / _USED).touch()
            return folder
        shutil.rmtree(folder, ignore_errors=True)
        try:
            folder.mkdir()
            make(folder)
            _flush(folder)
            write_durably(folder / _USED, str(days))
        except OSError as error:
            raise SetupError(f"cannot write to {folder}: {error}") from None
        finally:
            if not is_made(folder):
                shutil.rmtree(folder, ignore_errors=True)
    _prune(folder.parent)
    return folder


def remembered(key: str, find: Callable[[Path], str], days: int) -> str:
    """What `find` answered for this key. It is asked again if its answer was damaged."""

    def save(folder: Path) -> None:
        write_durably(folder / "answer", find(folder))

    folder = made_once("resolutions", key, save, days=days)
    if read_state(folder / "answer") is None:
        forget(folder)
        made_once("resolutions", key, save, days=days)
    return (folder / "answer").read_text("utf-8")


@contextlib.contextmanager
def waiting_for(lock: FileLock) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        while not lock.is_locked:
            try:
                stack.enter_context(lock.acquire(timeout=1))
            except Timeout:
                _check_time(f"wait for another night's work on {Path(lock.lock_file).with_suffix('')}")
        yield


def is_made(folder: Path) -> bool:
    return _days_kept(folder) is not None


def read_state(file: Path) -> str | None:
    """The text of a small file in the cache. It is None where the file is missing, or a power cut has damaged it."""
    try:
        text = file.read_text("utf-8")
    except (FileNotFoundError, NotADirectoryError, UnicodeDecodeError):
        return None
    return text if text and "\0" not in text else None


def _days_kept(folder: Path) -> int | None:
    text = read_state(folder / _USED) or ""
    return int(text) if text.isdecimal() else None


def _flush(folder: Path) -> None:
    """Put the folder's files on disk before it is marked as whole. An environment has too many to sync one by one."""
    if not any(folder.iterdir()):
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        ctypes.CDLL(None).syncfs(descriptor)
    finally:
        os.close(descriptor)


def keep(folder: Path, days: int) -> None:
    """Keep a folder that is whole for this many days from now."""
    with waiting_for(_lock(folder)):
        if is_made(folder):
            write_durably(folder / _USED, str(days))


def forget(folder: Path) -> None:
    """Have `made_once` make the folder again."""
    (folder / _USED).unlink(missing_ok=True)


def _check_time(what: str) -> None:
    if _limit.get().left <= 0:
        raise Fault(masked(f"out of time to {what}"), FaultKind.OUT_OF_TIME) from None


def _prune(parent: Path) -> None:
    """Remove the folders that are half made, or have not been used for as long as they are kept."""
    for folder in filter(Path.is_dir, parent.iterdir()):
        try:
            with _lock(folder).acquire(blocking=False):
                days = _days_kept(folder)
                if days is None or time.time() - (folder / _USED).stat().st_mtime > days * 86400:
                    forget(folder)
                    shutil.rmtree(folder, ignore_errors=True)
        except Timeout:
            continue  # someone is building it


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f"{folder.name}.lock"))
