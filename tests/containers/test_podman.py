"""Launches, nights and kills on real Podman, in an image that has only a Python."""

import contextlib
import json
import os
import random
import subprocess
import sys
import time
from datetime import timedelta

import psutil
import pytest

from pipeline import doctor
from pipeline.containers import process as containers
from pipeline.containers.base import Container, new_name
from pipeline.containers.runtimes import find_runtime
from pipeline.environments import builder, images
from pipeline.errors import SetupError
from pipeline.executors import dispatch
from pipeline.faults import Fault
from pipeline.gpus import leases
from pipeline.launchers.launch import free_port
from pipeline.launchers.side import PreparedSide, Side
from pipeline.measure import Job, compare, measure, open_bench
from pipeline.results import Software, State, new_id, now
from pipeline.snapshots import same_software
from pipeline.suite import Case, Environment, load_suite
from pipeline.time_limit import TimeLimit
from tests.containers import podman
from tests.containers.conftest import require, use
from tests.executors.cluster import running_cluster
from tests.waiting import wait_until

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("real_podman")]

NIGHTLY = "localhost/team/framework:nightly"
NIGHT = new_id()  # The cache remembers what each night found, also from one run of the tests to the next.


def write_suite(folder, case, image=podman.BASE, environment="", **files):
    text = f'[environments.box]\nimage = "{image}"\nruntime = "podman"\n{environment}\n'
    (folder / "nightbench.toml").write_text(f'{text}[cases.mine]\nenvironment = "box"\n{case}')
    for name, source in files.items():
        (folder / f"{name}.py").write_text(source)
    return load_suite(folder / "nightbench.toml").cases[0]


@pytest.fixture
def project(tmp_path):
    """A folder beside NIGHTBENCH_HOME, with a name that a careless --mount would split."""
    folder = tmp_path / 'a, "b": c'
    folder.mkdir()
    return folder


def test_a_tag_that_moves_is_caught_explained_and_tuned(db, nightbench, tmp_path):
    bench = "import kernels\ndef train(threads):\n    return lambda: kernels.run(threads) or 0.5\n"
    case = 'workload = "bench.py:train"\nparams.threads = 1\nmin_change = "10%"\ntune.threads = [1, 2]'
    write_suite(tmp_path, case, NIGHTLY, bench=bench)
    podman.build_with_kernels(NIGHTLY, "1.0", seconds=0.03)
    for _ in range(2):
        steady = nightbench("run", "--json")
        assert (steady.status, steady.json["incidents"]) == (0, []), steady.err
        assert "in turns" not in steady.err
    [good] = set(db.column("SELECT document ->> 'image' FROM software"))
    assert good.startswith("localhost/team/framework@sha256:")

    podman.build_with_kernels(NIGHTLY, "1.1", seconds=0.045)
    podman.podman("image", "prune", "--force")  # This would take the old image, if it were not kept.
    slow = nightbench("run", "--json")
    assert slow.status == 1, slow.err
    assert "in turns with its baseline" in slow.err
    [incident], [tuning] = slow.json["incidents"], slow.json["tunings"]
    explanation = incident["explanation"]
    assert (explanation["conclusion"], explanation["culprit"]["kind"]) == ("software", "image")
    changes = [(change["kind"], change["before"]) for change in explanation["changes"]]
    assert changes == [("image", good), ("package", "1.0")]
    assert "kernels went from 1.0 to 1.1" in incident["summary"]
    assert (tuning["promoted"], tuning["best"]) == (True, {"threads": 2})


LOOKS_AROUND = """
import json, os, sys

def writable(path):
    return os.access(path, os.W_OK)

def train(report, data):
    seen = {
        "python": sys.executable, "ids": [os.getuid(), os.getgid()], "variables": dict(os.environ),
        "data": open(data).read(), "data is writable": writable(data), "home is writable": writable(os.environ["HOME"]),
        "has a shell": os.path.exists("/bin/sh"), "cores": sorted(os.sched_getaffinity(0)),
    }
    json.dump(seen, open(report, "w"))
    return lambda: [1.5, 2.5]
"""


