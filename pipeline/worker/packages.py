"""What is installed in some folders, without importing any of it."""

from __future__ import annotations

import contextlib
import json
import re
from pathlib import Path


def installed(folders: list[str]) -> dict[str, str]:
    """From the first lines of their metadata: importlib would parse it all, which takes longer than a launch."""
    found: dict[str, str] = {}
    for entry in (entry for folder in folders for entry in sorted(Path(folder).glob("*.*-info"))):
        file = entry / ("METADATA" if entry.suffix == ".dist-info" else "PKG-INFO") if entry.is_dir() else entry
        with contextlib.suppress(OSError, KeyError), file.open(encoding="utf-8", errors="replace") as text:
            about = dict(re.findall(r"^(Name|Version): *(\S+)", text.read(2**16).partition("\n\n")[0], re.M))
            found.setdefault(re.sub(r"[-_.]+", "-", about["Name"]).lower(), about["Version"] + _commit(entry))
    return found


def _commit(entry: Path) -> str:
    """A package from a repository changes without changing its number."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        return f"@{json.loads((entry / 'direct_url.json').read_bytes())['vcs_info']['commit_id'][:12]}"
    return ""
