"""The wheel and a git URL each give a nightbench that runs a night far from this checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.guides.following import GIT_SETTINGS

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]  # The first run may download every dependency.

ROOT = Path(__file__).parents[1]
CONSTRAINTS = ROOT / "constraints.txt"


def call(*argv, cwd):
    # Without bytecode, each command would compile Great Expectations anew.
    dropped = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if name not in dropped} | GIT_SETTINGS
    done = subprocess.run(argv, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """An environment with pip and the declared dependencies, and none of those that only the tests need."""
    folder = tmp_path_factory.mktemp("installed")
    call(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
    install = [find_uv_bin(), "pip", "install", "--python", folder / "bin/python", "--constraints", CONSTRAINTS]
    call(*install, "--requirements", ROOT / "pyproject.toml", "pip", cwd=folder)
    return folder


def wheel(folder):
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=ROOT)
    [built] = folder.glob("*.whl")
    return built


def git_url(folder):
    """Commit the files as they lie now to a repository of their own, which leaves this checkout's alone."""
    call("git", "init", "--quiet", "--bare", folder, cwd=ROOT)
    git = ["git", "--git-dir", folder, "--work-tree", ROOT]
    call(*git, "add", "--all", cwd=ROOT)
    call(*git, "commit", "--quiet", "--message", "All files", cwd=ROOT)
    return f"git+file://{folder}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_and_runs_a_night(source, environment, tmp_path):
    pip, nightbench = [environment / "bin/python", "-m", "pip"], environment / "bin/nightbench"
    call(*pip, "uninstall", "--yes", "nightbench", cwd=tmp_path)
    call(*pip, "install", "--constraint", CONSTRAINTS, source(tmp_path / "source"), cwd=tmp_path)
    project = tmp_path / "project"
    project.mkdir()
    package = call(environment / "bin/python", "-c", "import pipeline; print(pipeline.__file__)", cwd=project)
    assert Path(package.strip()).is_relative_to(environment)

    call(nightbench, "init", cwd=project)
    night = call(nightbench, "run", "--case", "*=32*", cwd=project)
    assert "1 learning" in night
    assert "attention" in Path(night.rpartition("Report: ")[2].strip()).read_text()
    (project / "nightbench.toml").unlink()
    assert "not measured before" in call(nightbench, "run", "--dry-run", cwd=project)  # the built-in suite
