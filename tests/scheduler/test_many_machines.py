"""docker-compose.yaml's services as plain processes on loopback, with a second GPU worker."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from pipeline.stages.artifacts import OURS
from pipeline.store import connect, embedded
from pipeline.store.binaries import postgres_bin
from tests.scheduler.stack import Airflow, alive, clean_environment, family, free_port, wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

ROOT = Path(__file__).parents[2]
PASSWORDS = {
    f"{name}_PASSWORD": secrets.token_hex(12) for name in ("POSTGRES", "PIPELINE", "READER", "REDIS", "GRAFANA")
}
IMPATIENT = {
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": 80,
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": 2,
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": 30,
    "AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY": 1,
}

SUITE = """
schedule = "0 0 29 2 *"
artifacts = "../artifacts"

[executors]
left = { queue = "left", gpus = 0 }
right = { queue = "right", gpus = 0 }
absent = { queue = "nobody", gpus = 0 }
unpooled = { queue = "unpooled", gpus = 0, window = "60s" }

[environments]
gone = { python = "/no/such/python" }

[cases]
both = { workload = "bench.py:work", params = { name = "both" }, executor = ["left", "right"], interval = "20%" }
lone = { workload = "bench.py:work", params = { name = "lone" }, executor = "left", interval = "20%" }
victim = { workload = "bench.py:work", params = { name = "victim" }, executor = "right", interval = "20%" }
orphan = { workload = "bench.py:work", matrix = { name = [1, 2, 3] }, executor = "absent" }
stranded = { workload = "bench.py:work", executor = "unpooled" }
unbuilt = { workload = "bench.py:work", environment = "gone", executor = "left" }
"""

BENCH = """
import os, subprocess, time
from pathlib import Path

def work(name):
    print("working on", name)
    seen = Path(__file__).with_name(f"{name} on {os.environ['WORKER']}")
    if name == "victim" and not seen.exists():
        subprocess.Popen(["sleep", "999"], start_new_session=True)
        seen.touch()
        return lambda: time.sleep(999)
    seen.touch()
    return lambda: time.sleep(0.01)
