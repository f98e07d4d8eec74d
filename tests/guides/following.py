"""Follows a guide as its reader would: block by block, with the commands and files of the guide's own text."""

import os
import re
import shlex
import subprocess
import sys
from collections import deque
from pathlib import Path

from tests.conftest import Reply

DOCS = Path(__file__).parents[2] / "docs"
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)

# Git needs an author, and must not heed the settings of whoever runs the tests.
GIT_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **dict.fromkeys(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"], "test"),
    **dict.fromkeys(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"], "test@example.org"),
}


class Shell:
    """A user's shell in one folder, with `nightbench` on its PATH."""

    def __init__(self, folder):
        self.folder = folder
        self.exported = {}
        folder.mkdir(exist_ok=True)

    def run(self, line, status=0):
        if line.startswith("export "):
            self.exported |= dict(word.split("=", 1) for word in shlex.split(line, comments=True)[1:])
        path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        variables = os.environ | GIT_SETTINGS | path | self.exported
        done = subprocess.run(["bash", "-ec", line], cwd=self.folder, env=variables, capture_output=True, text=True)
        print(f"$ {line}\n{done.stderr}{done.stdout}")  # `pytest -s` shows what the reader would see
        assert done.returncode == status, line
        return Reply(done.returncode, done.stdout, done.stderr)

    def read(self, name):
        return (self.folder / name).read_text()

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def commit(self, subject):
        self.run(f"git add --all && git commit --quiet --allow-empty --message {shlex.quote(subject)}")


class Guide:
    """The code blocks of a guide, which a test must take in order and to the end.

    `stand_ins` replaces what only a reader can fill in, such as the name of their registry.
    """

    def __init__(self, name, shell, stand_ins=None):
        self.shell = shell
        text = (DOCS / name).read_text("utf-8")
        for in_guide, here in (stand_ins or {}).items():
            assert in_guide in text, f"{name} no longer says {in_guide}"
            text = text.replace(in_guide, str(here))
        self.left = deque()
        for language, code in CODE_BLOCK.findall(text):
            parts = code.splitlines() if language == "sh" else [code]
            self.left.extend((language, part) for part in parts)

    def block(self, language):
        """Return the next block, which must be in this language."""
        found, code = self.left.popleft()
        assert found == language, code
        return code

    def run(self, beginning, status=0):
        """Run the next command. Its `beginning` only makes sure that the test and the guide are at the same place."""
        line = self.block("sh")
        assert line.startswith(beginning), line
        return self.shell.run(line, status)

    def edit(self, name):
        """Apply the next block, a diff, to a file."""
        lines = self.block("diff").splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if not line.startswith("+"))
        after = "".join(line[1:] for line in lines if not line.startswith("-"))
        assert before in self.shell.read(name)
        self.shell.write(name, self.shell.read(name).replace(before, after))

    def assert_followed_to_the_end(self):
        assert not self.left
