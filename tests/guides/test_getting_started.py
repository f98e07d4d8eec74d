"""docs/getting-started.md, in a small project that has PyTorch in its own environment."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from pipeline.environments import builder
from pipeline.scheduler.api import Api
from pipeline.scheduler.placement import NIGHTLY
from pipeline.suite import load_suite
from tests.guides.following import Guide, Shell
from tests.scheduler.stack import free_port
from tests.waiting import wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]  # It may be the first to install torch.

MY_PROJECT = """
import time, torch

torch.set_num_threads(1)

class Model(torch.nn.Linear):
    def forward(self, batch):
        time.sleep(0.005)  # which is steady, even on a busy machine
        return super().forward(batch).square().mean()

def build_model():
    torch.manual_seed(0)
    return Model(64, 64)

def make_batch(batch_size):
    return torch.ones(batch_size, 64)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A clone with a model, an environment and a remote."""
    shell = Shell(tmp_path / "project")
    with_torch = builder.prepare(load_suite().environments["torch"], gpu=False, root=tmp_path)
    (shell.folder / ".venv").symlink_to(Path(with_torch.python).parents[1])
    shell.write(".gitignore", ".venv\n__pycache__/\n")
    shell.write("myproject.py", MY_PROJECT)
    shell.run("git init --quiet --bare ../remote.git && git init --quiet --initial-branch main")
    shell.commit("Add the model")
    shell.run("git remote add origin ../remote.git && git push --quiet --set-upstream origin main")
    monkeypatch.setenv("NIGHTBENCH_PORT", str(free_port()))
    yield shell
    shell.run("nightbench down")


@pytest.fixture
def chat():
    """The address of a server that stands in for Slack."""
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"json://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_repository_is_put_under_nightbench(project, chat):
    stand_ins = {"slack://${SLACK_TOKEN}/#perf": f"{chat}/${{SLACK_TOKEN}}"}
    guide = Guide("getting-started.md", project, stand_ins)

    guide.run("nightbench init")
    project.write("bench.py", guide.block("python"))
    project.write("nightbench.toml", guide.block("toml"))
    assert guide.run("git status").out.split() == ["??", "bench.py", "??", "nightbench.toml"]
    guide.run("git add")
    guide.run("git commit")

    guide.run("nightbench doctor")
    first_night = guide.run("nightbench run").out
    assert "1 learning" in first_night
    assert Path(first_night.rpartition("Report: ")[2].strip()).is_file()

    guide.edit("bench.py")
    trial = guide.run("nightbench run --trial", status=1).out
    assert ("1 regressed" in trial, "bench.py" in trial) == (True, True)
    assert project.run("nightbench incidents --json").json == {"incidents": []}
    guide.run("git restore")

    project.write("nightbench.toml", guide.block("toml") + project.read("nightbench.toml"))
    guide.run("git commit")
    guide.run("git push")
    guide.run("export SLACK_TOKEN")
    assert "Run the suite every night" in guide.run("nightbench doctor").out

    printed = dict(line.rsplit(maxsplit=1) for line in guide.run("nightbench up").out.splitlines())
    password = json.loads(Path(printed["Password file"]).read_text())[printed["User"]]
    airflow = Api(printed["Airflow"], password)
    wait_until(lambda: NIGHTLY in [dag["dag_id"] for dag in airflow.get("dags")["dags"]], seconds=120, every=0.5)
    nightly = airflow.get(f"dags/{NIGHTLY}/details")
    assert (nightly["is_paused"], nightly["timetable_summary"]) == (False, "0 2 * * *")
    assert guide.run("nightbench down").out == "Stopped.\n"
    guide.assert_followed_to_the_end()
