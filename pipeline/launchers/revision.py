"""The user's own modules as a git revision has them."""

import io
import os
import subprocess
import tarfile
from importlib.util import decode_source
from pathlib import Path

from pipeline.environments.building import call
from pipeline.errors import SetupError
from pipeline.suite import Case
from pipeline.suite.targets import FunctionTarget


def sources_at(case: Case, ref: str) -> dict[str, str]:
    """By path from the suite file. The work tree is not touched, so data files stay today's."""
    target = case.target
    if not isinstance(target, FunctionTarget):
        raise SetupError(f"{case.name} has no revisions: give its environment a `source`")
    root = case.root.resolve()
    file = target.file.resolve()
    what = f"find revision {ref} in {root}"
    commit = call(what, "git", "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}", cwd=root).strip()
    top = Path(call(what, "git", "rev-parse", "--show-toplevel", cwd=root).rstrip("\n"))
    archive = subprocess.run(["git", "archive", commit, "--", "*.py"], cwd=top, capture_output=True).stdout
    sources = {}
    with tarfile.open(fileobj=io.BytesIO(archive or bytes(tarfile.RECORDSIZE))) as files:
        for member in files:
            path = top / member.name
            if member.isfile() and (path.is_relative_to(root) or path.is_relative_to(file.parent)):
                content = files.extractfile(member)
                sources[os.path.relpath(path, root)] = decode_source(content.read() if content else b"")
    if os.path.relpath(file, root) not in sources:
        raise SetupError(f"revision {ref} has no {os.path.relpath(file, root)}")
    return sources
