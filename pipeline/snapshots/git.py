"""Runs git's plumbing on one repository, whatever the variables of a CI job or a hook point to.

`environments.building.call` is for long commands that print text. These are short, and take and give bytes.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pipeline import paths
from pipeline.environments.building import masked
from pipeline.errors import SetupError

# These say where git's own files are and how to reach a remote. Any other GIT_ variable may redirect a command.
_HARMLESS_VARIABLE = re.compile(r"GIT_(SSH|SSL_|ASKPASS|HTTP_|PROXY_|EXEC_PATH|CONFIG_)")
_FIXED_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",  # a partial clone would otherwise download into the user's repository
    "GIT_ALLOW_PROTOCOL": "none",  # the same, for a git that is too old to know that variable
    "GIT_DEFAULT_HASH": "sha1",
}
_FIXED_SETTINGS = [
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",
    "core.splitIndex=false",  # a split index of ours would leave its shared half in the user's repository
    "gc.auto=0",
    "maintenance.auto=false",
]


class GitError(SetupError):
    """A git command failed."""


def redirecting_variables() -> list[str]:
    """The names of this process's variables that git must not see."""
    return [name for name in os.environ if name.startswith("GIT_") and not _HARMLESS_VARIABLE.match(name)]


@dataclass(frozen=True)
class Git:
    """A repository. Naming its folder outright lets git read one that another user owns, as in a container."""

    git_dir: Path
    work_tree: Path | None = None
    variables: tuple[tuple[str, str], ...] = ()

    def command(self, *arguments: str | Path) -> list[str]:
        command = ["git", f"--git-dir={self.git_dir}"]
        if self.work_tree:
            command.append(f"--work-tree={self.work_tree}")
        for setting in _FIXED_SETTINGS:
            command += ["-c", setting]
        return command + [str(argument) for argument in arguments]

    def with_variables(self, variables: Mapping[str, str]) -> "Git":
        return Git(self.git_dir, self.work_tree, (*self.variables, *variables.items()))

    def run(self, *arguments: str | Path, stdin: Iterable[bytes] = (), none_status: int = 0) -> bytes:
        """Return the command's output, or raise a GitError. `none_status` is its way to say that it found nothing."""
        with tempfile.TemporaryFile() as output:
            self.run_into(output, *arguments, stdin=stdin, none_status=none_status)
            output.seek(0)
            return output.read()

    def run_into(
        self, output: IO[bytes], *arguments: str | Path, stdin: Iterable[bytes] = (), none_status: int = 0
    ) -> None:
        """Write the command's output to a file. Neither input nor output has to fit in memory."""
        hidden = redirecting_variables()
        inherited = {name: value for name, value in os.environ.items() if name not in hidden}
        with tempfile.TemporaryFile() as errors:
            try:
                process = subprocess.Popen(
                    self.command(*arguments),
                    cwd=self.work_tree or "/",
                    env=inherited | _FIXED_VARIABLES | dict(self.variables),
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=errors,
                )
            except OSError as error:
                raise SetupError(f"cannot run git, which records the files that a case runs: {error}") from None
            # The pipe breaks if git gives up early, and then git's own message says why.
            with contextlib.suppress(BrokenPipeError), process:
                assert process.stdin
                process.stdin.writelines(stdin)
            if process.wait() not in (0, none_status):
                errors.seek(0)
                said = errors.read().decode(errors="replace").strip()
                raise GitError(masked(f"git failed in {self.git_dir}: {said}"))

    def text(self, *arguments: str | Path) -> str:
        return self.run(*arguments).decode(errors="replace").removesuffix("\n")

    def ask(self, *arguments: str | Path) -> str:
        """Like `text`, for commands that answer "there is none" by failing."""
        try:
            return self.text(*arguments)
        except GitError:
            return ""

    def fields(self, *arguments: str | Path, stdin: Iterable[bytes] = (), none_status: int = 0) -> list[str]:
        """Split the output of a command that was given -z."""
        return os.fsdecode(self.run(*arguments, stdin=stdin, none_status=none_status)).split("\0")[:-1]

    def find_commit(self, ref: str) -> str:
        """The commit's full hash, or "" where this repository lacks it."""
        if ":" in ref:  # a suffix would become part of a search such as ":/fix"
            ref = self.find_object(ref)
        return self.find_object(f"{ref}^{{commit}}")

    def find_object(self, name: str) -> str:
        """The hash that the name stands for, or "" if there is none."""
        found = self.ask("rev-parse", "--quiet", "--verify", "--end-of-options", name)
        return found if found.isalnum() else ""  # an exclusion such as "^main" names no object

    def has(self, name: str) -> bool:
        return bool(self.ask("cat-file", "-t", name))


def quoted(path: str) -> bytes:
    """Spell a path for git's line-based input, in which a name may hold any byte."""
    escaped = re.sub(rb'[\x00-\x1f"\\]', lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(path))
    return b'"' + escaped + b'"'


def lines_of(names: Iterable[str]) -> list[bytes]:
    """Git's input for these names of objects."""
    return [f"{name}\n".encode() for name in names]


def private_folder() -> Path:
    folder = paths.home() / "snapshots"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def private_repository(name: str, attributes: str = "") -> Path:
    """A bare repository under NIGHTBENCH_HOME. It appears whole or not at all, whoever else is making it."""
    folder = private_folder() / name
    if folder.exists():
        return folder
    draft = Path(tempfile.mkdtemp(prefix="draft-", dir=folder.parent))
    try:
        git = Git(draft)
        git.run("init", "--quiet", "--bare", "--template=")
        # Records elsewhere name its objects, and git cannot see those, so a `git gc` must delete nothing.
        git.run("config", "gc.pruneExpire", "never")
        git.run("config", "core.fsync", "added")
        (draft / "info").mkdir(exist_ok=True)
        (draft / "info/attributes").write_text(attributes)
        draft.rename(folder)
    except OSError as error:
        if not folder.exists():
            raise SetupError(f"cannot make {folder}: {error.strerror}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return folder
