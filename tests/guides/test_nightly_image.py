"""docs/nightly-image.md, on a real Slurm whose jobs pull from a real registry with Podman."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.containers import podman
from tests.containers.conftest import podman_settings, real_podman, use
from tests.executors.cluster import require, running_cluster
from tests.guides.following import Guide, Shell
from tests.waiting import wait_until

__all__ = ["podman_settings", "real_podman"]

pytestmark = pytest.mark.long

PORT = 5000  # in the cluster's own network, so it is free
ADDRESS = f"127.0.0.1:{PORT}"
BENCH = "import kernels\n\ndef train():\n    return kernels.run\n"


@pytest.fixture
def cluster(real_podman, monkeypatch):
    with running_cluster() as cluster:
        use(cluster.variables, monkeypatch)
        yield cluster


@pytest.fixture
def publish(cluster, tmp_path, monkeypatch):
    """Run a registry that the cluster's jobs can reach, and return a function that moves the nightly tag in it."""
    require("docker-registry")
    controller = (cluster.folder / "slurmctld.pid").read_text().strip()
    in_its_network = ["nsenter", "--target", controller, "--net"]
    storage = {"filesystem": {"rootdirectory": f"{tmp_path}/registry"}}
    settings = tmp_path / "registry.yml"
    settings.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": ADDRESS}}))
    (tmp_path / "registries.conf").write_text(f'[[registry]]\nlocation = "{ADDRESS}"\ninsecure = true\n')
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", f"{tmp_path}/registries.conf")

    def publish(version, seconds):
        podman.build_with_kernels("localhost/to-push", version, seconds)
        push = ["podman", "push", "--quiet", "localhost/to-push", f"{ADDRESS}/framework:nightly"]
        subprocess.run([*in_its_network, *push], check=True)
        podman.podman("rmi", "localhost/to-push")

    serve = [*in_its_network, "docker-registry", "serve", settings]
    with subprocess.Popen(serve, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as registry:
        try:
            sockets = Path(f"/proc/{controller}/net/tcp")  # those of the cluster's network
            wait_until(lambda: f":{PORT:04X} " in sockets.read_text())
            yield publish
        finally:
            registry.kill()


def test_a_slower_build_of_the_image_is_caught(publish, db, tmp_path):
    project = Shell(tmp_path / "project")
    project.write("bench.py", BENCH)
    (tmp_path / "data").mkdir()
    stand_ins = {
        "/shared/perf": tmp_path / "shared",
        "registry.example": ADDRESS,
        "/data:ro": f"{tmp_path}/data:ro",
        'partition = "gpu", account = "perf", cpus_per_gpu = 8': 'partition = "main", account = "perf"',
        "gpus = 4": "gpus = 0",  # These nodes have no card.
    }
    guide = Guide("nightly-image.md", project, stand_ins)

    guide.run("export NIGHTBENCH_HOME")
    project.write("nightbench.toml", guide.block("toml") + 'min_change = "10%"  # tests share their machine\n')
    publish("1.0", seconds=0.02)
    guide.run("nightbench doctor")
    assert "1 learning" in guide.run("nightbench run").out

    publish("1.1", seconds=0.03)
    guide.run("nightbench run", status=1)
    assert "kernels went from 1.0 to 1.1" in guide.run("nightbench incidents").out
    assert len(set(db.column("SELECT document ->> 'image' FROM software"))) == 2
    guide.assert_followed_to_the_end()
