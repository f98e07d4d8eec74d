import pytest

from pipeline.store import connect
from tests.web import team


@pytest.fixture(scope="session")
def demo_url(server, tmp_path_factory):
    with connect(server, migrate=False) as admin:
        admin.execute("CREATE DATABASE demo")
    url = f"{server.rpartition('/')[0]}/demo"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NIGHTBENCH_HOME", str(tmp_path_factory.mktemp("demo")))
        patch.setenv("NIGHTBENCH_DATABASE_URL", url)
        team.fill()
    return url


@pytest.fixture
def months(demo_url, home, monkeypatch):
    """The store of `team`. Tests only read it."""
    monkeypatch.setenv("NIGHTBENCH_DATABASE_URL", demo_url)
    with connect() as db:
        yield db