def test_a_function_sees_the_image_and_only_what_it_is_given(project, tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/set").write_text("the data")
    for name in ("GIVEN_TOKEN", "OTHER_TOKEN"):
        monkeypatch.setenv(name, f"secret-of-{name}")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/of/the/host")
    keys = 'workload = "bench.py:train"\nparams = {report = "seen", data = "/d/set"}\nenv.TOKEN = "${GIVEN_TOKEN}"'
    case = write_suite(project, keys, environment='mounts = ["../data:/d:ro"]', bench=LOOKS_AROUND)

    with open_bench(case) as bench, bench.start({}) as launch:
        launch.steps(3)
        result = launch.finish()
        [container] = podman.podman("ps", "--quiet").split()
        assert "secret-of" not in podman.podman("inspect", container)
        command_lines = [" ".join(each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"])]
        assert not any("secret-of-GIVEN" + "_TOKEN" in line for line in command_lines)

    seen = json.loads((project / "seen").read_text())
    variables = seen.pop("variables")
    assert seen == {
        "python": "/usr/local/bin/python3",
        "ids": [os.getuid(), os.getgid()],
        "data": "the data",
        "data is writable": False,
        "home is writable": True,
        "has a shell": False,
        "cores": sorted(os.sched_getaffinity(0)),
    }
    assert (variables["TOKEN"], variables["FROM_THE_IMAGE"]) == ("secret-of-GIVEN_TOKEN", "yes")
    assert (variables["OMP_NUM_THREADS"], result.software.variables["OMP_NUM_THREADS"]) == ("3", "3")
    assert (variables["NVIDIA_VISIBLE_DEVICES"], variables["CUDA_VISIBLE_DEVICES"]) == ("void", "")
    assert variables.keys().isdisjoint({"OTHER_TOKEN", "LD_LIBRARY_PATH"})
    assert result.launches[0].outputs
    assert result.software.reads.files == ["bench.py"]


def test_a_launch_in_a_container_is_paused_and_holds_the_lease(project):
    case = write_suite(project, 'workload = "bench.py:train"', bench="def train():\n    return lambda: 1")
    with open_bench(case) as bench, bench.start({}) as launch:
        pid = launch._workers[0].process.pid
        worker = psutil.Process(pid)
        assert pid in containers.process_ids()
        launch.pause()
        wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
        launch.pause(False)
        assert len(launch.steps(5)) == 5
        assert any(file.path.endswith("cpu.lease") for file in worker.parent().open_files())
    assert (worker.is_running(), containers.process_ids()) == (False, set())
    assert leases.foreseen(case)


def test_a_command_reaches_its_service_and_its_output_is_read(project):
    client = (
        "import sys, urllib.request as u\nu.build_opener(u.ProxyHandler({})).open(sys.argv[1]).read()\nprint('rate 7')"
    )
    keys = """
        command = ["{python}", "client.py", "http://127.0.0.1:{port}/"]
        pattern = 'rate (?P<rate>\\d+)'
        units.rate = "requests/s"
        service = { command = ["python3", "-m", "http.server", "--bind=127.0.0.1", "{port}"], ready = "/" }
    """
    result = measure(write_suite(project, keys, client=client), run=new_id(), launches=1)
    assert result.state is State.OK, result.reason
    assert result.value("rate") == 7
    assert result.software.image.startswith(f"{podman.BASE}@sha256:")


@pytest.mark.timeout(1800)  # It may be the first to install torch.
def test_a_built_in_is_measured_and_profiled_in_an_image(project):
    """An image with torch would take minutes to build, so this one borrows the packages in the cache."""
    with_torch = builder.prepare(load_suite().environments["torch"], gpu=False, root=project)
    [packages] = with_torch.installation.sites()
    keys = f'workload = "torch.pretrain"\nparams.size = "tiny"\ngpus = 0\nenv.PYTHONPATH = "{packages}"'
    result = measure(write_suite(project, keys), run=new_id(), launches=2, trace=True)
    assert result.state is State.OK, result.reason
    assert result.software.image and result.fingerprint
    assert any("mm" in row.name for row in result.profile.rows)


def test_an_earlier_snapshot_runs_its_own_files_in_the_image(project):
    bench = "import time\ndef train():\n    return lambda: time.sleep({})"
    case = write_suite(project, 'workload = "bench.py:train"', bench=bench.format(0.01))
    earlier = measure(case, run=new_id(), launches=1)
    (project / "bench.py").write_text(bench.format(0.03))
    comparison = compare(Side(case, software=earlier.software), Side(case), budget=60, threshold=0.2)
    assert comparison.verdict == "slower", comparison.reason


@pytest.mark.parametrize(
    ("keys", "environment", "reason"),
    [
        ('command = ["python3", "-c", "exit(\'it broke\')"]', "", "exited with status 1; the log ends: it broke"),
        ('command = ["bash"]', "", "cannot run bash: No such file or directory"),
        ('command = ["python3", "-c", "import time; time.sleep(99)"]\ntimeout = "2s"', "", "timed out"),
        ('command = ["true"]', 'python = "/opt/python"', "cannot run /opt/python in the image"),
        ('command = ["true"]', 'mounts = ["/no/such"]', "this machine has no /no/such"),
        ('command = ["true"]', 'mounts = [".:/usr/local"]', "it would hide the image's /usr/local/bin/python3"),
    ],
)
def test_a_failure_is_named_and_leaves_no_container(project, keys, environment, reason):
    result = measure(write_suite(project, keys, environment=environment), run=new_id(), launches=1)
    assert (result.state, reason in result.reason) == (State.FAILED, True), result.reason


STUBBORN = """
import os, signal, time

def train():
    signal.signal(signal.SIGTERM, signal.SIG_IGN if {ignores_sigterm} else signal.SIG_DFL)
    if os.fork() == 0:
        os.setsid()
        time.sleep(999)
    open("began", "w").close()
    return lambda: time.sleep(999)
"""


@pytest.mark.parametrize("seed", range(5))
def test_a_killed_nightbench_leaves_no_container(project, seed):
    """The first kill meets a running workload. The others fall somewhere in the start of a container."""
    case = write_suite(project, 'workload = "bench.py:train"', bench=STUBBORN.format(ignores_sigterm=seed == 0))
    started = subprocess.Popen([sys.executable, "-m", "pipeline", "measure", "--out=results"], cwd=project)

    def clients():
        lines = [(each, each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"])]
        return [
            each for each, line in lines if any(part.startswith(f"--name=nightbench-{started.pid}-") for part in line)
        ]

    if seed == 0:
        wait_until((project / "began").exists, seconds=60)
    else:
        wait_until(clients, seconds=60, every=0.02)
        time.sleep(random.Random(seed).uniform(0, 0.5))
    started.kill()
    if seed % 2:  # as when a service manager stops nightbench's whole tree
        for client in clients():
            with contextlib.suppress(psutil.Error):
                client.terminate()
    started.wait()
    wait_until(lambda: not clients() and not podman.containers(), seconds=30, every=0.2)
    assert leases.foreseen(case)
    assert not [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(project)]


def test_a_container_that_could_not_remove_itself_goes_with_the_next_night(project):
    runtime = find_runtime("podman")
    ended = subprocess.Popen(["true"])
    ended.wait()
    of_the_dead, of_the_living = f"nightbench-{ended.pid}-0", new_name()
    for name in (of_the_dead, of_the_living):
        argv = runtime.run_command(Container(runtime, podman.BASE, "python3"), name, [])
        podman.podman("create", *argv[2:])
    images.tonight(Environment(image=podman.BASE, runtime="podman"), project, run=new_id())
    assert [line.split()[0] for line in podman.containers()] == [of_the_living]
    podman.podman("rm", of_the_living)


def test_only_a_baselines_image_is_kept_for_long(project, monkeypatch):
    case = write_suite(project, 'command = ["true"]', NIGHTLY)
    nights = []
    for version in ("2.0", "2.1", "2.2"):
        podman.build_with_kernels(NIGHTLY, version)
        nights.append(images.tonight(case.environment, project, run=f"{NIGHT}{version}"))
    baseline, passed, latest = nights
    images.keep_for(case, "baseline", Software(image=baseline.reference))

    next_month = now() + timedelta(days=30)
    monkeypatch.setattr(images, "now", lambda: next_month)
    images.tonight(case.environment, project, run=f"{NIGHT}later")
    stored = podman.podman("images", "--quiet", "--no-trunc").split()
    assert [image.stored_as in stored for image in (baseline, passed, latest)] == [True, False, True]
    with pytest.raises(SetupError, match="does not have the image"):
        images.restored(case.environment, Software(image=passed.reference))


@pytest.fixture
def registry(tmp_path, monkeypatch):
    require("docker-registry")
    address = f"127.0.0.1:{free_port()}"
    settings = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": f"{tmp_path}/registry"}}}
    (tmp_path / "registry.yml").write_text(json.dumps(settings | {"http": {"addr": address}}))
    (tmp_path / "registries.conf").write_text(f'[[registry]]\nlocation = "{address}"\ninsecure = true\n')
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", f"{tmp_path}/registries.conf")
    server = subprocess.Popen(
        ["docker-registry", "serve", tmp_path / "registry.yml"], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    wait_until(psutil.Process(server.pid).net_connections)
    yield address, server
    server.kill()
    server.wait()


def test_a_tag_is_followed_in_its_registry_and_an_old_digest_is_fetched_again(registry, project):
    address, server = registry
    environment = Environment(image=f"{address}/framework:nightly", runtime="podman")
    nights = []
    for version in ("3.0", "3.1"):
        podman.build_with_kernels("localhost/to-push", version)
        podman.podman("push", "--quiet", "localhost/to-push", environment.image)
        podman.podman("rmi", "localhost/to-push")
        nights.append(images.tonight(environment, project, run=f"{NIGHT}{version}"))
    old, new = nights
    assert [image.contents.packages for image in nights] == [{"kernels": "3.0"}, {"kernels": "3.1"}]
    assert images.tonight(environment, project, run=f"{NIGHT}3.0") == old  # A night sees one digest.
    assert images.tonight(environment, project, run=f"{NIGHT}unmoved") == new

    podman.podman("rmi", "--force", old.stored_as)  # as on a host that never had it
    recorded = Software(image=old.reference, python=old.contents.version, packages=old.contents.packages)
    assert images.restored(environment, recorded) == old

    server.kill()
    server.wait()
    with pytest.raises(SetupError, match="cannot pull the image"):  # Yesterday's must not pass for tonight's.
        images.tonight(environment, project, run=f"{NIGHT}offline")
    assert images.tonight(environment.but(image=new.reference), project, run=f"{NIGHT}pinned") == new


@pytest.mark.parametrize(
    ("image", "environment", "state", "found"),
    [
        (podman.BASE, "", "ok", f"runs {podman.BASE}, with Python 3"),
        (podman.BASE, 'mounts = ["/no/such"]', "fault", "this machine has no /no/such"),
        ("localhost/never-built", "", "fault", "podman has no image localhost/never-built"),
        ("127.0.0.1:1/elsewhere", "", "warning", "is pulled when a night needs it"),
    ],
)
def test_doctor_tries_the_image(project, image, environment, state, found):
    write_suite(project, 'command = ["only-in-the-image"]', image, environment)
    suite = load_suite(project / "nightbench.toml")
    [check] = [*doctor._workloads(suite), *doctor._environments(suite)]
    assert (check.state, found in check.found) == (state, True), check


def test_a_slurm_job_runs_its_case_in_the_image(project, monkeypatch):
    keys = 'workload = "bench.py:train"\ninterval = "50%"\n[executors.cluster]\nslurm = {}\ngpus = 0'
    write_suite(project, keys, bench="import time\ndef train():\n    return lambda: time.sleep(0.01)")
    suite = load_suite(project / "nightbench.toml")
    with running_cluster() as cluster:
        use(cluster.variables, monkeypatch)
        [check] = doctor._environments(suite)
        [result] = dispatch.measure_all([Job(suite.cases[0])], run=new_id(), launches=1)
    assert check.state == "ok", check
    assert (result.state, result.software.image.startswith(podman.BASE)) == (State.OK, True), result.reason


def test_a_command_that_starts_its_own_container_is_restored_with_its_old_image(project):
    script = "from importlib.metadata import version; print('took', version('kernels'))"
    command = ["podman", "run", "--rm", "--entrypoint", "python3", NIGHTLY, "-c", script]
    keys = {"pattern": "took (?P<step_time>.+)", "units": {"step_time": "s"}}
    case = Case(name="mine", command=command, root=project, gpus=0, **keys)

    def prepare(software=None):
        return PreparedSide.make(Side(case, software=software), new_id(), TimeLimit())

    podman.build_with_kernels(NIGHTLY, "1.0")
    good = prepare().software
    assert good.definition.command[5].startswith("localhost/team/framework@sha256:")
    assert same_software(good, prepare().software)
    podman.build_with_kernels(NIGHTLY, "2.0")
    podman.podman("image", "prune", "--force")
    assert not same_software(good, prepare().software)
    assert [podman.podman(*side.side.case.command[1:]) for side in (prepare(good), prepare())] == [
        "took 1.0",
        "took 2.0",
    ]
    with pytest.raises(Fault, match="its digest was not recorded"):
        prepare(good.but(definition=good.definition.but(command=command)))
