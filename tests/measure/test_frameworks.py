"""With the real frameworks."""

from pathlib import Path

import psutil
import pytest

from pipeline.faults import Fault
from pipeline.measure import measure, open_bench
from pipeline.suite import load_suite

pytestmark = pytest.mark.timeout(1800)  # the first one may install a framework

TORCH = """
import torch

def dropping():
    layers, x = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5), torch.ones(4, 1, 8)
    return lambda: layers(x * torch.arange(8))

def spinning():
    def step():
        torch.cuda._sleep(100_000_000)
    return step
"""
PADDLE = """
import paddle

def dropping():
    layers = paddle.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5)
    x = paddle.arange(32, dtype="float32").reshape([1, 4, 8])
    return lambda: layers(x)
"""


@pytest.fixture
def suite(tmp_path):
    def make(text, table):
        (tmp_path / "mine.py").write_text(text)
        (tmp_path / "nightbench.toml").write_text(f"[cases.a]\n{table}")
        return load_suite(tmp_path / "nightbench.toml").case("a")

    return make


@pytest.mark.long
@pytest.mark.parametrize(("environment", "text"), [("torch", TORCH), ("paddle", PADDLE)], ids=["torch", "paddle"])
def test_users_code_is_seeded_profiled_and_checked_without_dropout(suite, nightbench, environment, text):
    case = suite(text, f'workload = "mine.py:dropping"\nenvironment = "{environment}"\ngpus = 0')

    def varies(outputs):
        third = len(outputs) // 3
        return outputs[:third] != outputs[third : 2 * third]

    assert varies(measure(case, run="n", launches=2).fingerprint)
    with open_bench(case) as bench:
        outputs = bench.outputs({}).launches[0].outputs
        assert outputs and not varies(outputs)
    profiled = nightbench("profile", "a", "--json").json
    assert profiled["profile"]["steps"] == 5 and Path(profiled["trace"]).exists()
    assert any("layer_norm" in row["name"] for row in profiled["profile"]["rows"])


@pytest.mark.long
def test_a_rank_that_dies_ends_the_others(suite):
    case = suite("", 'workload = "torch.pretrain"\nparams = { size = "tiny", data_parallel = 2 }\ngpus = 0')
    with open_bench(case) as bench:
        with pytest.raises(Fault), bench.start({}) as running:
            running.steps(4)
            assert running.finish().value("throughput") > 0
            ranks = [psutil.Process(worker.process.pid) for worker in running._workers]
            ranks[1].kill()
            running.steps(1)
        assert len(ranks) == 2 and not any(rank.is_running() for rank in ranks)


@pytest.mark.gpu
def test_a_kernel_that_outlasts_its_call_is_timed_in_full(suite):
    result = measure(suite(TORCH, 'workload = "mine.py:spinning"\nenvironment = "torch"'), run="n", launches=1)
    assert result.value("step_time") == pytest.approx(result.value("device_time"), rel=0.1)
    assert (result.bound, result.value("kernels")) == ("device", 1)
