import json
import subprocess
from pathlib import Path

import pytest

from pipeline.gpus.discovery import gpu_count
from pipeline.launchers.servers import Servers
from tests.workloads.launcher import Launcher


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    with Servers() as servers:
        yield Launcher(tmp_path_factory.mktemp("workloads"), servers)


@pytest.fixture(scope="session")
def references(launcher):
    argv = [launcher.plan("torch.moe").built.python, Path(__file__).with_name("torch_references.py")]
    return json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture
def two_gpus():
    if gpu_count() < 2:
        pytest.skip("needs two GPUs")
