"""Logs, traces and Data Docs: copied to the suite's `artifacts` location, and deleted after `keep_artifacts`.

Each is first written under NIGHTBENCH_HOME on the machine that made it. A location that is out of order costs a
warning and never a result, which then goes on naming the local file. Snapshots travel the same way, and
`pruning` says how long they stay.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import fsspec

from pipeline import snapshots
from pipeline.masking import mask_text
from pipeline.paths import home
from pipeline.results import Document, Software, now
from pipeline.suite import Suite

OURS = "nightbench-artifacts"  # our folder at the location, as nothing else there may ever be deleted

D = TypeVar("D", bound=Document)

log = logging.getLogger(__name__)


def keep(suite: Suite, document: D) -> D:
    """Upload the files that the document names, and return it naming the copies."""
    if suite.artifacts:
        with optional("uploaded"):
            return _with_copies(document, f"{_local()}/", *_location(suite))
    return document


def share_snapshot(suite: Suite, software: Software) -> None:
    """Upload the files that some software ran, so that other machines can run them too."""
    if suite.artifacts and software.used_files:
        with optional("shared"):
            snapshots.share(software.used_files, address(suite))


def fetch_snapshots(suite: Suite, wanted: Iterable[Software | None]) -> None:
    """Download the files that this machine lacks. Whatever needs one that did not come says so itself."""
    for software in wanted:
        if suite.artifacts and software and software.used_files:
            with optional("fetched"):
                snapshots.fetch(software.used_files, address(suite))


def data_docs(run: str) -> Path:
    """The folder for a run's Data Docs, on this machine."""
    return _local() / run / "data-docs"


def close(suite: Suite, run: str) -> None:
    """At the end of a night: upload its Data Docs, and delete what is too old, here and there."""
    expire_here(suite)
    if suite.artifacts:
        with optional("uploaded"):
            for file in filter(Path.is_file, data_docs(run).rglob("*")):
                _upload(file, *_location(suite))
        with optional("expired"):
            _expire(*_location(suite), suite.keep_artifacts)


def expire_here(suite: Suite) -> None:
    """Delete this machine's old artifacts and snapshots. Every GPU task asks, so it is done once a day at most."""
    stamp = home() / "artifacts.expired"
    today = f"{now().date()} {suite.keep_artifacts}".encode()
    with optional("expired"):
        if not stamp.exists() or stamp.read_bytes() != today:
            stamp.write_bytes(today)
            _expire(fsspec.filesystem("file"), str(_local()), suite.keep_artifacts)
            snapshots.prune()


def _local() -> Path:
    return home() / "artifacts"


def address(suite: Suite) -> str:
    """The suite's `artifacts`, as a URL or an absolute path."""
    url = suite.artifacts or ""
    if "://" not in url:
        url = str((suite.path.parent if suite.path else Path.cwd()) / Path(url).expanduser())
    return url.rstrip("/")


def _location(suite: Suite) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system of the suite's `artifacts`, and our folder in it."""
    return fsspec.core.url_to_fs(f"{address(suite)}/{OURS}")


def _with_copies(value: Any, local: str, store: fsspec.AbstractFileSystem, root: str) -> Any:
    """Upload every file under `local` that the value names, at any depth, and return it naming the copies."""
    if isinstance(value, Document):
        return value.but(**_with_copies(dict(value), local, store, root))
    if isinstance(value, dict):
        return {key: _with_copies(each, local, store, root) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_copies(each, local, store, root) for each in value]
    if isinstance(value, str) and value.startswith(local) and Path(value).is_file():
        return _upload(Path(value), store, root)
    return value


def _upload(file: Path, store: fsspec.AbstractFileSystem, root: str) -> str:
    copy = f"{root}/{file.relative_to(_local())}"
    store.makedirs(copy.rpartition("/")[0], exist_ok=True)
    store.put_file(str(file), copy)
    return store.unstrip_protocol(copy).removeprefix("file://")


def _expire(store: fsspec.AbstractFileSystem, root: str, seconds: float) -> None:
    """A run's folder goes as a whole, once its newest file is too old."""
    oldest = now() - timedelta(seconds=seconds)
    for folder in store.ls(root, detail=False) if store.exists(root) else []:
        with suppress(FileNotFoundError):  # another task was quicker
            files = store.find(folder)
            if files and all(store.modified(file).astimezone() < oldest for file in files):
                store.rm(folder, recursive=True)


@contextmanager
def optional(what: str) -> Iterator[None]:
    """Turn any failure of the block into a warning."""
    try:
        yield
    except Exception as error:  # each object store has exceptions of its own
        log.warning("Artifacts could not be %s: %s", what, mask_text(str(error)))
