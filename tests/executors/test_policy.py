"""What a job asks for and when its answer counts. None of this needs a cluster."""

from unittest.mock import Mock

import pytest

from pipeline.errors import InputError, SetupError
from pipeline.executors import dispatch, jobs, slurm
from pipeline.executors.job_folder import Answer, JobFolder
from pipeline.executors.jobs import Ending, ending_of
from pipeline.executors.slurm import Status
from pipeline.measure import Job, measure
from pipeline.results import State
from pipeline.scheduler import placement, wanted_pools
from pipeline.suite import load_suite


@pytest.fixture
def load(tmp_path):
    def load(executor, case=""):
        runs = "" if "workload" in case else 'command = ["true"]'
        (tmp_path / "suite.toml").write_text(f"[executors.cluster]\n{executor}\n[cases.a]\n{runs}\n{case}")
        return load_suite(tmp_path / "suite.toml")

    return load


@pytest.mark.parametrize(
    ("table", "case", "wanted"),
    [
        ("", "", "--time=2 --gres=gpu:1 --nodes=1"),
        ('time = "4:00:00", contiguous = true, hold = false', "", "--time=4:00:00 --contiguous --gres=gpu:1 --nodes=1"),
        ('gpu_type = "h100", gres = "ssd:9"', "gpus = 8\nnodes = 2", "--time=2 --gres=gpu:h100:8,ssd:9 --nodes=2"),
        ("cpus_per_gpu = 8", "exclusive = true", "--exclusive --time=2 --cpus-per-gpu=8 --gres=gpu:1 --nodes=1"),
        ("cpus_per_gpu = 8", "gpus = 0", "--time=2 --nodes=1"),
    ],
)
def test_a_job_asks_for_what_its_case_needs(load, table, case, wanted):
    [case] = load(f"slurm = {{ {table} }}", case).cases
    assert slurm.resources(case, seconds=61) == ["--comment=a", *wanted.split(), "--ntasks-per-node=1"]


@pytest.mark.parametrize(
    ("executor", "case", "words"),
    [
        ("slurm = { nodes = 2 }", "", "write `nodes` in the case"),
        ('slurm = { gres = "gpu:2" }', "", "write `gpus` in the case"),
        ('slurm = { job_name = "mine" }', "", "sets --job-name itself"),
        ('slurm = { partition = ["a", "b"] }', "", "partition must be text"),
        ("slurm = {}\nkubernetes = {}", "", "either `slurm` or `kubernetes`"),
        ("kubernetes = { node_selecter = {} }", "", "did you mean 'node_selector'"),
        ("", "nodes = 2", "several need Slurm"),
        ("slurm = {}", 'nodes = 2\nworkload = "bench.py:train"', "only a command"),
        ("slurm = {}", 'nodes = 2\nworkload = "torch.pretrain"', "2 must divide it"),
    ],
)
def test_what_would_break_a_job_is_refused_with_the_suite(load, executor, case, words):
    with pytest.raises(InputError, match=words):
        load(executor, case)


@pytest.mark.parametrize(
    ("status", "answer", "has_log", "ending"),
    [
        (Status("COMPLETED"), Answer(1), True, Ending.ANSWERED),
        (Status("OUT_OF_MEMORY"), Answer(1), True, Ending.ANSWERED),  # one trial was killed, and the tuning went on
        (Status("COMPLETED", preempted=True), Answer(1), True, Ending.DISTURBED),  # it ended in its grace time
        (Status("NODE_FAIL"), Answer(1), True, Ending.DISTURBED),
        (Status("TIMEOUT"), None, True, Ending.DISTURBED),
        (Status("COMPLETED"), Answer(interruption="lost one of its nodes"), True, Ending.DISTURBED),
        (Status("FAILED"), None, False, Ending.DISTURBED),  # its node could not start it
        (Status("CANCELLED"), Answer(1), True, Ending.CANCELLED),
        (Status("FAILED"), None, True, Ending.FAILED),
    ],
)
def test_an_answer_counts_only_if_its_job_ended_undisturbed(status, answer, has_log, ending):
    assert ending_of(status, answer, has_log) is ending


def test_a_silent_controller_is_waited_for_and_a_job_that_runs_out_of_time_gets_twice_as_much(load, monkeypatch):
    submit = Mock(return_value="7")
    monkeypatch.setattr(slurm, "submit", submit)
    monkeypatch.setattr(slurm, "status", Mock(side_effect=[SetupError("no controller"), *[Status("TIMEOUT")] * 4]))
    monkeypatch.setattr(jobs, "_SHORTEST_PAUSE", 0)
    [result] = dispatch.measure_all([Job(load("slurm = {}").cases[0])], run="run")
    assert result.state is State.MISSING
    assert result.reason.startswith("gave up after 4 attempts: Slurm job 7 ended as TIMEOUT")
    limits = [option for call in submit.call_args_list for option in call.args[1] if option.startswith("--time")]
    assert limits == [f"--time={minutes}" for minutes in (50, 100, 200, 400)]


def test_only_a_job_whose_submitter_is_gone_is_abandoned():
    awaited, left = JobFolder.create(), JobFolder.create()
    left.release()
    [found] = JobFolder.abandoned()
    assert found.job_name == left.job_name
    found.remove()
    awaited.remove()


def test_a_case_that_is_larger_than_its_executor_is_not_submitted(load):
    [case] = load("slurm = {}\ngpus = 8", "gpus = 8\nnodes = 2").cases
    [result] = dispatch.measure_all([Job(case)], run="run")
    assert (result.state, result.reason) == (State.UNSUPPORTED, "it needs 16 GPUs, and this executor has 8")


@pytest.mark.parametrize(
    ("executor", "words"),
    [("kubernetes = {}", "its job or pod was given none"), ("slurm = {}\ngpus = 0", "this process is not one")],
)
def test_a_clusters_case_never_measures_whatever_processor_is_at_hand(load, monkeypatch, executor, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = measure(load(executor).cases[0], run="run")
    assert result.state is State.FAILED
    assert words in result.reason


def test_a_clusters_pool_counts_its_own_gpus_on_all_nodes(load):
    suite = load("slurm = {}\ngpus = 16", "gpus = 4\nnodes = 2")
    assert (wanted_pools(suite), placement.slots(suite.cases[0])) == ({"nightbench_cluster": 16}, 8)
    assert wanted_pools(load("slurm = {}"), undeclared=4) == {"nightbench_cluster": 1}
