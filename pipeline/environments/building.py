"""What building anything into the cache needs: commands that fail with their cause, and folders that are made once."""

import contextlib
import hashlib
import json
import logging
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
from pipeline.processes.process import Process
from pipeline.processes.variables import for_launch
from pipeline.time_limit import TimeLimit

log = logging.getLogger(__name__)

_USED = ".used"  # written last, so it marks a whole folder; it holds the days to keep the folder after its last use
_LONGEST_COMMAND = 6 * 3600  # a framework's build from source takes hours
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


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def masked(text: str) -> str:
    """Without the user names, passwords and query tokens of its URLs."""
    return _SECRETS.sub("***", text)


def call(what: str, *argv: object, cwd: Path = Path("/"), env: dict[str, str] | None = None) -> str:
    """The output of a command that cannot outlive us. `what` completes "cannot ..." when it fails."""
    variables = for_launch({"NO_COLOR": "1", "GIT_TERMINAL_PROMPT": "0"} | (env or {}))
    try:
        with tempfile.TemporaryFile() as output:
            process = Process.spawn(list(map(str, argv)), variables=variables, cwd=cwd, stdout=output)
            status = process.wait(_limit.get().within(_LONGEST_COMMAND))
            output.seek(0)
            said = output.read().decode(errors="replace")
    except (OSError, Fault) as error:
        _check_time(what)
        raise SetupError(masked(f"cannot {what}: {error}")) from None
    if status != 0:
        last = (process.log.strip() or process.mask(said).strip()).splitlines()[-12:] or [f"exit status {status}"]
        raise SetupError(masked(f"cannot {what}: " + "\n".join(last)))
    return said


def call_uv(what: str, *argv: object, cwd: Path, env: dict[str, str] | None = None) -> str:
    import uv  # a GPU host that brings its own interpreter need not have it

    return call(what, uv.find_uv_bin(), *argv, cwd=cwd, env=env)


def made_once(shelf: str, key: str, make: Callable[[Path], object], *, days: int) -> Path:
    """A folder in the cache that `make` has filled. Rivals wait for the first; what a killed one left is redone."""
    folder = paths.cache() / shelf / key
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
            (folder / _USED).write_text(str(days))
        except OSError as error:
            raise SetupError(f"cannot write to {folder}: {error}") from None
        finally:
            if not is_made(folder):
                shutil.rmtree(folder, ignore_errors=True)
    _prune(folder.parent)
    return folder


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
    return (folder / _USED).exists()


def forget(folder: Path) -> None:
    (folder / _USED).unlink(missing_ok=True)


def _check_time(what: str) -> None:
    if _limit.get().left <= 0:
        raise Fault(masked(f"out of time to {what}"), FaultKind.OUT_OF_TIME) from None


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
