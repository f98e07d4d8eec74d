import pytest

from tests.executors.cluster import running_cluster


@pytest.fixture(scope="session")
def shared_cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    """The one cluster, with its commands on the PATH. A test must leave no job in it."""
    for name, value in shared_cluster.variables.items():
        monkeypatch.setenv(name, value)
    yield shared_cluster
    try:
        shared_cluster.wait_until_idle(seconds=20)
    finally:
        shared_cluster.call("scancel", "--me")
