"""Jobs on a real Slurm. They are all in this file, so that one test process runs them on one cluster."""

import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

from pipeline.doctor import examine
from pipeline.environments import builder
from pipeline.executors import dispatch
from pipeline.measure import Job
from pipeline.results import State, now
from pipeline.scheduler.placement import COMPARE, TUNE
from pipeline.store import connect
from pipeline.suite import load_suite
from tests import story
from tests.executors.cluster import running_cluster
from tests.scheduler.stack import NIGHTBENCH, Airflow, Run, clean_environment, command, free_port, wait_for
from tests.waiting import wait_until

pytestmark = pytest.mark.long

BENCH = """
import os, pathlib, time

def quick():
    return lambda: time.sleep(0.01)

def stuck_once(began):
    if not os.path.exists(began):
        pathlib.Path(began).write_text(os.environ["SLURM_JOB_ID"])
        time.sleep(999)
    return quick()

def stuck():
    time.sleep(999)
"""


@pytest.fixture(scope="module")
def shared_cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def cluster(shared_cluster, monkeypatch):
    """The cluster, with its commands on the PATH. No test may leave a job in it."""
    for name, value in shared_cluster.variables.items():
        monkeypatch.setenv(name, value)
    yield shared_cluster
    try:
        shared_cluster.wait_until_idle(seconds=30)
    finally:
        shared_cluster.call("scancel", "--me")


@pytest.fixture
def write(tmp_path):
    """Write a suite whose one executor is on the cluster, and return its cases."""

    def write(cases, slurm="", executor="gpus = 0"):
        (tmp_path / "bench.py").write_text(BENCH)
        (tmp_path / "nightbench.toml").write_text(f"[executors.cluster]\nslurm = {{ {slurm} }}\n{executor}\n{cases}")
        return load_suite(tmp_path / "nightbench.toml").cases

    return write


QUICK = '[cases.quick]\nworkload = "bench.py:quick"\n'


def measure(cases, seconds=120):
    deadline = now() + timedelta(seconds=seconds)
    return list(dispatch.measure_all([Job(case) for case in cases], run="run", launches=1, deadline=deadline))


def in_background(function, *arguments):
    threads = ThreadPoolExecutor(1)
    future = threads.submit(function, *arguments)
    threads.shutdown(wait=False)
    return future


# One job.


def test_slurms_refusal_reaches_the_user_in_its_words(write, nightbench):
    write(QUICK + "tune = { none = [1] }", slurm='partition = "nowhere"')
    words = "invalid partition specified: nowhere"
    for arguments in (["measure", "--out", "out"], ["compare", "quick"], ["tune", "quick", "--out", "out"]):
        reply = nightbench(*arguments, "--json")
        assert (reply.status, words in reply.out) == (3, True), reply


def test_the_queue_counts_against_the_window_and_not_against_the_timeout(write):
    [late] = measure(write(QUICK + 'timeout = "3s"', slurm='begin = "now+4"'))
    assert late.state is State.OK, late.reason
    [never] = measure(write(QUICK, slurm='partition = "closed"'), seconds=2)
    assert never.state is State.MISSING
    assert "was still in the queue; Slurm says PENDING (PartitionDown)" in never.reason


def test_cases_run_side_by_side_by_priority_up_to_the_executors_gpus(write, cluster, tmp_path):
    waits = f"""command = ["sh", "-c", "until [ -e '{tmp_path}/home/go' ]; do sleep 0.05; done"]\ngpus = 0\n"""
    cases = write("".join(f"[cases.p{n}]\npriority = {n}\n{waits}" for n in range(3)), executor="gpus = 2")
    measuring = in_background(measure, cases)
    wait_until(lambda: len(cluster.jobs("--states=running")) == 2)
    assert sorted(cluster.jobs(field="%k")) == ["p1", "p2"]
    (tmp_path / "home/go").touch()
    assert [result.state for result in measuring.result()] == [State.OK] * 3


def test_a_job_asks_for_its_gpus_and_does_not_measure_a_cpu_in_their_place(write, cluster):
    [result] = measure(write(QUICK.replace("quick]", "wants_gpu]"), executor=""))
    assert (result.state, result.reason) == (State.FAILED, "it needs 1 GPU, and its job or pod was given none")
    assert "wants_gpu/gres:gpu:1" in cluster.jobs("--states=all", field="%k/%b")