"""


def configured(**variables):
    argv = ["docker-compose", "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(argv, cwd=ROOT, env={"PATH": os.environ["PATH"]} | variables, capture_output=True, text=True)


class Compose:
    """Starts a service's own command with its own variables, but with our ports and folders for its."""

    def __init__(self, folder, postgres):
        self.folder, self.processes = folder, []
        self.ports = {"postgres": urlsplit(postgres).port, "redis": free_port(), "airflow": free_port()}

    def service(self, name, executor="local"):
        text = configured(**PASSWORDS, EXECUTOR=executor).stdout.replace("$$", "$")
        for host, port in {"postgres": 5432, "redis": 6379, "airflow": 8080}.items():
            text = text.replace(f"{host}:{port}", f"127.0.0.1:{self.ports[host]}")
        service = json.loads(text.replace('"/suite', f'"{self.folder}/suite'))["services"][name]
        here = {"NIGHTBENCH_HOST": "127.0.0.1", "NIGHTBENCH_PORT": self.ports["airflow"]}
        here["NIGHTBENCH_HOME"] = self.folder / f"{name}-{executor}"
        here["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        return service | {"environment": clean_environment(**service["environment"] | IMPATIENT | here)}

    def start(self, service, *more):
        with (self.folder / "services.log").open("a") as log:
            options = {"env": service["environment"], "cwd": self.folder, "stdout": log, "stderr": log}
            self.processes.append(subprocess.Popen([*service["command"], *map(str, more)], **options))
        return self.processes[-1]

    def wait_until_healthy(self, service):
        how, *argv = service["healthcheck"]["test"]
        options = {"env": service["environment"], "shell": how == "CMD-SHELL", "capture_output": True}
        wait_for(lambda: subprocess.run(argv, **options).returncode == 0, every=2)


@pytest.fixture
def compose(tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "suite/nightbench.toml").write_text(SUITE)
    (tmp_path / "suite/bench.py").write_text(BENCH)
    script = json.loads(configured(**PASSWORDS).stdout)["configs"]["databases"]["content"]
    psql = [postgres_bin() / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", embedded.url()]
    subprocess.run(psql, input=script, env=PASSWORDS, text=True, check=True)
    made = Compose(tmp_path, embedded.url())
    yield made
    for process in made.processes:
        process.terminate()
    for process in made.processes:
        process.wait(120)


def test_the_compose_file_is_closed_by_default():
    for name in PASSWORDS:
        refused = configured(**{other: value for other, value in PASSWORDS.items() if other != name})
        assert refused.returncode
        assert name in refused.stderr
    services = json.loads(configured(**PASSWORDS).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert all(service["healthcheck"] and service["volumes"] for service in services.values())
    assert services["gpu"]["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert PASSWORDS["PIPELINE_PASSWORD"] not in json.dumps(services["gpu"])
    assert not services["gpu"]["networks"].keys() & services["postgres"]["networks"].keys()


def test_workers_get_their_own_cases_and_a_killed_or_absent_one_loses_nothing(compose, tmp_path):
    compose.start(compose.service("redis"), "--bind", "127.0.0.1", "--port", compose.ports["redis"])
    servers, control = compose.service("airflow"), compose.service("control")
    left, right = compose.service("gpu", "left"), compose.service("gpu", "right")
    store = control["environment"].pop("NIGHTBENCH_DATABASE_URL")  # it is to come from a Connection
    *_, doomed = [compose.start(service) for service in (servers, control, left, right)]
    for service in (servers, control, left, right):
        compose.wait_until_healthy(service)

    password = json.loads((tmp_path / "airflow-local/airflow/password.json").read_text())["admin"]
    airflow, parts = Airflow(servers["environment"]["NIGHTBENCH_API_URL"], password, store, tmp_path), urlsplit(store)
    login = {"host": parts.hostname, "port": parts.port, "login": parts.username, "password": parts.password}
    airflow.api.send(
        "POST", "connections", connection_id="nightbench", conn_type="postgres", schema="nightbench", **login
    )
    wait_for(lambda: "nightbench_unpooled" in airflow.api.pools())
    airflow.api.send("DELETE", "pools/nightbench_unpooled")
    run = airflow.trigger()

    # As in a crash, the worker and Airflow's processes get no chance to clean up.
    wait_for((tmp_path / "suite/victim on right").exists)
    descendants = family(doomed.pid)
    commands = {process: " ".join(process.cmdline()) for process in alive(descendants)}
    assert "sleep 999" in commands.values()
    for process, command in commands.items():
        if process.pid == doomed.pid or command.startswith(("[celeryd", "airflow")):
            psutil.Process(process.pid).kill()
    compose.start(right)
    wait_for(lambda: not alive(descendants), 60)

    assert run.end() == "failed"
    ran = {file.name for file in (tmp_path / "suite").glob("* on *")}
    assert ran == {"both on left", "both on right", "lone on left", "victim on right"}
    stored = airflow.rows("SELECT case_name || ' on ' || executor, state FROM result")
    assert sorted(stored) == sorted([("unbuilt on left", "failed"), *((name, "ok") for name in ran)])
    tries = {name: task["try_number"] for name, task in run.tasks().items()}
    assert (tries["measure.lone-left"], tries["measure.victim-right"], tries["measure.unbuilt-left"]) == (1, 2, 3)
    faults = "SELECT count(*), executor, state, reason FROM outcome WHERE fault GROUP BY 2, 3, 4 ORDER BY 2"
    absent, unbuilt, unpooled = airflow.rows(faults)
    assert "/no/such/python" in unbuilt[3]
    assert unpooled[2:] == ("missing", "out of time; is the pool nightbench_unpooled missing or full?")
    assert absent == (3, "absent", "missing", "no worker took a task from the queue 'nobody' in 40 s")
    assert {"timekeeper", "verdict.stranded-unpooled", "verdict.unbuilt-left"} <= run.having("failed")
    assert {"verdict.both-left", "verdict.both-right", "verdict.victim-right", "notify"} <= run.having("success")

    for (log,) in airflow.rows("SELECT document #>> '{artifacts,log}' FROM result WHERE state = 'ok'"):
        assert Path(log).resolve().is_relative_to(tmp_path / "artifacts" / OURS)
        assert "working on" in Path(log).read_text()
    assert parts.password not in (tmp_path / "gpu-left/airflow/worker-left/airflow.cfg").read_text()
    assert parts.password not in (tmp_path / "services.log").read_text()
    with connect(
        f"postgresql://nightbench_reader:{PASSWORDS['READER_PASSWORD']}@{store.partition('@')[2]}", False
    ) as db:
        assert len(db.rows("SELECT * FROM last_night")) == 9
