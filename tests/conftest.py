"""Every test gets a home of its own. The cache is shared, so that environments are built once."""

import json
import os
import subprocess
import sys
import uuid
from dataclasses import dataclass

import pytest
from hypothesis import settings

from pipeline.store import connect, embedded

# Fixed examples and no deadline, so that a failure is the change's doing. `--hypothesis-profile explore` draws anew.
settings.register_profile("explore", settings.get_profile("ci"), derandomize=False)
settings.load_profile("ci")

# A long launch in each test's night would take up to 20 s. This is no fixture, so that it reaches those of any scope.
os.environ["NIGHTBENCH_LONG_LAUNCH"] = "0"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTBENCH_HOME", str(tmp_path / "home"))
    for name in ("NIGHTBENCH_SUITE", "NIGHTBENCH_DATABASE_URL"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One real Postgres for the whole run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NIGHTBENCH_HOME", str(tmp_path_factory.mktemp("server")))
        url = embedded.url()
    with connect(url, migrate=False) as admin:
        admin.execute("ALTER SYSTEM SET fsync = off")
        admin.execute("SELECT pg_reload_conf()")
    return url


@pytest.fixture
def new_database(server):
    """Makes an empty database and returns its URL."""

    def make():
        name = f"test_{uuid.uuid4().hex}"
        with connect(server, migrate=False) as admin:
            admin.execute(f"CREATE DATABASE {name}")
        return f"{server.rpartition('/')[0]}/{name}"

    return make


@pytest.fixture
def db(new_database, home, monkeypatch):
    """An empty store, which the commands that the test runs use too."""
    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", new_database())
    with connect() as connection:
        yield connection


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


@pytest.fixture
def nights(db, tmp_path, monkeypatch):
    from tests.nights import Nights

    monkeypatch.setattr("pipeline.validate.Gate.write_docs", lambda *_: None)  # most of a made-up night's time
    return Nights(tmp_path)
