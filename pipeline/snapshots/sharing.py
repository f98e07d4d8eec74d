"""Carries snapshots between machines through the suite's `artifacts` location.

A snapshot travels as a chain of git packs: a whole tree, then what each later tree added to the one before. They lie
beside the folder of logs and traces, and not in it, so `keep_artifacts` never deletes one. The folder holds:

    TREE-from-BASE.pack  what a tree added to another
    TREE.json            the trees of its chain, oldest first
    latest-PROJECT.json  the chain that a project's next snapshot extends
    needed-STORE.json    the snapshots that one store's results need, as several stores may share the location
    pruning-since.json   its age tells how long the stores have had to say so
"""

import contextlib
import itertools
import json
import tempfile
import time
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from pipeline.environments.building import digest, masked
from pipeline.errors import SetupError
from pipeline.results.software import Snapshot
from pipeline.snapshots.keeping import DAYS_BASELINE
from pipeline.snapshots.store import DAY, DAYS_USED, EMPTY_TREE, Store
from pipeline.snapshots.worktree import SHARED_FOLDER

MAX_CHAIN = 32  # packs that a new machine downloads for one snapshot, at most
_NEEDED, _PRUNING_SINCE = "needed-", "pruning-since"


def share(snapshot: Snapshot, location: str) -> None:
    """Upload what the location, an absolute folder or an fsspec URL, lacks of the snapshot."""
    store = Store()
    with _opened(location, f"share snapshot {snapshot.tree[:10]}") as shared:
        if shared.whole_chain(snapshot.tree):
            return
        store.require(snapshot.tree)
        latest = f"latest-{digest(snapshot.remote, snapshot.suite_folder)}"
        chain = shared.whole_chain(latest)
        if chain and shared.days_old(_pack_name(EMPTY_TREE, chain[0])) > DAYS_USED:
            chain = []  # Otherwise the first pack, with files that were deleted long ago, would be needed for ever.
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
            shared.put_list(name, [*chain, snapshot.tree])


def fetch(snapshot: Snapshot, location: str) -> None:
    """Download what this machine lacks of a shared snapshot. If it lacks nothing, the location is not touched."""
    store = Store()
    if store.find(snapshot.tree):
        return
    with _opened(location, f"fetch snapshot {snapshot.tree[:10]}") as shared:
        chain = shared.whole_chain(snapshot.tree)
        if not chain:
            raise SetupError("it was never shared there, or has been deleted")
        for base, tree in itertools.pairwise([EMPTY_TREE, *chain]):
            if not store.git.has(tree):
                with shared.open(_pack_name(base, tree)) as pack:
                    store.add_pack(pack)
        store.require(snapshot.tree)


def prune_shared(location: str, store_identity: str, needed: Collection[str]) -> None:
    """Say which snapshots one store needs, and delete those that are old and that no store needs."""
    with _opened(location, "prune snapshots") as shared:
        shared.put_list(f"{_NEEDED}{digest(store_identity)}", sorted(needed))
        ages = {name: shared.days_old(name) for name in shared.names()}
        if f"{_PRUNING_SINCE}.json" not in ages:
            shared.put_list(_PRUNING_SINCE, [])
        if ages.get(f"{_PRUNING_SINCE}.json", 0) < DAYS_USED:
            return

        lists = {name.removesuffix(".json"): age for name, age in ages.items() if name.endswith(".json")}
        needs = {name for name, age in lists.items() if name.startswith(_NEEDED) and age < DAYS_BASELINE}
        chains = {name for name, age in lists.items() if not name.startswith(_NEEDED) and age < DAYS_USED}
        chains |= {tree for name in needs for tree in shared.get_list(name)}
        kept = {f"{name}.json" for name in (*needs, *chains, _PRUNING_SINCE)}
        kept |= {pack for name in chains for pack in _packs_of(shared.get_list(name))}
        for name, age in ages.items():
            if name not in kept and age > DAYS_USED:
                shared.delete(name)


def _packs_of(chain: list[str]) -> list[str]:
    return [_pack_name(base, tree) for base, tree in itertools.pairwise([EMPTY_TREE, *chain])]


def _pack_name(base: str, tree: str) -> str:
    return f"{tree}-from-{base}.pack"


class _SharedFolder:
    def __init__(self, location: str) -> None:
        import fsspec  # Most commands never share a snapshot.

        self._files, self._root = fsspec.core.url_to_fs(f"{location.rstrip('/')}/{SHARED_FOLDER}")
        self._files.invalidate_cache()  # other machines write here too

    def whole_chain(self, name: str) -> list[str]:
        """The trees of a chain, oldest first. It is empty unless all of their packs are there."""
        chain = self.get_list(name)
        return chain if all(self._files.exists(f"{self._root}/{pack}") for pack in _packs_of(chain)) else []

    def get_list(self, name: str) -> list[str]:
        try:
            return list(json.loads(self._files.cat_file(f"{self._root}/{name}.json")))
        except (FileNotFoundError, ValueError):
            return []

    def put_list(self, name: str, trees: list[str]) -> None:
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(trees, file)
            file.flush()
            self.put(Path(file.name), f"{name}.json")

    def put(self, file: Path, name: str) -> None:
        """The file gets its name only once it is whole."""
        draft = f"{self._root}/{uuid.uuid4().hex}.draft"
        self._files.makedirs(self._root, exist_ok=True)
        self._files.put_file(str(file), draft)
        self._files.mv(draft, f"{self._root}/{name}")

    def open(self, name: str) -> IO[bytes]:
        file: IO[bytes] = self._files.open(f"{self._root}/{name}", "rb")
        return file

    def names(self) -> list[str]:
        return [path.rpartition("/")[2] for path in self._files.ls(self._root, detail=False)]

    def days_old(self, name: str) -> float:
        try:
            return float(time.time() - self._files.modified(f"{self._root}/{name}").timestamp()) / DAY
        except FileNotFoundError:  # It was another machine's draft.
            return 0

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # Another machine was quicker.
            self._files.rm_file(f"{self._root}/{name}")


@contextlib.contextmanager
def _opened(location: str, what: str) -> Iterator[_SharedFolder]:
    try:
        yield _SharedFolder(location)
    except Exception as error:  # each object store has exceptions of its own
        raise SetupError(masked(f"cannot {what} through {location}: {error}")) from None
