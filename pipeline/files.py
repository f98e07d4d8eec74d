"""Write files that must survive a crash or a power cut."""

import os
import uuid
from pathlib import Path


def write_durably(path: Path, text: str) -> Path:
    """Replace the file in one step. After a power cut it holds either its old text or the whole new one."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)
    return path


def sync_folder(folder: Path) -> None:
    """Put the folder's list of names on disk. Without this, a new file can vanish although its text was synced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
