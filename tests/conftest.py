"""Every test gets a home of its own. The cache is shared, so that environments are built once."""

import json
import subprocess
import sys
from dataclasses import dataclass

import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_HOME", str(tmp_path / "home"))
    for name in ("NIGHTBENCH_SUITE", "NIGHTBENCH_DATABASE_URL"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@dataclass
class Reply:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def nightbench(tmp_path):
    """Run the real command in the test's folder."""

    def run(*args):
        argv = [sys.executable, "-m", "pipeline", *map(str, args)]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        return Reply(done.returncode, done.stdout, done.stderr)

    return run
