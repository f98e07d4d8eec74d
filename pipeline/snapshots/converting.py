"""Makes a snapshot from a result that recorded only the text of the user's modules, as the first release's do."""

import contextlib
import io
import tokenize
from collections.abc import Mapping
from importlib.util import decode_source
from pathlib import Path

from pipeline.errors import SetupError
from pipeline.masking import known_secrets
from pipeline.results.software import Snapshot
from pipeline.snapshots import secrets
from pipeline.snapshots.documents import printable
from pipeline.snapshots.recording import record_tree
from pipeline.snapshots.store import EXECUTABLE, FILE, Entry, Store
from pipeline.snapshots.worktree import WorkTree


def convert(sources: Mapping[str, str], folder: Path) -> Snapshot:
    """Lay the texts, by their paths from the suite's folder, over today's files.

    The outcome depends on the day, so convert a result once and keep the record.
    """
    work_tree, store = WorkTree.holding(folder), Store()
    today = record_tree(work_tree)
    texts = {_path_in(work_tree, name): text for name, text in sources.items()}

    files = []
    edits: dict[str, Entry | None] = {}
    for path, text in texts.items():
        present = today.entries.get(path)
        if present and _reads_as(work_tree.root / path, text):
            continue
        mode = EXECUTABLE if present and present.mode == EXECUTABLE else FILE
        files.append((path, mode, secrets.with_labels(_encoded(text), known_secrets())))
        # A module that has since become a package would be hidden by it.
        package = f"{path.removesuffix('.py')}/__init__.py"
        if package in today.entries and package not in texts:
            edits[package] = None
    edits |= store.add(files)
    return Snapshot(
        tree=store.edit(today.snapshot.tree, edits),
        suite_folder=today.snapshot.suite_folder,
        remote=today.snapshot.remote,
        converted=True,
        modules=sorted(map(printable, texts)),
    )


def _path_in(work_tree: WorkTree, name: str) -> str:
    file = (work_tree.root / work_tree.suite_folder / name).resolve()
    if not file.is_relative_to(work_tree.root):
        raise SetupError(f"cannot restore the recorded {name}: it lies outside {work_tree.root}")
    return str(file.relative_to(work_tree.root))


def _reads_as(file: Path, text: str) -> bool:
    """The recorded text has lost its line endings and byte order mark, so bytes cannot be compared."""
    with contextlib.suppress(OSError, SyntaxError, UnicodeDecodeError):
        return decode_source(file.read_bytes()) == text
    return False


def _encoded(text: str) -> bytes:
    """Encode a module as its own `coding:` line says."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
    return text.encode(encoding)
