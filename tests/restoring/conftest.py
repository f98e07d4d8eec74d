"""A user's project, whose step costs the sum of five numbers: each stands in another kind of place."""

import subprocess
import sys

import pytest
import uv

from pipeline.errors import FINE
from tests.planting import publish
from tests.snapshots.conftest import Project

# A build backend of the project's own, so that real installs need no network.
BACKEND = """
import pathlib, zipfile
def wheel(folder, files):
    files["pace-1.0.dist-info/METADATA"] = "Metadata-Version: 2.1\\nName: pace\\nVersion: 1.0\\n"
    files["pace-1.0.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files["pace-1.0.dist-info/RECORD"] = "".join(f"{name},,\\n" for name in [*files, "pace-1.0.dist-info/RECORD"])
    with zipfile.ZipFile(f"{folder}/pace-1.0-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return "pace-1.0-py3-none-any.whl"
def build_wheel(folder, *_, **__):
    files = {f"pace/{file.name}": file.read_text() for file in pathlib.Path("src/pace").glob("*.*")}
    return wheel(folder, files | {"pace/built.py": ""})
def build_editable(folder, *_, **__):
    return wheel(folder, {"pace.pth": str(pathlib.Path("src").resolve())})
"""
PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
[project]
name = "pace"
version = "1.0"
"""
PACE = """
import pathlib, part
MS = 1
def cost(extra):
    setting = pathlib.Path(__file__).with_name("settings.yaml").read_text().split()[1]
    return MS + int(setting) + part.MS + int(pathlib.Path("../vendor/ms").read_text()) + int(extra)
"""
SCRIPTS = {
    "perf/bench.py": """
import os, time, pace
def make():
    seconds = pace.cost(os.environ["EXTRA"]) / 1000
    return lambda: time.sleep(seconds)
""",
    # It does its work in a child, and gives that no variables at all.
    "perf/run.py": """
import subprocess, sys
subprocess.run([sys.executable, "-Bc", f"import pace; print('step:', pace.cost({sys.argv[1]}), 'ms')"], env={})
""",
    "perf/serve.py": """
import socket, sys, pace
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with server.accept()[0] as client:
        client.sendall(b"step: %d ms" % pace.cost(sys.argv[2]))
""",
    "perf/ask.py": "import socket, sys\nprint(socket.create_connection(('127.0.0.1', sys.argv[1])).recv(99).decode())",
}
READING = """pattern = 'step: (?P<step_time>\\d+) ms'\nunits = { step_time = "ms" }\n"""
KINDS = {
    "function": 'workload = "bench.py:make"\nenv = { EXTRA = "1" }',
    "command": READING + 'command = ["python", "run.py", "1"]',
    "service": READING
    + 'command = ["python", "ask.py", "{port}"]\nservice.command = ["python", "serve.py", "{port}", "1"]',
}
MANAGED = 'indexes = ["../../index"]\nrequirements = ["-r ../requirements.txt"'
ENVIRONMENTS = {
    "none": MANAGED + "]",
    "editable": 'python = "../.venv/bin/python"',
    "listed": MANAGED + ', "-e .."]',  # editable too, in an environment that nightbench builds
    "copy": 'python = "../.venv/bin/python"',
    "source": MANAGED + ']\nsource = { repository = "..", branch = "main" }',
}


class PlantedProject(Project):
    def build(self, kind, installation):
        self.package = "perf/pace" if installation == "none" else "src/pace"
        self.suite = self.root / "perf/nightbench.toml"
        index, vendor = self.root.parent / "index", Project(self.root.parent / "vendor")
        publish(index, "part", "1.0", "MS = 1")
        publish(index, "part", "2.0", "MS = 30")
        for repository in (self, vendor):
            repository.root.mkdir()
            repository.git("init", "--initial-branch=main")
        vendor.commit({"ms": "1"})
        self.git("submodule", "add", vendor.root, "vendor")
        self.git("remote", "add", "origin", "git@github.com:team/pace.git")
        case = f'[cases.mine]\ngpus = 0\nmin_change = "50%"\nenvironment = "mine"\n{KINDS[kind]}\n'
        files = {
            ".gitignore": ".venv\ndata\n",
            "backend.py": BACKEND,
            "pyproject.toml": PYPROJECT,
            "requirements.txt": "part==1.0\n",
            f"{self.package}/__init__.py": PACE,
            f"{self.package}/settings.yaml": "ms: 1\n",
            "perf/nightbench.toml": f"{case}[environments.mine]\n{ENVIRONMENTS[installation]}\n",
        }
        self.commit(files | SCRIPTS, "Start")
        if installation in ("editable", "copy"):
            self._uv("venv", "--python", sys.executable, ".venv")
            project = ["-e", "."] if installation == "editable" else ["."]
            self._uv("pip", "install", "--python", ".venv", "--find-links", index, "part==1.0", *project)
        return self

    def _uv(self, *arguments):
        subprocess.run([uv.find_uv_bin(), "--quiet", *arguments], cwd=self.root, check=True)

    def edit(self, path, old, new):
        text = (self.root / path).read_text()
        assert old in text
        self.write({path: text.replace(old, new)})

    def slow_down(self, change):
        """Make a step about seven times as long."""
        if change in ("python", "uncommitted"):
            self.edit(f"{self.package}/__init__.py", "MS = 1", "MS = 30")
        elif change == "yaml":
            self.edit(f"{self.package}/settings.yaml", "1", "30")
        elif change == "requirements":
            self.edit("requirements.txt", "1.0", "2.0")
        elif change == "suite":
            self.edit("perf/nightbench.toml", '"1"', '"30"')
        elif change == "submodule":
            vendor = Project(self.root / "vendor")
            vendor.commit({"ms": "30"})
            vendor.git("push", "origin", "HEAD:refs/heads/slow")
        return None if change == "uncommitted" else self.commit({}, "Slow down")

    def state(self):
        """Every name and byte but those of its virtual environment, where Python keeps bytecode."""
        return {path: content for path, (_, content) in super().state().items() if ".venv" not in path.parts}


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Makes the project, for a kind of case and of installation."""
    for name, value in {"UV_CACHE_DIR": tmp_path / "uv", "NIGHTBENCH_CACHE": tmp_path / "cache"}.items():
        monkeypatch.setenv(name, str(value))
    (tmp_path / "uv.toml").write_text("no-index = true")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    # The project's submodule is a folder, which git clones only when told that it may.
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # for the installs; launches must do without it
    monkeypatch.setattr("pipeline.measure.bench.Bench.shortest", 0.03)

    def make(kind, installation):
        project = PlantedProject(tmp_path / "project").build(kind, installation)
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
        monkeypatch.chdir(project.root)
        return project

    return make


@pytest.fixture
def command(capsys):
    """Runs a command of the CLI in this process, which then imports the libraries only once."""
    from pipeline.cli import build_app
    from tests.conftest import Reply

    def run(*words):
        capsys.readouterr()
        status = build_app()([str(word) for word in words], standalone_mode=False)
        return Reply(status or FINE, *capsys.readouterr())

    return run
