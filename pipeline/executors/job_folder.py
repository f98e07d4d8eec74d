"""A job's folder under NIGHTBENCH_HOME: its call, its answer, its log, and a lock that its submitter holds.

A call holds the case and the submitter's variables, with all their secrets. So the call and the answer are encrypted,
with a key that exists only in the submitter's memory and in the job's variables. That also shows that nobody else
wrote them, which is what makes them safe to unpickle.
"""

import fcntl
import pickle
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from cryptography.fernet import Fernet

from pipeline import paths
from pipeline.files import write_durably
from pipeline.results import new_id
from pipeline.suite import Case

KEY_VARIABLE = "NIGHTBENCH_JOB_KEY"
CALL, ANSWER, LOG, _LOCK = "call", "answer", "log", "lock"


@dataclass(frozen=True)
class Call:
    function: Callable[[], Any]
    case: Case
    variables: dict[str, str]


@dataclass(frozen=True)
class Answer:
    value: Any = None
    error: Exception | None = None  # one that a person is told about without a traceback
    interruption: str = ""  # what happened to the job, if that makes its measurements worthless


class JobFolder:
    def __init__(self, path: Path, key: str = "", lock: IO[bytes] | None = None) -> None:
        self.path = path
        self.key = key
        self._lock = lock

    @classmethod
    def create(cls) -> Self:
        """Make a folder, and hold its lock. It gets its name only then, so that nobody takes it for abandoned."""
        name = f"nightbench-{new_id()[:12]}"
        draft = paths.home() / "jobs" / f".{name}"
        draft.mkdir(mode=0o700, parents=True)
        lock = _locked(draft)
        return cls(draft.rename(draft.with_name(name)), Fernet.generate_key().decode(), lock)

    @classmethod
    def abandoned(cls) -> Iterator[Self]:
        """The folders whose submitter has died. Each is locked for the caller, who must `remove` or `release` it."""
        for path in sorted(paths.home().glob("jobs/nightbench-*")):
            try:
                lock = _locked(path)
            except (BlockingIOError, FileNotFoundError):
                continue
            yield cls(path, lock=lock)

    @property
    def job_name(self) -> str:
        return self.path.name

    def has(self, name: str) -> bool:
        """Whether a file is there. The folder is listed, because NFS remembers for a while that a name was missing."""
        return any(file.name == name for file in self.path.iterdir())

    def write(self, name: str, content: Call | Answer) -> None:
        write_durably(self.path / name, Fernet(self.key).encrypt(pickle.dumps(content)).decode())

    def read(self, name: str) -> Any:
        return pickle.loads(Fernet(self.key).decrypt((self.path / name).read_bytes()))

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self.release()
        shutil.rmtree(self.path, ignore_errors=True)  # NFS keeps the lock's file for as long as it is open

    def release(self) -> None:
        """Leave the folder to whoever looks for abandoned ones. Without its call, a job that starts ends at once."""
        (self.path / CALL).unlink(missing_ok=True)
        if self._lock:
            self._lock.close()


def _locked(folder: Path) -> IO[bytes]:
    file = (folder / _LOCK).open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        file.close()
        raise
    return file
