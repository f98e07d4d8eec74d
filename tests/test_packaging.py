"""The wheel, the image's files, the compose file's GPU worker, and the list of tested versions."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from docker.utils.build import exclude_paths
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DECLARED = [
    Requirement(text)
    for text in (
        *PYPROJECT["project"]["dependencies"],
        *PYPROJECT["dependency-groups"]["dev"],
        *PYPROJECT["build-system"]["requires"],
    )
]


def lines_of(name):
    """Return a file's lines, less blank ones and comments."""
    lines = (ROOT / name).read_text().splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def sent_to_docker(folder):
    """Return the files of a folder that our .dockerignore lets through, by the rules of Docker's own client."""
    return {name for name in exclude_paths(str(folder), lines_of(".dockerignore")) if (folder / name).is_file()}


def files_under(name):
    """Return the source files at or under a path of the checkout, by their paths from its root."""
    found = [path.relative_to(ROOT) for path in (ROOT / name, *(ROOT / name).rglob("*")) if path.is_file()]
    return {str(path) for path in found if not any(part.startswith((".", "__pycache__")) for part in path.parts)}


def test_the_wheel_builds_whole_from_the_files_that_docker_is_sent(tmp_path):
    context = tmp_path / "context"
    for name in sent_to_docker(ROOT):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(ROOT / name, context / name)

    subprocess.run([sys.executable, "-m", "hatchling", "build", "--target", "wheel"], cwd=context, check=True)

    shipped = set().union(*map(files_under, ["dags", "sql", "examples/workload", "pyproject.toml"]))
    [wheel] = (context / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == files_under("pipeline") | {f"pipeline/shipped/{name}" for name in shipped}
    assert (context / "constraints.txt").exists()


def test_docker_is_sent_no_secrets_and_no_results(tmp_path):
    private = [".env", ".git/config", "results/1.json", "examples/workload/.env", "examples/workload/.venv/pyvenv.cfg"]
    for name in [*private, "examples/workload/bench.py"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert sent_to_docker(tmp_path) == {"examples/workload/bench.py"}


def test_the_gpu_worker_shares_the_hosts_process_ids_and_leases():
    services = yaml.safe_load((ROOT / "docker-compose.yaml").read_text())["services"]
    leases = "${NIGHTBENCH_LEASES:-/tmp/nightbench-leases}:/tmp/nightbench-leases"
    assert services["gpu"]["pid"] == "host"
    assert leases in services["gpu"]["volumes"]
    assert leases in services["leases"]["volumes"]
    assert "leases" in services["gpu"]["depends_on"]


def pinned_versions(python):
    """Return the version of each package that constraints.txt gives for a Python version on Linux."""
    machine = {"python_version": python, "python_full_version": f"{python}.0", "sys_platform": "linux"}
    versions = {}
    for pin in map(Requirement, lines_of("constraints.txt")):
        [specifier] = pin.specifier
        assert specifier.operator == "==", pin
        if pin.marker is None or pin.marker.evaluate(machine):
            versions[canonicalize_name(pin.name)] = Version(specifier.version)
    return versions


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_every_declared_requirement_is_pinned_within_its_range(python):
    versions = pinned_versions(python)
    for requirement in DECLARED:
        version = versions.get(canonicalize_name(requirement.name))
        assert version is not None and version in requirement.specifier, f"{requirement}: run `make constraints`"


def test_the_list_names_no_address():
    assert "://" not in (ROOT / "constraints.txt").read_text()


def test_the_tests_run_on_the_pinned_versions():
    pinned = pinned_versions(f"{sys.version_info.major}.{sys.version_info.minor}")
    installed = {canonicalize_name(package.name): Version(package.version) for package in metadata.distributions()}
    differing = {name: version for name, version in installed.items() if pinned.get(name, version) != version}
    assert not differing, "run `make install`"


def test_the_range_of_airflow_ends_at_the_tested_minor_version():
    tested = pinned_versions("3.11")["apache-airflow"]
    [airflow] = [requirement for requirement in DECLARED if requirement.name == "apache-airflow"]
    assert f"{tested.major}.{tested.minor + 1}.0" not in airflow.specifier
