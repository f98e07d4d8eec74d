"""An environment's git `source`: its commits, and the wheels built from each."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from pipeline.environments.building import call, call_uv, digest, made_once, masked, waiting_for
from pipeline.errors import SetupError
from pipeline.suite.model import Source

log = logging.getLogger(__name__)


class History:
    """The commits of a git repository. It is only read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def commit(self, ref: str) -> str:
        what = f"find revision {ref} in {self._folder}"
        return self._git(what, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()

    def between(self, good: str, bad: str) -> dict[str, str]:
        """The commits after `good` up to `bad`, with their subjects, oldest first. A merge counts as one."""
        span = f"{self.commit(good)}..{self.commit(bad)}"
        listed = self._git("list commits", "rev-list", "--reverse", "--first-parent", "--pretty=oneline", span, "--")
        return dict(line.partition(" ")[::2] for line in listed.split("\n") if line)

    def _git(self, what: str, *argv: str) -> str:
        return call(what, "git", "-C", self._folder, *argv)


class Repository(History):
    """A `source`, mirrored in the cache. The user's own checkout is only ever fetched from."""

    def __init__(self, source: Source, root: Path) -> None:
        self.source = source
        address = os.path.expandvars(source.repository)
        remote = ":" in address.partition("/")[0]
        self._address = address if remote else str((root / Path(address).expanduser()).resolve())
        self._key = digest(masked(self._address))
        mirror = made_once("mirrors", self._key, lambda new: call("run git", "git", "init", "--bare", new), days=60)
        super().__init__(mirror)

    def commit(self, ref: str) -> str:
        """What a branch, tag or commit stands for now. A full hash that is already here needs no network."""
        if self._find(ref) == ref:
            return ref
        self._fetch()
        # The mirror's own HEAD means nothing: the remote's is kept under a name of its own.
        if found := self._find(re.sub(r"^HEAD(?=$|[~^])", "refs/tip", ref)):
            return found
        raise SetupError(f"{masked(self._address)} has no revision {ref!r}")

    def wheels(self, commit: str, python: str, tools: Callable[[], Path]) -> list[Path]:
        """The commit's wheels, built once. `tools` gives the interpreter that is first on a `build` command's PATH."""

        def build(folder: Path) -> None:
            self.commit(commit)  # this host may not have fetched it yet
            log.info("building %s at %s", masked(self._address), commit[:10])
            what = f"build {commit[:10]}"
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                checkout = Path(scratch)
                call(what, "git", "clone", "--shared", "--no-checkout", self._folder, checkout)
                call(what, "git", "checkout", "--detach", commit, cwd=checkout)
                if (checkout / ".gitmodules").exists():
                    call(what, "git", "remote", "set-url", "origin", self._address, cwd=checkout)
                    call(what, "git", "submodule", "update", "--init", "--recursive", cwd=checkout)
                if not self.source.build:
                    call_uv(what, "build", "--wheel", "--python", python, "--out-dir", folder, cwd=checkout)
                    return
                programs = tools().parent
                path = f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
                env = {"PATH": path, "VIRTUAL_ENV": str(programs.parent)}
                call(what, *self.source.build, cwd=checkout, env=env, capture=False)
                wheels = list(checkout.glob(self.source.wheels))
                if not wheels:
                    raise SetupError(f"cannot {what}: the `build` command left nothing at {self.source.wheels}")
                for wheel in wheels:
                    shutil.move(wheel, folder)

        key = digest(self._key, commit, self.source.build, self.source.wheels, python)
        return sorted(made_once("wheels", key, build, days=14).glob("*.whl"))

    def _fetch(self) -> None:
        refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", "+HEAD:refs/tip"]
        with waiting_for(FileLock(self._folder / "fetch.lock")):
            # With no pruning by git, a commit that was force-pushed away can still be restored.
            options = ["-c", "gc.auto=0", "fetch", "--quiet", "--prune", "--no-write-fetch-head"]
            self._git(f"fetch {self._address}", *options, "--", self._address, *refs)

    def _find(self, ref: str) -> str | None:
        try:
            return super().commit(ref)
        except SetupError:
            return None

    def _git(self, what: str, *argv: str) -> str:
        return call(what, "git", "--git-dir", self._folder, *argv)