def test_a_secret_reaches_the_workload_but_no_file_or_command_line(write, cluster, home, monkeypatch):
    secrets = ["spelled-out-in-the-suite", "given-by-a-variable"]
    monkeypatch.setenv("INNOCENT", secrets[1])
    check = f"echo $HF_TOKEN $OTHER; test ${{#HF_TOKEN}}-${{#OTHER}} = {len(secrets[0])}-{len(secrets[1])}"
    text = f'command = ["sh", "-c", "{check}"]\nenv = {{ HF_TOKEN = "{secrets[0]}", OTHER = "${{INNOCENT}}" }}'
    measuring = in_background(measure, write(f"[cases.a]\nnodes = 2\n{text}", slurm="hold = true"))
    [job] = wait_until(cluster.jobs)

    def all_that_is_kept():
        files = [file for folder in (home, cluster.folder) for file in folder.rglob("*") if file.is_file()]
        return b"".join(file.read_bytes() for file in files) + cluster.call("scontrol", "show", "job", job).encode()

    kept = all_that_is_kept()
    assert b"NIGHTBENCH_JOB_KEY" in kept  # so Slurm's copy of the job's variables was among the files
    cluster.call("scontrol", "release", job)
    [result] = measuring.result()
    assert result.state is State.OK, result.reason
    kept += all_that_is_kept()
    assert not [secret for secret in secrets if secret.encode() in kept]


# What a cluster does to a job.


def preempt(cluster, job):
    cluster.call("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")


