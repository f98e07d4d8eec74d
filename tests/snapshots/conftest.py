import os
import subprocess

import pytest


class Project:
    """A user's repository."""

    def __init__(self, root):
        self.root = root

    def git(self, *arguments):
        variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        settings = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always"]
        command = ["git", *settings, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.root, env=variables, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for path, content in files.items():
            file = self.root / path
            file.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                file.unlink()
            else:
                file.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self, files, subject="Change"):
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def clone(self, name, *options):
        self.git("clone", *options, self.root.as_uri(), self.root.parent / name)
        return Project(self.root.parent / name)

    def state(self):
        """Every name, byte and time in it, those of .git included."""
        paths = [self.root, *self.root.rglob("*")]
        return {path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


@pytest.fixture(autouse=True)
def own_cache_and_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path / "user"))


@pytest.fixture
def new_project(tmp_path):
    def make(name, files=None, *, repository=True):
        project = Project(tmp_path / name)
        project.root.mkdir(parents=True)
        project.write(files or {})
        if repository:
            project.git("init", "--initial-branch=main")
            if files:
                project.commit({}, "Start")
        return project

    return make


@pytest.fixture
def project(new_project):
    return new_project("project", {"model.py": "size = 1\n", "perf/nightbench.toml": "", ".gitignore": "data/\n*.so\n"})


@pytest.fixture
def files_of():
    """Restores a snapshot without links, and gives the bytes of its files by path."""
    from pipeline.snapshots import restore

    def read(snapshot):
        with restore(snapshot, None) as checkout:
            files = [file for file in checkout.root.rglob("*") if file.is_file()]
            return {str(file.relative_to(checkout.root)): file.read_bytes() for file in files}

    return read


@pytest.fixture
def small_is_large(monkeypatch):
    """Makes 1,000 bytes the size above which a file is linked."""
    for module in ("worktree", "recording", "commits"):
        monkeypatch.setattr(f"pipeline.snapshots.{module}.LARGE_FILE", 1000)
