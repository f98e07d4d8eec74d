"""An environment's git `source`: its commits, and the wheels built from each."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from pipeline.environments.building import call, call_uv, digest, made_once, masked, waiting_for
from pipeline.errors import SetupError
from pipeline.suite.model import Source

log = logging.getLogger(__name__)


class SourceCommit(NamedTuple):
    hash: str
    subject: str
    author: str
    files: list[str]


class History:
    """The commits of a git repository. It is only read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def commit(self, ref: str) -> str:
        what = f"find revision {ref} in {self._folder}"
        return self._git(what, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()

    def between(self, good: str, bad: str) -> list[SourceCommit]:
        """The commits after `good` up to `bad`, oldest first. A merge counts as one."""
        span = f"{self.commit(good)}..{self.commit(bad)}"
        options = [
            "--reverse",
            "--first-parent",
            "-m",
            "--name-only",
            "--no-show-signature",
            "--format=%x00%H%n%an%n%s",
        ]
        listed = self._git("list commits", "-c", "core.quotePath=false", "log", *options, span, "--")
        commits = []
        for entry in listed.split("\0")[1:]:
            name, author, subject, *files = entry.split("\n")
            commits.append(SourceCommit(name, subject, author, list(filter(None, files))))
        return commits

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
        if self.has(ref):
            return ref
        self._fetch()
        # The mirror's own HEAD means nothing: the remote's is kept under a name of its own.
        if found := self._find(re.sub(r"^HEAD(?=$|[~^])", "refs/tip", ref)):
            return found
        raise SetupError(f"{masked(self._address)} has no revision {ref!r}")

    @property
    def address(self) -> str:
        """A URL, which may hold a token, or an absolute folder."""
        return self._address

    def has(self, commit: str) -> bool:
        return self._find(commit) == commit

    def take(self, work_tree: Path, commit: str, uncommitted: Sequence[str] = ()) -> str:
        """Copy a commit from a clone into the mirror. With the files in `uncommitted`, it becomes a new commit."""
        what = f"read {work_tree}"
        with waiting_for(FileLock(self._folder / "fetch.lock")):
            self._git(what, "-c", "gc.auto=0", "fetch", "--quiet", "--update-shallow", "--", str(work_tree), commit)
        if not uncommitted:
            return commit
        with tempfile.TemporaryDirectory() as scratch:
            # With a fixed name and date, the same files give the same commit, whose wheels are then built once.
            signature = {"NAME": "nightbench", "EMAIL": "nightbench@localhost", "DATE": "2000-01-01T00:00:00Z"}
            env = {f"GIT_{who}_{key}": value for who in ("AUTHOR", "COMMITTER") for key, value in signature.items()}
            env["GIT_INDEX_FILE"] = f"{scratch}/index"

            def git(*argv: str) -> str:
                where = ["--git-dir", self._folder, "--work-tree", work_tree]
                return call(what, "git", *where, *argv, cwd=work_tree, env=env).strip()

            git("read-tree", commit)
            git("update-index", "--add", "--remove", "--", *uncommitted)
            return git("commit-tree", "--no-gpg-sign", "-p", commit, "-m", "Uncommitted changes", git("write-tree"))

    def wheels(self, commit: str, python: str, tools: Callable[[], Path]) -> list[Path]:
        """The commit's wheels, built once. `tools` gives the interpreter that is first on a `build` command's PATH."""

        def build(folder: Path) -> None:
            self.commit(commit)  # this host may not have fetched it yet
            log.info("building %s at %s", masked(self._address), commit[:10])
            what = f"build {commit[:10]}"
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                checkout = Path(scratch)
                call(what, "git", "clone", "--shared", "--no-checkout", self._folder, checkout)
                if (self._folder / "shallow").exists():  # such a mirror cannot be shared, so only branches were cloned
                    call(what, "git", "fetch", "--update-shallow", "origin", commit, cwd=checkout)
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