def fail_its_node(cluster, job):
    [node] = cluster.jobs(f"--job={job}", field="%N")
    cluster.call("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    cluster.call("scontrol", "update", f"NodeName={node}", "State=RESUME")


def suspend(cluster, job):
    cluster.call("scontrol", "suspend", job)
    cluster.call("scontrol", "resume", job)


def disturbed(write, tmp_path, cluster, disturb):
    """The result of a case whose first job is disturbed while it measures."""
    began = tmp_path / "home/began"
    cases = write(f'[cases.a]\nworkload = "bench.py:stuck_once"\nparams.began = "{began}"\ntimeout = "20s"')
    measuring = in_background(measure, cases)
    disturb(cluster, wait_until(lambda: began.exists() and began.read_text()))
    [result] = measuring.result()
    return result


@pytest.mark.parametrize(
    ("disturb", "words"),
    [(preempt, "ended as PREEMPTED"), (fail_its_node, "ended as NODE_FAIL"), (suspend, "suspended")],
)
def test_a_disturbed_job_is_tried_again(write, tmp_path, cluster, caplog, disturb, words):
    caplog.set_level("INFO", "pipeline")
    result = disturbed(write, tmp_path, cluster, disturb)
    assert result.state is State.OK, result.reason
    assert [words in message for message in caplog.messages if "trying again" in message] == [True]


def test_a_crash_in_the_grace_time_of_a_preemption_is_not_the_workloads(write, cluster, home):
    """Slurm ends only the steps on the other nodes, so the job itself goes on to report a crash, and ends well."""
    script = f"test -e {home}/again || (touch {home}/began{{node_rank}}; sleep 999)"
    cases = write(f'[cases.a]\nnodes = 2\ncommand = ["sh", "-c", "{script}"]', slurm='partition = "graceful"')
    measuring = in_background(measure, cases)
    wait_until(lambda: len(list(home.glob("began*"))) == 2)
    (home / "again").touch()
    preempt(cluster, job=None)
    [result] = measuring.result()
    assert result.state is State.OK, result.reason


def test_a_job_that_a_person_cancels_is_missing_and_is_not_tried_again(write, tmp_path, cluster):
    result = disturbed(write, tmp_path, cluster, lambda cluster, job: cluster.call("scancel", job))
    assert result.state is State.MISSING
    assert result.reason.endswith("ended as CANCELLED")


def test_nights_that_are_killed_while_they_submit_leave_no_job(write, cluster, db, nightbench, tmp_path, home):
    stuck = "".join(f'[cases.stuck{n}]\nworkload = "bench.py:stuck"\ngpus = 0\n' for n in range(3))
    write(stuck + QUICK + "gpus = 0\ninterval = '50%'", slurm="cpus_per_task = 2", executor="gpus = 3")  # one must wait
    for seed in range(2):
        earlier = set(home.glob("jobs/nightbench-*"))
        night = subprocess.Popen([*NIGHTBENCH, "run", "--case", "stuck*"], cwd=tmp_path, start_new_session=True)
        wait_until(lambda earlier=earlier: set(home.glob("jobs/nightbench-*")) - earlier, every=0.005)
        time.sleep(2 * random.Random(seed).random() ** 4)  # most often while it is still submitting
        how = [signal.SIGKILL, signal.SIGTERM][seed % 2]
        os.killpg(night.pid, how)
        night.wait()
        if how == signal.SIGTERM:  # it has cancelled its own jobs, and those of the killed night before it
            cluster.wait_until_idle()
    assert nightbench("run", "--case", "quick").status == 0
    cluster.wait_until_idle()
    assert not list(home.glob("jobs/nightbench-*"))


def test_doctor_asks_slurm_and_looks_at_a_node(write, db, tmp_path):
    def findings(**suite):
        write(QUICK, **suite)
        return [
            (check.state, check.found) for check in examine(tmp_path / "nightbench.toml") if "cluster" in check.subject
        ]

    [(asked, _), (visited, found)] = findings()
    assert (asked, visited, found.startswith("a job ran on n")) == ("ok", "ok", True)
    [(state, found)] = findings(slurm='time = "3:00:00"')
    assert (state, "Requested time limit is invalid" in found) == ("fault", True)
    [_, (state, found)] = findings(executor="")
    assert (state, found.endswith("was given none")) == ("fault", True)


# Several nodes.

MEETING = """
import os, socket, sys
assert sys.argv[1:] == [os.environ["NODE_RANK"], "2", "a 'b' $c"]
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if sys.argv[1] == "0":
    other = socket.create_server(address).accept()[0].recv(100).decode()
    assert {other, os.environ["SLURMD_NODENAME"]} == {"n1", "n2"}
else:
    assert not os.environ.get("CRASH"), "the second node has no data"
    while (connection := socket.socket()).connect_ex(address):
        pass
    connection.send(os.environ["SLURMD_NODENAME"].encode())
"""


def test_a_command_runs_on_each_node_and_any_of_them_can_fail_it(write, tmp_path):
    (tmp_path / "meet.py").write_text(MEETING)
    case = """nodes = 2\ncommand = ["python", "meet.py", "{node_rank}", "{nodes}", "a 'b' $c"]"""
    met, crashed = measure(write(f'[cases.met]\n{case}\n[cases.crashed]\nenv.CRASH = "1"\n{case}'))
    assert met.state is State.OK, met.reason
    assert met.hardware.model.startswith("2 nodes of ")
    assert crashed.state is State.FAILED
    assert crashed.reason.startswith("node 1: ") and "the second node has no data" in crashed.reason


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_two_nodes_give_the_loss_of_one(write, tmp_path, framework):
    # With no dropout, the ranks' own seeds make no difference, and one process must give the same loss.
    config = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config |= {"vocab_size": 128, "max_position_embeddings": 16}
    config |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    (tmp_path / "bert.json").write_text(json.dumps(config))
    params = (
        'config = "bert.json", precision = "fp32", seq_len = 16, batch_size = 4, learning_rate = 0.05, warmup_steps = 1'
    )
    case = f'workload = "{framework}.pretrain"\ngpus = 0\nenv.OMP_NUM_THREADS = "1"\nparams = {{ {params}'
    cases = write(f"[cases.one]\n{case} }}\n[cases.two]\nnodes = 2\n{case}, data_parallel = 2 }}", executor="gpus = 3")
    builder.prepare(cases[0].environment, gpu=False, root=tmp_path)  # the nodes can reach no index
    one, two = sorted(measure(cases, seconds=500), key=lambda result: result.case)
    assert (one.state, two.state) == (State.OK, State.OK), (one.reason, two.reason)
    assert len(set(one.launches[0].outputs)) >= 3
    assert two.launches[0].outputs == pytest.approx(one.launches[0].outputs, rel=1e-5)


# The whole story. Both tellings start from the same steady nights, and each then slows a case of its own.

STORY_CASE = story.SUITE.replace("mine", "{name}").replace("bench.py", "{name}.py") + 'gpus = 0\ninterval = "10%"\n'


class Project:
    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment

    def edit(self, name, slow):
        """The workload also notes each job that it is loaded in."""
        note = f"import os\nprint(os.environ['SLURM_JOB_ID'], file=open('{self.folder.parent}/jobs', 'a'), flush=True)"
        (self.folder / f"{name}.py").write_text(note + story.BENCH.format(loading=0.032 if slow else 0.02))

    def take_jobs(self):
        """The jobs that have loaded a workload since the last call."""
        noted = self.folder.parent / "jobs"
        jobs = set(noted.read_text().split())
        noted.unlink()
        return jobs

    def nightbench(self, *arguments):
        done = command(*arguments, "--json", environment=self.environment, cwd=self.folder)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def steady(shared_cluster, server, tmp_path_factory):
    outer = tmp_path_factory.mktemp("story")
    (outer / "suite").mkdir()
    with connect(server, migrate=False) as admin:
        admin.execute("CREATE DATABASE slurm_story")
    store = {
        "NIGHTBENCH_HOME": outer / "a 100%j home",
        "NIGHTBENCH_DATABASE_URL": f"{server.rpartition('/')[0]}/slurm_story",
    }
    project = Project(outer / "suite", clean_environment(**store, **shared_cluster.variables))
    suite = 'schedule = "0 0 29 2 *"\n[executors.cluster]\nslurm = { partition = "main" }\ngpus = 2\n'
    for name in ("by_command", "by_dag"):
        suite += STORY_CASE.replace("{name}", name)
        project.edit(name, slow=False)
    (project.folder / "nightbench.toml").write_text(suite)
    for _ in range(2):
        status, night = project.nightbench("run")
        assert (status, night["incidents"], len(project.take_jobs())) == (0, [], 2), night
    return project


def test_the_story_by_command(steady):
    steady.edit("by_command", slow=True)
    status, night = steady.nightbench("run", "--case", "by_command")
    assert (status, [case["state"] for case in night["cases"]]) == (1, ["regressed"])
    [incident], [tuning] = night["incidents"], night["tunings"]
    assert incident["explanation"]["conclusion"] == "software"
    assert "by_command.py" in incident["summary"]
    assert (tuning["promoted"], tuning["best"]) == (True, {"workers": 4})

    steady.take_jobs()
    status, comparison = steady.nightbench("compare", "by_command", "-a", "workers=4")
    assert (status, comparison["verdict"], len(steady.take_jobs())) == (1, "slower", 1)


def test_the_story_by_dag_and_a_cancelled_run(steady, cluster):
    try:
        _, said = steady.nightbench("up", "--port", free_port())
        password = json.loads(Path(said["password_file"]).read_text())[said["user"]]
        airflow = Airflow(said["airflow"], password, steady.environment["NIGHTBENCH_DATABASE_URL"], steady.folder)

        steady.edit("by_dag", slow=True)
        night = airflow.trigger(cases=["by_dag"])
        assert night.end() == "failed"
        assert night.outcomes() == {("by_dag", "default"): "regressed"}
        assert Run(airflow, wait_for(lambda: airflow.runs(TUNE))[0]).end() == "success"
        _, incidents = steady.nightbench("incidents")
        assert any("by_dag.py" in incident["summary"] for incident in incidents["incidents"])
        assert airflow.rows("SELECT promoted_at IS NOT NULL FROM tuning WHERE case_name = 'by_dag'") == [(True,)]

        (steady.folder / "by_dag.py").write_text("import time\ndef train(batch_size, workers):\n    time.sleep(999)")
        comparison = airflow.trigger(COMPARE, case="by_dag")
        wait_for(lambda: cluster.jobs("--states=running"))
        airflow.api.send("PATCH", comparison.path, state="failed")
        cluster.wait_until_idle()
    finally:
        command("down", environment=steady.environment, cwd=steady.folder)
