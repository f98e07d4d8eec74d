"""Carries snapshots between machines through the suite's `artifacts` location.

A snapshot travels as a chain of git packs: a whole tree, then what each later tree added to the one before. They lie
beside the folder of logs and traces, and not in it, so `keep_artifacts` never deletes one.
"""

import contextlib
import itertools
import json
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import fsspec

from pipeline.environments.building import digest, masked
from pipeline.errors import SetupError
from pipeline.results.software import Snapshot
from pipeline.snapshots.store import EMPTY_TREE, Store
from pipeline.snapshots.worktree import SHARED_FOLDER

MAX_CHAIN = 32  # packs that a new machine downloads for one snapshot, at most


def share(snapshot: Snapshot, location: str) -> None:
    """Upload what the location, an absolute folder or an fsspec URL, lacks of the snapshot."""
    store = Store()
    with _opened(location, f"share snapshot {snapshot.tree[:10]}") as shared:
        if shared.whole_chain(snapshot.tree):
            return
        store.require(snapshot.tree)
        latest = f"latest-{digest(snapshot.remote, snapshot.suite_folder)}"
        chain = shared.whole_chain(latest)
        if len(chain) >= MAX_CHAIN:
            chain = chain[:1]
        while chain and not store.git.has(chain[-1]):
            chain.pop()
        base = chain[-1] if chain else EMPTY_TREE

        objects = store.git.run("rev-list", "--objects", snapshot.tree, f"^{base}", "--")
        with tempfile.NamedTemporaryFile() as pack:
            store.git.run_into(pack.file, "pack-objects", "--quiet", "--stdout", stdin=[objects])
            shared.put(Path(pack.name), _pack_name(base, snapshot.tree))
        # The chain is written last, so that nobody finds one whose packs are not there yet.
        for name in (snapshot.tree, latest):
            shared.put_chain(name, [*chain, snapshot.tree])


def fetch(snapshot: Snapshot, location: str) -> None:
    """Download what this machine lacks of a shared snapshot. If it lacks nothing, the location is not touched."""
    store = Store()
    if store.git.has(snapshot.tree):
        return
    with _opened(location, f"fetch snapshot {snapshot.tree[:10]}") as shared:
        chain = shared.whole_chain(snapshot.tree)
        if not chain:
            raise SetupError("it was never shared there, or has been deleted")
        for base, tree in itertools.pairwise([EMPTY_TREE, *chain]):
            if not store.git.has(tree):
                store.git.run("index-pack", "--stdin", stdin=shared.read(_pack_name(base, tree)))
        store.require(snapshot.tree)


def _pack_name(base: str, tree: str) -> str:
    return f"{tree}-from-{base}.pack"


class _SharedFolder:
    def __init__(self, location: str) -> None:
        self._files, self._root = fsspec.core.url_to_fs(f"{location.rstrip('/')}/{SHARED_FOLDER}")
        self._files.invalidate_cache()  # other machines write here too

    def whole_chain(self, name: str) -> list[str]:
        """The trees of a chain, oldest first. It is empty unless all of their packs are there."""
        try:
            chain: list[str] = json.loads(self._files.cat_file(f"{self._root}/{name}.json"))
        except (FileNotFoundError, ValueError):
            return []
        packs = [_pack_name(base, tree) for base, tree in itertools.pairwise([EMPTY_TREE, *chain])]
        return chain if all(self._files.exists(f"{self._root}/{pack}") for pack in packs) else []

    def put_chain(self, name: str, chain: list[str]) -> None:
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(chain, file)
            file.flush()
            self.put(Path(file.name), f"{name}.json")

    def put(self, file: Path, name: str) -> None:
        """The file gets its name only once it is whole."""
        draft = f"{self._root}/{uuid.uuid4().hex}.draft"
        self._files.makedirs(self._root, exist_ok=True)
        self._files.put_file(str(file), draft)
        self._files.mv(draft, f"{self._root}/{name}")

    def read(self, name: str) -> Iterator[bytes]:
        with self._files.open(f"{self._root}/{name}", "rb") as file:
            while chunk := file.read(2**20):
                yield chunk


@contextlib.contextmanager
def _opened(location: str, what: str) -> Iterator[_SharedFolder]:
    try:
        yield _SharedFolder(location)
    except Exception as error:  # each object store has exceptions of its own
        raise SetupError(masked(f"cannot {what} through {location}: {error}")) from None
